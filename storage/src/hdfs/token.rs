//! One of HDFS's delegation tokens, as Hadoop's protocols and a stored job have it.

use std::fmt;

use prost::Message;
use serde::{Deserialize, Serialize};

/// Its `Debug` shows only the service.
#[derive(Clone, PartialEq, Eq, Message, Serialize, Deserialize)]
#[prost(skip_debug)]
pub struct HdfsToken {
    #[prost(bytes, required, tag = "1")]
    pub identifier: Vec<u8>,
    #[prost(bytes, required, tag = "2")]
    pub password: Vec<u8>,
    #[prost(string, required, tag = "3")]
    pub kind: String,
    #[prost(string, required, tag = "4")]
    pub service: String,
}

impl HdfsToken {
    pub const KIND: &str = "HDFS_DELEGATION_TOKEN";
    /// Names the file from which clients of HDFS take their tokens.
    pub const FILE_VARIABLE: &str = "HADOOP_TOKEN_FILE_LOCATION";
}

impl fmt::Debug for HdfsToken {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "<a token for {}>", self.service)
    }
}

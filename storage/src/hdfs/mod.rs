//! HDFS. hdfs-native reads and writes the files, and the rest is what that library lacks.
//!
//! Getting and renewing tokens works without the cargo feature `hdfs`.

#[cfg(feature = "hdfs")]
mod blocks;
#[cfg(feature = "hdfs")]
mod data_nodes;
mod delegation;
#[cfg_attr(not(feature = "hdfs"), allow(dead_code, reason = "only tokens use it then"))]
mod ipc;
mod login;
mod name_nodes;
#[cfg(feature = "hdfs")]
mod native;
#[cfg(feature = "hdfs")]
mod open_block;
mod protection;
#[cfg(feature = "hdfs")]
mod relay;
#[cfg_attr(not(feature = "hdfs"), allow(dead_code, reason = "only tokens use it then"))]
mod settings;
mod ticket;
mod token;

pub use login::log_in;
#[cfg(feature = "hdfs")]
pub(crate) use native::Hdfs;
pub use token::HdfsToken;

//! Asks a NameNode about a file's blocks, which hdfs-native knows but does not tell.

use anyhow::Result;
use prost::Message;

use super::name_nodes::NameNodes;
use crate::Block;

impl NameNodes {
    /// The blocks that hold this stretch of the file.
    pub(super) fn locate(&mut self, path: &str, offset: u64, length: u64) -> Result<LocatedBlocks> {
        let request = Request { path: path.into(), offset, length };
        Ok(self.call::<Answer>("getBlockLocations", &request)?.located.unwrap_or_default())
    }
}

impl From<LocatedBlock> for Block {
    fn from(block: LocatedBlock) -> Self {
        let end = block.offset.saturating_add(block.extent.unwrap_or_default().size);
        // A node may be known by either name.
        let ids = block.replicas.into_iter().filter_map(|it| it.id);
        let mut hosts: Vec<String> = ids.flat_map(|it| [it.host, it.address]).collect();
        hosts.sort();
        hosts.dedup();
        Self { range: block.offset..end, hosts }
    }
}

#[derive(Message)]
struct Request {
    #[prost(string, tag = "1")]
    path: String,
    #[prost(uint64, required, tag = "2")]
    offset: u64,
    #[prost(uint64, required, tag = "3")]
    length: u64,
}

#[derive(Message)]
struct Answer {
    #[prost(message, tag = "1")]
    located: Option<LocatedBlocks>,
}

#[derive(Message)]
pub(super) struct LocatedBlocks {
    #[prost(message, repeated, tag = "2")]
    pub(super) blocks: Vec<LocatedBlock>,
    #[prost(bool, tag = "3")]
    pub(super) is_open: bool,
    #[prost(message, tag = "4")]
    pub(super) last: Option<LocatedBlock>,
}

#[derive(Message)]
pub(super) struct LocatedBlock {
    #[prost(message, tag = "1")]
    pub(super) extent: Option<Extent>,
    #[prost(uint64, tag = "2")]
    pub(super) offset: u64,
    #[prost(message, repeated, tag = "3")]
    pub(super) replicas: Vec<DataNode>,
    /// A message that only the DataNode reads.
    #[prost(bytes, optional, tag = "5")]
    pub(super) token: Option<Vec<u8>>,
    /// Set if the block is erasure-coded.
    #[prost(bytes, optional, tag = "9")]
    pub(super) stripes: Option<Vec<u8>>,
}

#[derive(Clone, Message)]
pub(super) struct Extent {
    #[prost(string, required, tag = "1")]
    pool: String,
    #[prost(uint64, required, tag = "2")]
    id: u64,
    #[prost(uint64, required, tag = "3")]
    generation: u64,
    #[prost(uint64, tag = "4")]
    size: u64,
}

#[derive(Message)]
pub(super) struct DataNode {
    #[prost(message, tag = "1")]
    pub(super) id: Option<DataNodeId>,
}

#[derive(Message)]
pub(super) struct DataNodeId {
    #[prost(string, tag = "1")]
    pub(super) address: String,
    #[prost(string, tag = "2")]
    pub(super) host: String,
    #[prost(uint32, tag = "4")]
    pub(super) data_port: u32,
    #[prost(uint32, tag = "6")]
    pub(super) ipc_port: u32,
}

//! Reads on into the block that a writer still has open, as Hadoop's client does.
//!
//! The NameNode does not count that block in the file's length, and hdfs-native stops there, which
//! is mostly in the middle of a record. Only a DataNode knows how much of the block has been flushed.

use std::io::{self, BufReader, Read, Write};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, Bytes};
use crc::{CRC_32_ISCSI, CRC_32_ISO_HDLC, Crc};
use prost::Message;
use ryarn_ipc::client::RemoteError;

use super::blocks::{DataNodeId, Extent, LocatedBlock};
use super::ipc::{Connection, dial, receive, receive_delimited};
use super::name_nodes::NameNodes;

const PROTOCOL: &str = "org.apache.hadoop.hdfs.protocol.ClientDatanodeProtocol";
/// The version of the data transfer protocol, and its operation that reads a block.
const READ_BLOCK: [u8; 3] = [0, 28, 81];
const LARGEST_READ: u64 = 1 << 20;

/// The rest of a file, from where the NameNode's length ends. It asks nothing until it is read.
pub(super) struct OpenBlock {
    pub(super) name_nodes: NameNodes,
    pub(super) user: String,
    pub(super) uses_host_names: bool,
    pub(super) path: String,
    pub(super) position: u64,
    /// Fails if the path has since come to name another file.
    pub(super) check: Box<dyn Fn() -> Result<()> + Send>,
    pub(super) fetched: Bytes,
}

impl Read for OpenBlock {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.fetched.is_empty() {
            self.fetched = self.fetch().map_err(|it| io::Error::other(format!("{it:#}")))?;
            self.position += self.fetched.len() as u64;
        }
        let count = buffer.len().min(self.fetched.len());
        self.fetched.copy_to_slice(&mut buffer[..count]);
        Ok(count)
    }
}

impl OpenBlock {
    /// Nothing at the end of what has been flushed.
    fn fetch(&mut self) -> Result<Bytes> {
        let located = self.name_nodes.locate(&self.path, self.position, 1);
        let located = located.context("cannot tell whether it is still being written")?;
        (self.check)()?;
        let blocks = located.blocks.into_iter().chain(located.last);
        let block = blocks.filter(|it| it.offset <= self.position).max_by_key(|it| it.offset);
        // An erasure-coded block cannot be read until it is whole.
        let Some(block) = block.filter(|it| located.is_open && it.stripes.is_none()) else {
            return Ok(Bytes::new());
        };
        let mut failure = None;
        for node in block.replicas.iter().filter_map(|it| it.id.as_ref()) {
            match self.fetch_from(node, &block) {
                Ok(bytes) => return Ok(bytes),
                // A block that has only just been allotted is on no node yet.
                Err(error) if is_not_found(&error) => {}
                Err(error) => failure = Some(error),
            }
        }
        failure.map_or(Ok(Bytes::new()), Err).context(
            "it is still being written, and its last block cannot be read; wait until it is closed",
        )
    }

    fn fetch_from(&self, node: &DataNodeId, block: &LocatedBlock) -> Result<Bytes> {
        let host = if self.uses_host_names { &node.host } else { &node.address };
        let extent = block.extent.clone();
        let visible: VisibleLength =
            Connection::open(&format!("{host}:{}", node.ipc_port), PROTOCOL, &self.user)?.call(
                "getReplicaVisibleLength",
                &BlockHeader { extent: extent.clone(), token: None },
            )?;
        let start = self.position - block.offset;
        let wanted = start..visible.length.min(start + LARGEST_READ);
        if wanted.is_empty() {
            return Ok(Bytes::new());
        }
        let block = Some(BlockHeader { extent, token: block.token.clone() });
        let header = Some(ClientHeader { block, client: "ryarn".into() });
        let request = ReadRequest { header, offset: start, length: wanted.end - start };
        let mut stream = dial(&format!("{host}:{}", node.data_port))?;
        stream.write_all(&[&READ_BLOCK[..], &request.encode_length_delimited_to_vec()].concat())?;
        read_answer(&mut BufReader::new(stream), wanted)
    }
}

fn is_not_found(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<RemoteError>()
        .is_some_and(|it| it.class.ends_with(".ReplicaNotFoundException"))
}

/// The packets hold whole chunks, so they may start before what is wanted and end after it.
fn read_answer(stream: &mut impl Read, wanted: Range<u64>) -> Result<Bytes> {
    let answer: ReadAnswer = receive_delimited(stream)?;
    ensure!(answer.status == 0, "the DataNode refuses: {}", answer.message);
    let ChecksumInfo { checksum, first_offset } = answer.checksums.unwrap_or_default();
    let Checksum { kind, chunk_size } = checksum.unwrap_or_default();
    let crc = Crc::<u32>::new(if kind == 1 { &CRC_32_ISO_HDLC } else { &CRC_32_ISCSI });
    let damaged = "the DataNode's answer is damaged";
    let skipped = wanted.start.checked_sub(first_offset).context(damaged)? as usize;
    let (end, mut data) = (skipped + (wanted.end - wanted.start) as usize, Vec::new());
    while data.len() < end {
        let mut sizes = Bytes::from(receive(stream, 6)?);
        // The size of a packet's body counts its own four bytes.
        let body_size = sizes.get_u32().checked_sub(4).context(damaged)?;
        let header = PacketHeader::decode(&receive(stream, sizes.get_u16().into())?[..])?;
        let body = receive(stream, body_size as usize)?;
        let sums_size = body_size.checked_sub(header.data_size).filter(|_| header.data_size > 0);
        let (sums, bytes) = body.split_at(sums_size.context(damaged)? as usize);
        let own =
            bytes.chunks(chunk_size.max(1) as usize).flat_map(|it| crc.checksum(it).to_be_bytes());
        ensure!(kind == 0 || own.eq(sums.iter().copied()), damaged);
        data.extend(bytes);
    }
    Ok(Bytes::from(data).slice(skipped..end))
}

#[derive(Message)]
struct BlockHeader {
    #[prost(message, tag = "1")]
    extent: Option<Extent>,
    #[prost(bytes, optional, tag = "2")]
    token: Option<Vec<u8>>,
}

#[derive(Message)]
struct VisibleLength {
    #[prost(uint64, tag = "1")]
    length: u64,
}

#[derive(Message)]
struct ClientHeader {
    #[prost(message, tag = "1")]
    block: Option<BlockHeader>,
    #[prost(string, tag = "2")]
    client: String,
}

#[derive(Message)]
struct ReadRequest {
    #[prost(message, tag = "1")]
    header: Option<ClientHeader>,
    #[prost(uint64, required, tag = "2")]
    offset: u64,
    #[prost(uint64, required, tag = "3")]
    length: u64,
}

#[derive(Message)]
struct ReadAnswer {
    #[prost(int32, tag = "1")]
    status: i32,
    #[prost(message, tag = "4")]
    checksums: Option<ChecksumInfo>,
    #[prost(string, tag = "5")]
    message: String,
}

#[derive(Message)]
struct ChecksumInfo {
    #[prost(message, tag = "1")]
    checksum: Option<Checksum>,
    #[prost(uint64, tag = "2")]
    first_offset: u64,
}

#[derive(Message)]
struct Checksum {
    /// 0 for none, 1 for CRC-32 and 2 for CRC-32C.
    #[prost(int32, tag = "1")]
    kind: i32,
    #[prost(uint32, tag = "2")]
    chunk_size: u32,
}

#[derive(Message)]
struct PacketHeader {
    #[prost(fixed32, tag = "4")]
    data_size: u32,
}

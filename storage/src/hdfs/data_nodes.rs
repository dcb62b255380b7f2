//! Asks DataNodes how they would protect a block, since hdfs-native agrees to whatever they offer.

use std::collections::HashSet;
use std::io::{BufReader, Write};

use anyhow::{Context, Result};
use prost::Message;
use ryarn_config::Protection;

use super::blocks::LocatedBlock;
use super::ipc::{dial, receive_delimited};
use super::protection::{self, OF_BLOCKS};
use super::settings::HdfsSettings;

const BEGIN_SASL: [u8; 4] = [0xde, 0xad, 0xbe, 0xef];
/// Each leaves a line in its log, and a site's DataNodes share their settings.
const MOST_ASKED: usize = 8;
/// As in Hadoop, a DataNode on a port that only root can open is trusted without SASL.
const FIRST_OPEN_PORT: u32 = 1024;

/// The DataNodes that have been asked, and were not found wanting.
#[derive(Default)]
pub(super) struct DataNodes(HashSet<String>);

impl DataNodes {
    /// One that does not answer is passed over, as it is by a reader.
    pub(super) fn check(&mut self, settings: &HdfsSettings, block: &LocatedBlock) -> Result<()> {
        let least = settings.protection_of_blocks;
        let ids = block.replicas.iter().filter_map(|it| it.id.as_ref());
        for id in ids.filter(|it| least > Protection::default() && it.data_port >= FIRST_OPEN_PORT)
        {
            let host = if settings.uses_host_names { &id.host } else { &id.address };
            let address = format!("{host}:{}", id.data_port);
            if self.0.len() >= MOST_ASKED || self.0.contains(&address) {
                continue;
            }
            if let Ok(best) = best_offer(&address) {
                let checked = protection::require(least, best, OF_BLOCKS);
                checked.with_context(|| format!("the DataNode at {address}"))?;
            }
            self.0.insert(address);
        }
        Ok(())
    }
}

fn best_offer(address: &str) -> Result<Option<Protection>> {
    let mut stream = dial(address)?;
    stream.write_all(
        &[&BEGIN_SASL[..], &Step::default().encode_length_delimited_to_vec()].concat(),
    )?;
    let challenge =
        String::from_utf8(receive_delimited::<Step>(&mut BufReader::new(stream))?.payload)?;
    let (_, rest) = challenge.split_once("qop=\"").context("it has made no offer")?;
    Ok(rest
        .split('"')
        .take(1)
        .flat_map(|it| it.split(','))
        .filter_map(protection::of_quality)
        .max())
}

#[derive(Message)]
struct Step {
    #[prost(int32, required, tag = "1")]
    status: i32,
    #[prost(bytes, tag = "2")]
    payload: Vec<u8>,
}

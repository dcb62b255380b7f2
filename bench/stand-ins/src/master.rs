//! A master that keeps its number of containers. Like the SDK's, it saves a checkpoint for its
//! exits once a second, and registers again after a restart.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use ryarn_common::protocol::{Checkpoint, Held, MasterNotice};
use ryarn_common::{Ask, ContainerId, NodeId, Resources};
use ryarn_net::transport;

use crate::node::Nodes;
use crate::stream::{Application, Stream};

/// What all masters have heard of.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) granted: AtomicU64,
    pub(crate) ended: AtomicU64,
}

pub(crate) struct Master {
    nodes: Arc<Nodes>,
    tally: Arc<Tally>,
    count: u32,
    size: Resources,
    held: HashMap<ContainerId, NodeId>,
    /// The last exit, if no checkpoint covers it.
    uncovered: Option<u64>,
}

impl Master {
    pub(crate) fn new(nodes: Arc<Nodes>, tally: Arc<Tally>, count: u32, size: Resources) -> Self {
        Self { nodes, tally, count, size, held: HashMap::new(), uncovered: None }
    }

    /// Returns only if something goes wrong.
    pub(crate) async fn run(mut self, application: Application) -> Result<()> {
        let mut heartbeats = tokio::time::interval(Duration::from_secs(1));
        loop {
            let held = |(container, node): (&ContainerId, &NodeId)| Held {
                container: *container,
                node: node.clone(),
                ..Held::default()
            };
            let (mut stream, first) =
                application.register(self.held.iter().map(held).collect()).await?;
            self.uncovered = None;
            self.on_notice(&stream, first)?;
            loop {
                tokio::select! {
                    notice = stream.next() => match notice {
                        Ok(notice) => self.on_notice(&stream, notice)?,
                        Err(status) if transport::is_transient(&status) => break,
                        Err(status) => return Err(status.into()),
                    },
                    _ = heartbeats.tick() => stream.send(|it| it.checkpoint = self.checkpoint()),
                }
            }
        }
    }

    fn checkpoint(&mut self) -> Option<Checkpoint> {
        let exits_covered = self.uncovered.take()?;
        Some(Checkpoint { serial: exits_covered, data: exits_covered.to_string(), exits_covered })
    }

    fn on_notice(&mut self, stream: &Stream, notice: MasterNotice) -> Result<()> {
        let must_ask = notice.registered.is_some() || !notice.exits.is_empty();
        for grant in notice.grants {
            self.held.insert(grant.container, grant.node.clone());
            self.tally.granted.fetch_add(1, Relaxed);
            self.nodes.start(grant);
        }
        for it in notice.exits {
            ensure!(it.exit.is_success(), "{} has ended: {}", it.container, it.exit.diagnostics);
            self.tally.ended.fetch_add(self.held.remove(&it.container).is_some().into(), Relaxed);
            self.uncovered = Some(it.sequence);
        }
        if must_ask {
            let lacking = self.count - self.held.len() as u32;
            stream.send(|it| it.asks.push(Ask::new(0, self.size.clone(), lacking)));
        }
        Ok(())
    }
}

//! One more master, whose grants are timed and never started.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use ryarn_common::{Ask, Constraint, Resources, Vcores, mib};

use crate::stream::{Application, Stream};

pub(crate) struct Probe(Stream);

impl Probe {
    pub(crate) async fn register(application: &Application) -> Result<Self> {
        Ok(Self(application.register(Vec::new()).await?.0))
    }

    /// Asks for one container after another, and gives each back through its node.
    pub(crate) async fn waits(
        mut self,
        size: Resources,
        duration: Duration,
    ) -> Result<Vec<Duration>> {
        let (began, mut waits) = (Instant::now(), Vec::new());
        while began.elapsed() < duration {
            let asked = Instant::now();
            self.0.send(|it| it.asks.push(Ask::new(0, size.clone(), 1)));
            let grant = loop {
                if let Some(grant) = self.0.next().await?.grants.pop() {
                    break grant;
                }
            };
            waits.push(asked.elapsed());
            self.0.send(|it| it.releases.push(grant.container));
            while self.0.next().await?.exits.is_empty() {}
            tokio::time::sleep(Duration::from_millis(fastrand::u64(1..=4))).await;
        }
        Ok(waits)
    }

    /// Returns once it has had a grant on each of so many nodes.
    pub(crate) async fn cover(mut self, nodes: usize) -> Result<()> {
        let mut ask = Ask::new(0, Resources::new(mib(1), Vcores::ZERO), nodes as u32);
        ask.placement.constraints = Constraint::parse_list("anti-affinity:node")?;
        self.0.send(|it| it.asks.push(ask));
        let mut covered = HashSet::new();
        while covered.len() < nodes {
            covered.extend(self.0.next().await?.grants.into_iter().map(|it| it.node));
        }
        Ok(())
    }
}

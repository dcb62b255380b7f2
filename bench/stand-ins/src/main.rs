//! `stand-ins NODES MASTERS` fills the ResourceManager in `RYARN_RM` with nodes that run nothing, and
//! with masters that keep ten containers for each node. `RYARN_TOKEN` is an admin's.
//!
//! It prints a line once the cluster is full, and then answers each line of its input with JSON:
//!
//! - `wait SECONDS`: how long one more master waits from ask to grant.
//! - `churn SECONDS`: how many containers end and are replaced, if each start ends another.
//! - `cover`: nothing, but only once one more master has had a grant on every node.
//!
//! Each node has a connection and a token of its own, and reports its containers' usage with every
//! heartbeat. The nodes share one thread, and the masters have the other.

mod master;
mod node;
mod probe;
mod stream;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use ryarn_client::Client;
use ryarn_common::{Resources, Time, Vcores, gib};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::runtime::Builder;
use tokio::task::JoinSet;

use crate::master::{Master, Tally};
use crate::node::Nodes;
use crate::probe::Probe;
use crate::stream::Application;

/// They take 10 of a node's 16 cores.
const CONTAINERS_PER_NODE: u32 = 10;
/// So many seconds' heartbeats are looked at, once the waits have been measured.
const LOOKS: u32 = 5;
const POLL: Duration = Duration::from_millis(100);

struct Cluster {
    client: Client,
    nodes: Arc<Nodes>,
    tally: Arc<Tally>,
    prober: Application,
    /// How many containers the masters keep together.
    containers: u64,
}

fn main() -> Result<()> {
    let words: Vec<String> = std::env::args().skip(1).collect();
    let [nodes, masters] = &words[..] else { bail!("usage: stand-ins NODES MASTERS") };
    let (count, masters): (u32, u32) = (nodes.parse()?, masters.parse()?);
    ensure!((1..=count).contains(&masters), "there must be from 1 to {count} masters");
    let address = std::env::var("RYARN_RM").context("RYARN_RM must name a ResourceManager")?;
    let for_nodes = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let for_masters = Builder::new_current_thread().enable_all().build()?;
    let outcome = for_masters.block_on(async {
        let (client, mut running) = (Client::from_env()?, JoinSet::new());
        let nodes = Nodes::join(&client, &address, count, &mut running, for_nodes.handle()).await?;
        let (nodes, tally) = (Arc::new(nodes), Arc::<Tally>::default());
        let each = count * CONTAINERS_PER_NODE / masters;
        for _ in 0..masters {
            let application = Application::submit(&client, &address).await?;
            let master = Master::new(nodes.clone(), tally.clone(), each, container());
            running.spawn(master.run(application));
        }
        let prober = Application::submit(&client, &address).await?;
        let cluster = Cluster { client, nodes, tally, prober, containers: (each * masters).into() };
        tokio::select! {
            answered = cluster.answer_questions() => answered,
            Some(ended) = running.join_next() => ended?,
        }
    });
    // A read of the input cannot be cancelled.
    for_masters.shutdown_background();
    outcome
}

fn container() -> Resources {
    Resources::new(gib(3), Vcores::cores(1))
}

impl Cluster {
    async fn answer_questions(&self) -> Result<()> {
        self.until_full().await;
        println!("{}", json!({ "containers": self.containers }));
        let mut lines = BufReader::new(tokio::io::stdin()).lines();
        while let Some(line) = lines.next_line().await? {
            let answer = match line.split_once(' ') {
                Some(("wait", time)) => self.waits(Duration::from_secs(time.parse()?)).await?,
                Some(("churn", time)) => self.churn(Duration::from_secs(time.parse()?)).await,
                None if line == "cover" => {
                    Probe::register(&self.prober).await?.cover(self.nodes.len()).await?;
                    json!({})
                }
                _ => bail!("`{line}` is none of `wait SECONDS`, `churn SECONDS` and `cover`"),
            };
            println!("{answer}");
        }
        Ok(())
    }

    /// Waits until every container runs, and none is about to end.
    async fn until_full(&self) {
        let Tally { granted, ended } = &*self.tally;
        while granted.load(Relaxed) < self.containers + self.nodes.ended()
            || ended.load(Relaxed) < self.nodes.ended()
        {
            tokio::time::sleep(POLL).await;
        }
    }

    async fn churn(&self, duration: Duration) -> Value {
        let before = self.nodes.ended();
        self.nodes.set_churning(true);
        tokio::time::sleep(duration).await;
        self.nodes.set_churning(false);
        self.until_full().await;
        json!({ "containers": self.nodes.ended() - before })
    }

    async fn waits(&self, duration: Duration) -> Result<Value> {
        let mut waits = Probe::register(&self.prober).await?.waits(container(), duration).await?;
        waits.sort_unstable();
        let at = |part: f64| waits[(part * (waits.len() - 1) as f64) as usize].as_secs_f64();
        let silence = self.longest_silence().await?.as_secs_f64();
        Ok(
            json!({ "asks": waits.len(), "p50": at(0.5), "p99": at(0.99), "longestSilence": silence }),
        )
    }

    /// The oldest that any node's last heartbeat is, by the ResourceManager's own books.
    async fn longest_silence(&self) -> Result<Duration> {
        let mut longest = Duration::ZERO;
        for _ in 0..LOOKS {
            let asked_at = Time::wall();
            for node in self.client.nodes().await? {
                ensure!(node.connected, "node {} has lost its connection", node.id);
                longest = longest.max(asked_at.since(node.heard_at.unwrap_or_default()));
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(longest)
    }
}

//! A node's side of ResourceTracker, with no containers behind it. It reports, forgets and returns
//! after a restart as a real node does.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use anyhow::{Result, bail};
use ryarn_client::Client;
use ryarn_common::protocol::{
    ContainerStatus, ContainerUsage, Granted, NodeCommands, NodeInfo, NodeUpdate,
};
use ryarn_common::token::{self, Secret, Subject};
use ryarn_common::{
    ContainerId, ContainerState, Exit, ExitStatus, NodeId, Resources, Usage, Vcores, gib, mib,
};
use ryarn_net::transport::{self, Backoff};
use ryarn_proto::v1::resource_tracker_client::ResourceTrackerClient;
use ryarn_proto::{Wire, decode};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;

const NODES_PER_RACK: u32 = 40;

/// The way to start containers, in place of each node's ContainerManager.
pub(crate) struct Nodes {
    orders: HashMap<NodeId, mpsc::UnboundedSender<Order>>,
    churn: Arc<Churn>,
}

enum Order {
    Start(Granted),
    EndOne,
}

#[derive(Default)]
struct Churn {
    /// Whether each start ends the oldest container of its node.
    is_on: AtomicBool,
    ended: AtomicU64,
}

struct Node {
    address: String,
    token: Secret,
    info: NodeInfo,
    orders: mpsc::UnboundedReceiver<Order>,
    churn: Arc<Churn>,
    /// Those that have ended stay until the ResourceManager lets the node forget them.
    containers: BTreeMap<ContainerId, ContainerStatus>,
    reconnect_within: Duration,
}

impl Nodes {
    /// Returns once the ResourceManager would grant on all of them.
    pub(crate) async fn join(
        client: &Client,
        address: &str,
        count: u32,
        running: &mut JoinSet<Result<()>>,
        runtime: &Handle,
    ) -> Result<Self> {
        let mut nodes = Self { orders: HashMap::new(), churn: Arc::default() };
        for index in 0..count {
            let host = format!("n{index}.invalid");
            let token = client.create_node_token(&host, Duration::from_secs(3600)).await?;
            let info = NodeInfo {
                id: NodeId::new(&host, 8041),
                rack: format!("/rack{}", index / NODES_PER_RACK),
                capacity: Resources::new(gib(64), Vcores::cores(16)),
                ..NodeInfo::default()
            };
            let (sender, orders) = mpsc::unbounded_channel();
            nodes.orders.insert(info.id.clone(), sender);
            let node = Node {
                address: address.into(),
                token: Secret::new(token),
                info,
                orders,
                churn: nodes.churn.clone(),
                containers: BTreeMap::new(),
                reconnect_within: Duration::ZERO,
            };
            running.spawn_on(node.run(), runtime);
        }
        while client.nodes().await?.iter().filter(|it| it.connected).count() < nodes.len() {
            running.try_join_next().transpose()?.transpose()?;
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(nodes)
    }

    pub(crate) fn len(&self) -> usize {
        self.orders.len()
    }

    /// A node that has gone ends the whole run.
    pub(crate) fn start(&self, grant: Granted) {
        let _ = self.orders[&grant.node].send(Order::Start(grant));
    }

    /// It begins with one exit on each node.
    pub(crate) fn set_churning(&self, is_on: bool) {
        self.churn.is_on.store(is_on, Relaxed);
        self.orders.values().filter(|_| is_on).for_each(|it| _ = it.send(Order::EndOne));
    }

    pub(crate) fn ended(&self) -> u64 {
        self.churn.ended.load(Relaxed)
    }
}

impl Node {
    /// Returns only if the ResourceManager refuses it.
    async fn run(mut self) -> Result<()> {
        let mut backoff = Backoff::default();
        loop {
            let Err(status) = self.track(&mut backoff).await;
            if !transport::is_transient(&status) {
                bail!("{} was refused: {status}", self.info.id);
            }
            backoff.wait().await;
            tokio::time::sleep(self.reconnect_within.mul_f64(fastrand::f64())).await;
        }
    }

    async fn track(&mut self, backoff: &mut Backoff) -> Result<std::convert::Infallible, Status> {
        let (updates, outgoing) = mpsc::unbounded_channel();
        let containers = self.containers.values().cloned().collect();
        let register = Some(self.info.clone());
        let _ = updates.send(NodeUpdate { register, containers, ..NodeUpdate::default() });
        let outgoing = UnboundedReceiverStream::new(outgoing).map(Wire::to_wire);
        let mut client =
            ResourceTrackerClient::new(transport::channel(&self.address, &self.token)?);
        let mut incoming =
            client.track(transport::authorized(outgoing, &self.token)).await?.into_inner();
        let closed = || Status::unavailable("the stream was closed");
        let mut first: NodeCommands = decode(incoming.message().await?.ok_or_else(closed)?)?;
        let registered =
            first.registered.take().ok_or_else(|| Status::internal("it must answer first"))?;
        (*backoff, self.reconnect_within) = (Backoff::default(), registered.reconnect_within);
        let _ = updates.send(NodeUpdate {
            confirms: true,
            containers: self.obey(first),
            ..NodeUpdate::default()
        });

        let period = registered.heartbeat;
        let mut heartbeats =
            tokio::time::interval_at(Instant::now() + period.mul_f64(fastrand::f64()), period);
        loop {
            let mut update = NodeUpdate::default();
            tokio::select! {
                _ = heartbeats.tick() => update.usage = self.running().map(usage).collect(),
                Some(order) = self.orders.recv() => update.containers = self.carry_out(order)?,
                commands = incoming.message() => {
                    update.containers = self.obey(decode(commands?.ok_or_else(closed)?)?);
                    if update.containers.is_empty() {
                        continue;
                    }
                }
            }
            let _ = updates.send(update);
        }
    }

    fn running(&self) -> impl Iterator<Item = ContainerId> {
        self.containers.values().filter(|it| it.exit.is_none()).map(|it| it.container)
    }

    fn carry_out(&mut self, order: Order) -> Result<Vec<ContainerStatus>, Status> {
        let mut changed = Vec::new();
        if let Order::Start(grant) = order {
            let status = started(&grant)?;
            self.containers.insert(grant.container, status.clone());
            changed.push(status);
        }
        let oldest = self.running().min_by_key(|it| it.serial);
        if let Some(oldest) = oldest.filter(|_| self.churn.is_on.load(Relaxed)) {
            self.churn.ended.fetch_add(1, Relaxed);
            changed.push(self.end(oldest, Exit::new(ExitStatus::SUCCESS, "")));
        }
        Ok(changed)
    }

    fn obey(&mut self, commands: NodeCommands) -> Vec<ContainerStatus> {
        commands.forget.iter().for_each(|it| _ = self.containers.remove(it));
        let stops =
            commands.stop.into_iter().map(|stop| match self.containers.get(&stop.container) {
                Some(status) if stop.only_unstarted => status.clone(),
                _ => self.end(stop.container, Exit::new(stop.status, stop.diagnostics)),
            });
        stops.collect()
    }

    fn end(&mut self, container: ContainerId, exit: Exit) -> ContainerStatus {
        let unstarted = || ContainerStatus { container, ..ContainerStatus::default() };
        let status = self.containers.entry(container).or_insert_with(unstarted);
        (status.state, status.exit) = (ContainerState::Complete, Some(exit));
        status.clone()
    }
}

fn started(grant: &Granted) -> Result<ContainerStatus, Status> {
    let Some(Subject::Container(allocation)) = token::claims(&grant.token).map(|it| it.subject)
    else {
        return Err(Status::internal(format!("{} came with no container token", grant.container)));
    };
    Ok(ContainerStatus {
        container: grant.container,
        allocation: Some(allocation),
        state: ContainerState::Running,
        ..ContainerStatus::default()
    })
}

fn usage(container: ContainerId) -> ContainerUsage {
    let mut usage = Usage::default();
    (usage.memory, usage.vcores) = (mib(fastrand::u64(1024..3072)), Vcores::cores(1));
    ContainerUsage { container, usage, peak_memory: gib(3) }
}

//! The cluster as a whole: its nodes, pools, queues and leader, and an admin's changes to them.

use ryarn_common::protocol::NodeChange;
use ryarn_common::{NodeId, NodeReport, PartitionReport, PoolReport, QueueReport};
use ryarn_config::Portion;
use tokio::sync::mpsc;

use super::{Api, Caller, HadoopSettings, Load, Overview, QueueUser, Refusal};
use crate::blocking::blocking;
use crate::core::requests::Administer;
use crate::core::{AdminChange, Input, Maintenance};
use crate::engine::{Incoming, Leadership};
use crate::hosts::look_up;

/// All that `/metrics` reports of the core, taken in one turn.
pub(crate) struct Statistics {
    pub(crate) overview: Overview,
    pub(crate) load: Load,
    pub(crate) queues: Vec<QueueReport>,
    pub(crate) nodes: Vec<NodeReport>,
    pub(crate) is_store_failing: bool,
}

impl Api {
    /// The cluster in a few numbers.
    pub async fn overview(&self) -> Result<Overview, Refusal> {
        self.engine.ask(|core| core.overview()).await
    }

    /// Every node that the cluster knows.
    pub async fn nodes(&self) -> Result<Vec<NodeReport>, Refusal> {
        self.engine.ask(|core| core.nodes()).await
    }

    /// Every queue, each before its children.
    pub async fn queues(&self) -> Result<Vec<QueueReport>, Refusal> {
        self.engine.ask(|core| core.queues()).await
    }

    /// The users of each leaf, as far as the caller may see their applications.
    pub async fn queue_users(&self, caller: &Caller) -> Result<Vec<QueueUser>, Refusal> {
        let caller = caller.clone();
        self.engine.ask(move |core| core.queue_users(&caller)).await
    }

    /// The partitions, other than the default one, in the order of their names.
    pub async fn partitions(&self) -> Result<Vec<PartitionReport>, Refusal> {
        self.engine.ask(|core| core.partitions()).await
    }

    /// The pools, in the order of their names.
    pub async fn pools(&self, caller: &Caller) -> Result<Vec<PoolReport>, Refusal> {
        let caller = caller.clone();
        self.engine.ask(move |core| core.pools(core.require_admin(&caller).is_ok())).await
    }

    /// The same, as any user sees them.
    pub async fn public_pools(&self) -> Result<Vec<PoolReport>, Refusal> {
        self.engine.ask(|core| core.pools(false)).await
    }

    /// The most that the configuration lets one container have in a leaf, or else in the cluster.
    pub async fn container_limit(&self, leaf: Option<String>) -> Result<Portion, Refusal> {
        self.engine.ask(move |core| core.container_limit(leaf.as_deref())).await
    }

    /// Each queue's path, and whether the caller may submit to it and administer it.
    pub async fn queue_rights(&self, caller: &Caller) -> Result<Vec<(String, [bool; 2])>, Refusal> {
        let caller = caller.clone();
        self.engine.ask(move |core| core.queue_rights(&caller)).await
    }

    /// The settings that only Hadoop's dialects heed.
    pub async fn hadoop_settings(&self) -> Result<HadoopSettings, Refusal> {
        self.engine.ask(|core| core.hadoop_settings()).await
    }

    pub(crate) async fn statistics(&self) -> Result<Statistics, Refusal> {
        let statistics = self.engine.ask(|core| Statistics {
            overview: core.overview(),
            load: core.load(),
            queues: core.queues(),
            nodes: core.nodes(),
            is_store_failing: core.store_fault().is_some(),
        });
        statistics.await
    }

    pub(crate) async fn require_admin(&self, caller: Caller) -> Result<(), Refusal> {
        self.engine.ask(move |core| core.require_admin(&caller)).await?
    }

    /// Returns what changed, in words.
    pub(crate) async fn administer(
        &self,
        caller: &Caller,
        change: AdminChange,
    ) -> Result<Vec<String>, Refusal> {
        let names = match &change {
            AdminChange::ChangeNode(name, _)
            | AdminChange::Drain(name, _)
            | AdminChange::Resume(name)
            | AdminChange::Revoke(crate::records::Holder::Node(name)) => {
                vec![name.clone()]
            }
            AdminChange::ChangePartitions(change) => change.assign.keys().cloned().collect(),
            _ => Vec::new(),
        };
        if !names.is_empty() {
            self.look_up_nodes(caller.clone(), names).await?;
        }
        self.request(caller, Administer { change }).await
    }

    /// Tells the core the addresses by which it can find these nodes. Only an admin causes look-ups.
    async fn look_up_nodes(&self, caller: Caller, names: Vec<String>) -> Result<(), Refusal> {
        let asked = self
            .engine
            .ask(move |core| core.require_admin(&caller).map(|()| core.hosts_to_find(&names)));
        let hosts = asked.await?.unwrap_or_default();
        if hosts.is_empty() {
            return Ok(());
        }
        let addresses = blocking(move || look_up(hosts)).await?;
        self.engine.send(Input::Maintenance(Maintenance::AddressesResolved(addresses))).await
    }

    /// Changes a node's labels or size, if the caller is an admin.
    pub async fn change_node(
        &self,
        caller: &Caller,
        node: &NodeId,
        change: NodeChange,
    ) -> Result<(), Refusal> {
        self.administer(caller, AdminChange::ChangeNode(node.to_string(), change)).await.map(drop)
    }

    /// Drains a node, or puts it back to work, if the caller is an admin.
    pub async fn set_draining(
        &self,
        caller: &Caller,
        node: &NodeId,
        drains: bool,
    ) -> Result<(), Refusal> {
        let node = node.to_string();
        let change =
            if drains { AdminChange::Drain(node, None) } else { AdminChange::Resume(node) };
        self.administer(caller, change).await.map(drop)
    }

    pub(crate) fn leadership(&self) -> Leadership {
        self.engine.leadership()
    }

    /// Says who leads at once, and then at each change.
    pub(crate) fn watch_leadership(&self) -> Incoming<Leadership> {
        let (watcher, changes) = mpsc::channel(1);
        tokio::spawn(self.engine.clone().watch_leadership(watcher));
        changes
    }

    /// Ends this term in favour of a standby. A repeat finds the term over, and does nothing.
    pub(crate) async fn hand_over(
        &self,
        caller: &Caller,
        term: u64,
        successor: String,
    ) -> Result<(), Refusal> {
        let engine = self.engine.of_this_term();
        let now = engine.leadership();
        if now.term != term || now.own == successor {
            return Ok(());
        }
        if !now.candidates.contains(&successor) {
            return Err(Refusal::NotFound(format!(
                "`{successor}` is not one of the standbys; `ryarn rmadmin leader` shows them"
            )));
        }
        tracing::info!(admin = caller.user, successor, "handing over");
        self.audit_change(caller, &format!("hand over to {successor}")).await;
        engine.hand_over(successor).await
    }
}

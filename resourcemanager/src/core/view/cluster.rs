//! Questions about the cluster as a whole: its nodes, queues, load and settings.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ryarn_common::{
    ApplicationId, ContainerReport, NodeId, NodeReport, PartitionReport, QueueReport, Reservation,
    Resources, Size, Time, Usage, Vcores,
};
use ryarn_config::{Policy, Portion};

use super::CoreView;
use crate::caller::Caller;
use crate::core::access::Right;
use crate::core::applications::AppCounts;
use crate::core::containers::{StopCounts, add_usage};
use crate::refusal::Refusal;

/// The cluster in a few numbers. Applications are counted since this ResourceManager became active.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Overview {
    /// When it became active, as the ids that it hands out say.
    pub started_at: Time,
    /// The configured policy.
    pub policy: Policy,
    /// What the nodes that take work offer.
    pub capacity: Resources,
    /// For how many containers room is set aside.
    pub holds: usize,
    /// Applications that were accepted.
    pub submitted: u64,
    /// Those that their master ended.
    pub finished: u64,
    /// Those whose master failed too often.
    pub failed: u64,
    /// Those that were killed, or timed out.
    pub killed: u64,
    /// Containers that the scheduler has stopped to make room.
    pub preemptions: u64,
    /// Borrowers that nodes have killed, as owners took their memory back.
    pub evictions: u64,
}

/// The room that is in use at one moment, on the nodes that take work.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Load {
    /// When.
    pub time: Time,
    /// What those nodes offer.
    pub capacity: Reservation,
    /// What the containers may use.
    pub limits: Reservation,
    /// What they are expected to use. The rest of their limits is reclaimed.
    pub reservations: Reservation,
    /// What they were last measured to use.
    pub used: Reservation,
    /// The limits of those that run in reclaimed room.
    pub borrowed: Reservation,
}

/// What one user has in one queue.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct QueueUser {
    /// The queue's full path.
    pub queue: String,
    /// The user's name.
    pub user: String,
    /// The limits of the user's containers, added up.
    pub allocated: Resources,
    /// The user's applications whose master holds room.
    pub running_applications: u32,
    /// The others.
    pub pending_applications: u32,
}

/// The settings that only Hadoop's dialects heed.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct HadoopSettings {
    /// `access.trust_claimed_names`.
    pub trust_claimed_names: bool,
    /// `resourcemanager.hadoop_minimum_memory`.
    pub minimum_memory: Size,
}

fn add(sum: &mut Reservation, memory: Size, vcores: Vcores) {
    sum.memory = Size::from_bytes(sum.memory.bytes().saturating_add(memory.bytes()));
    sum.vcores = Vcores::from_millis(sum.vcores.millis().saturating_add(vcores.millis()));
}

impl CoreView<'_> {
    pub(crate) fn overview(&self) -> Overview {
        let (policy, capacity, holds) = self.cell.overview();
        let AppCounts { submitted, finished, failed, killed } = self.apps.counts();
        let StopCounts { preemptions, evictions } = self.containers.stop_counts();
        let started_at = Time::from_millis(self.cx.cluster_timestamp);
        Overview {
            started_at,
            policy,
            capacity,
            holds,
            submitted,
            finished,
            failed,
            killed,
            preemptions,
            evictions,
        }
    }

    pub(crate) fn load(&self) -> Load {
        let [mut limits, mut reservations, mut used, mut borrowed] = [Reservation::default(); 4];
        for it in self.containers.reports().filter(|it| self.cell.is_open(&it.node)) {
            add(&mut used, it.usage.memory, it.usage.vcores);
            add(&mut reservations, it.reservation.memory, it.reservation.vcores);
            // What runs in an alloc has its room from that.
            let sums = [Some(&mut limits), it.borrowed.then_some(&mut borrowed)];
            for sum in sums.into_iter().flatten().filter(|_| it.inside.is_none()) {
                add(sum, it.resources.memory, it.resources.vcores);
            }
        }
        let capacity = (&self.cell.overview().1).into();
        Load { time: self.cx.now, capacity, limits, reservations, used, borrowed }
    }

    /// The epoch, and the load of the cluster and its queues. `None` while that would be too low,
    /// because nodes have yet to report after a restart.
    pub(crate) fn load_to_chart(&self) -> (u32, Option<(Load, Vec<QueueReport>)>) {
        (self.cx.epoch, (self.nodes.awaited() == 0).then(|| (self.load(), self.queues())))
    }

    pub(crate) fn epoch_and_time(&self) -> (u32, Time) {
        (self.cx.epoch, self.cx.now)
    }

    pub(crate) fn nodes(&self) -> Vec<NodeReport> {
        self.nodes.ids().map(|id| self.node_report(id)).collect()
    }

    /// A node, and those of its containers that the caller may see.
    pub(crate) fn node(
        &self,
        caller: &Caller,
        id: &NodeId,
    ) -> Result<(NodeReport, Vec<ContainerReport>), Refusal> {
        if !self.nodes.contains(id) {
            return Err(Refusal::NotFound(format!("there is no node {id}")));
        }
        let all = self.nodes.containers_on(id).iter();
        let visible = all.filter(|it| self.require_seeing(caller, it.application()).is_ok());
        Ok((
            self.node_report(id),
            visible.map(|it| self.containers[*it].report().clone()).collect(),
        ))
    }

    fn node_report(&self, id: &NodeId) -> NodeReport {
        let usage = self.containers.usage_of(self.nodes.containers_on(id));
        self.nodes.report(self.cx, self.cell, id, usage)
    }

    pub(crate) fn headroom(&self, id: ApplicationId) -> Resources {
        self.cell.headroom(id)
    }

    /// The rack that a node had when it last registered.
    pub(crate) fn rack_of(&self, id: &NodeId) -> Option<String> {
        self.nodes.rack_of(id).map(String::from)
    }

    pub(crate) fn hosts_to_admit(&self, node: &NodeId) -> BTreeSet<String> {
        self.nodes.hosts_to_admit(node)
    }

    pub(crate) fn hosts_to_find(&self, names: &[String]) -> BTreeSet<String> {
        self.nodes.hosts_to_find(names)
    }

    /// Every queue, root first, with what was measured beneath it.
    pub(crate) fn queues(&self) -> Vec<QueueReport> {
        let mut sums: HashMap<&str, (Usage, u32)> = HashMap::new();
        for app in self.apps.iter() {
            let (path, usage) = (&app.record().queue, self.containers.usage_of(app.containers()));
            let is_waiting = self.is_waiting(app);
            for end in path.match_indices('.').map(|(end, _)| end).chain([path.len()]) {
                let (sum, waiting) = sums.entry(&path[..end]).or_default();
                add_usage(sum, usage);
                *waiting += u32::from(is_waiting);
            }
        }
        let mut queues = self.cell.queues();
        for queue in &mut queues {
            (queue.usage, queue.waiting_applications) =
                sums.get(&*queue.path).copied().unwrap_or_default();
        }
        queues
    }

    /// The users of each leaf, as far as the caller may see their applications.
    pub(crate) fn queue_users(&self, caller: &Caller) -> Vec<QueueUser> {
        let (who, mut users) = (self.access.identify(caller), BTreeMap::new());
        for app in self.apps.iter().filter(|app| app.attempt().is_some()) {
            let record = app.record();
            if self.access.right_to(self.cell, &who, record) < Right::See {
                continue;
            }
            let sum = users.entry((&record.queue, &record.user)).or_insert_with(|| QueueUser {
                queue: record.queue.clone(),
                user: record.user.clone(),
                ..QueueUser::default()
            });
            sum.allocated += app.allocated();
            match app.master() {
                Some(_) => sum.running_applications += 1,
                None => sum.pending_applications += 1,
            }
        }
        users.into_values().collect()
    }

    pub(crate) fn pools(&self, is_for_admin: bool) -> Vec<ryarn_common::PoolReport> {
        self.pools.reports(self.cx, is_for_admin)
    }

    /// The pool's machine that a node is on.
    pub(crate) fn machine_of(&self, node: &NodeId) -> Option<String> {
        self.pools.machine_of(node).cloned()
    }

    pub(crate) fn partitions(&self) -> Vec<PartitionReport> {
        self.cell.partitions()
    }

    /// The most that the configuration lets one container have in a leaf, or else in the cluster.
    pub(crate) fn container_limit(&self, leaf: Option<&str>) -> Portion {
        self.cell.container_limit(leaf)
    }

    /// Each queue's path, and whether the caller may submit to it and administer it.
    pub(crate) fn queue_rights(&self, caller: &Caller) -> Vec<(String, [bool; 2])> {
        let who = self.access.identify(caller);
        let rights = |path: String| {
            let administer = who.is_admin() || self.cell.may_administer(&path, who.for_cell());
            let submit = self.cell.may_submit(&path, who.for_cell());
            (path, [submit, administer])
        };
        self.cell.queues().into_iter().map(|queue| rights(queue.path)).collect()
    }

    pub(crate) fn hadoop_settings(&self) -> HadoopSettings {
        HadoopSettings {
            trust_claimed_names: self.access.trusts_claimed_names(),
            minimum_memory: self.cx.config.hadoop_minimum_memory,
        }
    }

    /// Why the store cannot write, if it cannot.
    pub(crate) fn store_fault(&self) -> Option<String> {
        self.durability.fault().cloned()
    }

    /// Whether no application or container is live.
    pub(crate) fn is_idle(&self) -> bool {
        self.apps.ids().next().is_none() && self.containers.reports().len() == 0
    }

    /// Recounts the parts' books, and panics if they disagree with each other.
    pub(crate) fn check(&self) {
        self.cell.check();
        assert!(!self.nodes.has_events(), "a flow has not followed a drain");
        let of_apps: usize = self.apps.iter().map(|app| app.containers().len()).sum();
        assert_eq!(of_apps, self.containers.reports().len(), "the applications' containers");
        for id in self.nodes.ids() {
            let mut held = Resources::default();
            let reports =
                self.nodes.containers_on(id).iter().map(|it| self.containers[*it].report());
            reports.filter(|it| it.inside.is_none()).for_each(|it| held += &it.resources);
            assert_eq!(held, self.cell.node_allocated(id), "the ledger of {id}");
        }
    }
}

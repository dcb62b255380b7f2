//! The scheduler as the ResourceManager and the simulator drive it. Internal to ryarn.
//!
//! Invariant: every input that could let a container start marks the cell as changed, and
//! `schedule` does nothing unless it is so marked or a deadline has come. Calls that name an
//! unknown application, node or container are ignored.

mod admission;
mod backfill;
mod commits;
mod guests;
mod impossible;
mod offers;
mod partitions;
mod round;
mod shared;
mod shortage;
mod sizes;
mod tenants;
mod why;

use std::collections::BTreeMap;

use ryarn_common::protocol::{Allocation, NodeInfo, Offer, Tenancy};
use ryarn_common::{
    ApplicationId, AttemptId, Band, ContainerId, Digest, Exclusivity, MAX_PARTITIONS, NodeId,
    QueueReport, Reason, Reservation, Resources, Tenure, Time,
};
use ryarn_config::{Amount, Portion, SchedulerConfig};

pub use crate::ledger::{Availability, Prospect, RecentUse, Terms};
pub use admission::{Admission, Caller, Refusal};
pub use shortage::{Outlook, Shortage, Supply};

use crate::amounts::Amounts;
use crate::ledger::{Ledger, Name, ROOT, as_reservation};
use crate::placement::Placer;
use crate::policy::BuiltIn;
use crate::preemption::Planner;
use crate::{Scheduler, View};

/// What `schedule` decided. It is already in the ledger.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Decision {
    /// A new container, for the ask with this key or for the master.
    Grant {
        container: ContainerId,
        key: u64,
        node: NodeId,
        resources: Resources,
        band: Band,
        master: bool,
        tenure: Tenure,
        terms: Terms,
        /// Set if it has a part of a GPU. The containers of a node with one slot share a device.
        gpu_slot: Option<u32>,
        tags: Vec<String>,
        ports: Vec<u16>,
        /// Its name, if it is an alloc.
        alloc: Option<String>,
    },
    /// A new container inside an alloc, for the ask with this key. It has the alloc's band.
    Tenant {
        container: ContainerId,
        key: u64,
        node: NodeId,
        band: Band,
        tenancy: Tenancy,
        terms: Terms,
    },
    /// A container must be stopped. Once it is released, its room goes to whom it was taken for.
    Preempt { container: ContainerId, reason: String },
    /// The grace of a container that is being stopped ends now. It may be said more than once.
    Kill { container: ContainerId },
    /// Room is held for a subscriber, which is to `commit` claims on it or `decline` it.
    Offer { application: ApplicationId, offer: Box<Offer> },
    /// An offer has expired, or its room has gone.
    Rescind { application: ApplicationId, offer: u64 },
    /// The claim with this key has lost the room that was held for it while its victims left.
    Lapse { application: ApplicationId, key: u64 },
}

/// One cluster's nodes, queues, requests and containers.
pub struct Cell {
    ledger: Ledger,
    policy: Box<dyn Scheduler>,
    placer: Placer,
    planner: Planner,
    suspended: offers::SuspendedOffers,
    journal: shared::Journal,
    /// The partitions that an admin has added to those of the configuration.
    added_partitions: BTreeMap<String, Exclusivity>,
    /// Whether something has happened since the last round.
    changed: bool,
    /// When a request stops waiting for its preferred places.
    relax_at: Option<Time>,
    nodes_expected_until: Time,
}

impl Cell {
    /// An empty cell. `custom` takes the place of the configured policy.
    pub fn new(
        config: &SchedulerConfig,
        custom: Option<Box<dyn Scheduler>>,
        epoch: u32,
        seed: u64,
    ) -> Result<Self, String> {
        config.validate().map_err(|error| error.to_string())?;
        let mut cell = Self {
            ledger: Ledger::new(config.clone(), epoch),
            policy: custom.unwrap_or_else(|| Box::new(BuiltIn::default())),
            placer: Placer::new(seed),
            planner: Planner::default(),
            suspended: Default::default(),
            journal: Default::default(),
            added_partitions: BTreeMap::new(),
            changed: false,
            relax_at: None,
            nodes_expected_until: Time::default(),
        };
        cell.apply_partitions();
        Ok(cell)
    }

    /// Puts a configuration in force, whole or not at all, and says what changed.
    pub fn reconfigure(&mut self, config: &SchedulerConfig) -> Result<Vec<String>, String> {
        config.validate().map_err(|error| error.to_string())?;
        if self.partitions_under(config).len() > MAX_PARTITIONS {
            return Err(format!(
                "with those that admins have added, there would be more than {MAX_PARTITIONS} partitions; remove some"
            ));
        }
        let whole = |scheduler: &SchedulerConfig| {
            let mut config = ryarn_config::Config::default();
            config.scheduler = scheduler.clone();
            config
        };
        let mut changes = whole(config).changes_from(&whole(self.ledger.config()));
        let draining = |ledger: &Ledger| -> Vec<(String, u32)> {
            let queues =
                ledger.queues().iter().filter(|(_, queue)| queue.draining && queue.root == ROOT);
            queues.map(|(_, queue)| (queue.config.path.clone(), queue.usage.apps)).collect()
        };
        let before = draining(&self.ledger);
        self.ledger.configure(config.clone());
        self.apply_partitions();
        self.journal.outdate_readers();
        for (path, apps) in draining(&self.ledger).into_iter().filter(|it| !before.contains(it)) {
            changes
                .push(format!("queue {path} drains: {apps} of its applications have yet to end"));
        }
        self.changed = true;
        Ok(changes)
    }

    /// Sets the grace of containers that have none of their own.
    pub fn set_grace(&mut self, grace: std::time::Duration) {
        self.ledger.set_grace(grace);
    }

    /// Until then, a request waits for the places that it prefers if all their nodes are away.
    pub fn expect_nodes_until(&mut self, until: Time) {
        self.nodes_expected_until = until;
    }

    /// Adds or updates a node. It may shrink below what is in use.
    pub fn set_node(&mut self, node: &NodeInfo, availability: Availability) {
        if self.ledger.set_node(node, availability) {
            self.ledger.reconsider_tenants();
            self.changed = true;
        }
    }

    /// Forgets a node, and any container that is still on it.
    pub fn remove_node(&mut self, node: &NodeId) {
        if let Some(node) = self.ledger.nodes().find(node) {
            self.ledger.remove_node(node);
            self.journal.forget(node);
            self.changed = true;
        }
    }

    /// Notes which shipped files a node has gained and lost.
    pub fn note_files(&mut self, node: &NodeId, cached: &[Digest], evicted: &[Digest]) {
        if cached.len() + evicted.len() > 0
            && let Some(node) = self.ledger.nodes().find(node)
        {
            self.ledger.note_files(node, cached, evicted);
        }
    }

    /// Forgets an application, and any container that it still has.
    pub fn remove_application(&mut self, id: ApplicationId) {
        if let Some(app) = self.ledger.find_app(id) {
            self.ledger.remove_app(app);
            self.changed = true;
        }
    }

    /// The configured policy, the capacity of the open nodes, and the number of holds.
    pub fn overview(&self) -> (ryarn_config::Policy, Resources, usize) {
        let ledger = &self.ledger;
        (
            ledger.config().policy,
            ledger.columns().resources(&ledger.nodes().total),
            ledger.holds().len(),
        )
    }

    /// How much more an application could be granted at once, within its queue's limits.
    pub fn headroom(&self, id: ApplicationId) -> Resources {
        let room = self.ledger.find_app(id).map(|app| self.ledger.free_headroom(app));
        self.ledger.columns().resources(&room.unwrap_or(Amounts::ZERO))
    }

    /// The longest timeout that an application's queue allows.
    pub fn max_lifetime(&self, id: ApplicationId) -> Option<std::time::Duration> {
        let queue = self.ledger.apps()[self.ledger.find_app(id)?].queue;
        self.ledger.queues()[queue].config.max_lifetime.value
    }

    /// The most that the configuration lets one container have in a leaf, or else in the cluster.
    pub fn container_limit(&self, leaf: Option<&str>) -> Portion {
        let queues = self.ledger.queues();
        let mut limit = queues[ROOT].config.largest_container.value.clone();
        let own = leaf.and_then(|it| queues.find_leaf(it)).map(|it| &queues[it].config);
        for (name, amount) in own.iter().flat_map(|it| &it.largest_container.value.named) {
            let is_lower = match (amount, limit.named.get(name)) {
                (Amount::Exactly(own), Some(Amount::Exactly(most))) => own < most,
                _ => true,
            };
            if is_lower {
                limit.named.insert(name.clone(), *amount);
            }
        }
        limit
    }

    /// Changes an application's rank within its band.
    pub fn set_priority(&mut self, id: ApplicationId, number: i32) {
        if let Some(app) = self.ledger.find_app(id) {
            self.ledger.set_priority(app, number);
            self.changed = true;
        }
    }

    /// How many applications of this user have been let in, and not removed.
    pub fn applications_of(&self, user: &str) -> usize {
        self.ledger.applications_of(user) as usize
    }

    /// Later grants carry this attempt, with serials from 1.
    pub fn begin_attempt(&mut self, attempt: AttemptId) {
        if let Some(app) = self.ledger.find_app(attempt.application) {
            self.ledger.begin_attempt(app, attempt);
        }
    }

    /// Asks for the master's container, off the nodes to avoid if any other could hold it.
    pub fn ask_master(&mut self, id: ApplicationId, avoid: &[NodeId]) {
        if let Some(app) = self.ledger.find_app(id) {
            let mut ask = self.ledger.apps()[app].master_ask.clone();
            ask.placement.avoid.extend(avoid.iter().map(NodeId::to_string));
            self.ledger.set_request(app, Name::Master, ask);
            self.changed = true;
        }
    }

    /// Withdraws all of an application's asks, its master's too, and its claims and offers.
    pub fn clear_asks(&mut self, id: ApplicationId) {
        if let Some(app) = self.ledger.find_app(id) {
            self.ledger.clear_requests(app);
            self.changed = true;
        }
    }

    /// Books a container that a node reported, whatever the limits say.
    pub fn restore(&mut self, allocation: &Allocation) {
        self.ledger.restore(allocation);
        self.changed = true;
    }

    /// Notes that a container is being stopped: its room is counted on, and it is not preempted.
    pub fn mark_leaving(&mut self, container: ContainerId) {
        if let Some(container) = self.ledger.find_container(container) {
            self.ledger.set_leaving(container, true);
        }
    }

    /// Books a node's estimate of what a container will use, and returns what it is now charged.
    pub fn set_reservation(
        &mut self,
        container: ContainerId,
        estimate: Reservation,
    ) -> Option<Reservation> {
        let container = self.ledger.find_container(container)?;
        self.changed |= self.ledger.set_reservation(container, estimate);
        Some(as_reservation(&self.ledger.containers()[container].reservation))
    }

    /// Notes that a node has evicted a container. For a while it then takes only prod.
    pub fn note_eviction(&mut self, node: &NodeId, now: Time) {
        if let Some(node) = self.ledger.nodes().find(node) {
            self.ledger.pause(node, now);
        }
    }

    /// Frees a container's room.
    pub fn release(&mut self, container: ContainerId) {
        if let Some(container) = self.ledger.find_container(container) {
            self.ledger.release(container);
            self.changed = true;
        } else {
            self.changed |= self.ledger.remove_tenant(container);
        }
    }

    /// What keeps an application from getting what it asked for; empty if it waits for nothing.
    pub fn why(&self, id: ApplicationId) -> Vec<Reason> {
        let Some(app) = self.ledger.find_app(id) else { return Vec::new() };
        let reasons = why::explain(&self.ledger, app).into_iter();
        reasons.chain(self.why_no_tenancy(app)).chain(self.why_claims_wait(app)).collect()
    }

    /// Whether an application has a request in view, in which case [`Self::why`] has a reason.
    pub fn has_request(&self, id: ApplicationId) -> bool {
        let mut branches =
            self.ledger.find_app(id).into_iter().flat_map(|it| self.ledger.branches(it));
        branches.any(|it| self.ledger.apps()[it].head().is_some())
    }

    /// When a waiting application is likely to get room, or why that is not known.
    pub fn estimate(&self, id: ApplicationId) -> Option<Reason> {
        why::estimate(&self.ledger, self.ledger.find_app(id)?)
    }

    /// What queues and users have used lately, to be stored.
    pub fn recent_use(&self, now: Time) -> RecentUse {
        self.ledger.recent_use(now)
    }

    /// Takes up what an earlier ResourceManager stored. It fades for the time that has passed.
    pub fn restore_recent_use(&mut self, stored: RecentUse) {
        self.ledger.restore_recent_use(stored);
    }

    /// Every queue, root first.
    pub fn queues(&self) -> Vec<QueueReport> {
        View { ledger: &self.ledger }.queues()
    }

    /// The limits of a node's containers, added up.
    pub fn node_allocated(&self, node: &NodeId) -> Resources {
        let node = self.ledger.nodes().find(node).map(|it| &self.ledger.nodes()[it]);
        self.ledger.columns().resources(&node.map_or(Amounts::ZERO, |it| it.reserved + it.lent))
    }

    /// Their reservations, added up.
    pub fn node_reserved(&self, node: &NodeId) -> Reservation {
        let node = self.ledger.nodes().find(node);
        node.map(|it| as_reservation(&self.ledger.nodes()[it].reserved)).unwrap_or_default()
    }

    /// Whether a node takes work, and so adds to the cluster's capacity.
    pub fn is_open(&self, node: &NodeId) -> bool {
        self.ledger.nodes().find(node).is_some_and(|it| self.ledger.nodes()[it].is_open())
    }

    /// How often a waiting application has been looked at. For tests.
    pub fn steps(&self) -> u64 {
        self.ledger.steps()
    }

    /// Recounts the books, and panics on a broken invariant. For tests.
    pub fn check(&self) {
        self.ledger.check();
    }
}

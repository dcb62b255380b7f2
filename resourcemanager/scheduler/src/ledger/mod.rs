//! The ledger: which container holds which resources on which node, and who waits for what.
//!
//! Invariant: every sum (of a node, an application, a user or a queue) equals that of the live
//! containers, holds and offers beneath it. Only this folder can change them, because the ledger
//! hands out no `&mut` to any record. `check` recounts them.
//! Never stored: after a restart it is rebuilt from the nodes' reports and the masters' asks.

mod allocs;
mod apps;
mod backfill;
mod backlog;
mod check;
mod claims;
mod classes;
mod containers;
mod devices;
mod holds;
mod lending;
mod limits;
mod marks;
mod nodes;
mod offers;
mod partitions;
mod ports;
mod prospects;
mod queues;
mod recent;
mod refusers;
mod requests;
mod resizing;
mod restarts;
mod slots;
mod starting;
mod terms;
mod truces;
mod usage;
mod users;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use ryarn_common::{ApplicationId, Band, ContainerId, Time};
use ryarn_config::SchedulerConfig;

pub(crate) use allocs::{MAX_TENANTS, NoVacancy, TenantGrant};
pub(crate) use apps::{App, Presence};
pub(crate) use backlog::CohortPosition;
pub(crate) use classes::{Class, Classes, Demand, wants};
pub(crate) use containers::{Container, Grant};
pub(crate) use devices::Devices;
pub(crate) use holds::Hold;
pub(crate) use lending::as_reservation;
pub(crate) use limits::{Breach, Count, Limit};
pub use nodes::Availability;
pub(crate) use nodes::{LocalityKey, Node, Nodes, Resident};
pub(crate) use offers::{Offer, SHORTEST_FILTER};
pub(crate) use partitions::Partitions;
pub(crate) use prospects::Growth;
pub use prospects::Prospect;
pub(crate) use queues::{Queues, ROOT};
pub use recent::RecentUse;
pub(crate) use recent::yields_for_past_use;
pub(crate) use refusers::refuses;
pub(crate) use requests::{Group, Name, Request};
pub(crate) use starting::without_guess;
pub use terms::Terms;
pub(crate) use usage::Usage;

use crate::amounts::Columns;
use crate::table::{AppKey, ContainerKey, GroupKey, NodeKey, RequestKey, Table};

pub(crate) struct Ledger {
    config: SchedulerConfig,
    /// The effective value of `scheduler.fair_to_users`.
    fair_to_users: bool,
    /// The grace of a container that has none of its own.
    grace: Duration,
    now: Time,
    epoch: u32,
    columns: Columns,
    nodes: Nodes,
    /// The nodes that take only prod, and until when.
    paused: BTreeMap<NodeKey, Time>,
    refusers: refusers::Refusers,
    prospects: Vec<Prospect>,
    classes: Classes,
    partitions: Partitions,
    queues: Queues,
    memory: recent::Memory,

    apps: Table<AppKey, App>,
    app_keys: FxHashMap<ApplicationId, AppKey>,
    /// How many applications each user has running.
    running: BTreeMap<Arc<str>, u32>,
    /// What the tasks of applications whose masters hold room need, whether that is prod's, and
    /// how many need it.
    needs: BTreeMap<(Demand, bool), u32>,

    requests: Table<RequestKey, Request>,
    groups: Table<GroupKey, Group>,
    /// Groups that lost a claim in this round, and are out of view until it ends.
    parked: Vec<GroupKey>,
    /// How many groups wait in each prod band.
    prod_groups: BTreeMap<Band, u32>,

    containers: Table<ContainerKey, Container>,
    container_keys: FxHashMap<ContainerId, ContainerKey>,
    /// Where the containers with each user's tags are.
    tagged: BTreeMap<Arc<str>, BTreeMap<String, Presence>>,
    ports: ports::TakenPorts,
    allocs: allocs::Allocs,
    /// The holds by serial, so the oldest comes first.
    holds: BTreeMap<u64, Hold>,
    offers: offers::Offers,
    /// The claims that wait for their victims to go, with whose they are and their keys.
    claims: BTreeMap<Name, (AppKey, u64)>,
    /// The last serial, which orders requests, holds and containers.
    serial: u64,
    /// How many containers have ever been booked.
    bookings: u64,
    /// When a task that is spared was last granted.
    last_restart: Option<Time>,
    /// How often a waiting application has been looked at, which is the cost of a backlog.
    steps: std::cell::Cell<u64>,
}

/// Reading. These give out no `&mut`, so no record can be changed from outside this folder.
impl Ledger {
    pub(crate) fn config(&self) -> &SchedulerConfig {
        &self.config
    }

    pub(crate) fn fair_to_users(&self) -> bool {
        self.fair_to_users
    }

    pub(crate) fn grace(&self) -> Duration {
        self.grace
    }

    pub(crate) fn now(&self) -> Time {
        self.now
    }

    pub(crate) fn columns(&self) -> &Columns {
        &self.columns
    }

    pub(crate) fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    pub(crate) fn paused(&self) -> &BTreeMap<NodeKey, Time> {
        &self.paused
    }

    pub(crate) fn classes(&self) -> &Classes {
        &self.classes
    }

    pub(crate) fn partitions(&self) -> &Partitions {
        &self.partitions
    }

    pub(crate) fn queues(&self) -> &Queues {
        &self.queues
    }

    pub(crate) fn apps(&self) -> &Table<AppKey, App> {
        &self.apps
    }

    pub(crate) fn needs(&self) -> &BTreeMap<(Demand, bool), u32> {
        &self.needs
    }

    pub(crate) fn requests(&self) -> &Table<RequestKey, Request> {
        &self.requests
    }

    pub(crate) fn groups(&self) -> &Table<GroupKey, Group> {
        &self.groups
    }

    pub(crate) fn containers(&self) -> &Table<ContainerKey, Container> {
        &self.containers
    }

    pub(crate) fn allocs(&self) -> &allocs::Allocs {
        &self.allocs
    }

    pub(crate) fn holds(&self) -> &BTreeMap<u64, Hold> {
        &self.holds
    }

    pub(crate) fn offers(&self) -> &offers::Offers {
        &self.offers
    }

    pub(crate) fn claims(&self) -> &BTreeMap<Name, (AppKey, u64)> {
        &self.claims
    }

    pub(crate) fn bookings(&self) -> u64 {
        self.bookings
    }

    pub(crate) fn steps(&self) -> u64 {
        self.steps.get()
    }
}

impl Ledger {
    pub(crate) fn new(config: SchedulerConfig, epoch: u32) -> Self {
        let mut ledger = Self {
            config: config.clone(),
            fair_to_users: false,
            grace: ryarn_config::RmConfig::default().grace,
            now: Time::default(),
            epoch,
            columns: Columns::default(),
            nodes: Nodes::default(),
            paused: BTreeMap::new(),
            refusers: Default::default(),
            prospects: Vec::new(),
            classes: Classes::default(),
            partitions: Partitions::default(),
            queues: Queues::default(),
            memory: Default::default(),
            apps: Table::default(),
            app_keys: FxHashMap::default(),
            running: BTreeMap::new(),
            needs: BTreeMap::new(),
            requests: Table::default(),
            groups: Table::default(),
            parked: Vec::new(),
            prod_groups: BTreeMap::new(),
            containers: Table::default(),
            container_keys: FxHashMap::default(),
            tagged: BTreeMap::new(),
            ports: Default::default(),
            allocs: Default::default(),
            holds: BTreeMap::new(),
            offers: Default::default(),
            claims: BTreeMap::new(),
            serial: 0,
            bookings: 0,
            last_restart: None,
            steps: Default::default(),
        };
        ledger.configure(config);
        ledger
    }

    /// Puts a valid configuration in force. Running work stays, whatever the new limits say.
    pub(crate) fn configure(&mut self, config: SchedulerConfig) {
        let recount = config.count_cpu != self.config.count_cpu;
        self.rescind_all_offers();
        self.fair_to_users = config.is_fair_to_users();
        self.config = config;
        self.rebuild_queues(None);
        if recount {
            self.recount_nodes();
        }
        for app in self.homes() {
            self.reclassify(app);
        }
    }

    pub(crate) fn set_grace(&mut self, grace: Duration) {
        self.grace = grace;
    }

    /// The ledger's time never goes back.
    pub(crate) fn advance_to(&mut self, now: Time) {
        self.now = self.now.max(now);
        self.keep_sample_in_the_past();
    }

    /// A number for masters to see, which no other ResourceManager's ledger gives out.
    pub(crate) fn lasting(&self, number: u64) -> u64 {
        (u64::from(self.epoch) << 44).wrapping_add(number)
    }

    pub(crate) fn count_step(&self) {
        self.steps.set(self.steps.get() + 1);
    }

    pub(crate) fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }
}

/// Adds one to a count, or takes one from it, and keeps no zeroes.
fn tally<K: Ord + Clone>(counts: &mut BTreeMap<K, u32>, key: &K, up: bool) {
    let count = counts.entry(key.clone()).or_default();
    *count = if up { *count + 1 } else { *count - 1 };
    if *count == 0 {
        counts.remove(key);
    }
}

//! Applications, and the sums that each passes up to its user and its queues.
//!
//! Invariant: an application's usage changes only through `charge`, which changes theirs alike.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use ryarn_common::{
    AppSpec, ApplicationId, Ask, AttemptId, Band, Constraint, Digest, Domain, Labels, Priority,
    Time,
};

use super::backlog::Membership;
use super::requests::{GroupId, Name, Turn};
use super::truces::Reversals;
use super::usage::{Shift, Usage};
use super::{Demand, Ledger, LocalityKey, Node, tally};
use crate::amounts::Amounts;
use crate::table::{AppKey, ContainerKey, GroupKey, MemberKey, PartitionKey, QueueKey, RequestKey};

/// How many kinds of task are remembered for an application, to keep masters out of their room.
const MAX_NEEDS: usize = 8;
/// How many of its files, the largest first, draw an application to the nodes that have them.
const MAX_FILES: usize = 4;

/// How many containers and holds of some kind each node and each rack has.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Presence {
    counts: FxHashMap<LocalityKey, u32>,
    pub(crate) total: u32,
}

impl Presence {
    pub(crate) fn at(&self, place: LocalityKey) -> u32 {
        self.counts.get(&place).copied().unwrap_or(0)
    }

    pub(super) fn note(&mut self, node: &Node, up: bool) {
        self.total.shift(&1, up);
        for place in [Domain::Node, Domain::Rack].map(|domain| node.domain(domain)) {
            let count = self.counts.entry(place).or_default();
            count.shift(&1, up);
            if *count == 0 {
                self.counts.remove(&place);
            }
        }
    }
}

/// An application's recent preemptions, and its own wait for others'.
#[derive(Default)]
pub(super) struct Restarts {
    /// For each task that has yet to start again, its preemptions in a row.
    pub(super) pending: Vec<u8>,
    /// The users whom the latest row was for, each with the first of their applications.
    pub(super) takers: BTreeMap<Arc<str>, ApplicationId>,
    /// When it first found no room, for its master too, since it was last granted a task.
    pub(super) waits_since: Option<Time>,
}

/// An application's branch in one partition. Only the home keeps its attempt, its serials, its
/// last loss and where its tasks are.
pub(crate) struct App {
    pub(crate) id: ApplicationId,
    pub(crate) home: AppKey,
    /// In the home: the other branches.
    pub(super) branches: Vec<AppKey>,
    /// Whether a branch, this one or another, has a `master`.
    pub(super) has_master: bool,
    pub(crate) name: String,
    pub(crate) labels: Labels,
    pub(crate) user: Arc<str>,
    pub(crate) priority: Priority,
    pub(crate) queue: QueueKey,
    pub(crate) member: MemberKey,
    pub(crate) master_ask: Ask,
    pub(crate) master_demand: Demand,
    pub(crate) master_files: Vec<Digest>,
    pub(crate) task_files: Vec<Digest>,
    /// The kinds of task that it has announced or asked for.
    pub(crate) needs: Vec<Demand>,
    /// An ask for each of `needs`.
    pub(crate) need_asks: Vec<Ask>,
    /// The constraints of each kind of task that it announced, unless none had any.
    pub(crate) announced_rules: Vec<Vec<Constraint>>,
    pub(super) attempt: AttemptId,
    pub(super) last_serial: u64,
    pub(crate) usage: Usage,
    pub(crate) master: Option<ContainerKey>,
    pub(crate) tasks: Presence,
    pub(crate) requests: BTreeMap<Name, RequestKey>,
    /// The size of the names and rules in them.
    pub(crate) ask_bytes: usize,
    /// Why a claim of its master's last commit lost.
    pub(crate) last_loss: Option<String>,
    pub(crate) groups: BTreeMap<GroupId, GroupKey>,
    /// The first request of each group that is in view, best first.
    pub(super) heads: BTreeSet<Turn>,
    pub(crate) cohort: Option<Membership>,
    pub(crate) is_service: bool,
    /// Whether its user's share of prod binds it, as it does not an admin's.
    pub(crate) prod_is_limited: bool,
    /// The most prod that it has held within that share.
    pub(crate) prod_earned: Amounts,
    /// Whether its master was stopped for another's tasks, since it was last granted a task.
    pub(crate) has_yielded: bool,
    /// Whether a container of it has ever been stopped for a user who held less.
    pub(crate) has_given_way: bool,
    pub(super) reversals: Reversals,
    /// Whether, as a newcomer, it has had others' containers stopped for over half of the cluster.
    pub(crate) has_overtaken: bool,
    /// Only the home's are used.
    pub(super) restarts: Restarts,
    /// When containers were last stopped to make it an offer, and how many tasks it had then.
    pub(crate) forced_offer: Option<(Time, u32)>,
}

impl App {
    /// Its requests that are in view, best first: one for each kind.
    pub(crate) fn heads(&self) -> impl Iterator<Item = RequestKey> {
        self.heads.iter().map(|turn| turn.request)
    }

    /// The first of those, and its band.
    pub(crate) fn head(&self) -> Option<(RequestKey, Band)> {
        self.heads.first().map(|turn| (turn.request, turn.band()))
    }

    /// Its needs, and whether each is prod's.
    pub(crate) fn ranked_needs(&self) -> impl Iterator<Item = (Demand, bool)> {
        let is_prod = |ask: &Ask| ask.band.unwrap_or(self.priority.band).is_prod();
        self.needs.iter().cloned().zip(self.need_asks.iter().map(is_prod))
    }

    /// Another branch of the same application, which holds and wants nothing.
    fn empty_branch(&self) -> Self {
        Self {
            name: self.name.clone(),
            labels: self.labels.clone(),
            user: self.user.clone(),
            branches: Vec::new(),
            master_ask: self.master_ask.clone(),
            master_demand: self.master_demand.clone(),
            master_files: self.master_files.clone(),
            task_files: self.task_files.clone(),
            needs: Vec::new(),
            need_asks: Vec::new(),
            announced_rules: Vec::new(),
            usage: Usage { apps: 1, started: self.usage.started, ..Usage::default() },
            master: None,
            tasks: Presence::default(),
            requests: BTreeMap::new(),
            ask_bytes: 0,
            last_loss: None,
            groups: BTreeMap::new(),
            heads: BTreeSet::new(),
            cohort: None,
            prod_earned: Amounts::ZERO,
            has_yielded: false,
            has_given_way: false,
            reversals: Reversals::default(),
            has_overtaken: false,
            restarts: Restarts::default(),
            forced_offer: None,
            ..*self
        }
    }
}

fn largest(files: &[ryarn_common::ShippedFile]) -> Vec<Digest> {
    let mut files: Vec<_> = files.iter().map(|file| (file.size, file.digest)).collect();
    files.sort_unstable();
    files.iter().rev().take(MAX_FILES).map(|(_, digest)| *digest).collect()
}

fn announced_rules(spec: &AppSpec) -> Vec<Vec<Constraint>> {
    let all = spec.expected_asks.iter().take(MAX_NEEDS).map(|ask| &ask.placement.constraints);
    if all.clone().all(Vec::is_empty) { Vec::new() } else { all.cloned().collect() }
}

impl Ledger {
    /// Changes an application's rank within its band.
    pub(crate) fn set_priority(&mut self, app: AppKey, number: i32) {
        self.for_branches(app, |ledger, app| {
            ledger.apps[app].priority.number = number;
            ledger.refile_waiting(app);
        });
    }

    /// Binds an application by `scheduler.user_prod_share`.
    pub(crate) fn limit_prod(&mut self, app: AppKey) {
        self.for_branches(app, |ledger, app| {
            ledger.apps[app].prod_is_limited = true;
            ledger.refile_waiting(app);
        });
    }

    /// An application's home.
    pub(crate) fn find_app(&self, id: ApplicationId) -> Option<AppKey> {
        self.app_keys.get(&id).copied()
    }

    /// Adds an application to the leaf at `path`, which is made, or drains, if there is none.
    pub(crate) fn add_app(
        &mut self,
        id: ApplicationId,
        user: &str,
        path: &str,
        spec: &AppSpec,
    ) -> AppKey {
        let queue = self.ensure_leaf(path);
        let mut priority = spec.priority;
        if priority.number == 0 {
            priority.number = self.queues[queue].config.default_priority;
        }
        let defaults = self.queues[queue].config.default_constraints.value.clone();
        let mut master_ask = Ask::new(0, spec.master_resources.clone(), 1);
        master_ask.placement = spec.master_placement.clone();
        let master_demand = self.demand_of(&master_ask, user, &defaults);
        let key = self.apps.insert(App {
            id,
            home: AppKey::default(),
            branches: Vec::new(),
            has_master: false,
            name: spec.name.clone(),
            labels: spec.labels.clone(),
            user: user.into(),
            priority,
            queue,
            member: MemberKey::default(),
            master_ask,
            master_demand,
            master_files: largest(&spec.master.files),
            task_files: largest(&spec.task_files),
            needs: Vec::new(),
            need_asks: Vec::new(),
            announced_rules: announced_rules(spec),
            attempt: AttemptId { application: id, number: 1 },
            last_serial: 0,
            usage: Usage { apps: 1, ..Usage::default() },
            master: None,
            tasks: Presence::default(),
            requests: BTreeMap::new(),
            ask_bytes: 0,
            last_loss: None,
            groups: BTreeMap::new(),
            heads: BTreeSet::new(),
            cohort: None,
            is_service: spec.service.is_some(),
            prod_is_limited: false,
            prod_earned: Amounts::ZERO,
            has_yielded: false,
            has_given_way: false,
            reversals: Reversals::default(),
            has_overtaken: false,
            restarts: Restarts::default(),
            forced_offer: None,
        });
        self.apps[key].home = key;
        self.app_keys.insert(id, key);
        self.join(key, queue);
        let needs_room = |ask: &&Ask| ask.count > 0 && ask.placement.inside.is_none();
        for ask in spec.expected_asks.iter().filter(needs_room).take(MAX_NEEDS) {
            let demand = self.demand_in_queue(key, ask);
            let branch = self.ensure_branch(key, self.partition_for(&demand));
            self.note_need(branch, ask, demand);
        }
        key
    }

    pub(super) fn add_branch(&mut self, home: AppKey, partition: PartitionKey) -> AppKey {
        let key = self.apps.insert(self.apps[home].empty_branch());
        self.apps[home].branches.push(key);
        self.join(key, self.queues.counterpart(self.apps[home].queue, partition));
        key
    }

    /// Removes a branch, other than the home, that holds and wants nothing.
    pub(super) fn remove_branch(&mut self, key: AppKey) {
        self.leave(key);
        let home = self.apps.remove(key).home;
        self.apps[home].branches.retain(|it| *it != key);
    }

    pub(crate) fn remove_app(&mut self, key: AppKey) {
        self.clear_requests(key);
        self.for_branches(key, |ledger, branch| {
            let usage = &ledger.apps[branch].usage;
            if usage.tasks + usage.live_masters > 0 {
                let own = ledger.containers.iter().filter(|(_, container)| container.app == branch);
                let own: Vec<_> = own.map(|(container, _)| container).collect();
                own.into_iter().for_each(|container| ledger.release(container));
            }
        });
        while let Some(&branch) = self.apps[key].branches.last() {
            self.remove_branch(branch);
        }
        self.leave(key);
        let app = self.apps.remove(key);
        self.app_keys.remove(&app.id);
        if app.usage.started > 0 {
            tally(&mut self.running, &app.user, false);
        }
        self.prune(app.queue);
    }

    pub(crate) fn move_app(&mut self, key: AppKey, path: &str) {
        let to = self.ensure_leaf(path);
        let from = self.apps[key].queue;
        self.rescind_offers_of(key);
        self.for_branches(key, |ledger, branch| {
            let requests: Vec<_> = ledger.apps[branch].requests.values().copied().collect();
            requests.into_iter().for_each(|request| ledger.drop_holds(request, 0));
            let to = ledger.queues.counterpart(to, ledger.partition_of(branch));
            ledger.leave(branch);
            ledger.join(branch, to);
        });
        self.reclassify(key);
        self.prune(from);
    }

    pub(crate) fn begin_attempt(&mut self, key: AppKey, attempt: AttemptId) {
        let app = &mut self.apps[key];
        if app.attempt != attempt {
            (app.attempt, app.last_serial) = (attempt, 0);
        }
    }

    /// How many applications `user` has running, in all queues.
    pub(crate) fn running_of(&self, user: &str) -> u32 {
        self.running.get(user).copied().unwrap_or(0)
    }

    pub(crate) fn demand_in_queue(&mut self, app: AppKey, ask: &Ask) -> Demand {
        let queue = &self.queues[self.apps[app].queue];
        let defaults = queue.config.default_constraints.value.clone();
        self.demand_of(ask, &self.apps[app].user.clone(), &defaults)
    }

    /// An ask for each kind of task that an application needs, in any partition.
    pub(crate) fn need_asks(&self, app: AppKey) -> Vec<Ask> {
        self.branches(app).flat_map(|it| self.apps[it].need_asks.iter().cloned()).collect()
    }

    /// Remembers a kind of task. Beyond [`MAX_NEEDS`], it takes the place of the latest.
    pub(super) fn note_need(&mut self, key: AppKey, ask: &Ask, demand: Demand) {
        if self.apps[key].needs.contains(&demand) {
            return;
        }
        self.publish_needs(key, false);
        let app = &mut self.apps[key];
        app.needs.truncate(MAX_NEEDS - 1);
        app.need_asks.truncate(MAX_NEEDS - 1);
        app.needs.push(demand);
        app.need_asks.push(ask.clone());
        self.publish_needs(key, true);
    }

    /// Counts an application's needs among the cell's, or stops, if its master holds room.
    pub(super) fn publish_needs(&mut self, key: AppKey, up: bool) {
        let app = &self.apps[key];
        if app.has_master {
            app.ranked_needs().for_each(|need| tally(&mut self.needs, &need, up));
        }
    }

    /// Changes the usage of an application, of its user in its queue, and of each queue above it.
    pub(super) fn charge(&mut self, key: AppKey, change: impl Fn(&mut Usage)) {
        change(&mut self.apps[key].usage);
        self.charge_above(key, change);
    }

    pub(super) fn charge_above(&mut self, key: AppKey, change: impl Fn(&mut Usage)) {
        let app = &self.apps[key];
        let leaf = &mut self.queues[app.queue];
        let member = &mut leaf.members[app.member];
        leaf.waiting_members -= u32::from(member.waiting > 0);
        change(member);
        leaf.waiting_members += u32::from(member.waiting > 0);
        let mut next = Some(app.queue);
        while let Some(queue) = next {
            change(&mut self.queues[queue].usage);
            next = self.queues[queue].parent;
        }
    }
}

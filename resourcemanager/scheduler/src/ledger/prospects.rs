//! Nodes that pools could still add, and trials of what the limits would allow with them.
//!
//! Invariant: a trial leaves the books as it found them.

use ryarn_common::protocol::NodeInfo;
use ryarn_common::{Ask, Domain};
use ryarn_config::PoolConfig;

use super::usage::Shift;
use super::{Count, Demand, Group, Ledger, Name, Node, Usage, refuses, tally};
use crate::amounts::{Amounts, DISK, MAX_AMOUNT};
use crate::table::{AppKey, NodeKey, PartitionKey};

/// Like nodes that are not in the cluster, and could be.
#[derive(Clone, Debug, PartialEq)]
pub struct Prospect {
    /// What each would be. A disk of 0 is unknown, and is taken to be large enough.
    pub node: NodeInfo,
    /// How many more there may be.
    pub count: u32,
}

/// A change to the open nodes of a partition: how many come or go, and what each offers.
pub(crate) struct Growth {
    pub(crate) partition: PartitionKey,
    pub(crate) nodes: i64,
    pub(crate) capacity: Amounts,
}

/// The ledger as if the cluster had grown, and no room were held.
pub(crate) struct Trial<'a> {
    ledger: &'a mut Ledger,
    charges: Vec<(AppKey, Usage, bool)>,
}

impl Ledger {
    pub(crate) fn set_prospects(&mut self, prospects: Vec<Prospect>) {
        for prospect in &prospects {
            if self.columns.learn(&prospect.node.capacity) {
                self.classes.recount(&self.columns, &self.nodes);
            }
        }
        self.prospects = prospects;
    }

    pub(crate) fn is_of_pool(&self, node: NodeKey) -> bool {
        let pool = || self.nodes[node].info.labels.get(PoolConfig::LABEL);
        self.prospects.iter().any(|it| it.node.labels.get(PoolConfig::LABEL) == pool())
    }

    /// One node of each prospect, empty, and how many there may be.
    pub(crate) fn prospects(&self) -> impl Iterator<Item = (Node, u64)> {
        self.prospects.iter().map(|Prospect { node: info, count }| {
            let mut node = Node::new(info);
            node.partition = self.partitions.of_labels(&info.labels);
            node.capacity = self.capacity_of(&node);
            if node.capacity[DISK] == 0 {
                node.capacity[DISK] = MAX_AMOUNT;
            }
            (node, u64::from(*count))
        })
    }

    /// Whether a container of the demand could run on this node, were that empty and open.
    pub(crate) fn would_suit(&self, app: AppKey, demand: &Demand, node: &Node) -> bool {
        self.classes[demand.class].suits(node)
            && !refuses(&node.info, &self.apps[app].user)
            && demand.rules.as_ref().is_none_or(|rules| {
                (rules.only.is_empty() || node.is_in(&rules.only))
                    && self.affinity_against(app, rules, node).is_none()
            })
    }

    /// How many containers of the demand fit in this room of one node.
    pub(crate) fn copies_on_one_node(&self, demand: &Demand, room: &Amounts) -> u64 {
        let copies = self.classes[demand.class].amounts.copies_in(room);
        match demand.rules.as_deref() {
            Some(rules) if rules.apart().is_some() || !rules.ports.is_empty() => copies.min(1),
            Some(rules) if rules.together() == Some(Domain::Node) => {
                if copies >= demand.count.into() { copies } else { 0 }
            }
            _ => copies,
        }
    }

    /// The group that an application would have if it made this ask.
    pub(crate) fn supposed_group(&mut self, app: AppKey, ask: &Ask) -> Group {
        let mut group = Group::new(self.group_id(app, Name::Ask(0), ask), app);
        group.wanted = ask.count.into();
        group
    }

    /// The groups that there would be if masters asked for the tasks that they place themselves.
    pub(crate) fn unplaced_groups(&mut self) -> Vec<Group> {
        let masters = self.offers.subscribers.iter();
        let asks = masters.flat_map(|(app, it)| it.unplaced.iter().map(|ask| (*app, ask.clone())));
        let mut groups = Vec::new();
        for (home, ask) in Vec::from_iter(asks) {
            let mut group = self.supposed_group(home, &ask);
            group.app = self.ensure_branch(home, self.partition_for(&group.id.demand));
            groups.push(group);
        }
        groups
    }

    /// Whether nothing of an application has run so far.
    pub(crate) fn is_yet_to_begin(&self, app: AppKey) -> bool {
        self.home(app).attempt.number == 1 && self.home(app).usage.started == 0
    }

    pub(crate) fn trial(&mut self, growth: &[Growth]) -> Trial<'_> {
        self.suppose_growth(growth);
        let holds = self.holds.values().map(|hold| {
            let mut usage = Usage::default();
            hold.count_in(&mut usage, true);
            (self.group_of(hold.request).app, usage)
        });
        let holds: Vec<_> = holds.collect();
        let mut trial = Trial { ledger: self, charges: Vec::new() };
        holds.into_iter().for_each(|(app, usage)| trial.charge(app, usage, false));
        trial
    }

    fn shift_usage(&mut self, app: AppKey, usage: &Usage, up: bool) {
        self.charge(app, |sum| sum.shift(usage, up));
        if usage.started > 0 {
            tally(&mut self.running, &self.apps[app].user, up);
        }
    }
}

impl Trial<'_> {
    fn charge(&mut self, app: AppKey, usage: Usage, up: bool) {
        self.ledger.shift_usage(app, &usage, up);
        self.charges.push((app, usage, up));
    }

    /// Whether no task runs, or has been let in, in the group's queue.
    pub(crate) fn is_queue_idle(&self, group: &Group) -> bool {
        self.ledger.queues[self.ledger.apps[group.app].queue].usage.tasks == 0
    }

    /// Books as many of the group's containers as the limits allow, and returns how many.
    pub(crate) fn let_in(&mut self, group: &Group) -> u64 {
        // Some limits spare a user's first container.
        let first = u64::from(group.id.demand.count);
        if !self.allows(group, first) {
            return 0;
        }
        self.book(group, first);
        let (mut least, mut most) = (0, group.wanted.saturating_sub(first));
        while least < most {
            let count = (least + most).div_ceil(2);
            (least, most) =
                if self.allows(group, count) { (count, most) } else { (least, count - 1) };
        }
        if least > 0 {
            self.book(group, least);
        }
        first + least
    }

    fn allows(&self, group: &Group, count: u64) -> bool {
        self.ledger.group_within_limits(group, count, Count::Staying).is_ok()
    }

    fn book(&mut self, group: &Group, count: u64) {
        let amounts = self.ledger.classes[group.id.demand.class].amounts.times(count);
        let live_masters = group.id.master.into();
        let mut usage = Usage { reserved: amounts, live_masters, ..Usage::default() };
        usage.classify(&amounts, group.id.band, group.id.master, true);
        self.charge(group.app, usage, true);
        let home = self.ledger.apps[group.app].home;
        if group.id.master && self.ledger.apps[home].usage.started == 0 {
            self.charge(home, Usage { started: 1, ..Usage::default() }, true);
        }
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        while let Some((app, usage, up)) = self.charges.pop() {
            self.ledger.shift_usage(app, &usage, !up);
        }
        self.ledger.queues.forget_shares();
    }
}

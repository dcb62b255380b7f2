//! What a simulated scheduler does at the real ledger, in each architecture.
//!
//! A scheduler plans with what it knows when it begins a decision, and acts when it ends it. So the
//! longer it takes, the longer it holds its offers, or the staler its view is.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use ryarn_common::protocol::{Commit, NodeClaim, NodeInfo, Offer};
use ryarn_common::{AppSpec, ApplicationId, Ask, ContainerId, NodeId, Resources, Time};
use ryarn_config::SchedulerConfig;
use ryarn_scheduler::cell::{Availability, Cell, Decision};

use super::Architecture;
use super::workload::{NODE_CORES, resources};
use crate::{Error, node_id, node_index};

/// How many offers the SDK lets a master have at a time.
const OFFERS_AT_ONCE: u64 = 64;
const NEVER: Duration = Duration::from_secs(10 * 366 * 86_400);

/// The tasks of a job that have no place yet.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Need {
    pub(super) tasks: u64,
    pub(super) cores: u64,
}

pub(super) enum Plan {
    Ask(Need),
    Commits(Vec<Commit>),
}

#[derive(Default)]
pub(super) struct Outcome {
    pub(super) granted: Vec<ContainerId>,
    pub(super) conflicted: bool,
}

#[derive(Default)]
struct Subscriber {
    need: Option<Need>,
    offers: BTreeMap<u64, Box<Offer>>,
}

struct Seen {
    id: NodeId,
    version: u64,
    free_cores: u64,
}

pub(super) struct Frameworks {
    pub(super) cell: Cell,
    architecture: Architecture,
    rng: Rng,
    subscribers: Vec<Subscriber>,
    /// One copy serves all schedulers, since each syncs it just before it plans.
    view: Vec<Seen>,
    view_version: Option<u64>,
    /// Every node's index, in no order.
    pool: Vec<usize>,
}

fn application(scheduler: usize) -> ApplicationId {
    ApplicationId { cluster_timestamp: 1, number: scheduler as u32 + 1 }
}

fn whole_cores(room: &Resources) -> u64 {
    room.vcores.millis() / 1000
}

fn claim(key: usize, need: Need, node: &NodeId, version: Option<u64>) -> NodeClaim {
    let ask = Ask::new(key as u64, resources(need.cores), 1);
    NodeClaim { ask, node: node.clone(), version, preempt: Vec::new() }
}

impl Frameworks {
    /// Each scheduler is an application. All are in one band and one queue, so none preempts.
    pub(super) fn new(architecture: Architecture, nodes: usize, seed: u64) -> Result<Self, Error> {
        let mut config = SchedulerConfig::default();
        if architecture == Architecture::WholeOffers {
            (config.whole_offers, config.offer_expiry) = (true, NEVER);
        }
        let mut cell = Cell::new(&config, None, 1, seed).map_err(Error)?;
        for index in 0..nodes {
            let (id, capacity) = (node_id(index), resources(NODE_CORES));
            let node = NodeInfo { id, capacity, rack: "/rack".into(), ..NodeInfo::default() };
            cell.set_node(&node, Availability::Open);
        }
        let (queue, schedulers) = (&config.root.children[0].path, architecture.schedulers());
        for scheduler in 0..schedulers {
            cell.restore_application(application(scheduler), "user", queue, &AppSpec::default());
        }
        Ok(Self {
            cell,
            architecture,
            rng: Rng::with_seed(seed),
            subscribers: (0..schedulers).map(|_| Subscriber::default()).collect(),
            view: (0..nodes)
                .map(|at| Seen { id: node_id(at), version: 0, free_cores: 0 })
                .collect(),
            view_version: None,
            pool: (0..nodes).collect(),
        })
    }

    fn uses_offers(&self) -> bool {
        matches!(self.architecture, Architecture::WholeOffers | Architecture::Offers)
    }

    /// Places what runs already at the start, in the same way for every architecture.
    pub(super) fn prefill(&mut self, scheduler: usize, need: Need) -> Vec<ContainerId> {
        let commit = Commit { claims: self.scatter(need, false), ..Commit::default() };
        self.cell.stop_sharing();
        self.view_version = None;
        self.act(Time::default(), scheduler, Plan::Commits(vec![commit])).granted
    }

    /// Says what an idle scheduler would place next. With no work, it takes no offers.
    pub(super) fn announce(&mut self, scheduler: usize, need: Option<Need>) {
        if self.uses_offers()
            && std::mem::replace(&mut self.subscribers[scheduler].need, need) != need
        {
            let Need { tasks, cores } = need.unwrap_or(Need { tasks: 0, cores: 1 });
            let ask = Ask::new(0, resources(cores), tasks.min(OFFERS_AT_ONCE) as u32);
            self.cell.subscribe(application(scheduler), ask).expect("every task fits on a node");
        }
    }

    /// Has the ledger make and rescind offers, and says when it next wants to.
    pub(super) fn tend_offers(&mut self, now: Time) -> Option<Time> {
        self.uses_offers().then(|| self.schedule(now))?;
        self.cell.next_deadline()
    }

    /// `None` while it has to wait for an offer.
    pub(super) fn plan(&mut self, scheduler: usize, need: Need) -> Option<Plan> {
        let commits = match self.architecture {
            Architecture::Central => return Some(Plan::Ask(need)),
            Architecture::WholeOffers | Architecture::Offers => {
                Some(self.fill_offers(scheduler, need)).filter(|it| !it.is_empty())?
            }
            Architecture::Shared { all_or_nothing, unchanged, .. } => {
                let claims = self.scatter(need, unchanged);
                let is_worth_it = !all_or_nothing || claims.len() as u64 == need.tasks;
                Vec::from_iter(is_worth_it.then(|| Commit {
                    claims,
                    all_or_nothing,
                    ..Commit::default()
                }))
            }
        };
        Some(Plan::Commits(commits))
    }

    pub(super) fn act(&mut self, now: Time, scheduler: usize, plan: Plan) -> Outcome {
        let (id, mut outcome) = (application(scheduler), Outcome::default());
        match plan {
            Plan::Ask(Need { tasks, cores }) => {
                let ask = Ask::new(0, resources(cores), tasks as u32);
                self.cell.set_ask(id, ask).expect("every task fits on a node");
                outcome.granted = self.schedule(now);
                self.cell.clear_asks(id);
            }
            Plan::Commits(commits) => {
                let mut decisions = Vec::new();
                for commit in &commits {
                    outcome.conflicted |=
                        !self.cell.commit(now, id, commit, &mut decisions).is_empty();
                    commit.offer.map(|used| self.subscribers[scheduler].offers.remove(&used));
                }
                outcome.granted = self.hear(decisions);
                for offer in std::mem::take(&mut self.subscribers[scheduler].offers).into_keys() {
                    self.cell.decline(now, id, offer, Duration::ZERO);
                }
            }
        }
        outcome
    }

    fn schedule(&mut self, now: Time) -> Vec<ContainerId> {
        let mut decisions = Vec::new();
        while self.cell.schedule(now, usize::MAX, &mut decisions) {}
        self.hear(decisions)
    }

    /// Returns the grants.
    fn hear(&mut self, decisions: Vec<Decision>) -> Vec<ContainerId> {
        let mut granted = Vec::new();
        for decision in decisions {
            match decision {
                Decision::Grant { container, .. } => granted.push(container),
                Decision::Offer { application, offer } => {
                    self.subscribers[application.number as usize - 1]
                        .offers
                        .insert(offer.id, offer);
                }
                Decision::Rescind { application, offer } => {
                    self.subscribers[application.number as usize - 1].offers.remove(&offer);
                }
                Decision::Preempt { .. }
                | Decision::Kill { .. }
                | Decision::Tenant { .. }
                | Decision::Lapse { .. } => {
                    unreachable!("nothing here preempts, or runs in an alloc: {decision:?}")
                }
            }
        }
        granted
    }

    fn fill_offers(&self, scheduler: usize, need: Need) -> Vec<Commit> {
        let (mut commits, mut left) = (Vec::new(), need.tasks);
        for offer in self.subscribers[scheduler].offers.values() {
            let count = left.min(whole_cores(&offer.resources) / need.cores);
            if count > 0 {
                let claims = (0..count as usize).map(|key| claim(key, need, &offer.node, None));
                commits.push(Commit {
                    claims: claims.collect(),
                    offer: Some(offer.id),
                    ..Commit::default()
                });
                left -= count;
            }
        }
        commits
    }

    /// Syncs the view, and puts each task on a random node that has room for it there.
    fn scatter(&mut self, need: Need, unchanged: bool) -> Vec<NodeClaim> {
        let changes = self.cell.changes(application(0), self.view_version, false);
        self.view_version = Some(changes.version);
        for node in changes.nodes {
            let seen = &mut self.view[node_index(&node.id)];
            (seen.version, seen.free_cores) = (node.version, whole_cores(&node.free));
        }
        let (mut chosen, mut candidates) = (Vec::new(), self.pool.len());
        while (chosen.len() as u64) < need.tasks && candidates > 0 {
            let at = self.rng.usize(..candidates);
            let seen = &mut self.view[self.pool[at]];
            if seen.free_cores >= need.cores {
                seen.free_cores -= need.cores;
                chosen.push(self.pool[at]);
            } else {
                candidates -= 1;
                self.pool.swap(at, candidates);
            }
        }
        // A plan is private: the next scheduler must not see it.
        let give_back = |(key, node): (usize, usize)| {
            let seen = &mut self.view[node];
            seen.free_cores += need.cores;
            claim(key, need, &seen.id, unchanged.then_some(seen.version))
        };
        chosen.into_iter().enumerate().map(give_back).collect()
    }
}

//! CPU work on a node with GPUs, and when it gives way to work that wants them.
//!
//! Invariant: it gives way only where it would not take the room back. So unless a node without GPUs
//! has room for it, the taker's queue stays within its entitlement, and a user keeps one task from
//! another who has any. Should the room be taken again and again even so, the job keeps a truce.

use std::cell::RefCell;
use std::collections::BTreeMap;

use ryarn_config::Policy;

use super::shares::Entitlements;
use crate::amounts::{Amounts, GPU, SLOTS};
use crate::ledger::{App, Container, Group, Ledger};
use crate::table::{ClassKey, QueueKey};

/// GPU work has no privilege over other users if its part of some other resource is more than this
/// multiple of its part of the GPUs. Otherwise a sliver of a GPU would buy a whole cluster.
const MOST_COMPANY: f64 = 4.0;

/// A request whose GPUs are idle, or the master of a job whose GPUs are.
pub(super) struct GpuClaimant {
    /// Whether its right reaches beyond its own user's work in its own queue.
    is_privileged: bool,
    /// Whether it may have another user's last task.
    is_newcomer: bool,
    /// How many containers of each class the nodes without GPUs have room for.
    places: RefCell<BTreeMap<ClassKey, u64>>,
}

/// The GPU task that an application needs and that has the fewest GPUs, with the rest of its gang.
fn least_gpu_need(ledger: &Ledger, app: &App) -> Option<Amounts> {
    let needs = app.needs.iter().map(|need| ledger.amounts_of(need));
    needs.filter(|need| need[GPU] > 0).min_by_key(|need| need[GPU])
}

/// What a container has or, if it is a master, what it is there for, if that includes GPUs.
fn gpu_work(ledger: &Ledger, app: &App, size: &Amounts, master: bool) -> Option<Amounts> {
    if size[GPU] > 0 { Some(*size) } else { master.then(|| least_gpu_need(ledger, app))? }
}

fn is_privileged(ledger: &Ledger, queue: QueueKey, work: &Amounts) -> bool {
    let scale = &ledger.pool_of(queue).scale;
    scale.dominant(work) <= MOST_COMPANY * scale.part(work, GPU)
}

fn work_of(ledger: &Ledger, container: &Container) -> Option<Amounts> {
    gpu_work(ledger, &ledger.apps()[container.app], &container.limit, container.master)
}

pub(super) fn is_gpu_work(ledger: &Ledger, container: &Container) -> bool {
    work_of(ledger, container).is_some()
}

/// Whether a container would take its room back from another user's CPU work.
pub(super) fn outweighs_cpu_work(ledger: &Ledger, container: &Container) -> bool {
    let queue = ledger.apps()[container.app].queue;
    work_of(ledger, container).is_some_and(|work| is_privileged(ledger, queue, &work))
}

impl GpuClaimant {
    /// `None` unless the group is GPU work, and enough GPUs are idle in its partition.
    pub(super) fn of(ledger: &Ledger, group: &Group) -> Option<Self> {
        let app = &ledger.apps()[group.app];
        let total = Some(ledger.pool_of(app.queue).total[GPU]).filter(|it| *it > 0)?;
        let work = gpu_work(ledger, app, &ledger.amounts_of(&group.id.demand), group.id.master)?;
        // What is held for the group itself has been lifted by now.
        let idle = total.saturating_sub(ledger.queues().usage_around(app.queue).standing()[GPU]);
        // The GPUs are of no use to a master if those that have come before it will want them.
        let promised = || {
            let is_about_to_ask = |other: &&App| {
                other.usage.tasks == 0
                    && !other.usage.masters.is_zero()
                    && ledger.queues()[other.queue].root == ledger.queues()[app.queue].root
            };
            let others = ledger.apps().iter().map(|(_, other)| other).filter(is_about_to_ask);
            let needs = others.filter_map(|other| Some(least_gpu_need(ledger, other)?[GPU]));
            needs.filter(|need| *need <= idle).sum::<u64>()
        };
        (work[GPU] <= idle && (!group.id.master || work[GPU] + promised() <= idle)).then(|| Self {
            is_privileged: is_privileged(ledger, app.queue, &work),
            is_newcomer: ledger.usage_of_user(app).tasks == 0 && !app.has_given_way,
            places: RefCell::default(),
        })
    }

    /// How many like this container, which is CPU work, could give way and start again at once on
    /// nodes without GPUs. Whose it is then matters little, since its owner keeps as much.
    pub(super) fn places_for(&self, ledger: &Ledger, group: &Group, container: &Container) -> u64 {
        let loser = &ledger.apps()[container.app];
        let may_move = self.is_privileged
            && container.band <= group.id.band
            && loser.id != ledger.apps()[group.app].id
            && ledger.nodes()[container.node].has_gpus()
            && ledger.queues()[loser.queue].config.preemptable.value
            && !container.gang
            && loser.needs.iter().chain([&loser.master_demand]).all(|it| it.rules.is_none());
        let count = || {
            let class = &ledger.classes()[container.class];
            let others = class.nodes.iter().filter(|it| !ledger.nodes()[*it].has_gpus());
            others.map(|it| class.amounts.copies_in(ledger.nodes().free(it))).sum()
        };
        match may_move {
            true => *self.places.borrow_mut().entry(container.class).or_insert_with(count),
            false => 0,
        }
    }

    /// Whether a group may have the room of another application's CPU work.
    pub(super) fn reaches(
        &self,
        ledger: &Ledger,
        entitlements: &Entitlements,
        group: &Group,
        loser: &App,
    ) -> bool {
        let own = &ledger.apps()[group.app];
        if own.queue == loser.queue {
            return own.id != loser.id && (own.member == loser.member || self.is_privileged);
        }
        let company = ledger.amounts_of(&group.id.demand).without(GPU);
        let is_common = |key: &QueueKey| ledger.queues().upwards(loser.queue).any(|it| it == *key);
        let mut beneath = ledger.queues().upwards(own.queue).take_while(|key| !is_common(key));
        let stays_within = |key: QueueKey| {
            entitlements.load(key, &(ledger.queues()[key].usage.standing() + company), &company)
                <= 1.0
        };
        self.is_privileged
            && ledger.queues()[loser.queue].config.preemptable.value
            && (ledger.config().policy == Policy::Fifo || beneath.all(stays_within))
    }

    /// Whether it may leave the user of `loser` with only `kept`. A gang loses more than one member.
    pub(super) fn may_leave(
        &self,
        ledger: &Ledger,
        own: &App,
        loser: &App,
        kept: &Amounts,
        gang: bool,
    ) -> bool {
        let are_rivals =
            ledger.fair_to_users() && own.queue == loser.queue && own.member != loser.member;
        let usage = ledger.usage_of_user(loser);
        let is_all = gang && usage.running_tasks() == loser.usage.running_tasks();
        !are_rivals || self.is_newcomer || !is_all && kept[SLOTS] > u64::from(usage.live_masters)
    }
}

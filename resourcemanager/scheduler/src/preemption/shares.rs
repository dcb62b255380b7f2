//! What each queue is entitled to, given who has demand now, and who may take room from whom.
//!
//! Invariant: a preemption between queues leaves the taker within its entitlement, or no further
//! above it than the loser still is. So the loser can never take the room back.

use ryarn_common::Time;

use crate::amounts::{Amounts, COLUMNS, DEVICE, GPU, SLOTS};
use crate::ledger::{Ledger, yields_for_past_use};
use crate::table::{Key, QueueKey};

/// By the queue's index.
pub(super) struct Entitlements {
    /// What it has and what it waits for, within its maximum.
    demand: Vec<Amounts>,
    /// Its guarantee and its part of what others leave, as far as it has the demand.
    entitled: Vec<Amounts>,
}

/// A starved leaf that would take room from other queues.
pub(crate) struct Taker {
    /// The loads that it and each queue above it would then have.
    loads: Vec<(QueueKey, f64)>,
    wanted: Amounts,
    pub(super) starved_since: Time,
    /// By index, the leaves that have something to give it.
    donors: Vec<bool>,
}

impl Taker {
    pub(super) fn has_donors(&self) -> bool {
        self.donors.contains(&true)
    }

    pub(crate) fn is_donor(&self, leaf: QueueKey) -> bool {
        self.donors[leaf.index()]
    }
}

/// One queue's claim on one resource of its parent.
struct Bid {
    queue: QueueKey,
    priority: i32,
    weight: f64,
    least: f64,
    most: f64,
}

impl Bid {
    fn at(&self, rate: f64) -> f64 {
        (self.weight * rate).max(self.least).min(self.most)
    }
}

/// The greatest rate at which the bids together stay within `room`.
fn rate_that_fills(room: f64, bids: &[Bid]) -> f64 {
    let taken = |rate| bids.iter().map(|bid| bid.at(rate)).sum::<f64>();
    if taken(f64::INFINITY) <= room {
        return f64::INFINITY;
    }
    // Positive floats sort as their bits do, so this bisects over every magnitude.
    let (mut low, mut high) = (0, f64::INFINITY.to_bits());
    while high - low > 1 {
        let middle = low + (high - low) / 2;
        if taken(f64::from_bits(middle)) <= room { low = middle } else { high = middle }
    }
    f64::from_bits(low)
}

/// The columns of a container that queues compete for.
fn shared(size: &Amounts) -> impl Iterator<Item = usize> {
    size.columns().filter(|at| *at != SLOTS)
}

/// Whether other queues may take back what a leaf has borrowed.
fn is_preemptable(ledger: &Ledger, leaf: QueueKey) -> bool {
    ledger.queues()[leaf].config.preemptable.value
}

/// Whether a queue has its guarantee, and for its recent use goes after a sibling that has `kept`.
fn yields_to_sibling(ledger: &Ledger, own: QueueKey, other: QueueKey, kept: &Amounts) -> bool {
    let has = ledger.queues()[own].usage.standing();
    let turn = |key: QueueKey, has: &Amounts| {
        let load = ledger.pool_of(key).scale.dominant(has) / ledger.share(key).weight;
        (load, ledger.handicap_of_queue(key, has))
    };
    let priority = |key: QueueKey| ledger.queues()[key].config.priority;
    ledger.share(own).of_guaranteed.dominant(&has) >= 1.0
        && priority(own) == priority(other)
        && yields_for_past_use(turn(own, &has), turn(other, kept))
}

impl Entitlements {
    pub(super) fn new(ledger: &Ledger) -> Self {
        let mut demand = ledger.pending();
        let mut fixed = vec![Amounts::ZERO; demand.len()];
        for (key, queue) in ledger.queues().iter().rev() {
            let (usage, at) = (&queue.usage, key.index());
            let wanted = if queue.leaf {
                let kept = usage.staying();
                fixed[at] = if is_preemptable(ledger, key) { usage.prod } else { kept };
                demand[at] + kept
            } else {
                let sum = |of: &[Amounts]| {
                    queue.children.iter().fold(Amounts::ZERO, |sum, child| sum + of[child.index()])
                };
                fixed[at] = sum(&fixed);
                sum(&demand)
            };
            demand[at] = wanted.least(&ledger.share(key).maximum);
        }
        let mut entitled = demand.clone();
        for (key, queue) in ledger.queues().iter().filter(|(_, queue)| !queue.leaf) {
            for at in (0..COLUMNS).filter(|at| demand[key.index()][*at] > 0) {
                let busy = queue.children.iter().filter(|child| demand[child.index()][at] > 0);
                let bid = |&queue: &QueueKey| {
                    let (share, index) = (ledger.share(queue), queue.index());
                    Bid {
                        queue,
                        priority: ledger.queues()[queue].config.priority,
                        weight: share.weight.max(1e-12),
                        least: share.guaranteed[at].max(fixed[index][at]) as f64,
                        most: demand[index][at] as f64,
                    }
                };
                let mut bids: Vec<Bid> = busy.map(bid).collect();
                bids.sort_by_key(|bid| std::cmp::Reverse(bid.priority));
                let floor = |bids: &[Bid]| bids.iter().map(|bid| bid.at(0.0)).sum::<f64>();
                let mut surplus = entitled[key.index()][at] as f64 - floor(&bids);
                for equals in bids.chunk_by(|a, b| a.priority == b.priority) {
                    let rate = rate_that_fills(floor(equals) + surplus, equals);
                    for bid in equals {
                        surplus -= bid.at(rate) - bid.at(0.0);
                        // A queue that wants only whole GPUs is entitled to whole ones.
                        let is_whole = at == GPU && demand[bid.queue.index()].gpu_part() == 0;
                        let unit = if is_whole { DEVICE } else { 1 };
                        let units = (bid.at(rate) / unit as f64).round() as u64;
                        entitled[bid.queue.index()][at] = units * unit;
                    }
                }
            }
        }

        Self { demand, entitled }
    }

    /// Whether a leaf has too little of every resource that `size` takes.
    pub(super) fn is_starved(&self, ledger: &Ledger, leaf: QueueKey, size: &Amounts) -> bool {
        let queue = &ledger.queues()[leaf];
        let (has, entitled) = (queue.usage.standing(), &self.entitled[leaf.index()]);
        let minimum = &ledger.share(leaf).minimum;
        let below = |at: usize, part: f64| (has[at] as f64) < part * entitled[at] as f64;
        let is_low = |at| below(at, queue.config.starved_below) || has[at] < minimum[at];
        let contended = |at: &usize| entitled[*at] < self.demand[leaf.index()][*at];
        shared(size).all(|at| below(at, 1.0))
            && shared(size).filter(contended).all(is_low)
            && shared(size).any(is_low)
    }

    /// What a queue has, as a multiple of its entitlement, by the resources that `size` takes.
    pub(super) fn load(&self, queue: QueueKey, has: &Amounts, size: &Amounts) -> f64 {
        let entitled = &self.entitled[queue.index()];
        let loads = shared(size).filter(|at| has[*at] > 0);
        loads.map(|at| has[at] as f64 / entitled[at] as f64).fold(0.0, f64::max)
    }

    pub(super) fn taker(
        &self,
        ledger: &Ledger,
        leaf: QueueKey,
        wanted: &Amounts,
        starved_since: Time,
    ) -> Taker {
        let load = |key| self.load(key, &(ledger.queues()[key].usage.standing() + *wanted), wanted);
        let loads = ledger.queues().upwards(leaf).map(|key| (key, load(key))).collect();
        let mut taker = Taker { loads, wanted: *wanted, starved_since, donors: Vec::new() };
        // Who cannot give even the smallest container can give none.
        let smallest = Amounts::from_fn(|_| 1);
        let donors = ledger.queues().iter().map(|(key, queue)| {
            queue.leaf
                && key != leaf
                && queue.root == ledger.queues()[leaf].root
                && is_preemptable(ledger, key)
                && self.may_take(ledger, &taker, key, &smallest, |_| Amounts::ZERO)
        });
        taker.donors = donors.collect();
        taker
    }

    /// Whether a taker may have `victim` from another leaf. Only the queues beneath
    /// their common ancestor matter. `taken` says what a queue has lost to the same plan.
    pub(super) fn may_take(
        &self,
        ledger: &Ledger,
        taker: &Taker,
        leaf: QueueKey,
        victim: &Amounts,
        taken: impl Fn(QueueKey) -> Amounts,
    ) -> bool {
        let (size, mut least_left, mut loser) = (&taker.wanted, f64::INFINITY, None);
        for queue in ledger.queues().upwards(leaf) {
            if let Some(common) = taker.loads.iter().position(|(key, _)| *key == queue) {
                let most = taker.loads[..common].iter().map(|(_, load)| *load).fold(0.0, f64::max);
                let sibling = common.checked_sub(1).map(|at| taker.loads[at].0);
                let yields = |(own, (other, kept))| yields_to_sibling(ledger, own, other, &kept);
                return most <= least_left.max(1.0) && !sibling.zip(loser).is_some_and(yields);
            }
            let has = ledger.queues()[queue].usage.standing().less(&taken(queue));
            if self.load(queue, &has, &size.least(victim)) <= 1.0 {
                return false;
            }
            least_left = least_left.min(self.load(queue, &has.less(victim), size));
            loser = Some((queue, has.less(victim)));
        }
        false
    }
}

//! Truces, which end circles of preemption.
//!
//! No two parties can take the same room from each other in turn. But queues and users are compared by different
//! resources, so three can. Each of them then wins room and loses it again, while none of its tasks ends.

use std::time::Duration;

use ryarn_common::Time;

use super::Ledger;
use crate::table::AppKey;

/// After so many reversals in a row, an application preempts only by its band until the truce is over.
const MOST_REVERSALS: u32 = 4;
/// The first truce. Each further reversal doubles it, so many times at most.
const TRUCE: Duration = Duration::from_secs(30);
const DOUBLINGS: u32 = 7;

/// How an application has fared in preemptions for shares and GPUs, since a task of its own last ended.
#[derive(Clone, Copy, Default)]
pub(super) struct Reversals {
    has_won: bool,
    /// How often it has lost room after it had won some.
    count: u32,
    last: Time,
}

impl Reversals {
    fn truce(&self) -> Duration {
        TRUCE * (1 << self.count.saturating_sub(MOST_REVERSALS).min(DOUBLINGS))
    }
}

impl Ledger {
    /// When an application's last truce ends or ended, if it has had one.
    pub(crate) fn truce_until(&self, app: AppKey) -> Option<Time> {
        let reversals = &self.apps[app].reversals;
        (reversals.count >= MOST_REVERSALS).then(|| reversals.last + reversals.truce())
    }

    /// Notes that a container of `loser` is being stopped for `taker`'s GPUs, or its queue's or user's share.
    pub(crate) fn mark_contest(&mut self, taker: AppKey, loser: AppKey) {
        self.apps[taker].reversals.has_won = true;
        let (reversals, now) = (&mut self.apps[loser].reversals, self.now);
        if std::mem::take(&mut reversals.has_won) {
            let has_settled = now.since(reversals.last) > 4 * reversals.truce();
            reversals.count = if has_settled { 1 } else { reversals.count.saturating_add(1) };
            reversals.last = now;
        }
    }
}

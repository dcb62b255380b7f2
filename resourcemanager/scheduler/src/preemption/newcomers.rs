//! A newcomer's half minute, which no other user's grace may outlast.
//!
//! Invariant: only a container that is being stopped already is killed, and it has had the cluster's grace.

use std::collections::BTreeMap;
use std::time::Duration;

use ryarn_common::{ContainerId, Time};

use super::Planner;
use crate::ledger::{App, Container, Hold, Ledger};

/// How long a newcomer waits at most for the room of its master. The rest of its half minute is for a second
/// preemption, with the default grace.
const WAIT_FOR_MASTER: Duration = Duration::from_secs(22);
/// The same for its first task, from the same start.
const WAIT_FOR_TASK: Duration = Duration::from_secs(28);

/// Whether it is a newcomer, or was one until room was held for it.
fn awaits_first_task(ledger: &Ledger, app: &App) -> bool {
    ledger.fair_to_users() && ledger.usage_of_user(app).running_tasks() == 0 && !app.has_given_way
}

/// A `max_grace` that an operator has set is a promise that outranks the newcomer's.
fn may_cut_grace(ledger: &Ledger, taker: &App, victim: &Container) -> bool {
    let loser = &ledger.apps()[victim.app];
    awaits_first_task(ledger, taker)
        && loser.user != taker.user
        && !victim.band.is_prod()
        && !ledger.queues()[loser.queue].config.max_grace.is_set()
}

/// When a newcomer stops waiting for room that is held for it from `since` on.
fn patience_ends(ledger: &Ledger, taker: &App, master: bool, since: Time) -> Time {
    let wait = if master { WAIT_FOR_MASTER } else { WAIT_FOR_TASK };
    (ledger.waits_since(taker).unwrap_or(since) + wait).max(since + ledger.grace())
}

/// How much of its grace a container that gets its notice now can count on, if that is not all.
pub(super) fn shortened_grace(
    ledger: &Ledger,
    taker: &App,
    master: bool,
    victim: &Container,
) -> Option<Duration> {
    let left = patience_ends(ledger, taker, master, ledger.now()).since(ledger.now());
    (may_cut_grace(ledger, taker, victim) && left < ledger.grace_of(victim.terms)).then_some(left)
}

impl Planner {
    /// The containers whose grace ends now. Each review names them until they have gone.
    pub(crate) fn cut_graces(&mut self, ledger: &Ledger) -> Vec<ContainerId> {
        let (mut overdue, mut firsts) = (Vec::new(), BTreeMap::new());
        for (serial, Hold { request, master, until, since, .. }) in ledger.holds() {
            let taker = &ledger.apps()[ledger.group_of(*request).app];
            if until.is_some() || !awaits_first_task(ledger, taker) {
                continue;
            }
            // One container or one gang is enough for a start, so the other graces stay whole.
            let first = *firsts.entry((taker.queue, taker.member)).or_insert((*serial, *request));
            let is_first =
                first.0 == *serial || first.1 == *request && ledger.requests()[*request].ask.gang;
            if is_first && self.has_come(ledger, patience_ends(ledger, taker, *master, *since)) {
                let may_go = |it: &Container| it.leaving && may_cut_grace(ledger, taker, it);
                overdue.extend(ledger.in_the_way(*serial, may_go));
            }
        }
        overdue
    }
}

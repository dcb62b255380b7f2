//! Making room by waiting: holds that stand idle until the containers in them have ended.
//!
//! Invariant: every such hold lapses, and one that waits for time limits only ever moves to room
//! that comes free sooner.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use ryarn_common::Time;

use super::notices::notice;
use super::victims::{Ground, Rights, Victim};
use super::{Notices, Planner, REVIEW_WORK};
use crate::ledger::{Count, Ledger};
use crate::table::RequestKey;

/// How long held room may stand idle for containers to end. It doubles each time that it runs out.
const HOLD_TIMEOUT: Duration = Duration::from_secs(15);
/// One request in this many nodes may have room standing idle for it, and always one.
const NODES_PER_WAITER: usize = 16;
/// The least time that a gang must gain for its holds to be moved.
const LEAST_GAIN: Duration = Duration::from_secs(1);

impl Planner {
    /// Counts the requests for which room stands idle, and ends the holds whose time is up.
    pub(super) fn tend_holds(&mut self, ledger: &mut Ledger) {
        let now = ledger.now();
        let waiting = ledger.holds().values().filter_map(|hold| Some((hold.request, hold.until?)));
        for (request, mut until) in waiting.collect::<BTreeMap<_, _>>() {
            // A container in its way may have started, and its time limit begun, only since.
            if until <= now
                && ledger.has_dated_holds(request)
                && let Some(start) = ledger.expected_start(request).filter(|it| *it > now)
            {
                until = start + ledger.grace() + HOLD_TIMEOUT;
                ledger.date_holds(request, Some(until));
            }
            if until > now {
                self.review.waiters += 1;
                self.wake_at(until);
            } else {
                // What it waited for is long-running work, which it will not wait for again.
                ledger.drop_holds(request, 0);
                ledger.mark_lapsed(request);
            }
        }
    }

    /// Holds room in which nothing stands but containers that passed the request or, for a gang,
    /// containers with time limits.
    pub(super) fn wait_for_room(
        &mut self,
        ledger: &mut Ledger,
        rng: &mut Rng,
        request: RequestKey,
    ) -> Option<Notices> {
        let group = ledger.group_of(request);
        if group.held > 0 || self.review.waiters > ledger.nodes().open / NODES_PER_WAITER {
            return None;
        }
        // It must be first in line, or have been passed. Once such a hold has failed, it gets no other.
        let may_date = ledger.requests()[request].ask.gang
            && group.lapses == 0
            && (self.review.losses == 0 || group.passed_at.is_some())
            && ledger.queues().usage_around(ledger.apps()[group.app].queue).timed > 0
            && ledger.within_limits(request, group.id.demand.count.into(), Count::Standing).is_ok();
        let (passed_at, timeout) = (group.passed_at, HOLD_TIMEOUT * 2u32.pow(group.lapses.min(16)));
        let never = ledger.now() + Duration::MAX;
        if may_date.then(|| self.wait_for_limits(ledger, rng, request, never)).flatten().is_none() {
            let rights = Rights { passed_at: Some(passed_at?), ..Rights::default() };
            let until = ledger.now() + timeout;
            self.wait_for(ledger, rng, request, &rights, until)?;
            self.wake_at(until);
        }
        self.review.waiters += 1;
        Some(Notices::new())
    }

    /// Holds other room for a gang that would start at `start`, if that lets it start sooner.
    pub(super) fn bring_forward(
        &mut self,
        ledger: &mut Ledger,
        rng: &mut Rng,
        request: RequestKey,
        start: Time,
    ) -> Option<Notices> {
        let wait = start.since(ledger.now()).checked_sub(LEAST_GAIN)?;
        (self.review.work < REVIEW_WORK).then_some(())?;
        self.wait_for_limits(ledger, rng, request, ledger.now() + wait).map(|()| Notices::new())
    }

    fn wait_for_limits(
        &mut self,
        ledger: &mut Ledger,
        rng: &mut Rng,
        request: RequestKey,
        before: Time,
    ) -> Option<()> {
        let rights = Rights { due_before: Some(before), ..Rights::default() };
        let awaited = self.wait_for(ledger, rng, request, &rights, before)?;
        let awaited = awaited.iter().map(|it| &ledger.containers()[it.container]);
        let ends = awaited.filter_map(|it| Some(it.started + ledger.longest_stay(it.terms)?));
        let until = ends.fold(ledger.now(), Time::max) + HOLD_TIMEOUT;
        ledger.date_holds(request, Some(until));
        self.wake_at(until);
        Some(())
    }

    /// Holds the room, and returns the containers that are in it.
    fn wait_for(
        &mut self,
        ledger: &mut Ledger,
        rng: &mut Rng,
        request: RequestKey,
        rights: &Rights,
        until: Time,
    ) -> Option<Vec<Victim>> {
        let awaited = self.hold_room(ledger, rng, request, rights, Some(until))?;
        awaited.iter().for_each(|it| ledger.set_leaving(it.container, false));
        self.review.idle_room.forget();
        Some(awaited)
    }

    /// Stops what backfills in a request's held room, once the rest of that room has come free.
    pub(super) fn end_backfill(
        &mut self,
        ledger: &mut Ledger,
        request: RequestKey,
    ) -> Option<Notices> {
        let key = ledger.requests()[request].group;
        let around = ledger.queues().usage_around(ledger.apps()[ledger.groups()[key].app].queue);
        (around.backfills > 0 && ledger.config().preemption.value).then_some(())?;
        let victims = ledger.overstayers(request)?;
        ledger.date_holds(request, None);
        self.review.planned = true;
        let stop = |victim| {
            ledger.set_leaving(victim, true);
            ledger.mark_preempted(victim);
            notice(ledger, key, victim, Ground::Backfill)
        };
        Some(victims.into_iter().map(stop).collect())
    }
}

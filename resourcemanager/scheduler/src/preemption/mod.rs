//! Making room for a request that has none: by stopping containers, or by waiting for them to end.
//!
//! Invariant: a container is stopped only as part of a whole plan that lets a request start, and
//! the room is held for that request from the same moment. Plans are made in reviews, which are
//! spaced by the work that they took, so that they use a small part of the scheduler's time.

mod draft;
mod gpus;
mod idle_room;
pub(crate) mod named;
mod newcomers;
mod notices;
mod rights;
mod shares;
mod stuck;
pub(crate) mod users;
mod victims;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use ryarn_common::{Ask, Band, ContainerId, Time};

use crate::amounts::Amounts;
use crate::ledger::{Demand, Group, Ledger, Name};
use crate::table::{ClassKey, GroupKey, MemberKey, PartitionKey, QueueKey, RequestKey};
use idle_room::IdleRoom;
use notices::{mark_victim, notice};
use shares::Entitlements;
use stuck::{STUCK_AFTER, is_crowded_out, move_own_master};
use users::{Claimant, is_newcomer};
use victims::Victim;

/// The least time between two reviews.
const REVIEW_GAP: Duration = Duration::from_millis(100);
/// How many nodes and containers a review looks at before it leaves the rest to the next. So much
/// work doubles the gap.
const REVIEW_WORK: usize = 200_000;
/// With this many holds, no more are made until some have been granted.
pub(crate) const MAX_HOLDS: usize = 4096;

/// Containers to stop, each with the reason.
pub(crate) type Notices = Vec<(ContainerId, String)>;

#[derive(Default)]
pub(crate) struct Planner {
    /// Whether there is cause for a review, and the earliest time for one.
    due: bool,
    not_before: Time,
    /// When the passing of time alone gives cause.
    alarm: Option<Time>,
    /// The same for a plan that had to wait for a spared container.
    spared_until: Option<Time>,
    /// Counts the passes over all waiting groups. One may take several reviews.
    sweep: u64,
    /// Whether something has changed since this sweep first gave up on a group.
    outdated: Option<bool>,
    /// Since when each leaf has been starved, and the last sweep that found it so.
    starved: BTreeMap<(String, PartitionKey), (Time, u64)>,
    review: Review,
}

/// What was asked for, and by whom. The flags are whether that was with the rights of a first task, and of
/// a newcomer.
type Case = (Demand, Band, QueueKey, MemberKey, Option<(bool, bool)>);

/// What lasts for one review.
#[derive(Default)]
struct Review {
    entitlements: Option<Entitlements>,
    /// Preemptions that failed, and would for any other application of that user in that queue.
    hopeless: BTreeSet<Case>,
    /// For each leaf, the most that any of its users held.
    most_held: BTreeMap<QueueKey, Amounts>,
    /// How many groups have lost.
    losses: usize,
    /// How many requests have room standing idle for them.
    waiters: usize,
    idle_room: IdleRoom,
    bookings: u64,
    planned: bool,
    work: usize,
}

impl Planner {
    /// Starts a round, and says whether it is a review.
    pub(crate) fn begin(&mut self, ledger: &mut Ledger, changed: bool) -> bool {
        let now = ledger.now();
        self.due |= self.alarm.take_if(|alarm| *alarm <= now).is_some();
        let changed = changed | self.spared_until.take_if(|it| *it <= now).is_some();
        self.due |= changed;
        self.outdated = self.outdated.map(|outdated| outdated || changed);
        if !self.due || now < self.not_before {
            return false;
        }
        self.alarm = None;
        self.review = Review { bookings: ledger.bookings(), ..Review::default() };
        self.tend_holds(ledger);
        true
    }

    /// Ends a review that has heard every claim.
    pub(crate) fn end_review(&mut self, ledger: &Ledger) {
        let review = std::mem::take(&mut self.review);
        let unfinished = review.work >= REVIEW_WORK;
        let mut outdated = false;
        if !unfinished {
            outdated = self.outdated.take() == Some(true);
            self.starved.retain(|_, (_, seen)| *seen == self.sweep);
            self.sweep += 1;
        }
        // What this review did may have given those who lost earlier in it a new right.
        let acted = review.planned || review.bookings != ledger.bookings();
        self.due = ledger.groups().len() > 0 && (unfinished || acted || outdated);
        if ledger.groups().len() > 0 {
            let effort = review.work + review.idle_room.work + 20 * review.losses;
            self.not_before =
                ledger.now() + REVIEW_GAP.mul_f64(1.0 + effort as f64 / REVIEW_WORK as f64);
        }
    }

    pub(crate) fn note_loss(&mut self) {
        self.review.losses += 1;
    }

    pub(crate) fn deadline(&self) -> Option<Time> {
        let alarm = self.alarm.into_iter().chain(self.spared_until).min();
        if self.due { Some(self.not_before) } else { alarm }
    }

    /// The requests whose idle room a container of this class could use until `end`.
    pub(crate) fn lenders(
        &mut self,
        ledger: &Ledger,
        class: ClassKey,
        end: Time,
    ) -> Vec<RequestKey> {
        self.review.idle_room.lenders(ledger, class, end)
    }

    fn wake_at(&mut self, time: Time) {
        self.alarm = Some(self.alarm.map_or(time, |alarm| alarm.min(time)));
    }

    /// Whether `time` has come. If not, there will be a review then.
    fn has_come(&mut self, ledger: &Ledger, time: Time) -> bool {
        if time > ledger.now() {
            self.wake_at(time);
        }
        time <= ledger.now()
    }

    /// Holds room for one more container of a group that has just lost, or for its gang, and
    /// returns what must be stopped for it. `None` if it has no right to any room that would do.
    pub(crate) fn make_room(
        &mut self,
        ledger: &mut Ledger,
        rng: &mut Rng,
        key: GroupKey,
    ) -> Option<Notices> {
        let since = ledger.mark_stuck(key);
        let stuck = self.has_come(ledger, since + STUCK_AFTER);
        let group = &ledger.groups()[key];
        let has_room = |it: &RequestKey| {
            let request = &ledger.requests()[*it];
            let evicts = |serial| ledger.holds()[serial].until.is_none();
            request.holds.len() == request.ask.count as usize
                && request.holds.last().is_some_and(evicts)
        };
        let request = group.requests().find(|request| !has_room(request))?;
        if let Some(notices) = self.end_backfill(ledger, request) {
            return Some(notices);
        }
        // Room that stands idle for it is its own to plan with.
        let start = ledger.has_dated_holds(request).then(|| ledger.expected_start(request));
        let waiting = ledger.lift_idle_holds(request);
        let held_at = waiting.last().map(|(_, hold)| hold.booking);
        let notices = self.plan(ledger, rng, request, stuck, held_at);
        let notices = notices.or_else(|| self.bring_forward(ledger, rng, request, start??));
        match notices {
            Some(_) => self.review.planned = true,
            None => ledger.put_back(waiting),
        }
        notices
    }

    /// `held_at` is the booking from which room has stood idle for the request, if any has.
    fn plan(
        &mut self,
        ledger: &mut Ledger,
        rng: &mut Rng,
        request: RequestKey,
        stuck: bool,
        held_at: Option<u64>,
    ) -> Option<Notices> {
        let key = ledger.requests()[request].group;
        let waits_since = ledger.mark_waiting(ledger.groups()[key].app);
        let group = &ledger.groups()[key];
        ledger.within_firm_limits(group, group.id.demand.count.into()).ok()?;
        let may_contest = ledger.truce_until(group.app).is_none_or(|it| self.has_come(ledger, it));
        // This also sets the alarms for rights that are yet to come, so it is done in any case.
        let mut rights = self.rights_of(ledger, group, may_contest, waits_since, held_at);
        if group.swept == Some(self.sweep)
            || self.review.work >= REVIEW_WORK
            || ledger.holds().len() >= MAX_HOLDS
        {
            return None;
        }
        let (app, id) = (&ledger.apps()[group.app], &group.id);
        let is_ask = !id.is_for_offers();
        let is_due = stuck && is_ask && ledger.config().preemption.value;
        rights.deadlock = is_due && !id.master && is_crowded_out(ledger, group);
        // Only with a hold can a newcomer end the grace of what is being stopped for another cause.
        let awaits_leavers = is_due
            && is_newcomer(ledger, app)
            && !ledger.queues().usage_around(app.queue).leaving.is_zero();
        let has_own_right = rights.any_of_its_own() || awaits_leavers;
        let is_plain = id.demand.rules.is_none()
            && !id.master
            && !has_own_right
            && !rights.overdue
            && may_contest;
        let first = rights.user.as_ref().map(|it| (it.is_first, it.is_newcomer));
        let case = is_plain.then(|| (id.demand.clone(), id.band, app.queue, app.member, first));
        let hopeless = case.as_ref().is_some_and(|case| self.review.hopeless.contains(case));
        let (taker, tasks) = (group.app, app.usage.tasks);
        if (rights.any_of_its_user() || has_own_right) && !hopeless {
            if let Some(victims) = self.hold_room(ledger, rng, request, &rights, None) {
                if !is_ask {
                    ledger.mark_forced_offer(taker, tasks);
                }
                if rights.user.as_ref().is_some_and(Claimant::overtakes) {
                    ledger.mark_overtaken(taker);
                }
                victims.iter().for_each(|victim| mark_victim(ledger, taker, victim));
                let mut notices: Notices =
                    victims.iter().map(|it| notice(ledger, key, it.container, it.ground)).collect();
                let is_slow = |it: &Victim| {
                    ledger.grace_of(ledger.containers()[it.container].terms) > ledger.grace()
                };
                if ledger.groups()[key].id.master && victims.iter().any(is_slow) {
                    notices
                        .extend(self.plan_for_first_task(ledger, rng, key).into_iter().flatten());
                }
                return Some(notices);
            }
            self.review.hopeless.extend(case);
        }
        let outcome = rights
            .deadlock
            .then(|| move_own_master(ledger, key))
            .flatten()
            .map(|it| vec![it])
            .or_else(|| {
                (stuck && held_at.is_none())
                    .then(|| self.wait_for_room(ledger, rng, request))
                    .flatten()
            });
        if outcome.is_none() {
            ledger.mark_swept(key, self.sweep);
            self.outdated.get_or_insert(false);
        }
        outcome
    }

    /// Gives notice to what is in the way of the first task that a master has announced, so that those graces
    /// run beside the ones that the master waits for, and not after them. The room is not held.
    fn plan_for_first_task(
        &mut self,
        ledger: &mut Ledger,
        rng: &mut Rng,
        master: GroupKey,
    ) -> Option<Notices> {
        let Group { app, stuck_since, .. } = ledger.groups()[master];
        let mut ask = ledger.apps()[app].need_asks.first()?.clone();
        ask.count = if ask.gang { ask.count } else { 1 };
        ledger.set_request(app, Name::Foreseen, ask);
        let request = ledger.find_request(app, Name::Foreseen)?;
        ledger.mark_stuck_since(ledger.requests()[request].group, stuck_since);
        let notices = self.plan(ledger, rng, request, false, None);
        ledger.set_request(app, Name::Foreseen, Ask::default());
        notices
    }
}

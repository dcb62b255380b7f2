//! Making room for a request that has none: by stopping containers, or by waiting for them to end.
//!
//! Invariant: a container is stopped only as part of a whole plan that lets a request start, and
//! the room is held for that request from the same moment. Plans are made in reviews, which are
//! spaced by the work that they took, so that they use a small part of the scheduler's time.

mod gpus;
mod idle_room;
pub(crate) mod named;
mod newcomers;
mod shares;
mod stuck;
pub(crate) mod users;
mod victims;
mod waiting;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use ryarn_common::{Ask, Band, ContainerId, Time, format_duration};
use ryarn_config::Policy;

use stuck::{STUCK_AFTER, is_crowded_out, move_own_master};

use crate::amounts::Amounts;
use crate::ledger::{App, Count, Demand, Group, Hold, Ledger, LocalityKey, Name};
use crate::placement::in_some_domain;
use crate::table::{
    AppKey, ClassKey, ContainerKey, GroupKey, MemberKey, NodeKey, PartitionKey, QueueKey,
    RequestKey,
};
use gpus::GpuClaimant;
use idle_room::IdleRoom;
use shares::{Entitlements, Taker};
use users::{AFTER_UNUSED_OFFER, Claimant, NEWCOMER_TIMEOUT, is_newcomer, most_held};
use victims::{Ground, Rights, Search, Tier, Victim};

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
        // An offer may be declined, so only another user's excess is ever stopped for one.
        let is_ask = !group.id.is_for_offers();
        let preempts = is_ask && ledger.config().preemption.value;
        let may_contest = ledger.truce_until(group.app).is_none_or(|it| self.has_come(ledger, it));
        let share = (preempts && may_contest).then(|| self.right_to_share(ledger, group)).flatten();
        let user = may_contest.then(|| self.right_of_user(ledger, group)).flatten();
        let guests = preempts && self.right_to_guests_room(ledger, group);
        let gpus = (preempts && may_contest).then(|| self.right_to_gpus(ledger, group)).flatten();
        let is_new = is_newcomer(ledger, &ledger.apps()[group.app]);
        let starved_since = share.as_ref().map(|it| it.starved_since.min(waits_since));
        let overdue = ledger.has_restarts()
            && (starved_since.or(is_new.then_some(waits_since)))
                .is_some_and(|since| self.has_come(ledger, since + NEWCOMER_TIMEOUT));
        if group.swept == Some(self.sweep)
            || self.review.work >= REVIEW_WORK
            || ledger.holds().len() >= MAX_HOLDS
        {
            return None;
        }
        let (app, id) = (&ledger.apps()[group.app], &group.id);
        let best_effort = ledger.queues()[app.queue].usage.best_effort > 0;
        let around = ledger.queues().usage_around(app.queue);
        let rights = Rights {
            band: preempts && (id.band.is_prod() || (id.band > Band::BestEffort && best_effort)),
            borrowed: is_ask && id.band.is_prod() && around.borrowers > 0,
            guests,
            backfill: held_at.filter(|_| preempts && around.backfills > 0),
            gpus,
            share,
            user,
            overdue,
            deadlock: preempts && stuck && !id.master && is_crowded_out(ledger, group),
            ..Rights::default()
        };
        // Only with a hold can a newcomer end the grace of what is being stopped for another cause.
        let awaits_leavers = preempts && stuck && is_new && !around.leaving.is_zero();
        let has_own_right = rights.deadlock
            || guests
            || rights.backfill.is_some()
            || rights.gpus.is_some()
            || awaits_leavers;
        let is_plain =
            id.demand.rules.is_none() && !id.master && !has_own_right && !overdue && may_contest;
        let first = rights.user.as_ref().map(|it| (it.is_first, it.is_newcomer));
        let case = is_plain.then(|| (id.demand.clone(), id.band, app.queue, app.member, first));
        let hopeless = case.as_ref().is_some_and(|case| self.review.hopeless.contains(case));
        let has_right =
            rights.band || rights.borrowed || rights.share.is_some() || rights.user.is_some();
        let (taker, tasks) = (group.app, app.usage.tasks);
        if (has_right || has_own_right) && !hopeless {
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

    /// The queues from which a group could take room back now, if there are any.
    pub(crate) fn donors(&mut self, ledger: &Ledger, group: GroupKey) -> Option<Taker> {
        ledger
            .config()
            .preemption
            .value
            .then(|| self.right_to_share(ledger, &ledger.groups()[group]))?
    }

    fn right_to_share(&mut self, ledger: &Ledger, group: &Group) -> Option<Taker> {
        let leaf = ledger.apps()[group.app].queue;
        let queue = &ledger.queues()[leaf];
        let wait = queue.config.preempt_after.value?;
        let alone = queue.usage.apps == ledger.queues().usage_around(leaf).apps;
        if alone || ledger.config().policy == Policy::Fifo {
            return None;
        }
        let demand = &group.id.demand;
        let wanted = ledger.amounts_of(demand);
        let entitlements =
            self.review.entitlements.get_or_insert_with(|| Entitlements::new(ledger));
        if !entitlements.is_starved(ledger, leaf, &wanted) {
            return None;
        }
        let starved = self.starved.entry((queue.config.path.clone(), queue.partition));
        let (since, seen) = starved.or_insert((ledger.now(), self.sweep));
        *seen = self.sweep;
        let (deadline, taker) = (*since + wait, entitlements.taker(ledger, leaf, &wanted, *since));
        (self.has_come(ledger, deadline) && taker.has_donors()).then_some(taker)
    }

    /// Whether a group has waited long enough to have the guests in its partition stopped.
    fn right_to_guests_room(&mut self, ledger: &Ledger, group: &Group) -> bool {
        let leaf = ledger.apps()[group.app].queue;
        let waited = group.stuck_since.zip(ledger.queues()[leaf].config.preempt_after.value);
        ledger.queues().usage_around(leaf).guests > 0
            && waited.is_some_and(|(since, wait)| self.has_come(ledger, since + wait))
    }

    /// A group's right to the room of CPU work beside idle GPUs, once it has waited long enough.
    fn right_to_gpus(&mut self, ledger: &Ledger, group: &Group) -> Option<GpuClaimant> {
        let wait = ledger.queues()[ledger.apps()[group.app].queue].config.preempt_after.value?;
        let (since, claimant) = (group.stuck_since?, GpuClaimant::of(ledger, group)?);
        self.has_come(ledger, since + wait).then_some(claimant)
    }

    /// A group's right to the room of users who hold more. Prod has a better right to it.
    fn right_of_user(&mut self, ledger: &Ledger, group: &Group) -> Option<Claimant> {
        let app = &ledger.apps()[group.app];
        let wait = ledger.queues()[app.queue].config.preempt_after.value?;
        let since = group.stuck_since.filter(|_| !group.id.band.is_prod())?;
        let known = &mut self.review.most_held;
        let most = |leaf| *known.entry(leaf).or_insert_with(|| most_held(ledger, leaf));
        let mut claimant = Claimant::of(ledger, group, most)?;
        let mut due = since + wait;
        if group.id.is_for_offers() {
            ledger.offers().subscribers[&app.home].offers.is_empty().then_some(())?;
            let unused = app.forced_offer.filter(|(_, tasks)| app.usage.tasks <= *tasks);
            due = unused.map_or(due, |(at, _)| due.max(at + AFTER_UNUSED_OFFER));
        }
        claimant.is_impatient = claimant.is_first
            && self.review.waiters > 0
            && self.has_come(ledger, since + NEWCOMER_TIMEOUT);
        self.has_come(ledger, due).then_some(claimant)
    }

    /// Holds room for a request's demand and marks its victims as leaving, or changes nothing.
    fn hold_room(
        &mut self,
        ledger: &mut Ledger,
        rng: &mut Rng,
        request: RequestKey,
        rights: &Rights,
        until: Option<Time>,
    ) -> Option<Vec<Victim>> {
        let entitlements =
            self.review.entitlements.get_or_insert_with(|| Entitlements::new(ledger));
        let (work, spared_until) = (&mut self.review.work, &mut self.spared_until);
        let (victims, displaced) = (Vec::new(), Vec::new());
        let mut draft = Draft {
            request,
            rights,
            until,
            entitlements,
            rng,
            work,
            spared_until,
            victims,
            displaced,
        };
        if ledger.group_of(request).id.demand.count > 1 && !draft.search(ledger).could_fit() {
            return None;
        }
        let keep = ledger.requests()[request].holds.len();
        let done = in_some_domain(ledger, request, |ledger, except| {
            let outcome = draft.write(ledger, except);
            if outcome.is_err() {
                ledger.drop_holds(request, keep);
                ledger.put_back(std::mem::take(&mut draft.displaced));
                draft.victims.drain(..).for_each(|it| ledger.set_leaving(it.container, false));
            }
            outcome
        });
        // A gang that gave way would otherwise hold the room again at once. Prod just takes it.
        if !ledger.group_of(request).id.band.is_prod() {
            let dated = draft.displaced.iter().filter(|(_, hold)| hold.dated);
            let gangs: BTreeSet<_> = dated.map(|(_, hold)| hold.request).collect();
            gangs.into_iter().for_each(|gang| ledger.mark_lapsed(gang));
        }
        done.map(|()| draft.victims)
    }
}

/// A plan that is entered in the ledger as it is made, so that each step sees those before it.
struct Draft<'a> {
    request: RequestKey,
    rights: &'a Rights,
    until: Option<Time>,
    entitlements: &'a Entitlements,
    rng: &'a mut Rng,
    work: &'a mut usize,
    spared_until: &'a mut Option<Time>,
    victims: Vec<Victim>,
    displaced: Vec<(u64, Hold)>,
}

impl Draft<'_> {
    fn search<'a>(&'a mut self, ledger: &'a Ledger) -> Search<'a> {
        let Self { request, rights, entitlements, rng, work, .. } = self;
        let group = ledger.group_of(*request);
        Search { ledger, group, rights, entitlements, rng, work }
    }

    fn condemn(&mut self, ledger: &mut Ledger, victim: Victim) {
        ledger.set_leaving(victim.container, true);
        self.victims.push(victim);
    }

    /// Makes room within the limits, then on nodes. An error has the first node that it took.
    fn write(
        &mut self,
        ledger: &mut Ledger,
        except: &[LocalityKey],
    ) -> Result<(), Option<NodeKey>> {
        let count = ledger.group_of(self.request).id.demand.count;
        while let Err(breach) = ledger.within_limits(self.request, count.into(), Count::Standing) {
            let victim = self.search(ledger).relief_for(&breach).ok_or(None)?;
            self.condemn(ledger, victim);
        }
        let (mut first, mut from) = (None, Tier::BestEffort);
        for _ in 0..count {
            let (plan, tier) = self.search(ledger).best_plan(from, except).ok_or(first)?;
            (first, from) = (first.or(Some(plan.node)), tier);
            plan.victims.into_iter().for_each(|victim| self.condemn(ledger, victim));
            self.displaced.extend(plan.displaced.into_iter().flat_map(|it| ledger.lift_hold(it)));
            ledger.hold(self.request, plan.node, self.until);
        }
        self.await_spared(ledger)
    }

    /// Puts the plan off while one of its victims is spared. Any other victim would lose more work,
    /// so only an overdue newcomer or starved queue turns to one. If there is none, each user gets past once.
    fn await_spared(&mut self, ledger: &Ledger) -> Result<(), Option<NodeKey>> {
        let group = ledger.group_of(self.request);
        let may_spare = |it: &&Victim| {
            !group.id.band.is_prod() && !matches!(it.ground, Ground::Backfill | Ground::Passed)
        };
        let victims =
            self.victims.iter().filter(may_spare).map(|it| &ledger.containers()[it.container]);
        let victims =
            victims.filter(|it| !(self.rights.overdue && ledger.is_new_to(it, group.app)));
        let Some(until) = victims.filter_map(|it| ledger.spared_until(it)).max() else {
            return Ok(());
        };
        *self.spared_until = Some(self.spared_until.map_or(until, |it| it.min(until)));
        Err(None)
    }
}

/// Notes what a victim's application has given up, and to whom.
fn mark_victim(ledger: &mut Ledger, taker: AppKey, victim: &Victim) {
    let [own, loser] =
        [taker, ledger.containers()[victim.container].app].map(|it| &ledger.apps()[it]);
    let is_rival = own.queue == loser.queue && own.member != loser.member;
    match victim.ground {
        Ground::Deadlock => ledger.mark_yielded(victim.container),
        Ground::Gpus | Ground::Share | Ground::User => {
            ledger.mark_contest(taker, ledger.containers()[victim.container].app);
        }
        _ => {}
    }
    if matches!(victim.ground, Ground::User | Ground::Gpus) && is_rival {
        ledger.mark_given_way(victim.container);
    }
    ledger.mark_preempted(victim.container);
    ledger.mark_taken_by(victim.container, taker);
}

fn notice(
    ledger: &Ledger,
    taker: GroupKey,
    victim: ContainerKey,
    ground: Ground,
) -> (ContainerId, String) {
    let (group, container) = (&ledger.groups()[taker], &ledger.containers()[victim]);
    let (taker, loser) = (&ledger.apps()[group.app], &ledger.apps()[container.app]);
    let path = |app: &App| &ledger.queues()[app.queue].config.path;
    let cause = match ground {
        Ground::Share => {
            format!(
                "queue {} is below its share, and {} was above its own",
                path(taker),
                path(loser)
            )
        }
        Ground::User => {
            format!("{} held more of queue {} than {}", loser.user, path(loser), taker.user)
        }
        Ground::Borrowed => format!("it ran in lent room, and {} work needs that", group.id.band),
        Ground::Guest => format!(
            "it ran in the idle room of {}, and work that asked for that partition needs it",
            ledger.partitions().describe(ledger.partition_of(group.app))
        ),
        Ground::Backfill => "it ran in room that was held for that application, and the rest of \
                             the room came free early"
            .into(),
        Ground::Gpus => "it uses no GPU, and had the room that the node's GPUs need".into(),
        Ground::Deadlock => "masters left no room for its tasks".into(),
        Ground::Band | Ground::Passed => format!("{} outranks {}", group.id.band, container.band),
    };
    let mut reason = format!("preempted for {}: {cause}", taker.id);
    if let Some(left) = newcomers::shortened_grace(ledger, taker, group.id.master, container) {
        reason += &format!(
            "; {} runs no task, so its grace may end after {} (setting the queue's `max_grace` keeps graces whole)",
            taker.user,
            format_duration(Duration::from_secs_f64(left.as_secs_f64().round()))
        );
    }
    (container.id, reason)
}

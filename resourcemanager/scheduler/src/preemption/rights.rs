//! Which rights to others' room a group has, and how long it must have waited for each.

use ryarn_common::{Band, Time};
use ryarn_config::Policy;

use super::Planner;
use super::gpus::GpuClaimant;
use super::shares::{Entitlements, Taker};
use super::users::{AFTER_UNUSED_OFFER, Claimant, NEWCOMER_TIMEOUT, is_newcomer, most_held};
use super::victims::Rights;
use crate::ledger::{Group, Ledger};
use crate::table::GroupKey;

impl Planner {
    /// All but the right that a deadlock gives, which is costly to find. `held_at` is the booking from
    /// which room has stood idle for the group.
    pub(super) fn rights_of(
        &mut self,
        ledger: &Ledger,
        group: &Group,
        may_contest: bool,
        waits_since: Time,
        held_at: Option<u64>,
    ) -> Rights {
        let (app, band) = (&ledger.apps()[group.app], group.id.band);
        // An offer may be declined, so only another user's excess is ever stopped for one.
        let is_ask = !group.id.is_for_offers();
        let preempts = is_ask && ledger.config().preemption.value;
        let share = (preempts && may_contest).then(|| self.right_to_share(ledger, group)).flatten();
        let user = may_contest.then(|| self.right_of_user(ledger, group)).flatten();
        let guests = preempts && self.right_to_guests_room(ledger, group);
        let gpus = (preempts && may_contest).then(|| self.right_to_gpus(ledger, group)).flatten();
        let starved_since = share.as_ref().map(|it| it.starved_since.min(waits_since));
        let overdue = ledger.has_restarts()
            && (starved_since.or(is_newcomer(ledger, app).then_some(waits_since)))
                .is_some_and(|since| self.has_come(ledger, since + NEWCOMER_TIMEOUT));
        let best_effort = ledger.queues()[app.queue].usage.best_effort > 0;
        let around = ledger.queues().usage_around(app.queue);
        Rights {
            band: preempts && (band.is_prod() || (band > Band::BestEffort && best_effort)),
            borrowed: is_ask && band.is_prod() && around.borrowers > 0,
            guests,
            backfill: held_at.filter(|_| preempts && around.backfills > 0),
            gpus,
            share,
            user,
            overdue,
            ..Rights::default()
        }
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
}

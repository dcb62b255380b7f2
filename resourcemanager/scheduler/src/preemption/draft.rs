//! Entering a plan in the ledger, whole or not at all.

use std::collections::BTreeSet;

use fastrand::Rng;
use ryarn_common::Time;

use super::Planner;
use super::shares::Entitlements;
use super::victims::{Ground, Rights, Search, Tier, Victim};
use crate::ledger::{Count, Hold, Ledger, LocalityKey};
use crate::placement::in_some_domain;
use crate::table::{NodeKey, RequestKey};

impl Planner {
    /// Holds room for a request's demand and marks its victims as leaving, or changes nothing.
    pub(super) fn hold_room(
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

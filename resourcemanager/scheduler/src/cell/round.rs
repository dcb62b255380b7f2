//! A round: grant the holds whose room has come, then take the policy's claims one by one.
//!
//! Invariant: each claim is granted, or gets room held for it, or has its group parked, so a round
//! ends whatever the policy proposes. Most rounds stop as soon as nothing more can fit. From time
//! to time one is a review, which hears every claim and makes room for those that have a right to it.

use ryarn_common::Time;

use super::{Cell, Decision};
use crate::ledger::{Availability, Count, Grant, Ledger};
use crate::placement::{Placer, Scope, in_some_domain};
use crate::table::{GroupKey, NodeKey, RequestKey};
use crate::{Claim, Conflict, View};

impl Cell {
    /// Makes about `budget` decisions at most (a gang is never split). True if there is more to do.
    pub fn schedule(&mut self, now: Time, budget: usize, out: &mut Vec<Decision>) -> bool {
        self.ledger.advance_to(now);
        self.changed |= self.ledger.resume() | self.ledger.tend_offers();
        self.announce_rescinded(out);
        let is_due = self.changed || self.next_round().is_some_and(|it| it <= self.ledger.now());
        if is_due {
            self.ledger.outdate_sample();
        }
        self.ledger.sample_use();
        if !is_due {
            return false;
        }
        self.ledger.outdate_sample();
        self.admit_tenants(out);
        let end = out.len().saturating_add(budget);
        self.relax_at = None;
        let review = self.planner.begin(&mut self.ledger, self.changed);
        let mut grants = Vec::new();
        self.ledger.redeem_holds(budget, &mut grants);
        self.start_gangs_early(&mut grants);
        self.announce(&mut grants, out);
        self.announce_offers(out);
        self.changed = !self.hear_claims(review, end, out);
        self.suspended.put_back(&mut self.ledger);
        self.ledger.unpark_all();
        if !self.changed && self.ledger.partitions().exist() {
            self.changed = !self.place_guests(end, out);
        }
        self.ledger.sweep_claims(|application, key| out.push(Decision::Lapse { application, key }));
        if review && !self.changed {
            let overdue = self.planner.cut_graces(&self.ledger);
            out.extend(overdue.into_iter().map(|container| Decision::Kill { container }));
            self.planner.end_review(&self.ledger);
        }
        // What is left of a rescinded offer is free for another round.
        self.changed |= !self.ledger.offers().rescinded.is_empty();
        self.announce_rescinded(out);
        self.changed
    }

    /// When `schedule` should be called even without input.
    pub fn next_deadline(&self) -> Option<Time> {
        self.next_round().into_iter().chain(self.ledger.next_sample()).min()
    }

    fn next_round(&self) -> Option<Time> {
        let pauses = self.ledger.paused().values().copied();
        let timers = [self.relax_at, self.planner.deadline(), self.ledger.offers().deadline()];
        pauses.chain(timers.into_iter().flatten()).min()
    }

    /// False if it had to stop when `out` reached `end`.
    fn hear_claims(&mut self, review: bool, end: usize, out: &mut Vec<Decision>) -> bool {
        if self.ledger.groups().len() == 0 {
            return true;
        }
        self.policy.begin(&View { ledger: &self.ledger });
        let mut grants = Vec::new();
        // The groups that have lost since the last grant.
        let mut losers: Vec<GroupKey> = Vec::new();
        let mut room_unknown = true;
        while out.len() < end {
            let Some(claim) = self.policy.propose(&View { ledger: &self.ledger }) else {
                return true;
            };
            let Some(group) = self.ledger.requests().get(claim.request).map(|it| it.group) else {
                return true;
            };
            if self.ledger.groups()[group].is_parked() {
                return true;
            }
            self.ledger.count_step();
            let bookings = self.ledger.bookings();
            let is_for_offers = self.ledger.groups()[group].id.is_for_offers();
            self.suspended.turn_to(&mut self.ledger, group);
            let mut hear = |cell: &mut Self| match is_for_offers {
                true => cell.offer(&claim, out),
                false => cell.grant(&claim, &mut grants),
            };
            let mut outcome = hear(self);
            if outcome.is_err() && self.suspend_offers(group, review) {
                outcome = hear(self);
            }
            if outcome.is_err() && review && self.backfill(&claim, &mut grants) {
                outcome = Ok(());
            }
            let Err(conflict) = outcome else {
                self.suspended.taken = true;
                for loser in losers.drain(..) {
                    self.ledger.mark_passed(loser, bookings);
                }
                self.announce(&mut grants, out);
                room_unknown = true;
                continue;
            };
            let may_plan = review
                && !(is_for_offers && self.ledger.config().whole_offers)
                && claim.nodes.is_none()
                && self.may_relax(claim.request);
            if may_plan && self.make_room(group, out) {
                self.suspended.taken = true;
                self.ledger.refile_waiting(self.ledger.groups()[group].app);
                continue;
            }
            self.policy.lost(&claim, conflict);
            self.planner.note_loss();
            self.judge_cohort(group, conflict, review);
            self.ledger.park(group);
            losers.push(group);
            let may_stop = !review && self.ledger.offers().open.is_empty();
            if may_stop && std::mem::take(&mut room_unknown) && !self.placer.any_room(&self.ledger)
            {
                return true;
            }
        }
        false
    }

    /// Notes whether a master has lost for a cause in which its announced tasks play no part.
    fn judge_cohort(&mut self, group: GroupKey, conflict: Conflict, review: bool) {
        let (ledger, group) = (&self.ledger, &self.ledger.groups()[group]);
        let app = group.app;
        if ledger.apps()[app].cohort.is_none() {
            return;
        }
        let lost_for_all = match review {
            // Its tasks have a say in what may be preempted for it.
            true => ledger.within_firm_limits(group, 1).is_err(),
            false => {
                conflict == Conflict::Limit
                    || self.placer.room_for(ledger, group.id.demand.class, 1) == 0
            }
        };
        self.ledger.mark_lost_for_all(app, lost_for_all);
    }

    /// Holds room for one more container of a group, or for its gang, if it has a right to it.
    fn make_room(&mut self, group: GroupKey, out: &mut Vec<Decision>) -> bool {
        let Some(victims) = self.planner.make_room(&mut self.ledger, &mut self.placer.rng, group)
        else {
            return false;
        };
        let preempt = |(container, reason)| Decision::Preempt { container, reason };
        out.extend(victims.into_iter().map(preempt));
        true
    }

    pub(super) fn grant(&mut self, claim: &Claim, grants: &mut Vec<Grant>) -> Result<(), Conflict> {
        let request = claim.request;
        // What is held for a gang is its own to use, if the rest has come free elsewhere.
        let gang = self.ledger.requests()[request].ask.gang;
        let lifted = if gang { self.ledger.lift_holds(request, 0) } else { Vec::new() };
        let outcome = match &claim.nodes {
            Some(nodes) => self.ledger.commit(request, nodes, grants),
            None => self.place(request, grants),
        };
        if outcome.is_err() {
            self.ledger.put_back(lifted);
        }
        outcome
    }

    fn place(&mut self, request: RequestKey, grants: &mut Vec<Grant>) -> Result<(), Conflict> {
        let demand = &self.ledger.group_of(request).id.demand;
        let (class, count) = (demand.class, u64::from(demand.count));
        self.ledger.within_limits(request, count, Count::All).map_err(|_| Conflict::Limit)?;
        let relax = self.may_relax(request);
        if count > 1 {
            let enough = self.placer.room_for(&self.ledger, class, count) >= count;
            let nodes =
                enough.then(|| place_gang(&mut self.ledger, &mut self.placer, request, relax));
            return self.ledger.commit(request, &nodes.flatten().ok_or(Conflict::NoRoom)?, grants);
        }
        let node = self.placer.choose(&self.ledger, request, Scope { relax, except: &[] });
        let node = node.ok_or(Conflict::NoRoom)?;
        self.ledger.commit(self.most_at_home(request, node), &[node], grants)
    }

    /// Whether a request has waited long enough for its preferred places.
    pub(super) fn may_relax(&mut self, key: RequestKey) -> bool {
        let (now, wait) = (self.ledger.now(), self.ledger.config().locality_wait);
        let request = &self.ledger.requests()[key];
        if wait.is_zero() && self.nodes_expected_until <= now || request.ask.placement.strict {
            return true;
        }
        let nodes = self.ledger.nodes();
        let any_is = |availability| {
            let mut preferred = request.prefer.iter().flat_map(|place| nodes.at(*place));
            preferred.any(|node| nodes[*node].availability == availability)
        };
        let until = if any_is(Availability::Open) {
            self.ledger.mark_sought(key) + wait
        } else if self.nodes_expected_until > now && any_is(Availability::Away) {
            self.ledger.mark_sought(key);
            self.nodes_expected_until
        } else {
            // There is no use in waiting for a place that takes no work.
            return true;
        };
        if until > now {
            self.relax_at = Some(self.relax_at.map_or(until, |earlier| earlier.min(until)));
        }
        until <= now
    }

    /// The request, or an equal of it in its application, that has most use for `node`.
    fn most_at_home(&self, request: RequestKey, node: NodeKey) -> RequestKey {
        let (prefer, node) = (&self.ledger.requests()[request].prefer, &self.ledger.nodes()[node]);
        if self.ledger.group_of(request).wanted == 1 || node.is_in(prefer) {
            return request;
        }
        let mut peers = node.places.iter().map(|it| self.ledger.peer_preferring(request, *it));
        peers.find_map(|peer| peer).unwrap_or(request)
    }

    pub(super) fn announce(&self, grants: &mut Vec<Grant>, out: &mut Vec<Decision>) {
        out.extend(grants.drain(..).map(|Grant { container, key }| {
            let container = &self.ledger.containers()[container];
            Decision::Grant {
                container: container.id,
                key,
                node: self.ledger.nodes()[container.node].info.id.clone(),
                resources: self.ledger.classes()[container.class].resources.clone(),
                band: container.band,
                master: container.master,
                tenure: container.tenure,
                terms: container.starting_terms(),
                gpu_slot: container.slot,
                tags: container.tags.to_vec(),
                ports: container.ports.to_vec(),
                alloc: self.ledger.allocs().name_of(container.id).map(String::from),
            }
        }));
    }
}

/// A node for each container of a gang.
pub(super) fn place_gang(
    ledger: &mut Ledger,
    placer: &mut Placer,
    request: RequestKey,
    relax: bool,
) -> Option<Vec<NodeKey>> {
    let count = ledger.requests()[request].ask.count as usize;
    in_some_domain(ledger, request, |ledger, except| {
        let mut nodes = Vec::new();
        while nodes.len() < count
            && let Some(node) = placer.choose(ledger, request, Scope { relax, except })
        {
            ledger.hold(request, node, None);
            nodes.push(node);
        }
        ledger.drop_holds(request, 0);
        if nodes.len() == count { Ok(nodes) } else { Err(nodes.first().copied()) }
    })
}

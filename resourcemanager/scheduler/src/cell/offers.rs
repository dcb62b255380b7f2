//! Offers, as a master's calls and a round meet them.
//!
//! Invariant: no container is ever stopped for an offer, and none while an offer could give way.

use std::time::Duration;

use ryarn_common::protocol::{self, Commit, Loss, LostClaim, MAX_FILTER, MAX_OFFERS};
use ryarn_common::{ApplicationId, Ask, Band, Time};

use super::{Cell, Decision, Refusal};
use crate::amounts::{Amounts, CPU, MAX_AMOUNT, SLOTS};
use crate::ledger::{Count, Ledger, Offer, SHORTEST_FILTER};
use crate::placement::Scope;
use crate::table::{AppKey, GroupKey, NodeKey, QueueKey};
use crate::{Claim, Conflict};

/// How long room stays away from a master whose accept won nothing, or the two would loop.
const AFTER_FAILED_ACCEPT: Duration = Duration::from_secs(1);

/// Offers that are out of the books during a round, while claims that outrank them are heard.
#[derive(Default)]
pub(super) struct SuspendedOffers {
    offers: Vec<(u64, Offer)>,
    /// The band and the queue of those claims, and whether they are for offers themselves.
    heard: Option<(Band, QueueKey, bool)>,
    /// Whether some gave way for one claim only.
    for_share: bool,
    /// Whether one of the claims has got room.
    pub(super) taken: bool,
}

fn standing_of(ledger: &Ledger, group: GroupKey) -> (Band, QueueKey, bool) {
    let group = &ledger.groups()[group];
    (group.id.band, ledger.apps()[group.app].queue, group.id.is_for_offers())
}

impl SuspendedOffers {
    pub(super) fn put_back(&mut self, ledger: &mut Ledger) {
        let Self { offers, taken, .. } = std::mem::take(self);
        ledger.put_offers_back(offers, taken);
    }

    /// Puts back what does not give way to this group.
    pub(super) fn turn_to(&mut self, ledger: &mut Ledger, group: GroupKey) {
        if self.heard.is_some_and(|it| self.for_share || it != standing_of(ledger, group)) {
            self.put_back(ledger);
        }
    }
}

impl Cell {
    /// Starts or changes a subscription. `ask` has the least that is worth offering and the rules
    /// for its nodes. Its count is how many offers may be out at a time, and 0 suppresses them.
    pub fn subscribe(&mut self, id: ApplicationId, mut ask: Ask) -> Result<(), Refusal> {
        let Some(app) = self.ledger.find_app(id) else { return Ok(()) };
        self.changed = true;
        self.ledger.sweep_classes();
        (ask.count, ask.gang) = (ask.count.min(MAX_OFFERS), false);
        let verdict = match ask.placement.inside {
            _ if ask.count == 0 => Ok(()),
            Some(_) => Err(Refusal::Invalid(super::commits::NEEDS_NO_NODE.into())),
            None => self.check_task(app, &ask),
        };
        let is_wanted = verdict.is_ok() && ask.count > 0;
        self.ledger.subscribe(app, if is_wanted { ask } else { Ask::default() });
        verdict
    }

    /// Notes the tasks that wait for their master to place them, so that pools can start machines for them.
    /// Returns the keys of those that could never run, which are left out.
    pub fn set_unplaced(&mut self, id: ApplicationId, mut asks: Vec<Ask>) -> Vec<(u64, Refusal)> {
        let Some(app) = self.ledger.find_app(id) else { return Vec::new() };
        self.ledger.sweep_classes();
        let (known, mut refused) = (self.ledger.set_unplaced(app, Vec::new()), Vec::new());
        asks.retain(|it| it.count > 0 && it.placement.inside.is_none());
        asks.retain(|ask| {
            // The counts change with every commit, and only a gang's bears on the verdict.
            let is_known = |it: &Ask| it.key == ask.key && (!ask.gang || it.count == ask.count);
            let verdict =
                if known.iter().any(is_known) { Ok(()) } else { self.check_task(app, ask) };
            verdict.map_err(|refusal| refused.push((ask.key, refusal))).is_ok()
        });
        self.ledger.set_unplaced(app, asks);
        refused
    }

    /// Forgets what a subscriber has declined.
    pub fn revive(&mut self, id: ApplicationId) {
        if let Some(app) = self.ledger.find_app(id) {
            self.ledger.revive(app);
            self.changed = true;
        }
    }

    /// Gives an offer back. Its master is not offered that room again for a time, unless more comes
    /// free on the node. Declining what is no longer on offer changes nothing.
    pub fn decline(&mut self, now: Time, id: ApplicationId, offer: u64, refuse_for: Duration) {
        self.ledger.advance_to(now);
        let app = self.ledger.find_app(id);
        if let Some(offer) = app.and_then(|app| self.ledger.lift_answered(app, offer)) {
            self.ledger.close_offer(&offer, refuse_for.clamp(SHORTEST_FILTER, MAX_FILTER));
            self.changed = true;
        }
    }

    /// A commit in the room of an offer, which it uses up.
    pub(super) fn accept(
        &mut self,
        app: AppKey,
        id: u64,
        commit: &Commit,
        out: &mut Vec<Decision>,
    ) -> Vec<LostClaim> {
        let Some(offer) = self.ledger.lift_answered(app, id) else {
            let message = "that offer has been answered or rescinded, or has expired \
                           (`scheduler.offer_expiry`); wait for another";
            return commit.refuse(Loss::StaleOffer, message);
        };
        let mut room = self.usable(&offer);
        room[SLOTS] = self.ledger.nodes().free(offer.node)[SLOTS];
        let lost = self.transact(app, commit, Some((offer.node, room)), out);
        let has_won = lost.len() < commit.claims.len();
        self.ledger.close_offer(&offer, if has_won { Duration::ZERO } else { AFTER_FAILED_ACCEPT });
        self.changed = true;
        lost
    }

    fn usable(&self, offer: &Offer) -> Amounts {
        let mut amounts = offer.amounts;
        if !self.ledger.config().count_cpu.value {
            amounts[CPU] = MAX_AMOUNT;
        }
        amounts
    }

    /// Makes the offers that a subscriber's turn is worth.
    pub(super) fn offer(&mut self, claim: &Claim, out: &mut Vec<Decision>) -> Result<(), Conflict> {
        let (ledger, request) = (&self.ledger, claim.request);
        ledger.within_limits(request, 1, Count::All).map_err(|_| Conflict::Limit)?;
        let nodes: Vec<NodeKey> = match &claim.nodes {
            Some(nodes) if nodes.len() != 1 => return Err(Conflict::Count),
            Some(nodes) => nodes.clone(),
            None if ledger.config().whole_offers => {
                ledger.classes()[ledger.group_of(request).id.demand.class].nodes.iter().collect()
            }
            None => {
                let anywhere = Scope { relax: true, except: &[] };
                self.placer.choose(ledger, request, anywhere).into_iter().collect()
            }
        };
        let before = out.len();
        for node in nodes {
            if self.ledger.nodes().contains(node)
                && self.ledger.fits(request, node)
                && self.ledger.within_limits(request, 1, Count::All).is_ok()
            {
                self.ledger.make_offer(request, node);
            }
        }
        self.announce_offers(out);
        if out.len() > before { Ok(()) } else { Err(Conflict::NoRoom) }
    }

    pub(super) fn announce_offers(&mut self, out: &mut Vec<Decision>) {
        let made = self.ledger.take_made_offers();
        out.extend(made.into_iter().map(|id| self.describe_offer(id)));
    }

    fn describe_offer(&self, id: u64) -> Decision {
        let (ledger, held) = (&self.ledger, &self.ledger.offers().open[&id]);
        let node = &ledger.nodes()[held.node].info;
        let mut offer = protocol::Offer::default();
        (offer.id, offer.expires_in) = (id, ledger.config().offer_expiry);
        (offer.node, offer.rack) = (node.id.clone(), node.rack.clone());
        offer.labels = node.labels.clone();
        offer.resources = ledger.columns().resources(&self.usable(held));
        offer.revocable = ledger.columns().resources(&held.revocable);
        Decision::Offer { application: ledger.apps()[held.app].id, offer: Box::new(offer) }
    }

    /// Suspends the offers that give way to a group which has just lost. True if there were any.
    pub(super) fn suspend_offers(&mut self, group: GroupKey, review: bool) -> bool {
        let (ledger, suspended) = (&mut self.ledger, &mut self.suspended);
        if ledger.offers().open.is_empty() {
            return false;
        }
        let (app, heard) = (ledger.groups()[group].app, standing_of(ledger, group));
        let (band, _, to_offer) = heard;
        let before = suspended.offers.len();
        if suspended.heard.replace(heard).is_none() {
            suspended.taken = false;
            suspended.offers =
                ledger.lift_offers(|ledger, it| ledger.gives_way(it, app, band, to_offer));
        }
        if review
            && !to_offer
            && let Some(donors) = self.planner.donors(ledger, group)
        {
            suspended.for_share = true;
            suspended.offers.extend(ledger.lift_offers(|ledger, offer| {
                !offer.band.is_prod() && donors.is_donor(ledger.apps()[offer.app].queue)
            }));
        }
        suspended.offers.len() > before
    }

    pub(super) fn announce_rescinded(&mut self, out: &mut Vec<Decision>) {
        let rescinded = self.ledger.take_rescinded_offers();
        out.extend(rescinded.map(|(application, offer)| Decision::Rescind { application, offer }));
    }
}

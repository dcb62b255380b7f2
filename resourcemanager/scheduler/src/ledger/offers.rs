//! Offers: free room that is held for a master until it answers.
//!
//! A subscription is a request for one container of the least useful size, so it takes its turn
//! under any policy. Invariant: offered room counts against its node, queue and user as a hold
//! does, and a master has at most one offer on a node.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rustc_hash::FxHashMap;
use ryarn_common::{ApplicationId, Ask, Band, Time};

use super::usage::Shift;
use super::{Group, Ledger, Name, Node, Usage};
use crate::amounts::{Amounts, CPU, DEVICE, GPU, SLOTS};
use crate::table::{AppKey, NodeKey, RequestKey};

/// The least that room stays away from a master that has just lost or declined it.
pub(crate) const SHORTEST_FILTER: Duration = Duration::from_millis(20);
/// The most that room stays away from a master because it let an offer expire.
const LONGEST_PENALTY: Duration = Duration::from_secs(300);

pub(crate) struct Offer {
    /// The branch that is charged, and its home, which is the subscriber.
    pub(crate) app: AppKey,
    home: AppKey,
    pub(crate) node: NodeKey,
    pub(crate) band: Band,
    pub(crate) amounts: Amounts,
    /// Its slot, if it has a part of a GPU.
    pub(super) slot: Option<u32>,
    /// The part of `amounts` that is lent room.
    pub(crate) revocable: Amounts,
    /// All that the node had for it, of which a limit may have left it only a part.
    seen: Amounts,
    until: Time,
}

/// Keeps a node's room from one master, unless more has come free there.
struct Filter {
    until: Time,
    room: Amounts,
}

#[derive(Default)]
pub(crate) struct Subscriber {
    /// Its count is how many offers it takes at a time.
    pub(crate) ask: Ask,
    pub(crate) offers: BTreeMap<NodeKey, u64>,
    /// The tasks that wait for it to choose their nodes, if it has said.
    pub(crate) unplaced: Vec<Ask>,
    filters: FxHashMap<NodeKey, Filter>,
    /// When an offer first expired, since its last answer.
    silent_since: Option<Time>,
}

#[derive(Default)]
pub(crate) struct Offers {
    /// By id, which is also the order in which they expire.
    pub(crate) open: BTreeMap<u64, Offer>,
    pub(crate) subscribers: BTreeMap<AppKey, Subscriber>,
    filter_ends: BTreeSet<(Time, AppKey, NodeKey)>,
    /// When the room of some node will have been on offer for a whole expiry.
    alarms: BTreeSet<Time>,
    /// Subscribers that may be able to take another offer.
    relieved: BTreeSet<AppKey>,
    /// What masters have yet to be told is theirs, and is no longer.
    made: Vec<u64>,
    pub(crate) rescinded: Vec<(ApplicationId, u64)>,
}

impl Offer {
    pub(super) fn count_in(&self, usage: &mut Usage, up: bool) {
        usage.held.shift(&self.amounts, up);
        usage.classify(&self.amounts, self.band, false, up);
    }

    fn count_on(&self, node: &mut Node, up: bool) {
        node.held.shift(&self.amounts, up);
        node.offered.shift(&self.amounts, up);
        node.change_slot(self.slot, |slot| slot.held.shift(&self.amounts.gpu_part(), up));
        node.revocable.shift(&self.revocable, up);
        if self.band.is_prod() {
            node.prod.shift(&self.amounts, up);
        }
    }
}

impl Offers {
    pub(crate) fn deadline(&self) -> Option<Time> {
        let expiry = self.open.first_key_value().map(|(_, offer)| offer.until);
        let filter = self.filter_ends.first().map(|(until, ..)| *until);
        [expiry, filter, self.alarms.first().copied()].into_iter().flatten().min()
    }

    fn drop_filter(&mut self, app: AppKey, node: NodeKey) {
        if let Some(filter) = self.subscribers.get_mut(&app).and_then(|it| it.filters.remove(&node))
        {
            self.filter_ends.remove(&(filter.until, app, node));
        }
    }

    fn drop_filters_of(&mut self, app: AppKey) {
        for (node, filter) in
            self.subscribers.get_mut(&app).into_iter().flat_map(|it| it.filters.drain())
        {
            self.filter_ends.remove(&(filter.until, app, node));
        }
    }

    pub(super) fn drop_filters_on(&mut self, node: NodeKey) {
        let apps: Vec<_> = self.subscribers.keys().copied().collect();
        apps.into_iter().for_each(|app| self.drop_filter(app, node));
    }
}

impl Ledger {
    /// Forgets what a subscriber has declined.
    pub(crate) fn revive(&mut self, app: AppKey) {
        self.offers.drop_filters_of(app);
    }

    /// The offers that have been made since the last call.
    pub(crate) fn take_made_offers(&mut self) -> Vec<u64> {
        std::mem::take(&mut self.offers.made)
    }

    /// The offers that have been rescinded since the last call, and whose they were.
    pub(crate) fn take_rescinded_offers(&mut self) -> impl Iterator<Item = (ApplicationId, u64)> {
        self.offers.rescinded.drain(..)
    }

    /// Starts or changes a subscription. A count of 0 suppresses it, and keeps its filters.
    pub(crate) fn subscribe(&mut self, app: AppKey, ask: Ask) {
        if ask.count == 0 {
            self.rescind_offers_of(app);
        }
        self.offers.subscribers.entry(app).or_default().ask = ask;
        self.file_subscription(app);
    }

    /// Returns those before.
    pub(crate) fn set_unplaced(&mut self, app: AppKey, asks: Vec<Ask>) -> Vec<Ask> {
        std::mem::replace(&mut self.offers.subscribers.entry(app).or_default().unplaced, asks)
    }

    pub(super) fn unsubscribe(&mut self, app: AppKey) {
        self.rescind_offers_of(app);
        self.offers.drop_filters_of(app);
        self.offers.relieved.remove(&app);
        self.offers.subscribers.remove(&app);
    }

    /// Has a subscriber wait for its turn, if it can take another offer.
    fn file_subscription(&mut self, app: AppKey) {
        let mut ask = self.offers.subscribers[&app].ask.clone();
        ask.count = self.takes_more_offers(app).into();
        self.set_request(app, Name::Offers, ask);
    }

    fn takes_more_offers(&self, app: AppKey) -> bool {
        let Subscriber { ask, offers, .. } = &self.offers.subscribers[&app];
        offers.len() < ask.count as usize || self.config.whole_offers && ask.count > 0
    }

    /// Whether a subscriber neither has an offer on a node nor has declined what is free there.
    pub(crate) fn may_offer(&self, group: &Group, node: NodeKey) -> bool {
        let subscriber = &self.offers.subscribers[&self.apps[group.app].home];
        let covers = |filter: &Filter| self.room_for(group, node).fits_in(&filter.room);
        !subscriber.filters.get(&node).is_some_and(covers) && !subscriber.offers.contains_key(&node)
    }

    /// Offers the room of a node on which one container of the subscription fits, within limits.
    pub(crate) fn make_offer(&mut self, request: RequestKey, key: NodeKey) {
        let (group, node) = (self.group_of(request), &self.nodes[key]);
        let (app, band, seen) = (group.app, group.id.band, self.room_for(group, key));
        let least = &self.classes[group.id.demand.class].amounts;
        let mut allowed = self.headroom(app, band).least(&self.rest_of_share(app));
        if let Some((_, limit)) = self.user_limit(group, 1) {
            let owner = &self.apps[app];
            let used = &self.queues[owner.queue].members[owner.member];
            allowed = allowed.least(&limit.less(&(used.booked() + used.held)));
        }
        let mut amounts = Amounts::from_fn(|at| seen[at].min(allowed[at]).max(least[at]));
        amounts[SLOTS] = 1;
        if !self.config.count_cpu.value {
            amounts[CPU] = 0;
        }
        // Like a container, an offer has whole GPUs or a part of one.
        if amounts[GPU] > DEVICE {
            amounts[GPU] -= amounts.gpu_part();
        }
        let (slot, revocable) = (node.slot_for(&amounts), node.lent_part_of(&amounts, band));
        let until = self.now + self.config.offer_expiry;
        if node.on_offer_since.is_none() {
            self.nodes.change(key, |node| node.on_offer_since = Some(self.now));
            self.offers.alarms.insert(until);
        }
        let serial = self.next_serial();
        let id = self.lasting(serial);
        let home = self.apps[app].home;
        let offer = Offer { app, home, node: key, band, amounts, slot, revocable, seen, until };
        self.put_offer(id, offer);
        self.offers.made.push(id);
        self.groups[self.requests[request].group].note_served();
        if !self.takes_more_offers(home) {
            self.set_count(request, 0);
        }
    }

    /// What an application lacks of an equal part of its queue's share, while others wait too.
    fn rest_of_share(&self, key: AppKey) -> Amounts {
        let app = &self.apps[key];
        let (in_queue, in_all) =
            (self.queues[app.queue].usage.waiting, self.queues.usage_around(app.queue).waiting);
        if in_all <= 1 || self.config.whole_offers {
            return Amounts::from_fn(|_| u64::MAX);
        }
        let share = self.share(app.queue);
        let share = if in_all > in_queue { &share.guaranteed } else { &share.maximum };
        Amounts::from_fn(|at| share[at] / u64::from(in_queue.max(1))).less(&app.usage.standing())
    }

    pub(crate) fn put_offer(&mut self, id: u64, offer: Offer) {
        self.charge(offer.app, |usage| offer.count_in(usage, true));
        self.nodes.change(offer.node, |node| {
            offer.count_on(node, true);
            node.offers.insert(node.offers.partition_point(|it| *it < id), id);
        });
        self.offers.subscribers.entry(offer.home).or_default().offers.insert(offer.node, id);
        self.offers.open.insert(id, offer);
    }

    /// Takes an offer out of the books. It must then be put back, or closed.
    pub(crate) fn lift_offer(&mut self, id: u64) -> Option<Offer> {
        let offer = self.offers.open.remove(&id)?;
        self.charge(offer.app, |usage| offer.count_in(usage, false));
        self.nodes.change(offer.node, |node| {
            offer.count_on(node, false);
            node.offers.retain(|it| *it != id);
        });
        self.offers.subscribers.entry(offer.home).or_default().offers.remove(&offer.node);
        Some(offer)
    }

    /// Ends a lifted offer, and keeps the same room from its master for a time.
    pub(crate) fn close_offer(&mut self, offer: &Offer, refuse_for: Duration) {
        let Offer { home: app, node, seen: room, .. } = *offer;
        self.offers.relieved.insert(app);
        self.offers.drop_filter(app, node);
        if !refuse_for.is_zero() {
            let until = self.now + refuse_for;
            let subscriber = self.offers.subscribers.entry(app).or_default();
            subscriber.filters.insert(node, Filter { until, room });
            self.offers.filter_ends.insert((until, app, node));
        }
    }

    /// Lifts an offer that its master answers, unless it is not, or no longer, that master's.
    pub(crate) fn lift_answered(&mut self, app: AppKey, id: u64) -> Option<Offer> {
        self.offers.open.get(&id).filter(|it| it.home == app && it.until > self.now)?;
        self.offers.subscribers.get_mut(&app)?.silent_since = None;
        self.lift_offer(id)
    }

    fn revoke(&mut self, id: u64, offer: &Offer, refuse_for: Duration) {
        self.offers.rescinded.push((self.apps[offer.app].id, id));
        self.close_offer(offer, refuse_for);
    }

    fn rescind(&mut self, ids: Vec<u64>) {
        for id in ids {
            self.lift_offer(id).inspect(|offer| self.revoke(id, offer, Duration::ZERO));
        }
    }

    pub(super) fn rescind_offers_of(&mut self, app: AppKey) {
        let offers = self.offers.subscribers.get(&app).into_iter().flat_map(|it| &it.offers);
        self.rescind(offers.map(|(_, id)| *id).collect());
    }

    pub(super) fn rescind_offers_on(&mut self, node: NodeKey) {
        self.rescind(self.nodes[node].offers.clone());
    }

    /// After a change of the configuration, whose limits and expiry they may not keep.
    pub(super) fn rescind_all_offers(&mut self) {
        self.rescind(self.offers.open.keys().copied().collect());
    }

    /// Whether an offer gives way to an application's work in this band. All do, except to another
    /// offer, once the node's room has gone unwanted for a whole expiry or its master has fallen silent.
    pub(crate) fn gives_way(&self, offer: &Offer, app: AppKey, band: Band, to_offer: bool) -> bool {
        let at_home = || self.share_a_queue(app, offer.app);
        let is_silent = || self.offers.subscribers[&offer.home].silent_since.is_some();
        let is_unwanted = |since: Time| since + self.config.offer_expiry <= self.now;
        offer.band < band && (band.is_prod() || at_home())
            || !to_offer
                && (is_silent() || self.nodes[offer.node].on_offer_since.is_some_and(is_unwanted))
    }

    /// Whether a master's claim in this band may take an offer's room. It may its own.
    pub(crate) fn is_claimable(&self, offer: &Offer, app: AppKey, band: Band) -> bool {
        offer.home == self.apps[app].home || self.gives_way(offer, app, band, false)
    }

    /// Lifts the offers that `chosen` picks, so that other work can try their room.
    pub(crate) fn lift_offers(
        &mut self,
        chosen: impl Fn(&Self, &Offer) -> bool,
    ) -> Vec<(u64, Offer)> {
        let chosen = self.offers.open.iter().filter(|(_, offer)| chosen(self, offer));
        let ids: Vec<u64> = chosen.map(|(id, _)| *id).collect();
        ids.into_iter().filter_map(|id| Some((id, self.lift_offer(id)?))).collect()
    }

    /// Puts lifted offers back. If room has been `taken` since, those that lack theirs are rescinded.
    pub(crate) fn put_offers_back(&mut self, lifted: Vec<(u64, Offer)>, taken: bool) {
        for (id, offer) in lifted {
            let (node, Offer { amounts, band, .. }) = (&self.nodes[offer.node], &offer);
            let still_fits = || {
                amounts.fits_in(&node.room_in(self.nodes.free(offer.node), *band))
                    && amounts.fits_in(&self.headroom(offer.app, *band))
                    && node.lent_part_of(amounts, *band).fits_in(&offer.revocable)
            };
            if !taken {
                self.put_offer(id, offer);
            } else if still_fits() {
                self.put_offer(id, Offer { slot: node.slot_for(amounts), ..offer });
            } else {
                self.revoke(id, &offer, SHORTEST_FILTER);
            }
        }
    }

    /// Ends the offers and the filters whose time is up. True if a round could now do more.
    pub(crate) fn tend_offers(&mut self) -> bool {
        let now = self.now;
        let is_due = self.offers.deadline().is_some_and(|deadline| deadline <= now);
        while let Some((&id, offer)) = self.offers.open.first_key_value()
            && offer.until <= now
        {
            // The longer that it has been silent, the longer the room stays with others.
            let subscriber = self.offers.subscribers.entry(offer.home).or_default();
            let silence = now.since(*subscriber.silent_since.get_or_insert(now));
            let penalty = silence.min(LONGEST_PENALTY).max(self.config.offer_expiry);
            self.lift_offer(id).inspect(|offer| self.revoke(id, offer, penalty));
        }
        while let Some(&(until, app, node)) = self.offers.filter_ends.first()
            && until <= now
        {
            self.offers.drop_filter(app, node);
        }
        while self.offers.alarms.first().is_some_and(|alarm| *alarm <= now) {
            self.offers.alarms.pop_first();
        }
        let is_relieved = !self.offers.relieved.is_empty();
        while let Some(app) = self.offers.relieved.pop_first() {
            self.file_subscription(app);
        }
        is_due || is_relieved
    }

    pub(super) fn check_offers(&self) {
        let Offers { open, subscribers, filter_ends, .. } = &self.offers;
        let of_subscribers = subscribers
            .iter()
            .flat_map(|(app, it)| it.offers.iter().map(move |(node, id)| (*id, (*app, *node))));
        let listed: BTreeMap<_, _> = of_subscribers.collect();
        assert!(listed.into_iter().eq(open.iter().map(|(id, it)| (*id, (it.home, it.node)))));
        assert_eq!(
            subscribers.values().map(|it| it.filters.len()).sum::<usize>(),
            filter_ends.len()
        );
        assert!(open.values().is_sorted_by_key(|offer| offer.until));
        let mut on_nodes = 0;
        for (key, node) in self.nodes.iter().filter(|(_, node)| !node.offers.is_empty()) {
            let offers = || node.offers.iter().map(|id| &open[id]);
            assert!(node.is_open() && offers().all(|offer| offer.node == key));
            let sums = offers().fold([Amounts::ZERO; 2], |[all, lent], it| {
                [all + it.amounts, lent + it.revocable]
            });
            assert_eq!(sums, [node.offered, node.revocable], "the offers on {}", node.info.id);
            assert!(node.offered.fits_beside(&node.reserved, &node.capacity), "offered twice");
            on_nodes += node.offers.len();
        }
        assert_eq!(on_nodes, open.len());
    }
}

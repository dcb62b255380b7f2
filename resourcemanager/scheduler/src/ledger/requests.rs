//! What applications wait for. Requests that fit in the same places form a group, so that one
//! failed claim answers for thousands of them.
//!
//! Invariant: a group is never empty, and its first request is among its application's heads
//! unless the group is parked, or is hidden.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use ryarn_common::{Ask, Band, Time};

use super::classes::places;
use super::usage::Shift;
use super::{Demand, Ledger, LocalityKey, Terms, tally};
use crate::amounts::Amounts;
use crate::table::{AppKey, GroupKey, Key, PartitionKey, RequestKey};

/// A request's place in its application's order: the master, then by band, rank and age.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Turn {
    precedence: Reverse<(bool, Band, i32)>,
    serial: u64,
    pub(super) request: RequestKey,
}

impl Turn {
    pub(super) fn band(&self) -> Band {
        self.precedence.0.1
    }
}

/// Which of its application's requests one is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Name {
    Master,
    /// With the ask's key.
    Ask(u64),
    /// Its subscription, whose turn brings an offer instead of a container.
    Offers,
    /// One container on a node that its master chose. It is never in view.
    Claim(u64),
    /// A copy of a request in a shared partition, while it is tried there. It is never in view.
    Guest(PartitionKey),
    /// The first task of a master that has yet to start, while room is made for both. It is never in view.
    Foreseen,
}

pub(crate) struct Request {
    name: Name,
    /// Its count goes down with each grant.
    pub(crate) ask: Ask,
    pub(crate) group: GroupKey,
    pub(crate) prefer: Vec<LocalityKey>,
    /// When a round first looked for its preferred places.
    pub(crate) sought_since: Option<Time>,
    /// The serials of its holds, oldest first.
    pub(crate) holds: Vec<u64>,
    serial: u64,
}

/// What the requests of a group have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct GroupId {
    pub(crate) master: bool,
    pub(crate) band: Band,
    pub(crate) demand: Demand,
    /// Requests with other terms may backfill other room.
    pub(crate) terms: Terms,
    /// The name of a request whose fate says nothing of any other's.
    alone: Option<Name>,
}

impl GroupId {
    pub(crate) fn is_for_offers(&self) -> bool {
        self.alone == Some(Name::Offers)
    }

    /// Whether it is a master's, with no wait of its own for preferred places.
    pub(super) fn is_plain_master(&self) -> bool {
        self.master && self.alone.is_none()
    }

    pub(crate) fn is_guest(&self) -> bool {
        matches!(self.alone, Some(Name::Guest(_)))
    }

    /// Whether no policy ever sees it.
    pub(crate) fn is_hidden(&self) -> bool {
        matches!(self.alone, Some(Name::Claim(_) | Name::Guest(_) | Name::Foreseen))
    }
}

pub(crate) struct Group {
    pub(crate) id: GroupId,
    pub(crate) app: AppKey,
    /// How many containers its requests still want.
    pub(crate) wanted: u64,
    /// How many of those have room held for them.
    pub(crate) held: u64,
    /// The first booking that was made while it waited ahead, since its own last grant.
    pub(crate) passed_at: Option<u64>,
    /// When a review first found no room for it, since its own last grant.
    pub(crate) stuck_since: Option<Time>,
    /// How often room that was held for it failed to come free in time.
    pub(crate) lapses: u32,
    /// The last sweep in which making room for it failed.
    pub(crate) swept: Option<u64>,
    pub(super) turns: BTreeSet<Turn>,
    by_place: BTreeSet<(LocalityKey, Turn)>,
    pub(super) parked: bool,
}

impl Group {
    /// A group without requests.
    pub(crate) fn new(id: GroupId, app: AppKey) -> Self {
        Self {
            id,
            app,
            wanted: 0,
            held: 0,
            passed_at: None,
            lapses: 0,
            swept: None,
            stuck_since: None,
            turns: BTreeSet::new(),
            by_place: BTreeSet::new(),
            parked: false,
        }
    }

    pub(crate) fn requests(&self) -> impl Iterator<Item = RequestKey> {
        self.turns.iter().map(|turn| turn.request)
    }

    pub(super) fn note_served(&mut self) {
        (self.passed_at, self.stuck_since, self.lapses) = (None, None, 0);
    }

    pub(crate) fn is_parked(&self) -> bool {
        self.parked
    }
}

impl Ledger {
    pub(crate) fn group_of(&self, request: RequestKey) -> &Group {
        &self.groups[self.requests[request].group]
    }

    pub(crate) fn has_requests_in(&self, prod_band: Band) -> bool {
        self.prod_groups.contains_key(&prod_band)
    }

    /// What the applications beneath each queue wait for, by the queue's index. It counts limits,
    /// because a node may be unable to honour a guess.
    pub(crate) fn pending(&self) -> Vec<Amounts> {
        let mut pending = vec![Amounts::ZERO; self.queues.len()];
        for (key, queue) in self.queues.iter().rev() {
            for (class, count) in self.wanted_in(key) {
                let sum = &mut pending[key.index()];
                *sum = *sum + self.classes[class].limit.times(count);
            }
            if let Some(parent) = queue.parent {
                pending[parent.index()] = pending[parent.index()] + pending[key.index()];
            }
        }
        pending
    }

    /// Adds, replaces or withdraws a request. One that only changes its count keeps its turn.
    pub(crate) fn set_request(&mut self, app: AppKey, name: Name, ask: Ask) {
        let mut serial = None;
        if let Some(key) = self.find_request(app, name) {
            let old = &self.requests[key].ask;
            let same = (&old.resources, &old.placement, old.rank, old.band, old.gang)
                == (&ask.resources, &ask.placement, ask.rank, ask.band, ask.gang)
                && (old.no_lending, old.no_borrowing) == (ask.no_lending, ask.no_borrowing)
                && Terms::of(old) == Terms::of(&ask);
            if same && (!ask.gang || old.count == ask.count) {
                return self.set_count(key, ask.count);
            }
            serial = Some(self.remove_request(key).serial);
        }
        if ask.count > 0 {
            let serial = serial.unwrap_or_else(|| self.next_serial());
            self.add_request(app, name, ask, serial);
        }
    }

    pub(crate) fn clear_requests(&mut self, app: AppKey) {
        self.allocs.withdraw_all(self.apps[app].id);
        self.unsubscribe(app);
        self.claims.retain(|_, (owner, _)| *owner != app);
        self.apps[app].last_loss = None;
        self.for_branches(app, |ledger, branch| {
            while let Some((_, &request)) = ledger.apps[branch].requests.first_key_value() {
                ledger.remove_request(request);
            }
        });
    }

    /// Files an application's requests and needs again, after its queue's settings have changed.
    pub(super) fn reclassify(&mut self, app: AppKey) {
        let (asks, master) = (self.need_asks(app), self.apps[app].master_ask.clone());
        let master = self.demand_in_queue(app, &master);
        self.for_branches(app, |ledger, branch| {
            ledger.publish_needs(branch, false);
            let branch = &mut ledger.apps[branch];
            (branch.needs, branch.need_asks) = (Vec::new(), Vec::new());
            branch.master_demand = master.clone();
        });
        for ask in &asks {
            let demand = self.demand_in_queue(app, ask);
            let branch = self.ensure_branch(app, self.partition_for(&demand));
            self.note_need(branch, ask, demand);
        }
        let requests = self.branches(app).flat_map(|it| self.apps[it].requests.clone());
        for (name, key) in requests.collect::<Vec<_>>() {
            let ask = self.requests[key].ask.clone();
            if self.group_id(app, name, &ask) != self.group_of(key).id {
                let serial = self.remove_request(key).serial;
                self.add_request(app, name, ask, serial);
            }
        }
        self.for_branches(app, Self::refile_waiting);
    }

    pub(super) fn group_id(&mut self, app: AppKey, name: Name, ask: &Ask) -> GroupId {
        let own = self.apps[app].priority.band;
        let has_timer = !self.config.locality_wait.is_zero() && !ask.placement.prefer.is_empty();
        let is_special =
            matches!(name, Name::Offers | Name::Claim(_) | Name::Guest(_) | Name::Foreseen);
        let mut demand = self.demand_in_queue(app, ask);
        if let Name::Guest(partition) = name {
            demand.class = self.class_in(demand.class, partition);
        }
        GroupId {
            master: name == Name::Master,
            band: ask.band.map_or(own, |band| band.min(own)),
            demand,
            terms: Terms::of(ask),
            alone: (ask.gang || has_timer || is_special).then_some(name),
        }
    }

    fn add_request(&mut self, app: AppKey, name: Name, ask: Ask, serial: u64) {
        let id = self.group_id(app, name, &ask);
        let app = self.ensure_branch(self.apps[app].home, self.partition_for(&id.demand));
        let group = match self.apps[app].groups.get(&id) {
            Some(group) => *group,
            None => {
                if !id.master && !id.is_hidden() {
                    self.note_whole_need(app, &ask, id.demand.clone());
                }
                self.add_group(app, id)
            }
        };
        let count = ask.count;
        self.apps[app].ask_bytes += ask.text_bytes();
        let prefer = places(&ask.placement.prefer);
        let request =
            Request { name, ask, group, prefer, sought_since: None, holds: Vec::new(), serial };
        let key = self.requests.insert(request);
        self.apps[app].requests.insert(name, key);
        self.shift_wanted(group, 0, count);
        self.file(key, true);
    }

    fn remove_request(&mut self, key: RequestKey) -> Request {
        self.drop_holds(key, 0);
        self.file(key, false);
        let request = self.requests.remove(key);
        self.shift_wanted(request.group, request.ask.count, 0);
        let group = &self.groups[request.group];
        self.apps[group.app].requests.remove(&request.name);
        self.apps[group.app].ask_bytes -= request.ask.text_bytes();
        if group.turns.is_empty() {
            self.remove_group(request.group);
        }
        request
    }

    /// Remembers the kind of task that a claim is for, once it has won.
    pub(crate) fn note_need_of(&mut self, key: RequestKey) {
        let group = self.group_of(key);
        if !self.apps[group.app].needs.contains(&group.id.demand) {
            self.note_need(group.app, &self.requests[key].ask.clone(), group.id.demand.clone());
        }
    }

    pub(crate) fn set_count(&mut self, key: RequestKey, count: u32) {
        if count == 0 {
            self.remove_request(key);
            return;
        }
        self.drop_holds(key, count as usize);
        let request = &mut self.requests[key];
        let (group, before) = (request.group, std::mem::replace(&mut request.ask.count, count));
        self.shift_wanted(group, before, count);
    }

    fn shift_wanted(&mut self, key: GroupKey, before: u32, after: u32) {
        let group = &mut self.groups[key];
        for sum in [&mut group.wanted, &mut self.classes[group.id.demand.class].waiting] {
            *sum = *sum + u64::from(after) - u64::from(before);
        }
    }

    /// Puts a request in its group's order, or takes it out.
    fn file(&mut self, key: RequestKey, add: bool) {
        let request = &self.requests[key];
        let group = &mut self.groups[request.group];
        let precedence = Reverse((group.id.master, group.id.band, request.ask.rank));
        let turn = Turn { precedence, serial: request.serial, request: key };
        let before = group.turns.first().copied();
        let by_place = request.prefer.iter().map(|place| (*place, turn));
        if add {
            group.turns.insert(turn);
            group.by_place.extend(by_place);
        } else {
            group.turns.remove(&turn);
            for entry in by_place {
                group.by_place.remove(&entry);
            }
        }
        let after = group.turns.first().copied();
        if before != after && !group.parked && !group.id.is_hidden() {
            let heads = &mut self.apps[group.app].heads;
            before.map(|turn| heads.remove(&turn));
            heads.extend(after);
        }
    }

    fn add_group(&mut self, app: AppKey, id: GroupId) -> GroupKey {
        if id.band.is_prod() {
            tally(&mut self.prod_groups, &id.band, true);
        }
        let key = self.groups.insert(Group::new(id.clone(), app));
        self.apps[app].groups.insert(id, key);
        if self.apps[app].groups.len() == 1 {
            self.set_waiting(app, true);
        } else {
            self.refile_waiting(app);
        }
        key
    }

    fn remove_group(&mut self, key: GroupKey) {
        let group = self.groups.remove(key);
        if group.id.band.is_prod() {
            tally(&mut self.prod_groups, &group.id.band, false);
        }
        self.apps[group.app].groups.remove(&group.id);
        if self.apps[group.app].groups.is_empty() {
            self.set_waiting(group.app, false);
        }
    }

    fn set_waiting(&mut self, app: AppKey, waiting: bool) {
        match waiting {
            true => self.file_waiting(app),
            false => self.unfile_waiting(app),
        }
        self.charge(app, |usage| usage.waiting.shift(&1, waiting));
    }

    /// A request of the same group and rank as `key` that prefers `place`.
    pub(crate) fn peer_preferring(
        &self,
        key: RequestKey,
        place: LocalityKey,
    ) -> Option<RequestKey> {
        let (request, group) = (&self.requests[key], self.group_of(key));
        let precedence = Reverse((group.id.master, group.id.band, request.ask.rank));
        let from = Turn { precedence, serial: 0, request: RequestKey::default() };
        let (found, turn) = group.by_place.range((place, from)..).next()?;
        (*found == place && turn.precedence == precedence).then_some(turn.request)
    }

    /// Takes a group out of view until [`Self::unpark_all`].
    pub(crate) fn park(&mut self, key: GroupKey) {
        let group = &mut self.groups[key];
        group.parked = true;
        group.turns.first().map(|turn| self.apps[group.app].heads.remove(turn));
        self.parked.push(key);
    }

    pub(crate) fn unpark_all(&mut self) {
        for key in self.parked.drain(..) {
            if self.groups.get(key).is_some() {
                let group = &mut self.groups[key];
                group.parked = false;
                self.apps[group.app].heads.extend(group.turns.first());
            }
        }
    }
}

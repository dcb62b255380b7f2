//! The master's side of offers and shared state.
//!
//! Invariant: an offer, a commit and a copy of the cell belong to one stream. Nothing of them is
//! sent again on the next, so nothing is claimed twice.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use ryarn_common::protocol::{
    AskRefusal, CellChanges, Commit, Decline, Loss, MAX_CLAIMS, MasterNotice, MasterUpdate, Offer,
    Unplaced,
};
use ryarn_common::{Ask, TaskKey, Time};

use super::tasks::Tasks;
use crate::placing::{CellCopy, Choice};
use crate::{Error, Event, Mode, Transaction};

/// How many offers may be out at a time, unless the master subscribes by itself.
const OFFERS_AT_A_TIME: u32 = 64;
/// How long an offer in which no task fits is declined for.
const UNFIT_OFFER_REFUSAL: Duration = Duration::from_secs(1);
/// How often tasks come up for placing while the cell does not change, since a limit may lift.
const PLACE_INTERVAL: Duration = Duration::from_secs(1);

/// How long room that was held for a transaction, and not claimed, is declined for.
const UNCLAIMED_OFFER_REFUSAL: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Placing {
    /// The master's own subscription, which takes the place of the one that follows from the waiting tasks.
    subscription: Option<Ask>,
    is_suppressed: bool,
    cell: CellCopy,
    /// Whether the cell or the waiting tasks have changed since the last `Event::Place`.
    has_news: bool,
    /// Whether tasks find no room in the copy. In a busy cell they never would, since asks get room
    /// the moment that it comes free. So they take their turn for offers, which show there as free.
    lacks_room: bool,
    last_placed: Time,
    now: Time,
    stream: Option<Stream>,
}

#[derive(Default)]
struct Stream {
    offers: BTreeSet<u64>,
    /// Offers that the master sees only as free room in its copy, and when each came.
    hidden_offers: BTreeMap<u64, Time>,
    subscription: Option<Subscription>,
    subscriptions_sent: u64,
    /// The waiting tasks that the ResourceManager was last told of.
    unplaced: Vec<Ask>,
    revive: bool,
    declines: Vec<Decline>,
    commits: VecDeque<Commit>,
    commits_made: u64,
    commits_answered: u64,
    is_watching: bool,
    has_snapshot: bool,
    cell_seen: u64,
    has_said_seen: bool,
}

/// The subscription that the ResourceManager was last sent.
struct Subscription {
    ask: Ask,
    /// Its key on the wire, by which its refusal is told from an earlier one's.
    key: u64,
    pools: Vec<u64>,
}

impl Placing {
    pub(super) fn connected(&mut self) {
        self.stream = Some(Stream { has_said_seen: true, ..Stream::default() });
    }

    pub(super) fn disconnected(&mut self) {
        self.stream = None;
    }

    pub(super) fn is_idle(&self) -> bool {
        self.subscription.is_none() || self.is_suppressed
    }

    pub(crate) fn subscribe(&mut self, ask: Ask) {
        self.subscription = Some(ask).filter(|it| it.count > 0);
        self.revive();
    }

    pub(crate) fn suppress(&mut self) {
        self.is_suppressed = true;
    }

    pub(crate) fn revive(&mut self) {
        self.is_suppressed = false;
        self.stream.iter_mut().for_each(|stream| stream.revive = true);
    }

    pub(crate) fn decline(&mut self, offer: u64, refuse_for: Duration) {
        if let Some(stream) = &mut self.stream
            && stream.offers.remove(&offer)
        {
            stream.declines.push(Decline { offer, refuse_for });
        }
    }

    pub(crate) fn transaction(&self) -> Transaction {
        Transaction::new(self.cell.clone())
    }

    fn on_changes(&mut self, CellChanges { version, snapshot, nodes }: CellChanges) {
        let Some(stream) = &mut self.stream else { return };
        (stream.cell_seen, stream.has_said_seen) = (version, false);
        if snapshot {
            stream.has_snapshot = true;
            self.cell.clear();
        }
        self.cell.extend(nodes.into_iter().map(|node| (node.id.clone(), Arc::new(node))));
        self.has_news = true;
    }

    pub(super) fn accept(
        &mut self,
        tasks: &mut Tasks,
        offer: &Offer,
        keys: impl Iterator<Item = TaskKey>,
    ) -> usize {
        let (mut room, mut own_room) = (offer.resources.clone(), offer.resources.clone());
        own_room -= &offer.revocable;
        let (mut choices, mut chosen) = (Vec::new(), BTreeSet::new());
        for key in keys {
            let Some((size, must_own)) = tasks.needs_of(&key) else { continue };
            let is_own = size.fits_in(&own_room);
            let fits = size.fits_in(&room) && (is_own || !must_own);
            if fits && choices.len() < MAX_CLAIMS && chosen.insert(key.clone()) {
                room -= &size;
                if is_own {
                    own_room -= &size;
                }
                choices.push(Choice { key, node: offer.node.clone(), ..Choice::default() });
            }
        }
        let (has_gang, _) = tasks.keep_whole_gangs(&mut choices);
        if choices.is_empty() {
            self.decline(offer.id, UNFIT_OFFER_REFUSAL);
            return 0;
        }
        if !self.stream.as_mut().is_some_and(|stream| stream.offers.remove(&offer.id)) {
            for Choice { key, .. } in choices {
                let message = "that offer has been answered or rescinded; wait for another".into();
                tasks.events.push(Event::Conflict { key, cause: Loss::StaleOffer, message });
            }
            return 0;
        }
        let count = choices.len();
        self.send_commit(tasks, choices, has_gang, Some(offer.id));
        count
    }

    pub(super) fn commit(
        &mut self,
        tasks: &mut Tasks,
        transaction: Transaction,
    ) -> Result<(), Error> {
        let Transaction { mut choices, all_or_nothing, if_unchanged, .. } = transaction;
        let mut chosen = BTreeSet::new();
        choices.retain(|it| tasks.needs_of(&it.key).is_some() && chosen.insert(it.key.clone()));
        let (has_gang, has_part_of_gang) = tasks.keep_whole_gangs(&mut choices);
        if has_part_of_gang {
            return Err(Error::Invalid(
                "a gang starts whole; place all its tasks in one transaction".into(),
            ));
        }
        let all_or_nothing = all_or_nothing || has_gang;
        if all_or_nothing && choices.len() > MAX_CLAIMS {
            return Err(Error::Invalid(format!(
                "a commit may have {MAX_CLAIMS} claims, and this one is all or nothing; place fewer \
                 tasks, or ask for them as a gang"
            )));
        }
        choices.truncate(MAX_CLAIMS);
        choices.iter_mut().for_each(|it| it.version = it.version.filter(|_| if_unchanged));
        if !choices.is_empty() {
            self.send_commit(tasks, choices, all_or_nothing, None);
        }
        Ok(())
    }

    /// Without a stream the tasks go on waiting, and come up again on the next.
    fn send_commit(
        &mut self,
        tasks: &mut Tasks,
        choices: Vec<Choice>,
        all_or_nothing: bool,
        offer: Option<u64>,
    ) {
        let Some(stream) = &mut self.stream else { return };
        let claims = choices.into_iter().filter_map(|it| tasks.claim(it)).collect();
        stream.commits_made += 1;
        stream.commits.push_back(Commit {
            serial: stream.commits_made,
            claims,
            all_or_nothing,
            offer,
        });
    }

    /// Takes in the part of a notice that is about placing.
    pub(super) fn on_notice(&mut self, tasks: &mut Tasks, now: Time, notice: MasterNotice) {
        notice.cell.into_iter().for_each(|changes| self.on_changes(changes));
        let Some(stream) = &mut self.stream else { return };
        stream.commits_answered =
            notice.commits.last().map_or(stream.commits_answered, |it| it.serial);
        // Those that crossed a suppression on the way have been rescinded by it.
        let mut offers = if stream.subscription.is_some() { notice.offers } else { Vec::new() };
        if self.subscription.is_none() && tasks.awaiting(Mode::Offers).next().is_none() {
            stream.hidden_offers.extend(offers.drain(..).map(|offer| (offer.id, now)));
        }
        notice.rescinded.iter().for_each(|offer| _ = stream.hidden_offers.remove(offer));
        stream.offers.extend(offers.iter().map(|offer| offer.id));
        let rescinded = notice.rescinded.into_iter().filter(|offer| stream.offers.remove(offer));
        let events: Vec<_> =
            offers.into_iter().map(Event::Offered).chain(rescinded.map(Event::Rescinded)).collect();
        for lost in notice.commits.into_iter().flat_map(|it| it.lost).chain(notice.lapsed) {
            tasks.lost(lost);
        }
        tasks.events.extend(events);
    }

    /// Takes in a refusal, if it is of the subscription.
    pub(super) fn on_subscription_refused(&mut self, tasks: &mut Tasks, refusal: &AskRefusal) {
        let sent = self.stream.as_mut().map(|stream| &mut stream.subscription);
        let Some(refused) = sent.and_then(|it| it.take_if(|it| it.key == refusal.key)) else {
            return;
        };
        if let Some(own) = self.subscription.take_if(|own| *own == refused.ask) {
            tasks.events.push(Event::Refused { key: own.key, message: refusal.message.clone() });
        }
        for pool in refused.pools {
            tasks.refused(pool, &refusal.message);
        }
    }

    /// Has tasks come up for placing, if the copy of the cell shows all that was committed.
    pub(super) fn prompt(&mut self, tasks: &mut Tasks) {
        let is_in_sync = |it: &Stream| it.has_snapshot && it.commits_answered == it.commits_made;
        let is_due = self.has_news || self.now >= self.last_placed + PLACE_INTERVAL;
        if !is_due || !self.stream.as_ref().is_some_and(is_in_sync) {
            return;
        }
        let mut any_fits = false;
        self.lacks_room = self.stream.as_ref().is_some_and(|it| !it.hidden_offers.is_empty());
        for (_, size) in tasks.awaiting(Mode::SharedState) {
            any_fits |= self.cell.values().any(|node| size.fits_in(&node.capacity));
            self.lacks_room |= !self.cell.values().any(|node| size.fits_in(&node.free));
        }
        if any_fits {
            (self.has_news, self.last_placed) = (false, self.now);
            tasks.events.push(Event::Place);
        }
    }

    /// The part of an update that is about placing. It is empty unless something must be said now.
    pub(super) fn take_update(&mut self, tasks: &mut Tasks, now: Time) -> MasterUpdate {
        let mut update = MasterUpdate::default();
        let has_new_tasks = take(&mut tasks.has_new_for_master);
        (self.now, self.has_news) = (now, self.has_news || has_new_tasks);
        let Some(stream) = &mut self.stream else { return update };
        let mut claims = 0;
        while let Some(commit) =
            stream.commits.pop_front_if(|it| claims + it.claims.len() <= MAX_CLAIMS)
        {
            claims += commit.claims.len();
            update.commits.push(commit);
        }
        update.declines = take(&mut stream.declines);
        let unclaimed =
            stream.hidden_offers.extract_if(.., |_, since| now >= *since + PLACE_INTERVAL);
        update.declines.extend(
            unclaimed.map(|(offer, _)| Decline { offer, refuse_for: UNCLAIMED_OFFER_REFUSAL }),
        );
        let crowded_out = tasks.awaiting(Mode::SharedState).filter(|_| self.lacks_room);
        let pools: Vec<u64> = match self.subscription {
            Some(_) => Vec::new(),
            None => tasks.awaiting(Mode::Offers).chain(crowded_out).map(|(pool, _)| pool).collect(),
        };
        let wanted =
            self.subscription.clone().or_else(|| tasks.subscription_for(&pools, OFFERS_AT_A_TIME));
        // A suppression would rescind the offers of the accepts that are yet to be sent.
        if stream.commits.is_empty() {
            update.subscription = stream.subscribe(wanted.filter(|_| !self.is_suppressed), pools);
            let asks = tasks.unplaced(!self.is_suppressed);
            if asks != stream.unplaced {
                stream.unplaced.clone_from(&asks);
                update.unplaced = Some(Unplaced { asks });
            }
        }
        // What was declined for the earlier tasks may suit the new ones.
        stream.revive |= has_new_tasks;
        update.revive = stream.subscription.is_some() && take(&mut stream.revive);
        let watches = tasks.uses(Mode::SharedState);
        if std::mem::replace(&mut stream.is_watching, watches) != watches {
            (update.watch_cell, stream.has_snapshot) = (Some(watches), false);
        }
        if !std::mem::replace(&mut stream.has_said_seen, true) {
            update.cell_seen = stream.cell_seen;
        }
        update
    }
}

impl Stream {
    /// Returns the subscription to send, unless the ResourceManager has it already.
    fn subscribe(&mut self, wanted: Option<Ask>, pools: Vec<u64>) -> Option<Ask> {
        if self.subscription.as_ref().map(|it| &it.ask) == wanted.as_ref() {
            self.subscription.as_mut()?.pools = pools;
            return None;
        }
        let key = u64::MAX - self.subscriptions_sent;
        self.subscriptions_sent += 1;
        self.subscription = wanted.clone().map(|ask| Subscription { ask, key, pools });
        let mut ask = wanted.unwrap_or_default();
        ask.key = key;
        Some(ask)
    }
}

//! Offers and commits on the fake cluster's one node.

use ryarn_common::Ask;
use ryarn_common::protocol::{
    AskRefusal, CellChanges, Commit, CommitAnswer, Loss, LostClaim, MasterNotice, MasterUpdate,
    NodeView, Offer,
};
use ryarn_common::{Resources, Vcores, gib};

use super::{State, node};

fn room_of(slots: usize) -> Resources {
    Resources::new(gib(64 * slots as u64), Vcores::cores(64 * slots as u64))
}

impl State {
    pub(super) fn free_slots(&self) -> usize {
        self.slots - (self.live.len() - self.tenants.len())
    }

    /// Changes with each grant and each end.
    fn version(&self) -> u64 {
        2 * self.containers_made + 1 - self.live.len() as u64
    }

    pub(in crate::testing) fn on_placing(&mut self, update: &MasterUpdate) {
        let answer =
            |commit: &Commit| CommitAnswer { serial: commit.serial, lost: self.commit(commit) };
        let commits: Vec<_> = update.commits.iter().map(answer).collect();
        let free = self.free_slots();
        let Some(placing) = self.stream.as_mut().map(|it| &mut it.placing) else { return };
        if !update.declines.is_empty() {
            (placing.offer, placing.declined) = (None, free);
        }
        placing.is_subscribed =
            update.subscription.as_ref().map_or(placing.is_subscribed, |it| it.count > 0);
        let rescinded = Vec::from_iter(placing.offer.take_if(|_| !placing.is_subscribed));
        if update.revive {
            placing.declined = 0;
        }
        placing.version_sent = update.watch_cell.map_or(placing.version_sent, |it| it.then_some(0));
        let cell = self.changes();
        let unplaced = update.unplaced.iter().flat_map(|it| &it.asks);
        let too_large = unplaced.filter(|it| !it.resources.fits_in(&room_of(self.slots)));
        let refuse = |it: &Ask| {
            AskRefusal::new(
                it.key,
                format!("it needs {}, but no node could ever hold it", it.resources),
            )
        };
        let refusals: Vec<_> = too_large.map(refuse).collect();
        if cell.is_some() || commits.len() + rescinded.len() + refusals.len() > 0 {
            self.notify(MasterNotice { cell, commits, rescinded, refusals, ..Default::default() });
        }
    }

    fn commit(&mut self, commit: &Commit) -> Vec<LostClaim> {
        let (version, mut free) = (self.version(), self.free_slots());
        let offer = self.stream.as_mut().map(|it| &mut it.placing.offer);
        if commit.offer.is_some() && offer.and_then(Option::take) != commit.offer {
            return commit.refuse(Loss::StaleOffer, "that offer is not out");
        }
        let (mut won, mut lost) = (Vec::new(), Vec::new());
        for claim in &commit.claims {
            let cause = match free {
                _ if claim.node != node() => Loss::UnknownNode,
                _ if claim.version.is_some_and(|seen| seen != version) => Loss::Changed,
                0 => Loss::NoRoom,
                _ => {
                    free -= 1;
                    won.push(&claim.ask);
                    continue;
                }
            };
            lost.push(LostClaim { key: claim.ask.key, cause, message: cause.to_string() });
        }
        if commit.all_or_nothing && !lost.is_empty() {
            let cause = Loss::Together;
            lost.extend(won.drain(..).map(|it| LostClaim {
                key: it.key,
                cause,
                message: cause.to_string(),
            }));
        }
        for ask in won {
            let grants = self.book(ask, None).into_iter().collect();
            self.notify(MasterNotice { grants, ..Default::default() });
        }
        lost
    }

    fn changes(&mut self) -> Option<CellChanges> {
        let (version, mut view) = (self.version(), NodeView::default());
        (view.id, view.version, view.open) = (node(), version, true);
        (view.capacity, view.free) = (room_of(self.slots), room_of(self.free_slots()));
        let sent = self.stream.as_mut()?.placing.version_sent.as_mut()?;
        let is_news = std::mem::replace(sent, version) != version;
        is_news.then(|| CellChanges { version, snapshot: true, nodes: vec![view] })
    }

    /// Tells a master that places its own tasks of the room that is left.
    pub(super) fn show_room(&mut self) {
        let (cell, free) = (self.changes(), self.free_slots());
        let Some(placing) = self.stream.as_mut().map(|it| &mut it.placing) else { return };
        let mut offers = Vec::new();
        if placing.is_subscribed && placing.offer.is_none() && free > placing.declined {
            self.offers_made += 1;
            let mut offer = Offer::default();
            (offer.id, offer.node, offer.resources) = (self.offers_made, node(), room_of(free));
            (placing.offer, placing.declined) = (Some(offer.id), 0);
            offers.push(offer);
        }
        if cell.is_some() || !offers.is_empty() {
            self.notify(MasterNotice { cell, offers, ..Default::default() });
        }
    }
}

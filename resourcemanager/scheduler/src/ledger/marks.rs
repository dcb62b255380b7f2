//! What rounds and reviews note on the ledger's records, to be fair in later ones. No mark changes
//! who holds what, and each ends with its record.

use ryarn_common::Time;

use super::Ledger;
use crate::table::{AppKey, ContainerKey, GroupKey, RequestKey};

impl Ledger {
    /// Returns when a round first looked for the request's preferred places, which may be now.
    pub(crate) fn mark_sought(&mut self, request: RequestKey) -> Time {
        *self.requests[request].sought_since.get_or_insert(self.now)
    }

    /// Notes that others have been served, from this booking on, while the group waited ahead.
    pub(crate) fn mark_passed(&mut self, group: GroupKey, booking: u64) {
        self.groups[group].passed_at.get_or_insert(booking);
    }

    /// Returns when a review first found no room for the group, which may be now.
    pub(crate) fn mark_stuck(&mut self, group: GroupKey) -> Time {
        *self.groups[group].stuck_since.get_or_insert(self.now)
    }

    pub(crate) fn mark_stuck_since(&mut self, group: GroupKey, since: Option<Time>) {
        self.groups[group].stuck_since = since;
    }

    /// Notes that no room could be made for the group in this sweep.
    pub(crate) fn mark_swept(&mut self, group: GroupKey, sweep: u64) {
        self.groups[group].swept = Some(sweep);
    }

    /// Notes that the room which was held for a request has failed to come free in time.
    pub(crate) fn mark_lapsed(&mut self, request: RequestKey) {
        let group = &mut self.groups[self.requests[request].group];
        (group.passed_at, group.lapses) = (None, group.lapses + 1);
    }

    /// Notes whether a master has lost for a cause that stops every kind in its cohort.
    pub(crate) fn mark_lost_for_all(&mut self, app: AppKey, lost_for_all: bool) {
        self.apps[app].cohort.iter_mut().for_each(|it| it.lost_for_all = lost_for_all);
    }

    /// Notes why a claim of the application's last commit lost, if one did.
    pub(crate) fn mark_last_loss(&mut self, app: AppKey, cause: Option<String>) {
        self.apps[app].last_loss = cause;
    }

    /// Notes that containers are being stopped to make an offer to an application with so many tasks.
    pub(crate) fn mark_forced_offer(&mut self, app: AppKey, tasks: u32) {
        self.apps[app].forced_offer = Some((self.now, tasks));
    }

    /// Notes that a master is being stopped for another application's tasks.
    pub(crate) fn mark_yielded(&mut self, victim: ContainerKey) {
        self.apps[self.containers[victim].app].has_yielded = true;
    }

    /// Notes that a container is being stopped for a user who holds less.
    pub(crate) fn mark_given_way(&mut self, victim: ContainerKey) {
        self.apps[self.containers[victim].app].has_given_way = true;
    }

    pub(crate) fn mark_overtaken(&mut self, taker: AppKey) {
        self.apps[taker].has_overtaken = true;
    }
}

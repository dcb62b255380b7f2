//! Holds: room that is set aside for a request until what is in it has left.
//!
//! Invariant: held room counts against its node, queue and user as a container's does, so nobody
//! else can take it. A request has no more holds than it wants containers; a gang has all or none.

use ryarn_common::{Band, Time};

use super::usage::Shift;
use super::{Count, Grant, Ledger, Node, Usage};
use crate::amounts::Amounts;
use crate::table::{NodeKey, RequestKey};

pub(crate) struct Hold {
    pub(crate) request: RequestKey,
    pub(crate) node: NodeKey,
    pub(crate) amounts: Amounts,
    /// Its slot, if it is for a part of a GPU.
    pub(crate) slot: Option<u32>,
    pub(crate) band: Band,
    pub(crate) master: bool,
    /// When it stops waiting for containers to end by themselves; `None` if they are being stopped.
    pub(crate) until: Option<Time>,
    /// Whether it waits for the time limits of containers that may have come before its request.
    pub(crate) dated: bool,
    /// How many containers were booked before it was made.
    pub(crate) booking: u64,
    pub(crate) since: Time,
}

impl Hold {
    pub(super) fn count_in(&self, usage: &mut Usage, up: bool) {
        usage.held.shift(&self.amounts, up);
        usage.classify(&self.amounts, self.band, self.master, up);
    }

    fn count_on(&self, node: &mut Node, up: bool) {
        node.held.shift(&self.amounts, up);
        node.change_slot(self.slot, |slot| slot.held.shift(&self.amounts.gpu_part(), up));
        if self.band.is_prod() {
            node.prod.shift(&self.amounts, up);
        }
    }
}

impl Ledger {
    /// Sets room aside for one container of a request.
    pub(crate) fn hold(&mut self, request: RequestKey, node: NodeKey, until: Option<Time>) {
        let id = &self.group_of(request).id;
        let amounts = self.start_on(id.demand.class, node);
        let (band, master, booking) = (id.band, id.master, self.bookings);
        let slot = self.nodes[node].slot_for(&amounts);
        let (dated, since) = (false, self.now);
        let hold =
            Hold { request, node, amounts, slot, band, master, until, dated, booking, since };
        let serial = self.next_serial();
        self.put_hold(serial, hold);
    }

    /// Puts a hold in the books, or back in its old place.
    pub(crate) fn put_hold(&mut self, serial: u64, hold: Hold) {
        let insert =
            |list: &mut Vec<u64>| list.insert(list.partition_point(|it| *it < serial), serial);
        self.count_hold(&hold, true);
        insert(&mut self.requests[hold.request].holds);
        self.nodes.change(hold.node, |node| {
            hold.count_on(node, true);
            insert(&mut node.holds);
        });
        self.holds.insert(serial, hold);
    }

    fn take_hold(&mut self, serial: u64) -> Option<Hold> {
        let remove =
            |list: &mut Vec<u64>| list.binary_search(&serial).map(|at| list.remove(at)).ok();
        let hold = self.holds.remove(&serial)?;
        self.count_hold(&hold, false);
        remove(&mut self.requests[hold.request].holds);
        self.nodes.change(hold.node, |node| {
            hold.count_on(node, false);
            remove(&mut node.holds);
        });
        Some(hold)
    }

    fn count_hold(&mut self, hold: &Hold, up: bool) {
        let request = &self.requests[hold.request];
        let group = &mut self.groups[request.group];
        group.held = if up { group.held + 1 } else { group.held - 1 };
        let (app, tags) = (group.app, request.ask.placement.tags.clone());
        self.ports.note(&self.nodes[hold.node], &request.ask.placement.ports, up);
        self.charge(app, |usage| hold.count_in(usage, up));
        self.note_peer(app, hold.node, hold.master, &tags, up);
    }

    /// Takes out all but the oldest `keep` holds of a request, so that they can be put back.
    pub(crate) fn lift_holds(&mut self, request: RequestKey, keep: usize) -> Vec<(u64, Hold)> {
        let serials = self.requests[request].holds.get(keep..).unwrap_or_default().to_vec();
        let lifted = serials.into_iter().rev();
        lifted.filter_map(|serial| Some((serial, self.take_hold(serial)?))).collect()
    }

    /// Takes out the holds of a request that wait for containers to end by themselves.
    pub(crate) fn lift_idle_holds(&mut self, request: RequestKey) -> Vec<(u64, Hold)> {
        let holds = &self.requests[request].holds;
        self.lift_holds(request, holds.partition_point(|it| self.holds[it].until.is_none()))
    }

    /// Takes out one hold, with the others of its gang.
    pub(crate) fn lift_hold(&mut self, serial: u64) -> Vec<(u64, Hold)> {
        match self.holds.get(&serial).map(|hold| hold.request) {
            Some(request) if self.requests[request].ask.gang => self.lift_holds(request, 0),
            _ => self.take_hold(serial).map(|hold| (serial, hold)).into_iter().collect(),
        }
    }

    pub(crate) fn put_back(&mut self, lifted: Vec<(u64, Hold)>) {
        lifted.into_iter().rev().for_each(|(serial, hold)| self.put_hold(serial, hold));
    }

    pub(crate) fn drop_holds(&mut self, request: RequestKey, keep: usize) {
        if self.requests[request].holds.len() > keep {
            self.lift_holds(request, keep);
        }
    }

    pub(super) fn drop_holds_on(&mut self, node: NodeKey) {
        while let Some(serial) = self.nodes[node].holds.last() {
            self.lift_hold(*serial);
        }
    }

    /// Whether a hold can be granted.
    pub(super) fn is_ripe(&self, serial: u64) -> bool {
        let hold = &self.holds[&serial];
        let node = &self.nodes[hold.node];
        // One that must own its room also waits for the owners that are about to go.
        let awaits_owners = || {
            let short = (node.owned() + node.held).less(&node.capacity).overlaps(&hold.amounts);
            short && (hold.until.is_some() || !node.leaving.is_zero())
        };
        self.has_come_free(serial)
            && !(node.lends() && self.group_of(hold.request).must_own() && awaits_owners())
    }

    /// Grants the holds whose room has come free, oldest first, up to about `budget` of them.
    pub(crate) fn redeem_holds(&mut self, budget: usize, grants: &mut Vec<Grant>) {
        let mut next = 0;
        while let Some((&serial, hold)) = self.holds.range(next..).next()
            && grants.len() < budget
        {
            let key = hold.request;
            let request = &self.requests[key];
            let together = if request.ask.gang { &request.holds[..] } else { &[serial] };
            next = together.last().map_or(serial, |last| serial.max(*last)) + 1;
            if !together.iter().all(|serial| self.is_ripe(*serial)) {
                continue;
            }
            let lifted = self.lift_hold(serial);
            let nodes: Vec<NodeKey> = lifted.iter().rev().map(|(_, hold)| hold.node).collect();
            let count = nodes.len() as u64;
            if self.within_limits(key, count, Count::Booked).is_ok() {
                // Its peers may have moved since. Then it starts again, like any request.
                if self.group_of(key).id.is_for_offers() {
                    self.fits(key, nodes[0]).then(|| self.make_offer(key, nodes[0]));
                } else if self.rules_hold(key, &nodes) {
                    let slots: Vec<_> = lifted.iter().rev().filter_map(|it| it.1.slot).collect();
                    self.grant(key, &nodes, &slots, grants);
                }
            } else if lifted[0].1.until.is_some()
                || self.within_limits(key, count, Count::Staying).is_ok()
            {
                self.put_back(lifted);
            }
        }
    }

    fn rules_hold(&mut self, request: RequestKey, nodes: &[NodeKey]) -> bool {
        let keep = self.requests[request].holds.len();
        let hold = nodes.iter().all(|node| {
            let group = self.group_of(request);
            let allowed = self.may_run_on(group, *node) && self.has_own_room(group, *node);
            allowed.then(|| self.hold(request, *node, None)).is_some()
        });
        self.drop_holds(request, keep);
        hold
    }
}

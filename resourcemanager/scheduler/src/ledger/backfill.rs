//! When held room comes free by the time limits of what is in it, and who may use it until then.
//!
//! Invariant: a container that backfills counts for nothing in any such time, unless preemption is off.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use ryarn_common::{ContainerId, Time};

use super::usage::Shift;
use super::{App, Container, Devices, Group, Hold, Ledger, Node, Terms};
use crate::amounts::{Amounts, GPU};
use crate::table::{ContainerKey, NodeKey, RequestKey};

/// What is in the way of a hold on its node, while containers are imagined gone one by one.
struct Way<'a> {
    hold: &'a Hold,
    node: &'a Node,
    taken: Amounts,
    devices: Devices,
}

impl Way<'_> {
    fn is_clear(&self) -> bool {
        self.hold.amounts.fits_beside(&self.taken, &self.node.capacity)
            && (self.hold.amounts[GPU] == 0 || self.devices.is_sound())
    }

    fn note(&mut self, container: &Container, up: bool) {
        self.taken.shift(&container.reservation, up);
        self.devices.note(&container.limit, container.slot, up);
    }
}

impl Ledger {
    /// When a hold can count on a container's room, if it can.
    pub(crate) fn frees_at(&self, container: &Container) -> Option<Time> {
        let yields = container.leaving || container.backfills && self.config.preemption.value;
        if yields { Some(self.now) } else { Some(container.deadline()?.max(self.now)) }
    }

    /// The containers, offers and older holds on the node of a hold.
    fn way_of(&self, serial: u64) -> Way<'_> {
        let hold = &self.holds[&serial];
        let node = &self.nodes[hold.node];
        let older = node.holds.iter().take_while(|it| **it < serial);
        let taken =
            older.fold(node.reserved + node.offered, |sum, it| sum + self.holds[it].amounts);
        Way { hold, node, taken, devices: self.devices_up_to(node, serial) }
    }

    /// Whether the room of a hold is free, after that of the older holds on its node.
    pub(super) fn has_come_free(&self, serial: u64) -> bool {
        self.way_of(serial).is_clear()
    }

    /// Of the containers that `may_go` picks, as many as a hold that is not ripe needs to be gone.
    pub(crate) fn in_the_way(
        &self,
        serial: u64,
        may_go: impl Fn(&Container) -> bool,
    ) -> Vec<ContainerId> {
        if self.is_ripe(serial) {
            return Vec::new();
        }
        let (mut way, mut needed) = (self.way_of(serial), Vec::new());
        let containers = way.node.residents.iter().map(|it| &self.containers[it.container]);
        for container in containers.filter(|it| may_go(it)) {
            needed.push(container.id);
            way.note(container, false);
            if way.is_clear() {
                break;
            }
        }
        needed
    }

    /// When it is, if containers run until their limits. `None` if it needs the room of one that
    /// has no limit.
    fn ripens_at(&self, serial: u64) -> Option<Time> {
        let mut way = self.way_of(serial);
        let containers = way.node.residents.iter().map(|it| &self.containers[it.container]);
        let mut ends: Vec<_> = containers.filter_map(|it| Some((self.frees_at(it)?, it))).collect();
        ends.sort_by_key(|(end, _)| Reverse(*end));
        let mut time = self.now;
        while !way.is_clear() {
            let (end, container) = ends.pop()?;
            way.note(container, false);
            time = end;
        }
        Some(time)
    }

    /// The serial of a request's last hold on each node.
    fn last_holds(&self, request: RequestKey) -> impl Iterator<Item = u64> {
        let holds = self.requests[request].holds.iter().map(|it| (self.holds[it].node, *it));
        holds.collect::<BTreeMap<NodeKey, u64>>().into_values()
    }

    /// The containers that backfill in a request's held room, if nothing else is left in its way.
    pub(crate) fn overstayers(&self, request: RequestKey) -> Option<Vec<ContainerKey>> {
        let mut victims = Vec::new();
        for serial in self.last_holds(request) {
            let mut way = self.way_of(serial);
            let all =
                way.node.residents.iter().map(|it| (it.container, &self.containers[it.container]));
            let mut going: Vec<_> = all.filter(|(_, it)| it.leaving || it.backfills).collect();
            going.iter().for_each(|(_, it)| way.note(it, false));
            way.is_clear().then_some(())?;
            // Those that have run longest are let stay first.
            going.sort_by_key(|(_, it)| it.started);
            for (key, container) in going.into_iter().filter(|(_, it)| !it.leaving) {
                way.note(container, true);
                if !way.is_clear() {
                    way.note(container, false);
                    victims.push(key);
                }
            }
        }
        Some(victims).filter(|it| !it.is_empty())
    }

    /// When a request gets the room that is held for it, if time limits say that.
    pub(crate) fn expected_start(&self, request: RequestKey) -> Option<Time> {
        self.last_holds(request).try_fold(self.now, |time, it| Some(time.max(self.ripens_at(it)?)))
    }

    /// The same, should the containers that have no limit end now.
    pub(crate) fn earliest_start(&self, request: RequestKey) -> Time {
        self.last_holds(request).filter_map(|it| self.ripens_at(it)).fold(self.now, Time::max)
    }

    /// The requests for which room stands idle.
    pub(crate) fn waiters(&self) -> impl Iterator<Item = RequestKey> {
        let idle = self.holds.iter().filter(|(_, hold)| hold.until.is_some());
        idle.filter(|(serial, hold)| self.requests[hold.request].holds.last() == Some(serial))
            .map(|(_, hold)| hold.request)
    }

    /// Whether a request's holds wait for time limits.
    pub(crate) fn has_dated_holds(&self, request: RequestKey) -> bool {
        self.requests[request].holds.last().is_some_and(|it| self.holds[it].dated)
    }

    /// The longest that a group's containers would stay in held room, if they may backfill.
    pub(crate) fn backfill_stay(&self, group: &Group) -> Option<Duration> {
        let (id, app) = (&group.id, &self.apps[group.app]);
        let has_ports = id.demand.rules.as_ref().is_some_and(|it| !it.ports.is_empty());
        let is_ruled_out = id.band.is_prod() || id.is_for_offers() || has_ports;
        if !self.config.backfill || is_ruled_out || self.spares_next(group.app) {
            return None;
        }
        if !id.master {
            return self.longest_stay(id.terms);
        }
        // A master has no limit, so it must be possible to stop it if it outstays its tasks.
        self.stay_of_tasks(app).filter(|_| self.config.preemption.value)
    }

    /// The longest stay of any task of an application, if all that are known have time limits.
    pub(super) fn stay_of_tasks(&self, app: &App) -> Option<Duration> {
        let mut stays = app.need_asks.iter().map(|ask| self.longest_stay(Terms::of(ask)));
        stays.try_fold(None, |longest, stay| Some(longest.max(Some(stay?))))?
    }

    /// Whether a container of this size would fit on a node where room stands idle for a request.
    pub(crate) fn has_idle_room(&self, waiter: RequestKey, size: &Amounts) -> bool {
        let mut nodes =
            self.requests[waiter].holds.iter().map(|it| &self.nodes[self.holds[it].node]);
        nodes.any(|node| size.fits_beside(&node.reserved, &node.capacity))
    }

    pub(crate) fn mark_backfill(&mut self, key: ContainerKey) {
        self.containers[key].backfills = true;
        self.charge(self.containers[key].app, |usage| usage.backfills.shift(&1, true));
    }

    /// Makes a request's holds wait for time limits until `until` or, without one, for victims.
    pub(crate) fn date_holds(&mut self, request: RequestKey, until: Option<Time>) {
        for serial in &self.requests[request].holds {
            self.holds
                .entry(*serial)
                .and_modify(|it| (it.dated, it.until) = (until.is_some(), until));
        }
    }
}

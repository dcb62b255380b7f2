//! Who holds what: committing claims, and booking and releasing containers.
//!
//! Invariant: a commit puts no node, queue or user over a limit, and one that fails changes nothing.

use std::sync::Arc;

use ryarn_common::protocol::Allocation;
use ryarn_common::{Ask, Band, ContainerId, Tenure, Time};

use super::usage::Shift;
use super::{Count, Ledger, Presence, Resident, Terms, Usage, tally};
use crate::Conflict;
use crate::amounts::{Amounts, MAX_AMOUNT};
use crate::table::{AppKey, ClassKey, ContainerKey, NodeKey, PartitionKey, RequestKey};

#[derive(Clone)]
pub(crate) struct Container {
    pub(crate) id: ContainerId,
    pub(crate) app: AppKey,
    pub(crate) node: NodeKey,
    pub(crate) class: ClassKey,
    /// What it may use.
    pub(crate) limit: Amounts,
    /// What it is expected to use, and is charged for.
    pub(crate) reservation: Amounts,
    pub(crate) tenure: Tenure,
    pub(crate) terms: Terms,
    /// Its slot, if it has a part of a GPU.
    pub(crate) slot: Option<u32>,
    /// When its process started, or until that is known, when it was granted.
    pub(crate) started: Time,
    pub(super) is_running: bool,
    /// Whether it was placed in room that was held for a later start.
    pub(crate) backfills: bool,
    /// How many times in a row the task that it takes up was preempted.
    pub(super) restarts: u8,
    pub(crate) band: Band,
    pub(crate) master: bool,
    pub(crate) gang: bool,
    pub(crate) leaving: bool,
    /// When it last began to leave.
    pub(crate) noticed_at: Time,
    /// Whether its node is not open.
    pub(crate) closed: bool,
    pub(crate) tags: Box<[String]>,
    pub(crate) ports: Box<[u16]>,
}

/// A container that a commit made, and the key of the ask that it answers.
pub(crate) struct Grant {
    pub(crate) container: ContainerKey,
    pub(crate) key: u64,
}

impl Container {
    /// When its time limit is up, if it has one.
    pub(crate) fn deadline(&self) -> Option<Time> {
        Some(self.started + self.terms.time_limit?)
    }

    /// Adds it to a sum, or takes it away.
    pub(super) fn count_in(&self, usage: &mut Usage, up: bool) {
        usage.reserved.shift(&self.reservation, up);
        self.lent().inspect(|lent| usage.lent.shift(lent, up));
        let counted = if self.closed { &Amounts::ZERO } else { &self.limit };
        usage.classify(counted, self.band, self.master, up);
        if self.closed {
            usage.closed.shift(&self.reservation, up);
            if self.band.is_prod() {
                usage.closed_prod.shift(&self.limit, up);
            }
        } else if self.leaving {
            usage.leaving.shift(&self.reservation, up);
        }
        usage.borrowers.shift(&u32::from(self.tenure.borrowed), up);
        usage.guests.shift(&u32::from(self.tenure.guest), up);
        usage.timed.shift(&u32::from(self.terms.time_limit.is_some()), up);
        usage.backfills.shift(&u32::from(self.backfills), up);
        usage.live_masters.shift(&u32::from(self.master), up);
        usage.best_effort.shift(&u32::from(self.band == Band::BestEffort), up);
        usage.batch.shift(&u32::from(self.band == Band::Batch), up);
    }
}

impl Ledger {
    pub(crate) fn find_container(&self, id: ContainerId) -> Option<ContainerKey> {
        self.container_keys.get(&id).copied()
    }

    /// Whether one container of a request fits on a node now, by room and by its rules.
    pub(crate) fn fits(&self, request: RequestKey, node: NodeKey) -> bool {
        let group = self.group_of(request);
        self.classes[group.id.demand.class].amounts.fits_in(self.nodes.free(node))
            && self.may_run_on(group, node)
            && self.has_own_room(group, node)
    }

    /// Grants a request one container on each of `nodes`, all of them or none.
    pub(crate) fn commit(
        &mut self,
        request: RequestKey,
        nodes: &[NodeKey],
        grants: &mut Vec<Grant>,
    ) -> Result<(), Conflict> {
        let ask = &self.requests[request].ask;
        let least = if ask.gang { ask.count } else { 1 };
        if !(least as usize..=ask.count as usize).contains(&nodes.len()) {
            return Err(Conflict::Count);
        }
        self.within_limits(request, nodes.len() as u64, Count::All).map_err(|_| Conflict::Limit)?;
        let (last, others) = nodes.split_last().ok_or(Conflict::Count)?;
        // Holding room for each makes it count against the next.
        let holds_before = self.requests[request].holds.len();
        let all_fit = others.iter().all(|node| {
            let fits = self.nodes.contains(*node) && self.fits(request, *node);
            fits.then(|| self.hold(request, *node, None)).is_some()
        }) && self.nodes.contains(*last)
            && self.fits(request, *last);
        self.drop_holds(request, holds_before);
        if !all_fit {
            return Err(Conflict::NoRoom);
        }
        self.grant(request, nodes, &[], grants);
        Ok(())
    }

    /// Books what has been found to fit. Parts of GPUs go in `slots`, if those were held for them.
    pub(crate) fn grant(
        &mut self,
        key: RequestKey,
        nodes: &[NodeKey],
        slots: &[u32],
        grants: &mut Vec<Grant>,
    ) {
        let group = &mut self.groups[self.requests[key].group];
        group.note_served();
        let guest = group.id.is_guest();
        let (app, class, band, master) =
            (group.app, group.id.demand.class, group.id.band, group.id.master);
        let restarts = if master { 0 } else { self.take_restart(app, self.requests[key].ask.gang) };
        for (at, node) in nodes.iter().enumerate() {
            let id = self.next_id(app);
            let (ask, limit) = (&self.requests[key].ask, self.classes[class].limit);
            let container = Container {
                id,
                app,
                node: *node,
                class,
                limit,
                reservation: self.start_on(class, *node),
                tenure: Tenure { guest, ..self.nodes[*node].tenure_for(ask, band, &limit) },
                terms: Terms::of(ask),
                slot: slots.get(at).copied().or_else(|| self.nodes[*node].slot_for(&limit)),
                started: self.now,
                is_running: false,
                backfills: false,
                restarts,
                band,
                master,
                gang: ask.gang,
                leaving: false,
                noticed_at: self.now,
                closed: !self.nodes[*node].is_open(),
                tags: ask.placement.tags.as_slice().into(),
                ports: ask.placement.ports.as_slice().into(),
            };
            if let Some(name) = ask.placement.alloc.clone() {
                self.allocs.add(id, self.apps[app].user.clone(), name);
            }
            grants.push(Grant { key: ask.key, container: self.book(container) });
        }
        if band.is_prod() {
            self.note_prod(app, false);
        }
        self.apps[app].has_yielded &= master;
        self.requests[key].sought_since = None;
        self.set_count(key, self.requests[key].ask.count - nodes.len() as u32);
    }

    /// Counts a request down by what its application has been granted as a guest.
    pub(crate) fn count_down(&mut self, key: RequestKey, granted: u32) {
        self.groups[self.requests[key].group].note_served();
        self.requests[key].sought_since = None;
        self.set_count(key, self.requests[key].ask.count - granted);
    }

    pub(super) fn next_id(&mut self, app: AppKey) -> ContainerId {
        let home = self.apps[app].home;
        let app = &mut self.apps[home];
        app.last_serial += 1;
        ContainerId { attempt: app.attempt, epoch: self.epoch, serial: app.last_serial }
    }

    /// Books a container that a node reported, whatever the limits say.
    pub(crate) fn restore(&mut self, allocation: &Allocation) {
        let id = allocation.container;
        let (Some(app), Some(node), None) = (
            self.find_app(id.application()),
            self.nodes.find(&allocation.node),
            self.find_container(id),
        ) else {
            return;
        };
        if let Some(tenancy) = &allocation.inside {
            return self.allocs.add_tenant(id, tenancy.alloc);
        }
        if let Some(name) = allocation.alloc.clone() {
            self.allocs.add(id, self.apps[app].user.clone(), name);
        }
        self.drop_holds_on(node);
        self.rescind_offers_on(node);
        let owner = &mut self.apps[app];
        if (id.attempt, id.epoch) == (owner.attempt, self.epoch) {
            owner.last_serial = owner.last_serial.max(id.serial);
        }
        let limit = self.columns.row(&allocation.resources, 1);
        let limit = Amounts::from_fn(|at| limit[at].min(MAX_AMOUNT));
        let partition = self.nodes[node].partition;
        let class = self.class_of(&allocation.resources, None, Vec::new(), partition);
        let app = self.ensure_branch(app, partition);
        let guest = allocation.tenure.guest && partition != PartitionKey::DEFAULT;
        let slot = self.nodes[node].slot_for(&limit).map(|it| allocation.gpu_slot.unwrap_or(it));
        let is_like =
            |ask: &Ask| ask.gang && (ask.resources == allocation.resources || !ask.auto.is_off());
        let gang = !allocation.master && self.apps[app].need_asks.iter().any(is_like);
        self.book(Container {
            id,
            app,
            node,
            class,
            limit,
            reservation: allocation.sizing.expected.map_or(limit, |it| limit.lowered_to(it)),
            tenure: Tenure { guest, ..allocation.tenure },
            terms: Terms {
                grace: allocation.grace,
                time_limit: allocation.time_limit,
                sizing: allocation.sizing,
            },
            slot,
            started: allocation.granted_at,
            is_running: true,
            backfills: false,
            restarts: 0,
            band: allocation.band,
            master: allocation.master,
            gang,
            leaving: false,
            noticed_at: self.now,
            closed: !self.nodes[node].is_open(),
            tags: allocation.tags.as_slice().into(),
            ports: allocation.ports.as_slice().into(),
        });
        self.note_prod(app, true);
    }

    fn book(&mut self, container: Container) -> ContainerKey {
        let Container { id, app, node, class, band, master, tenure, .. } = container;
        self.count(&container, true);
        let key = self.containers.insert(container);
        self.container_keys.insert(id, key);
        self.classes[class].running += 1;
        let (borrowed, booking) = (tenure.borrowed, self.bookings);
        let resident = Resident { container: key, app, band, master, borrowed, booking };
        self.bookings += 1;
        self.nodes.residents_mut(node).push(resident);
        self.note_container(key, true);
        if master {
            self.set_master(app, Some(key));
        }
        if self.apps[app].usage.started == 0 {
            tally(&mut self.running, &self.apps[app].user, true);
            self.for_branches(app, |ledger, branch| {
                ledger.charge(branch, |usage| usage.started += 1);
                ledger.refile_waiting(branch);
            });
        }
        key
    }

    /// Charges a container to another branch of its application.
    pub(super) fn hand_to(&mut self, key: ContainerKey, branch: AppKey) {
        let (from, mut own) = (self.containers[key].app, Usage::default());
        self.containers[key].count_in(&mut own, true);
        self.charge(from, |usage| usage.shift(&own, false));
        let is_home = self.apps[branch].home == branch;
        let container = &mut self.containers[key];
        (container.app, container.tenure.guest) = (branch, container.tenure.guest && !is_home);
        own.guests = container.tenure.guest.into();
        self.charge(branch, |usage| usage.shift(&own, true));
        if self.apps[from].master == Some(key) {
            self.set_master(from, None);
            self.set_master(branch, Some(key));
        }
        self.note_prod(branch, true);
    }

    pub(crate) fn release(&mut self, key: ContainerKey) {
        self.note_container(key, false);
        let container = self.containers.remove(key);
        self.container_keys.remove(&container.id);
        self.allocs.remove(container.id);
        self.classes[container.class].running -= 1;
        self.count(&container, false);
        if !container.leaving {
            self.apps[container.app].reversals = Default::default();
        }
        let residents = self.nodes.residents_mut(container.node);
        residents.iter().position(|it| it.container == key).map(|at| residents.swap_remove(at));
        let node = &self.nodes[container.node];
        if node.on_offer_since.is_some() && node.offers.is_empty() {
            self.nodes.change(container.node, |node| node.on_offer_since = None);
        }
        if self.apps[container.app].master == Some(key) {
            self.set_master(container.app, None);
        }
    }

    /// Counts on a container's room coming free, or stops counting on it.
    pub(crate) fn set_leaving(&mut self, key: ContainerKey, leaving: bool) {
        let container = &mut self.containers[key];
        if std::mem::replace(&mut container.leaving, leaving) != leaving {
            container.noticed_at = self.now;
            let Container { app, node, reservation, closed, slot, .. } = *container;
            if !closed {
                self.charge(app, |usage| usage.leaving.shift(&reservation, leaving));
            }
            self.nodes.change(node, |node| {
                node.leaving.shift(&reservation, leaving);
                node.change_slot(slot, |it| it.leaving.shift(&reservation.gpu_part(), leaving));
            });
        }
    }

    /// Takes a node's containers out of the shares when it closes, and puts them back when it opens.
    pub(super) fn follow_availability(&mut self, node: NodeKey) {
        let closed = !self.nodes[node].is_open();
        for at in 0..self.nodes[node].residents.len() {
            let container = &mut self.containers[self.nodes[node].residents[at].container];
            if container.closed == closed {
                continue;
            }
            let (app, mut before, mut after) = (container.app, Usage::default(), Usage::default());
            container.count_in(&mut before, true);
            container.closed = closed;
            container.count_in(&mut after, true);
            self.charge(app, |usage| {
                usage.shift(&before, false);
                usage.shift(&after, true);
            });
        }
    }

    fn set_master(&mut self, app: AppKey, master: Option<ContainerKey>) {
        self.apps[app].master = master;
        let has_master = self.branches(app).any(|it| self.apps[it].master.is_some());
        self.for_branches(app, |ledger, branch| {
            ledger.publish_needs(branch, false);
            ledger.apps[branch].has_master = has_master;
            ledger.publish_needs(branch, true);
        });
    }

    pub(super) fn count(&mut self, container: &Container, up: bool) {
        self.charge(container.app, |usage| container.count_in(usage, up));
        self.nodes.change(container.node, |node| {
            node.reserved.shift(&container.reservation, up);
            container.lent().inspect(|lent| node.lent.shift(lent, up));
            if container.tenure.borrowed {
                node.borrowed.shift(&container.limit, up);
            }
            if container.band.is_prod() {
                node.prod.shift(&container.limit, up);
            }
            if container.master {
                node.masters.shift(&container.limit, up);
            }
            if container.leaving {
                node.leaving.shift(&container.reservation, up);
            }
            node.change_slot(container.slot, |slot| {
                let part = container.limit.gpu_part();
                slot.reserved.shift(&part, up);
                slot.leaving.shift(&(part * u64::from(container.leaving)), up);
            });
        });
    }

    /// Counts a container among the owners of ports and the peers of affinity rules, or stops.
    pub(super) fn note_container(&mut self, key: ContainerKey, up: bool) {
        let container = &self.containers[key];
        let Container { app, node, master, .. } = *container;
        self.ports.note(&self.nodes[node], &container.ports, up);
        self.note_peer(app, node, master, &container.tags.clone(), up);
    }

    pub(super) fn note_peer(
        &mut self,
        app: AppKey,
        node: NodeKey,
        master: bool,
        tags: &[String],
        up: bool,
    ) {
        let home = self.apps[app].home;
        let (app, node) = (&mut self.apps[home], &self.nodes[node]);
        if !master {
            app.tasks.note(node, up);
        }
        for tag in tags {
            let of_user = self.tagged.entry(Arc::clone(&app.user)).or_default();
            let presence = of_user.entry(tag.clone()).or_default();
            presence.note(node, up);
            if presence.total == 0 {
                of_user.remove(tag);
            }
            if of_user.is_empty() {
                self.tagged.remove(&app.user);
            }
        }
    }

    /// The containers with the tag of the application's user, or without a tag its own tasks.
    pub(crate) fn peers(&self, app: AppKey, tag: Option<&str>) -> Option<&Presence> {
        let app = self.home(app);
        match tag {
            Some(tag) => self.tagged.get(&app.user)?.get(tag),
            None => (app.tasks.total > 0).then_some(&app.tasks),
        }
    }
}

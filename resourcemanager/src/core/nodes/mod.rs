//! The roster of nodes, and the ResourceManager's side of ResourceTracker.
//!
//! Invariant: a node is granted on only while it is connected, runs nothing that is not booked, and
//! would start nothing that is not.

mod admin;
mod directory;
mod drain;
mod health;
mod lists;
mod machines;
mod node;
mod partitions;
mod reports;
mod roster;
mod silence;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub(crate) use lists::{Addresses, NodeLists, host_name};
use node::{Link, Node};
use roster::Roster;
use ryarn_common::protocol::{NodeCommands, NodeInfo, NodeRegistered, StopRequest};
use ryarn_common::token::Key;
use ryarn_common::{ApplicationId, ContainerId, ExitStatus, NodeId};
use ryarn_scheduler::cell::{Availability, Cell};

use super::context::Context;
use super::outbox::{CallId, Topic};
use super::timers::Timer;
use crate::records::{Duty, Gone, NodeRecord, Overrides, PartitionsRecord};

/// How long a node that is gone stays on the roster, unless an admin has changed it.
const GONE_NODE_RETENTION: Duration = Duration::from_secs(86_400);
/// After a start, the first node to return must not get the work that belongs on the others.
const RETURN_TIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Nodes {
    roster: Roster,
    lists: NodeLists,
    partitions: PartitionsRecord,
    /// How many nodes of the stored roster have neither reported nor expired since the start.
    awaited: usize,
    /// Silent nodes whose expiry has been put off.
    spared: BTreeSet<NodeId>,
    /// Whether the spared nodes are still most of the cluster.
    suspects_own_network: bool,
    /// For each node that fails to copy logs to the store, the lowest id among those that wait.
    first_uncopied: BTreeMap<NodeId, ApplicationId>,
    events: Vec<DrainEvent>,
}

/// What a drain means for the applications on a node. The core takes these after each change.
#[derive(Debug, PartialEq)]
pub(crate) enum DrainEvent {
    /// The node has begun or ended a drain, which the masters that use it must hear.
    DutyChanged(NodeId),
    /// The node is draining, and what runs there may have changed.
    StillDraining(NodeId),
}

/// Over how long nodes return after a restart: 5,000 a second, but all well before they expire.
pub(crate) fn reconnection_spread(nodes: usize, expiry: Duration) -> Duration {
    Duration::from_micros(200 * nodes as u64).min(expiry / 3)
}

impl Nodes {
    pub(crate) fn recover(
        cx: &mut Context,
        cell: &mut Cell,
        lists: NodeLists,
        records: Vec<NodeRecord>,
    ) -> Self {
        // The scheduler reckons with the grace that the nodes are told.
        cell.set_grace(cx.config.grace);
        cell.expect_nodes_until(cx.now + RETURN_TIME);
        let mut nodes = Self { lists, ..Self::default() };
        for record in records {
            let id = record.info.id.clone();
            let mut node = Node { record, ..Node::default() };
            if node.record.gone.is_some() {
                cx.set_timer(Timer::ForgetNode(id.clone()), GONE_NODE_RETENTION);
            } else {
                (node.link, node.holds_up_recovery) = (Link::Awaited, true);
                nodes.awaited += 1;
                cx.set_timer(Timer::NodeSilent(id.clone()), cx.config.node_expiry);
            }
            node.show_to_scheduler(cell);
            *nodes.roster.enter(&id) = node;
        }
        nodes
    }

    fn node(&mut self, id: &NodeId) -> &mut Node {
        self.roster.get_mut(id).expect("the caller has seen it on the roster")
    }

    pub(crate) fn contains(&self, id: &NodeId) -> bool {
        self.roster.get(id).is_some()
    }

    pub(crate) fn is_reachable(&self, id: &NodeId) -> bool {
        self.roster.get(id).is_some_and(|node| node.record.gone.is_none())
    }

    pub(crate) fn is_connected_by(&self, id: &NodeId, stream: CallId) -> bool {
        self.roster.get(id).is_some_and(|node| node.link == Link::Connected(stream))
    }

    pub(crate) fn is_connected(&self, id: &NodeId) -> bool {
        self.roster.get(id).is_some_and(|node| matches!(node.link, Link::Connected(_)))
    }

    /// Whether the node has yet to report after a restart.
    pub(crate) fn is_awaited(&self, id: &NodeId) -> bool {
        self.roster.get(id).is_some_and(|node| node.link == Link::Awaited)
    }

    /// How many nodes recovery still waits for.
    pub(crate) fn awaited(&self) -> usize {
        self.awaited
    }

    /// Whether a node that has yet to report may be running something of this application's.
    pub(crate) fn may_hide_work_of(&self, cx: &Context, id: ApplicationId) -> bool {
        self.awaited > 0 && id.cluster_timestamp != cx.cluster_timestamp
    }

    pub(crate) fn containers_on(&self, id: &NodeId) -> &BTreeSet<ContainerId> {
        static NONE: BTreeSet<ContainerId> = BTreeSet::new();
        self.roster.get(id).map_or(&NONE, |node| &node.containers)
    }

    /// Adds to this turn's commands. What a node misses is made up for when it next registers.
    pub(crate) fn command(
        &self,
        cx: &mut Context,
        id: &NodeId,
        add: impl FnOnce(&mut NodeCommands),
    ) {
        if let Some(Link::Connected(stream)) = self.roster.get(id).map(|node| node.link) {
            add(cx.out.to_nodes.entry(stream).or_default());
        }
    }

    pub(crate) fn command_all(&self, cx: &mut Context, mut add: impl FnMut(&mut NodeCommands)) {
        self.roster.keys().for_each(|id| self.command(cx, id, &mut add));
    }

    /// Returns whether the node has just lost its last volume.
    pub(crate) fn note_volumes(&mut self, id: &NodeId, note: Option<String>) -> bool {
        let Some(node) = self.roster.get_mut(id) else { return false };
        std::mem::replace(&mut node.volumes, note).is_some() && node.volumes.is_none()
    }

    /// Lets nodes drop their records of these containers' exits.
    pub(crate) fn forget_exits(
        &self,
        cx: &mut Context,
        exits: impl IntoIterator<Item = (NodeId, ContainerId)>,
    ) {
        // A node that forgot a stray would never report its end, and so would stay closed.
        let is_stray = |(node, id): &(NodeId, _)| {
            self.roster.get(node).is_some_and(|it| it.strays.contains(id))
        };
        for (node, container) in exits.into_iter().filter(|it| !is_stray(it)) {
            self.command(cx, &node, |commands| commands.forget.push(container));
        }
    }

    /// Answers a registration, which voids all of the node's container tokens but those of
    /// `unstarted`. Returns whether the node had been written off.
    pub(crate) fn register(
        &mut self,
        cx: &mut Context,
        cell: &mut Cell,
        stream: CallId,
        info: NodeInfo,
        key: Key,
        unstarted: Vec<ContainerId>,
    ) -> bool {
        let id = &info.id.clone();
        tracing::info!(node = %id, capacity = %info.capacity, isolation = %info.isolation, "registered");
        let chosen = (!self.contains(id)).then(|| self.partition_for_newcomer(id)).flatten();
        let node = self.roster.enter(id);
        let before = node.record.clone();
        if let Link::Connected(older) = std::mem::replace(&mut node.link, Link::Connected(stream)) {
            cx.out.close.push((older, None));
        }
        (node.record.info, node.record.gone, node.has_confirmed) = (info, None, false);
        chosen.inspect(|partition| node.assign(partition, &partitions::names_in(cell)));
        node.strays.clear();
        node.health.end_pause();
        cx.timers.cancel(Timer::ForgetNode(id.clone()));
        if node.record != before {
            node.store(cx);
        }
        // The scheduler must know the node before its containers can be booked on it.
        cell.set_node(&node.info(), Availability::Away);
        cx.out.to_nodes.entry(stream).or_default().registered = Some(NodeRegistered {
            epoch: cx.epoch,
            key,
            log_store: cx.log_folder.clone(),
            is_of_pool: false,
            heartbeat: cx.config.heartbeat,
            grace: cx.config.grace,
            since: cx.now,
            unstarted,
            reconnect_within: reconnection_spread(self.roster.len(), cx.config.node_expiry),
        });
        before.gone.is_some()
    }

    /// Decides whether a node takes work, once the containers that it registered with are booked.
    pub(crate) fn finish_registration(&mut self, cx: &mut Context, cell: &mut Cell, id: &NodeId) {
        self.apply_lists(cx, cell, id);
        self.resume_drain(cx, cell, id);
        self.roster[id].show_to_scheduler(cell);
    }

    /// The node has heard the answer to its registration, and said what it started before that.
    pub(crate) fn confirm(&mut self, cell: &mut Cell, id: &NodeId) {
        let node = self.node(id);
        node.has_confirmed = true;
        node.show_to_scheduler(cell);
    }

    pub(crate) fn on_stream_closed(&mut self, cell: &mut Cell, id: &NodeId) {
        let node = self.node(id);
        node.link = Link::Disconnected;
        node.show_to_scheduler(cell);
    }

    /// Has every node register again. That gives it the new keys, and it gets no grant until then.
    pub(crate) fn disconnect_all(&mut self, cx: &mut Context, cell: &mut Cell) {
        for id in Vec::from_iter(self.roster.keys().cloned()) {
            let node = self.node(&id);
            if let Link::Connected(stream) = node.link {
                cx.out.close.push((stream, None));
                node.link = Link::Disconnected;
                node.show_to_scheduler(cell);
            }
        }
    }

    /// Returns whether this was the last node that recovery waited for.
    pub(crate) fn stop_awaiting(&mut self, cx: &mut Context, id: &NodeId) -> bool {
        if !std::mem::take(&mut self.node(id).holds_up_recovery) {
            return false;
        }
        self.awaited -= 1;
        cx.publish(Topic::ServiceNames);
        self.awaited == 0
    }

    /// Marks a node as gone, and returns its stream. The caller ends its containers.
    pub(crate) fn write_off(
        &mut self,
        cx: &mut Context,
        cell: &mut Cell,
        id: &NodeId,
        gone: Gone,
    ) -> Option<CallId> {
        let node = self.node(id);
        let link = std::mem::take(&mut node.link);
        node.record.gone = Some(gone);
        node.apps.clear();
        cx.timers.cancel(Timer::NodeSilent(id.clone()));
        cx.set_timer(Timer::ForgetNode(id.clone()), GONE_NODE_RETENTION);
        node.store(cx);
        node.show_to_scheduler(cell);
        match link {
            Link::Connected(stream) => Some(stream),
            Link::Awaited | Link::Disconnected => None,
        }
    }

    pub(crate) fn forget(&mut self, cx: &mut Context, cell: &mut Cell, id: &NodeId) {
        self.first_uncopied.remove(id);
        let record = &self.roster[id].record;
        if record.overrides == Overrides::default() && record.duty == Duty::Serving {
            self.remove(cx, cell, id);
        }
    }

    pub(crate) fn add_container(&mut self, id: &NodeId, container: ContainerId) {
        if let Some(node) = self.roster.get_mut(id) {
            node.containers.insert(container);
            node.uses += 1;
        }
    }

    pub(crate) fn remove_container(&mut self, id: &NodeId, container: ContainerId) {
        self.roster.get_mut(id).map(|node| node.containers.remove(&container));
    }

    /// Notes that the node must be told to finish the application, and whether that keeps files.
    pub(crate) fn add_application(&mut self, id: &NodeId, app: ApplicationId, keeps_files: bool) {
        if let Some(node) = self.roster.get_mut(id) {
            *node.apps.entry(app).or_default() |= keeps_files;
        }
    }

    /// Has the node clean up after an application that has ended, unless it was told before.
    pub(crate) fn finish_application(
        &mut self,
        cx: &mut Context,
        cell: &mut Cell,
        id: &NodeId,
        app: ApplicationId,
    ) {
        if self.roster.get_mut(id).is_some_and(|node| node.apps.remove(&app).is_some()) {
            self.command(cx, id, |commands| commands.finish.push(app));
            self.finish_drain_if_done(cx, cell, id);
        }
    }

    /// Kills a container that is not on the books. The node gets no work until it has gone.
    pub(crate) fn on_stray(
        &mut self,
        cx: &mut Context,
        cell: &mut Cell,
        id: &NodeId,
        container: ContainerId,
    ) {
        if self.node(id).strays.insert(container) {
            let stop = StopRequest {
                container,
                status: ExitStatus::ABORTED,
                diagnostics: "it had been written off, and may be running elsewhere".into(),
                grace: Some(Duration::ZERO),
                only_unstarted: false,
            };
            self.command(cx, id, |commands| commands.stop.push(stop));
            self.roster[id].show_to_scheduler(cell);
        }
    }

    /// A stray may have come on the books meanwhile, if a master counted on it.
    pub(crate) fn on_possible_stray_ended(
        &mut self,
        cx: &mut Context,
        cell: &mut Cell,
        id: &NodeId,
        container: ContainerId,
        was_booked: bool,
    ) {
        if self.node(id).strays.remove(&container) {
            self.forget_exits(cx, (!was_booked).then(|| (id.clone(), container)));
            self.roster[id].show_to_scheduler(cell);
        }
    }
}

//! The live containers, each from its grant to its exit.
//!
//! Invariant: a container's room is free again only when its node says that it has gone, or the
//! node is lost. Even an unused grant is taken back through the node, which alone knows whether a
//! start got there first.

mod resizes;
#[cfg(test)]
mod tests;
mod usage;

use std::time::Duration;

pub(crate) use resizes::{Holding, Resizing};
use rustc_hash::FxHashMap;
use ryarn_common::protocol::{Allocation, StopRequest};
use ryarn_common::token::Secret;
use ryarn_common::{
    ContainerId, ContainerReport, ContainerReportFields, ContainerState, Exit, ExitStatus, NodeId,
    Ports, Sizing, TaskTag, format_duration,
};
use ryarn_scheduler::cell::Cell;
use usage::Meter;
pub(crate) use usage::{Evidence, add_usage};

use super::context::Context;
use super::nodes::Nodes;
use super::timers::Timer;
use crate::records::Consumed;

#[derive(Default)]
pub(crate) struct Containers {
    /// Boxed, so that the table stays small enough for the processor's caches.
    live: FxHashMap<ContainerId, Box<Container>>,
    stops: StopCounts,
}

/// How many containers were stopped to make room in this term.
#[derive(Clone, Copy, Default)]
pub(crate) struct StopCounts {
    /// By the scheduler.
    pub(crate) preemptions: u64,
    /// By nodes, as owners took their memory back.
    pub(crate) evictions: u64,
}

pub(crate) struct Container {
    report: ContainerReport,
    /// The token is empty for a container of an earlier epoch.
    token: Secret,
    /// A container that a master names after a restart is not booked until its node confirms it.
    is_booked: bool,
    /// The stop is sent again whenever the node reconnects.
    stop: Option<StopRequest>,
    /// Whether its node has said that it is stopping it.
    is_stopped_by_node: bool,
    meter: Meter,
    sizing: Sizing,
    resizing: Option<Box<Resizing>>,
}

/// A container that has just left the books.
pub(crate) struct Completed {
    /// The report as it was before the exit.
    pub(crate) report: ContainerReport,
    pub(crate) exit: Exit,
    /// What the container used since it was last measured.
    pub(crate) used: Consumed,
    pub(crate) sizing: Sizing,
    /// Whether its node ended it to get memory back.
    pub(crate) was_evicted: bool,
}

impl Container {
    pub(crate) fn report(&self) -> &ContainerReport {
        &self.report
    }

    pub(crate) fn sizing(&self) -> &Sizing {
        &self.sizing
    }

    pub(crate) fn token(&self) -> &Secret {
        &self.token
    }

    /// After a restart it is not, until its node has reported it.
    pub(crate) fn is_booked(&self) -> bool {
        self.is_booked
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.stop.as_ref().is_some_and(|it| !it.only_unstarted)
    }

    pub(crate) fn is_unstarted(&self) -> bool {
        self.report.state == ContainerState::Granted
    }

    pub(crate) fn is_unstarted_task(&self) -> bool {
        self.is_unstarted() && !self.report.master
    }
}

impl std::ops::Index<ContainerId> for Containers {
    type Output = Container;

    fn index(&self, id: ContainerId) -> &Container {
        &self.live[&id]
    }
}

impl Containers {
    pub(crate) fn get(&self, id: ContainerId) -> Option<&Container> {
        self.live.get(&id).map(Box::as_ref)
    }

    /// The live containers, in no order.
    pub(crate) fn reports(&self) -> impl ExactSizeIterator<Item = &ContainerReport> {
        self.live.values().map(|it| &it.report)
    }

    pub(crate) fn stop_counts(&self) -> StopCounts {
        self.stops
    }

    fn container(&mut self, id: ContainerId) -> &mut Container {
        self.live.get_mut(&id).expect("the caller has seen it live")
    }

    /// A node speaks only of its own containers.
    fn container_on(&mut self, node: &NodeId, id: ContainerId) -> Option<&mut Container> {
        self.live.get_mut(&id).map(Box::as_mut).filter(|it| it.report.node == *node)
    }

    /// Adds a container of which only the node and the task are known so far.
    pub(crate) fn add(
        &mut self,
        nodes: &mut Nodes,
        id: ContainerId,
        node: &NodeId,
        task: Option<TaskTag>,
    ) {
        nodes.add_container(node, id);
        let report = ContainerReport::from(ContainerReportFields {
            id,
            node: node.clone(),
            task,
            state: ContainerState::Granted,
            // `book` fills these in.
            master: false,
            resources: Default::default(),
            alloc: None,
            inside: None,
            reservation: Default::default(),
            borrowed: false,
            granted_at: Default::default(),
            first_size: None,
            // The node's reports fill these in.
            pid: None,
            ports: Ports::default(),
            address: None,
            usage: Default::default(),
            exit: None,
            finished_at: None,
        });
        let (token, meter, is_booked, stop, is_stopped_by_node, sizing, resizing) =
            Default::default();
        self.live.insert(
            id,
            Box::new(Container {
                report,
                token,
                is_booked,
                stop,
                is_stopped_by_node,
                meter,
                sizing,
                resizing,
            }),
        );
    }

    /// Fills in what the scheduler has granted.
    pub(crate) fn book(&mut self, allocation: &Allocation) {
        let Container { report, is_booked, sizing, .. } = self.container(allocation.container);
        (*is_booked, *sizing) = (true, allocation.sizing);
        report.master = allocation.master;
        report.resources = allocation.limit().clone();
        report.alloc.clone_from(&allocation.alloc);
        report.inside = allocation.inside.as_ref().map(|it| it.alloc);
        report.reservation = allocation.starting_reservation();
        report.borrowed = allocation.tenure.borrowed;
        report.granted_at = allocation.granted_at;
    }

    /// Keeps a new grant's token, and starts the time in which it must be used.
    pub(crate) fn await_start(&mut self, cx: &mut Context, id: ContainerId, token: Secret) {
        self.container(id).token = token;
        cx.set_timer(Timer::GrantUnused(id), cx.config.grant_expiry);
    }

    /// Takes in a node's mention of a container. Returns whether the container is booked, or
    /// `None` if it is not known to be on that node.
    pub(crate) fn on_mentioned(
        &mut self,
        node: &NodeId,
        id: ContainerId,
        task: Option<TaskTag>,
    ) -> Option<bool> {
        let container = self.container_on(node, id)?;
        container.report.task = task.or(container.report.task.take());
        Some(container.is_booked)
    }

    /// Returns the report if these are the first ports that the container has.
    pub(crate) fn set_ports(
        &mut self,
        id: ContainerId,
        ports: Ports,
        address: Option<String>,
    ) -> Option<&ContainerReport> {
        let report = &mut self.container(id).report;
        report.address = address.or(report.address.take());
        (report.ports.is_empty() && !ports.is_empty()).then(|| {
            report.ports = ports;
            &*report
        })
    }

    /// The node has begun to start the container, or runs it. Returns the state before.
    pub(crate) fn on_started(
        &mut self,
        cx: &mut Context,
        id: ContainerId,
        state: ContainerState,
        pid: Option<u32>,
    ) -> ContainerState {
        let container = self.container(id);
        let before = container.report.state;
        (container.report.state, container.report.pid) = (state.max(before), pid);
        container.stop.take_if(|stop| stop.only_unstarted);
        if before == ContainerState::Granted {
            cx.timers.cancel(Timer::GrantUnused(id));
        }
        before
    }

    /// The node is stopping the container. Returns whether that is news, and the node's own doing.
    pub(crate) fn note_stop_by_node(&mut self, id: ContainerId) -> bool {
        let container = self.container(id);
        !std::mem::replace(&mut container.is_stopped_by_node, true) && !container.is_stopping()
    }

    /// Frees a container's room. `is_active` says that its application has not ended.
    pub(crate) fn complete(
        &mut self,
        cx: &mut Context,
        cell: &mut Cell,
        nodes: &mut Nodes,
        id: ContainerId,
        mut exit: Exit,
        is_active: bool,
    ) -> Option<Completed> {
        let Container { report, stop, meter, sizing, .. } = *self.live.remove(&id)?;
        // A master whose verdict was refused may exit before its stop has reached its node.
        if let Some(stop) =
            stop.as_ref().filter(|it| report.master && is_active && !it.only_unstarted)
            && exit.status >= ExitStatus::SUCCESS
        {
            (exit.status, exit.diagnostics) = (stop.status, stop.diagnostics.clone());
        }
        let was_evicted =
            exit.status == ExitStatus::PREEMPTED && stop.is_none() && report.inside.is_none();
        if was_evicted {
            tracing::info!(container = %id, reason = exit.diagnostics, "evicted");
            self.stops.evictions += 1;
            cell.note_eviction(&report.node, cx.now);
        }
        cell.release(id);
        cx.timers.cancel(Timer::GrantUnused(id));
        cx.timers.cancel(Timer::MasterLingers(id));
        nodes.remove_container(&report.node, id);
        if report.state < ContainerState::Running {
            nodes.on_early_exit(cx, cell, &report.node, id.application(), &exit);
        }
        Some(Completed {
            used: meter.last_use(cx, &report, &exit),
            report,
            exit,
            sizing,
            was_evicted,
        })
    }

    pub(crate) fn count_preemption(&mut self) {
        self.stops.preemptions += 1;
    }

    /// Has the node end a container with this exit. The first stop decides.
    pub(crate) fn stop(&mut self, cx: &mut Context, nodes: &Nodes, id: ContainerId, exit: Exit) {
        self.send_stop(cx, nodes, id, exit, false);
    }

    /// Ends the grace of a container that is being stopped.
    pub(crate) fn kill(&mut self, cx: &mut Context, nodes: &Nodes, id: ContainerId) {
        let stop = self.live.get_mut(&id).and_then(|it| it.stop.as_mut());
        if stop.is_some_and(|it| it.grace.replace(Duration::ZERO).is_none()) {
            tracing::info!(container = %id, "ending its grace for a user who runs no task");
            self.repeat_stop(cx, nodes, id);
        }
    }

    /// Takes a grant back, unless its node has started it.
    pub(crate) fn reclaim(
        &mut self,
        cx: &mut Context,
        nodes: &Nodes,
        id: ContainerId,
        cause: &str,
    ) {
        self.send_stop(cx, nodes, id, Exit::new(ExitStatus::ABORTED, cause), true);
    }

    pub(crate) fn expire_grant(&mut self, cx: &mut Context, nodes: &Nodes, id: ContainerId) {
        let expiry = format_duration(cx.config.grant_expiry);
        let cause = format!("it was not started within {expiry} (resourcemanager.grant_expiry)");
        self.reclaim(cx, nodes, id, &cause);
    }

    /// Sends a stop again to a node that may have missed it. Returns whether there is one.
    pub(crate) fn repeat_stop(&self, cx: &mut Context, nodes: &Nodes, id: ContainerId) -> bool {
        let Container { report, stop: Some(stop), .. } = &self[id] else { return false };
        nodes.command(cx, &report.node, |commands| commands.stop.push(stop.clone()));
        true
    }

    fn send_stop(
        &mut self,
        cx: &mut Context,
        nodes: &Nodes,
        id: ContainerId,
        exit: Exit,
        only_unstarted: bool,
    ) {
        let Some(container) = self.live.get_mut(&id) else { return };
        if container.stop.as_ref().is_none_or(|earlier| earlier.only_unstarted && !only_unstarted) {
            let Exit { status, diagnostics, .. } = exit;
            let stop =
                StopRequest { container: id, status, diagnostics, grace: None, only_unstarted };
            nodes.command(cx, &container.report.node, |commands| commands.stop.push(stop.clone()));
            container.stop = Some(stop);
        }
    }
}

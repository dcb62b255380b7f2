//! A container's way through the parts: granted, reported by its node, stopped and completed.

use std::collections::BTreeSet;

use ryarn_common::protocol::{Allocation, ContainerStatus, Exited, Held, StartRequest};
use ryarn_common::{ApplicationId, ContainerId, ContainerState, Exit, ExitStatus, NodeId, TaskTag};
use ryarn_scheduler::cell::{Decision, Terms};

use crate::core::Core;
use crate::core::applications::Attempt;
use crate::core::outbox::SchedulingDelay;

impl Core {
    pub(in crate::core) fn carry_out_decisions(&mut self, decisions: Vec<Decision>) {
        for decision in decisions {
            let Self { cx, masters, .. } = self;
            match decision {
                Decision::Grant {
                    container,
                    key,
                    node,
                    resources,
                    band,
                    master,
                    tenure,
                    terms: Terms { grace, time_limit, sizing },
                    gpu_slot,
                    tags,
                    ports,
                    alloc,
                } => {
                    let room =
                        Allocation { container, node, resources, band, ..Default::default() };
                    let room = Allocation { grace, time_limit, gpu_slot, sizing, ..room };
                    self.on_grant(key, Allocation { master, tenure, tags, ports, alloc, ..room });
                }
                Decision::Tenant { container, key, node, band, tenancy, terms } => {
                    let (Terms { grace, time_limit, .. }, inside) = (terms, Some(tenancy));
                    let place = Allocation { container, node, band, ..Default::default() };
                    self.on_grant(key, Allocation { inside, grace, time_limit, ..place });
                }
                Decision::Preempt { container, reason } => self.preempt(container, reason),
                Decision::Kill { container } => self.containers.kill(cx, &self.nodes, container),
                Decision::Offer { application, offer } => {
                    masters.notify(cx, application, |notice| notice.offers.push(*offer))
                }
                Decision::Rescind { application, offer } => {
                    masters.notify(cx, application, |notice| notice.rescinded.push(offer))
                }
                Decision::Lapse { application, key } => masters.tell_lapse(cx, application, key),
            }
        }
    }

    /// `granted` holds what the scheduler decided.
    fn on_grant(&mut self, key: u64, granted: Allocation) {
        let (id, band, is_master) = (granted.container, granted.band, granted.master);
        let app = &self.apps[id.application()];
        let (user, attached) = (app.record().user.clone(), app.spec().attached);
        let allocation = Allocation { user, attached, granted_at: self.cx.now, ..granted };
        self.add_container(id, &allocation.node, None);
        self.book(&allocation);
        let token = self.keys.container_token(&self.cx, allocation);
        self.containers.await_start(&mut self.cx, id, token);
        let asked_at = if is_master {
            self.send_master_start(id);
            self.apps.on_master_granted(&self.cx, id)
        } else {
            let container = &self.containers[id];
            self.masters.tell_grant(&mut self.cx, key, container.report(), container.token())
        };
        let waited = asked_at.map(|at| self.cx.now.since(at));
        self.cx.out.delays.extend(waited.map(|waited| SchedulingDelay { band, is_master, waited }));
    }

    fn add_container(&mut self, id: ContainerId, node: &NodeId, task: Option<TaskTag>) {
        self.use_node(id.application(), node);
        self.apps.add_container(&self.cx, id, node);
        self.containers.add(&mut self.nodes, id, node, task);
    }

    fn book(&mut self, allocation: &Allocation) {
        self.containers.book(allocation);
        self.apps.book(&self.cx, allocation);
    }

    fn send_master_start(&mut self, id: ContainerId) {
        let container = &self.containers[id];
        let start = StartRequest {
            token: container.token().clone(),
            launch: self.apps[id.application()].spec().master.clone(),
            task: None,
            secret: Some(self.keys.attempt_token(&self.cx, id.attempt)),
        };
        self.nodes.command(&mut self.cx, &container.report().node, |it| it.start.push(start));
    }

    /// Makes sure that a container which a master counts on gets an exit, whatever became of it.
    pub(super) fn await_container(&mut self, Held { container: id, node, task, .. }: Held) {
        if !self.apps.is_unaccounted(&self.cx, id) {
            return;
        }
        if self.nodes.is_reachable(&node) {
            self.add_container(id, &node, task);
            let cause = "it had not started when the ResourceManager restarted";
            return self.containers.reclaim(&mut self.cx, &self.nodes, id, cause);
        }
        // Clients dial an application's nodes, so a master's word alone must not add one.
        if self.nodes.contains(&node) {
            self.use_node(id.application(), &node);
        }
        self.apps.write_off(id);
        let exit = Exit::new(ExitStatus::ABORTED, format!("node {node} was lost"));
        self.tell_exit(Exited { sequence: 0, container: id, node, task, exit });
    }

    /// Takes in a node's word. Returns false if the container is not on the books, and must go.
    pub(super) fn on_container_status(
        &mut self,
        node: &NodeId,
        status: ContainerStatus,
        was_written_off: bool,
    ) -> bool {
        let (id, app) = (status.container, status.container.application());
        let allocation = status.allocation.filter(|it| it.container == id && it.node == *node);
        if self.apps.is_unaccounted(&self.cx, id) && !was_written_off {
            let is_master = allocation.as_ref().is_some_and(|it| it.master);
            if !self.apps.adopt(id, is_master, status.exit.is_some()) {
                return false;
            }
            self.add_container(id, node, None);
        }
        let Some(is_booked) = self.containers.on_mentioned(node, id, status.task) else {
            return false;
        };
        match allocation {
            Some(allocation) if is_booked => self.follow_size(id, allocation.limit().into()),
            Some(allocation) => {
                self.cell.restore(&allocation);
                self.book(&allocation);
                self.services.note_address(&mut self.cx, id, status.address.as_ref());
            }
            None => {}
        }
        if status.keeps_files {
            self.nodes.add_application(node, app, true);
        }
        if let Some(cores) = &status.cores {
            self.note_cores(id, cores);
        }
        if status.state == ContainerState::Complete {
            self.complete(id, status.exit.unwrap_or_else(|| Exit::new(ExitStatus::ABORTED, "")));
            return true;
        }
        if let Some(report) = self.containers.set_ports(id, status.ports, status.address) {
            self.masters.notify(&mut self.cx, app, |it| it.listening.push(Held::from(report)));
        }
        self.on_started(id, node, status.state, status.pid);
        if status.stopping && self.containers.note_stop_by_node(id) {
            self.tell_stopping(id);
        }
        let container = &self.containers[id];
        if container.report().master && self.masters.has_verdict(app) {
            self.decide_verdict(app, status.stopping || container.is_stopping());
        }
        true
    }

    fn on_started(
        &mut self,
        id: ContainerId,
        node: &NodeId,
        state: ContainerState,
        pid: Option<u32>,
    ) {
        if state == ContainerState::Running {
            self.cell.note_running(id, self.cx.now);
        }
        let before = self.containers.on_started(&mut self.cx, id, state, pid);
        if state == ContainerState::Running && before < state {
            self.nodes.on_launch_worked(&mut self.cell, node);
            self.containers.send_resize(&mut self.cx, &self.nodes, id);
            if self.containers[id].report().master {
                self.apps.restart_master_timer(&mut self.cx, id.application());
            }
        }
        if before == ContainerState::Granted {
            self.answer_master_if_ready(id.application());
        }
    }

    /// After a node's full report: repeats what the node may have missed, and ends what it has lost.
    pub(super) fn reconcile(&mut self, id: ContainerId, is_reported: bool) {
        let Some(container) = self.containers.get(id) else { return };
        let is_master = container.report().master;
        // A master that has registered has run, even if its node never lived to say so.
        let has_spoken =
            is_master && self.apps[id.application()].attempt() == Some(Attempt::Registered);
        let is_unstarted = container.is_unstarted() && !has_spoken;
        self.containers.send_resize(&mut self.cx, &self.nodes, id);
        if !is_reported && !is_unstarted {
            let cause = format!("node {} no longer knew it", container.report().node);
            self.complete(id, Exit::new(ExitStatus::ABORTED, cause));
        } else if !self.containers.repeat_stop(&mut self.cx, &self.nodes, id)
            && is_unstarted
            && is_master
        {
            self.send_master_start(id);
        }
    }

    pub(super) fn complete(&mut self, id: ContainerId, exit: Exit) {
        let Self { cx, cell, nodes, apps, containers, .. } = self;
        let app = id.application();
        let is_active = apps.active(app).is_some();
        let Some(completed) = containers.complete(cx, cell, nodes, id, exit, is_active) else {
            return;
        };
        let report = &completed.report;
        let (node, is_master, task) = (report.node.clone(), report.master, report.task.clone());
        self.learn_from_exit(&completed);
        let exit = self.apps.on_container_ended(&mut self.cx, completed);
        self.learn_from_run(app);
        self.services.note_change(&mut self.cx, app);
        if is_master {
            self.on_master_ended(app, Some(&node), &exit);
        } else if is_active {
            self.tell_exit(Exited { sequence: 0, container: id, node: node.clone(), task, exit });
            self.answer_master_if_ready(app);
        }
        self.finish_on_node(app, &node);
        self.retire_if_done(app);
        self.finish_drain_if_done(&node);
    }

    fn tell_exit(&mut self, exited: Exited) {
        let dropped = self.masters.tell_exit(&mut self.cx, exited);
        self.nodes.forget_exits(&mut self.cx, dropped);
    }

    /// Has the node end a container with this exit. The first stop decides.
    pub(super) fn stop(&mut self, id: ContainerId, exit: Exit) {
        let is_first = self.containers.get(id).is_some_and(|it| !it.is_stopping());
        if is_first && exit.status.is_blameless() && exit.status != ExitStatus::PREEMPTED {
            self.tell_stopping(id);
        }
        self.cell.mark_leaving(id);
        self.services.note_change(&mut self.cx, id.application());
        self.containers.stop(&mut self.cx, &self.nodes, id, exit);
    }

    /// Tells a master that the cluster is stopping a task, so that the rest of its gang hears too.
    fn tell_stopping(&mut self, id: ContainerId) {
        if !self.containers[id].report().master && self.apps.active(id.application()).is_some() {
            self.masters.notify(&mut self.cx, id.application(), |it| it.stopping.push(id));
        }
    }

    pub(in crate::core) fn preempt(&mut self, id: ContainerId, reason: String) {
        tracing::info!(container = %id, reason, "preempting");
        self.containers.count_preemption();
        if self.containers.get(id).is_some_and(|it| !it.report().master) {
            self.masters.notify(&mut self.cx, id.application(), |it| it.preempted.push(id));
        }
        self.stop(id, Exit::new(ExitStatus::PREEMPTED, reason));
    }

    /// Takes back the grants that no master will use, which is all but those in `held`.
    pub(super) fn reclaim_grants(&mut self, app: ApplicationId, held: &[Held]) {
        let held: BTreeSet<_> = held.iter().map(|it| it.container).collect();
        for &id in self.apps[app].containers().difference(&held) {
            if self.containers[id].is_unstarted_task() {
                let cause = "its master went away before starting it";
                self.containers.reclaim(&mut self.cx, &self.nodes, id, cause);
            }
        }
    }
}

//! What a master's registration, updates, verdict, silence and end do to the parts.
//!
//! Invariant: a master that the cluster is stopping cannot end its application. Many programs answer
//! TERM by wrapping up, and what they then say is no verdict on the work. A node also stops containers
//! of its own accord, and remembers the stops of an earlier ResourceManager, so it is asked first.

use ryarn_common::protocol::{
    Decline, Held, MAX_KEPT_UPLOADS, MasterUpdate, Register, Registered, Unregister,
};
use ryarn_common::{
    AppState, ApplicationId, AttemptId, ContainerId, ContainerReport, Digest, Endpoint, Exit,
    ExitStatus, FinalStatus, MasterEndpoint, NodeId,
};

use crate::core::Core;
use crate::core::applications::{AfterAttempt, Phase, Supervision};
use crate::core::durability::Deferred;
use crate::core::masters::StreamState;
use crate::core::outbox::CallId;
use crate::core::timers::Timer;
use crate::records::{Outcome, PublishedName};
use crate::refusal::Refusal;

impl Core {
    pub(in crate::core) fn on_master(
        &mut self,
        stream: CallId,
        attempt: AttemptId,
        update: Option<Box<MasterUpdate>>,
    ) {
        let id = attempt.application;
        match (update, self.masters.state_of(id, stream)) {
            (None, StreamState::Unknown) => {}
            (None, StreamState::Registering | StreamState::Open) => {
                _ = self.masters.detach(&mut self.cell, id)
            }
            (Some(update), StreamState::Unknown) => match update.register {
                Some(register) => self.register_master(stream, attempt, register, update.endpoint),
                None => self.cx.out.close.push((stream, None)),
            },
            (Some(update), StreamState::Open) if self.apps.active(id).is_some() => {
                self.on_master_update(id, *update)
            }
            (Some(_), StreamState::Registering | StreamState::Open) => {}
        }
    }

    fn register_master(
        &mut self,
        stream: CallId,
        attempt: AttemptId,
        register: Register,
        endpoint: Option<MasterEndpoint>,
    ) {
        let (id, app) = (attempt.application, self.apps.get(attempt.application));
        if id.cluster_timestamp > self.cx.cluster_timestamp
            || app.is_some_and(|app| app.attempt_id() < attempt)
        {
            // A later ResourceManager began the attempt, so this one cannot say that it is over.
            return self.cx.out.close.push((stream, None));
        }
        match app.filter(|app| app.attempt_id() == attempt) {
            Some(app) if app.expects_master() => self.masters.attach(&mut self.cx, id, stream),
            Some(app) if app.phase() == Phase::Ending => {
                return self.masters.attach(&mut self.cx, id, stream);
            }
            Some(_) | None => return self.close_for_good(stream, attempt),
        }
        self.masters.drop_asks(&mut self.cell, id);
        endpoint.into_iter().for_each(|it| self.apps.set_endpoint(&mut self.cx, id, it));
        let held: Vec<_> =
            register.held.into_iter().filter(|it| it.container.application() == id).collect();
        self.reclaim_grants(id, &held);
        if held.is_empty() {
            self.answer_master_if_ready(id);
        } else {
            // The master is back after a lost connection, and knows what it holds.
            held.into_iter().for_each(|held| self.await_container(held));
            self.answer_master(id);
        }
    }

    /// A new master is told what runs, so it is answered only once that is known for certain.
    pub(super) fn answer_master_if_ready(&mut self, id: ApplicationId) {
        if self.masters.is_registering(id)
            && let Some(app) = self.apps.active(id)
            && !self.nodes.may_hide_work_of(&self.cx, id)
            && !app.containers().iter().any(|it| self.containers[*it].is_unstarted_task())
        {
            self.answer_master(id);
        }
    }

    fn answer_master(&mut self, id: ApplicationId) {
        let (app, view) = (&self.apps[id], self.view());
        let nodes = app.record().nodes.iter().map(|node| view.node_access(id, node)).collect();
        let running = app.containers().iter().map(|it| self.containers[*it].report());
        let registered = Registered {
            attempt: app.attempt_id(),
            config: app.spec().config.clone(),
            task_files: app.spec().task_files.clone(),
            task_env: app.spec().task_env.clone(),
            checkpoint: self.masters.checkpoint(id).map(|it| it.to_string()),
            running: running.filter(|it| !it.master).map(Held::from).collect(),
            heartbeat: self.cx.config.heartbeat,
            dns_name: app.service().map(|name| self.services.dns_name(name)),
        };
        self.masters.open(&mut self.cx, registered, nodes);
        self.tell_service_facts(id);
        self.masters.notify(&mut self.cx, id, |it| it.messages = self.inbox.unanswered(id));
        self.apps.on_master_registered(&mut self.cx, id);
    }

    fn on_master_update(&mut self, id: ApplicationId, update: MasterUpdate) {
        let Self { cx, apps, masters, inbox, .. } = self;
        apps.restart_master_timer(cx, id);
        masters.on_grants_seen(id, update.grants_seen);
        apps.set_progress(id, update.progress, update.status);
        update.endpoint.into_iter().for_each(|endpoint| apps.set_endpoint(cx, id, endpoint));
        update.answers.into_iter().for_each(|answer| inbox.on_answer(cx, id, answer));
        apps.note_decisions(cx, id, update.decisions);
        if update.measure {
            self.tell_usage(id);
        }
        update.uploads.into_iter().for_each(|it| self.keep_uploads(id, it.digests));
        if let Some(names) = update.names {
            match ryarn_common::check_endpoints(&names.endpoints) {
                Ok(()) => self.publish_names(id, names.endpoints),
                Err(cause) => return self.masters.refuse(&mut self.cx, id, cause),
            }
        }
        for mut ask in update.asks {
            self.size_ask(id, &mut ask, false);
            self.masters.on_ask(&mut self.cx, &mut self.cell, id, ask);
        }
        for container in update.releases.into_iter().filter(|it| it.application() == id) {
            self.on_release(container);
        }
        update.resizes.into_iter().for_each(|it| self.on_resize_wanted(id, it));
        self.masters.on_cell_seen(&mut self.cell, id, update.watch_cell, update.cell_seen);
        if self.masters.admit_commits(&mut self.cx, id, &update.commits) {
            for commit in update.commits {
                let decisions = self.masters.on_commit(&mut self.cx, &mut self.cell, id, commit);
                self.carry_out_decisions(decisions);
            }
            for Decline { offer, refuse_for } in update.declines {
                self.cell.decline(self.cx.now, id, offer, refuse_for);
            }
            if let Some(ask) = update.subscription {
                self.masters.on_subscription(&mut self.cx, &mut self.cell, id, ask);
            }
            if let Some(unplaced) = update.unplaced {
                self.masters.on_unplaced(&mut self.cx, &mut self.cell, id, unplaced.asks);
            }
            if update.revive {
                self.cell.revive(id);
            }
        }
        if let Some(checkpoint) = update.checkpoint
            && let Some(saved) = self.masters.save_checkpoint(&mut self.cx, id, checkpoint, |cx| {
                self.apps.save_ended_containers(cx, id)
            })
        {
            self.once_stored(Deferred::ConfirmCheckpoint(saved));
        }
        update.unregister.into_iter().for_each(|verdict| self.on_verdict(id, verdict));
    }

    fn tell_usage(&mut self, id: ApplicationId) {
        let containers = self.apps[id].containers().iter().map(|it| &self.containers[*it]);
        let heard = containers.filter(|it| self.nodes.is_connected(&it.report().node));
        let measured = heard.filter_map(|it| it.measurement()).collect();
        self.masters.notify(&mut self.cx, id, |it| it.measured = measured);
    }

    fn keep_uploads(&mut self, id: ApplicationId, mut uploads: Vec<Digest>) {
        let Some(name) = self.apps[id].service() else { return };
        uploads.truncate(MAX_KEPT_UPLOADS);
        let barred = std::collections::BTreeSet::from_iter(self.view().barred_files(id, &uploads));
        uploads.retain(|it| !barred.contains(it));
        self.services.keep_uploads(&mut self.cx, name, id, uploads);
    }

    /// The names of containers that the application does not hold are left out.
    fn publish_names(&mut self, id: ApplicationId, endpoints: Vec<Endpoint>) {
        let Some(service) = self.apps[id].service() else { return };
        // After a restart, a master can be heard before the node that knows a container's address.
        let before: std::collections::HashMap<_, _> =
            self.services.names_of(id).iter().map(|it| (it.endpoint.container, it)).collect();
        let locate = |endpoint: Endpoint| {
            let own = Some(endpoint.container).filter(|it| it.application() == id)?;
            let container = self.containers.get(own)?;
            let ContainerReport { node, address, .. } = container.report().clone();
            Some(match before.get(&own).filter(|_| !container.is_booked()) {
                Some(known) => PublishedName { endpoint, ..(*known).clone() },
                None => PublishedName {
                    endpoint,
                    node,
                    address,
                    awaits_address: !container.is_booked(),
                },
            })
        };
        let names = endpoints.into_iter().filter_map(locate).collect();
        self.services.publish_names(&mut self.cx, service, id, names);
    }

    fn on_release(&mut self, id: ContainerId) {
        let Some(container) = self.containers.get(id).filter(|it| !it.report().master) else {
            return;
        };
        let is_unused = container.is_unstarted() && container.report().task.is_none();
        let status = if is_unused { ExitStatus::ABORTED } else { ExitStatus::KILLED_BY_MASTER };
        self.stop(id, Exit::new(status, "its master released it"));
    }

    fn on_verdict(&mut self, id: ApplicationId, verdict: Unregister) {
        if !self.masters.hold_verdict(id, verdict) {
            return;
        }
        match self.apps[id].master() {
            _ if self.apps[id].supervision() == Supervision::Unmanaged => {
                self.decide_verdict(id, false)
            }
            Some(master) if self.containers[master].is_stopping() => self.decide_verdict(id, true),
            // A node answers this with the status of a container that has started, and leaves it alone.
            Some(master) => self.containers.reclaim(
                &mut self.cx,
                &self.nodes,
                master,
                "its node no longer knew it",
            ),
            None => {}
        }
    }

    /// Ends the application as its master has said, unless the master is being stopped.
    pub(super) fn decide_verdict(&mut self, id: ApplicationId, is_stopping: bool) {
        if is_stopping {
            let attempt = self.apps[id].attempt_id();
            let cause =
                format!("the cluster is stopping {attempt}, so it cannot end its application");
            let stream = self.masters.detach(&mut self.cell, id);
            self.cx.out.close.extend(stream.map(|it| (it, Some(Refusal::Conflict(cause)))));
        } else if let Some(Unregister { final_status, diagnostics, exit_status }) =
            self.masters.take_verdict(id)
        {
            let is_undefined = final_status == FinalStatus::Undefined;
            let final_status = if is_undefined { FinalStatus::Failed } else { final_status };
            let (state, finished_at) = (AppState::Finished, self.cx.now);
            self.end(id, Outcome { state, final_status, diagnostics, exit_status, finished_at });
        }
    }

    pub(in crate::core) fn expire_master(&mut self, id: ApplicationId) {
        let master = self.apps[id].master();
        let is_excused = match master.map(|it| &self.containers[it]) {
            _ if self.masters.is_registering(id) || self.masters.has_verdict(id) => true,
            Some(container) => {
                container.is_stopping() || self.nodes.is_spared(&container.report().node)
            }
            None => self.apps[id].supervision() != Supervision::Unmanaged,
        };
        if is_excused {
            return self.apps.restart_master_timer(&mut self.cx, id);
        }
        let Some(exit) = self.apps.expire_master(&self.cx, id) else { return };
        self.dismiss_master(id);
        match master {
            Some(container) => self.stop(container, exit),
            None => self.on_master_ended(id, None, &exit),
        }
    }

    /// Fails the application, or begins its next attempt.
    pub(super) fn on_master_ended(
        &mut self,
        id: ApplicationId,
        node: Option<&NodeId>,
        exit: &Exit,
    ) {
        let pause = match self.apps.on_master_ended(&mut self.cx, id, node, exit) {
            Some(AfterAttempt::Retry(pause)) => pause,
            Some(AfterAttempt::Fail(outcome)) => return self.end(id, outcome),
            None => return,
        };
        if self.apps[id].spec().tasks_end_with_master {
            for task in self.apps[id].containers().clone() {
                self.stop(task, Exit::new(ExitStatus::ABORTED, "its attempt had failed"));
            }
        }
        self.dismiss_master(id);
        self.reclaim_grants(id, &[]);
        if pause.is_zero() {
            self.once_stored(Deferred::StartAttempt(self.apps[id].attempt_id()));
        } else {
            self.cx.set_timer(Timer::NextAttempt(id), pause);
        }
    }

    /// Ends the stream of an attempt that is over, and drops its asks.
    pub(super) fn dismiss_master(&mut self, id: ApplicationId) {
        if let Some(stream) = self.masters.detach(&mut self.cell, id) {
            self.close_for_good(stream, self.apps[id].attempt_id());
        }
    }

    /// A master that unregistered hears that it worked, even if it has to come back for the answer.
    fn close_for_good(&mut self, stream: CallId, attempt: AttemptId) {
        let view = self.view();
        let record =
            view.record(attempt.application).ok().filter(|it| it.attempt == attempt.number);
        if record.and_then(|it| view.outcome(it)).is_some_and(|it| it.state == AppState::Finished) {
            self.cx.out.to_masters.entry(stream).or_default().unregistered = true;
        }
        let refusal = Refusal::Conflict(format!("{attempt} has been ended, replaced or expired"));
        self.cx.out.close.push((stream, Some(refusal)));
    }
}

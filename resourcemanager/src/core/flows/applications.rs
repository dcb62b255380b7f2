//! An application's way through the parts: submitted, ended, and retired to the history.

use std::sync::Arc;

use ryarn_common::{AppSpec, ApplicationId, ContainerId, Exit, ExitStatus, check_dns_label};

use crate::caller::Caller;
use crate::core::applications::{App, Phase};
use crate::core::durability::Deferred;
use crate::core::timers::Timer;
use crate::core::{Core, validation};
use crate::records::{Outcome, ServiceName};
use crate::refusal::Refusal;

impl Core {
    pub(super) fn submit(
        &mut self,
        caller: &Caller,
        issued: Option<ApplicationId>,
        idempotency_key: String,
        spec: AppSpec,
    ) -> Result<ApplicationId, Refusal> {
        self.submit_with(caller, issued, idempotency_key, spec, Deferred::Accept)
    }

    /// `accept` makes the step that follows the submission's writes.
    pub(super) fn submit_with(
        &mut self,
        caller: &Caller,
        issued: Option<ApplicationId>,
        idempotency_key: String,
        mut spec: AppSpec,
        accept: fn(ApplicationId) -> Deferred,
    ) -> Result<ApplicationId, Refusal> {
        let key = (caller.user.clone(), idempotency_key);
        if let Some(id) = self.apps.with_key(&key).or_else(|| self.history.recent_with_key(&key)) {
            return Ok(id);
        }
        let own = issued.unwrap_or_else(|| self.apps.next_id(&self.cx));
        let awaited = (!spec.after.is_empty()).then(|| self.find_awaited(caller, own, &spec));
        let awaited = awaited.transpose()?;
        let Self { cx, cell, access, apps, services, .. } = self;
        let (who, idempotency_key) = (access.identify(caller), key.1);
        validation::check_spec(&spec, &idempotency_key).map_err(Refusal::Invalid)?;
        validation::assume_least_sizes(&mut spec);
        access.require_band(&who, spec.priority.band)?;
        apps.check_user_limit(cell, caller)?;
        if let Some(name) = &spec.service {
            services.check_name(&caller.user, name, |id| apps.is_running(id))?;
        }
        let id = apps.admit(cx, cell, &who, issued, idempotency_key, spec)?;
        self.introduce(id, None);
        awaited.into_iter().for_each(|it| self.dependencies.add(&mut self.cx, id, it));
        self.apps.store_submission(&mut self.cx, id);
        self.once_stored(accept(id));
        Ok(id)
    }

    /// The id under which a job is tried on the scheduler. No application has the number 0.
    pub(super) fn trial_id(&self) -> ApplicationId {
        ApplicationId { cluster_timestamp: self.cx.cluster_timestamp, number: 0 }
    }

    pub(super) fn on_submission_stored(&mut self, id: ApplicationId) {
        self.apps.accept(&mut self.cx, &mut self.cell, id);
        if !self.apps[id].spec().after.is_empty() {
            self.review_dependencies(id);
        }
    }

    /// Tells the other parts of an application that has just been admitted or recovered. Without
    /// a checkpoint of its own, a service's application starts from the last one's.
    pub(super) fn introduce(&mut self, id: ApplicationId, checkpoint: Option<Arc<str>>) {
        let app = &self.apps[id];
        let inherited =
            app.service().and_then(|name| self.services.bind(&mut self.cx, name, id, app.spec()));
        self.masters.add(id, checkpoint.or(inherited));
        self.size_master(id);
    }

    pub(super) fn submit_as(
        &mut self,
        caller: &Caller,
        id: ApplicationId,
        spec: AppSpec,
    ) -> Result<ApplicationId, Refusal> {
        match self.apps.get(id).map(App::record).or_else(|| self.history.recent(id)) {
            Some(known) if known.user == caller.user => Ok(id),
            None if self.apps.may_use_id(&self.cx, &caller.user, id) => {
                self.submit(caller, Some(id), String::new(), spec)
            }
            Some(_) | None => Err(Refusal::Conflict(format!(
                "{id} was not handed out to {}, or has been used; ask for a new application",
                caller.user
            ))),
        }
    }

    pub(super) fn start_service(
        &mut self,
        caller: &Caller,
        name: &ServiceName,
    ) -> Result<ApplicationId, Refusal> {
        self.access.require_owner(caller, &name.user, "services")?;
        let service = self.services.find(name)?;
        if self.apps.is_running(service.application) {
            return Ok(service.application);
        }
        // An admin starts it for its owner, with an admin's right to enter its queue.
        let has_admin_token = self.access.identify(caller).is_admin();
        let owner = Caller { user: name.user.clone(), has_admin_token, ..caller.clone() };
        self.submit(&owner, None, String::new(), AppSpec::clone(&service.spec))
    }

    pub(super) fn destroy_service(
        &mut self,
        caller: &Caller,
        name: ServiceName,
    ) -> Result<(), Refusal> {
        self.access.require_owner(caller, &name.user, "services")?;
        let Ok(id) = self.services.find(&name).map(|it| it.application) else {
            // A leader that has been replaced may not know of it. Its write then fails, and so does this.
            if check_dns_label(&name.name).is_ok() {
                self.services.destroy(&mut self.cx, name);
            }
            return Ok(());
        };
        if self.apps.get(id).is_some_and(|app| app.phase() == Phase::Submitting) {
            return Err(Refusal::Unavailable(format!("service {} is being started", name.name)));
        }
        let cause = format!("its service was destroyed by {}", caller.user);
        self.end(id, Outcome::killed(cause, self.cx.now));
        self.services.destroy(&mut self.cx, name);
        Ok(())
    }

    pub(super) fn move_application(
        &mut self,
        caller: &Caller,
        id: ApplicationId,
        queue: &str,
    ) -> Result<(), Refusal> {
        let Self { cx, cell, access, apps, services, .. } = self;
        apps.move_to(cx, cell, &access.identify(caller), id, queue, |cx, app| {
            if let Some(name) = app.service() {
                services.set_queue(cx, name, id, app.record().queue.clone());
            }
        })
    }

    pub(in crate::core) fn note_waits(&mut self) {
        for id in self.apps.due_for_explanation(&self.cx) {
            let reasons = self.view().reasons(id);
            self.apps.note_wait(&self.cx, id, &reasons);
        }
    }

    pub(in crate::core) fn time_out(&mut self, id: ApplicationId) {
        self.end(id, self.apps[id].timed_out(&self.cx, &self.view().reasons(id)));
    }

    /// Ends an application, unless its outcome has been decided already.
    pub(super) fn end(&mut self, id: ApplicationId, outcome: Outcome) {
        if self.decide(id, outcome) {
            self.tell_waiters(id);
        }
    }

    /// The same without a word to those that wait for it. Returns whether this has ended it.
    pub(super) fn decide(&mut self, id: ApplicationId, outcome: Outcome) -> bool {
        let Self { cx, cell, apps, masters, services, dependencies, reruns, .. } = self;
        if !apps.decide(cx, cell, id, outcome) {
            return false;
        }
        // The service takes the checkpoint over before the application's own copy is deleted.
        if let Some(name) = apps[id].service() {
            services.unbind(cx, name, id, masters.checkpoint(id).cloned());
        }
        reruns.keep(cx, apps[id].record(), apps[id].shared_spec());
        self.delegations.ended_holders.keep(cx, id, apps[id].shared_spec());
        apps.store_outcome(cx, id);
        dependencies.remove(cx, id);
        self.save_recent_use_soon();
        self.learn_from_run(id);
        self.once_stored(Deferred::End(id));
        true
    }

    pub(super) fn on_end_stored(&mut self, id: ApplicationId) {
        self.apps.on_outcome_stored(&mut self.cx, id);
        // A killed master hears it from TERM. Were its stream closed first, it would print an error.
        if self.apps[id].master().is_none() || self.apps[id].has_unregistered() {
            self.dismiss_master(id);
        }
        self.stop_leftovers(id);
        for node in self.apps[id].record().nodes.clone() {
            self.finish_on_node(id, &node);
        }
        self.retire_if_done(id);
    }

    pub(super) fn stop_leftovers(&mut self, id: ApplicationId) {
        let app = &self.apps[id];
        // A master that ended its own application may still have something to say or to save.
        let lingering = app.master().filter(|_| app.has_unregistered());
        for container in app.containers().clone() {
            if Some(container) == lingering {
                self.cx.set_timer(Timer::MasterLingers(container), self.cx.config.grace);
            } else {
                self.stop_after_end(container);
            }
        }
    }

    pub(in crate::core) fn stop_after_end(&mut self, container: ContainerId) {
        self.stop(container, Exit::new(ExitStatus::KILLED_AFTER_END, ""));
    }

    pub(super) fn retire_if_done(&mut self, id: ApplicationId) {
        if let Some(record) = self.apps.retire_if_done(&mut self.cx, &mut self.cell, id) {
            self.masters.remove(&mut self.cell, id);
            self.staging.remove_folders_of(&mut self.cx, &record);
            self.schedules.on_job_gone(&mut self.cx, &record.user, id);
            self.history.remember(&mut self.cx, record);
        }
    }
}

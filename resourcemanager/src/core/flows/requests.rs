//! Checks each request's permission, hands it to its part or its flow, and replies.

use ryarn_common::protocol::{AskRefusal, Letter};
use ryarn_common::{AppSpec, ApplicationId};

use crate::caller::Caller;
use crate::core::Core;
use crate::core::applications::App;
use crate::core::durability::Deferred;
use crate::core::inbox::Inbox;
use crate::core::outbox::{CallId, Reply};
use crate::core::requests::*;
use crate::records::Outcome;
use crate::refusal::Refusal;

const MAX_CHECKED_ASKS: usize = 1000;

impl Core {
    pub(in crate::core) fn on_request(&mut self, call: CallId, caller: &Caller, request: Request) {
        let must_be_durable = request.must_be_durable();
        let outcome = match self.durability.fault() {
            Some(fault) if request.needs_store() => Err(Refusal::Conflict(fault.clone())),
            Some(_) | None => self.apply(call, caller, request),
        };
        match outcome.transpose() {
            Some(Ok(reply)) if must_be_durable => self.once_stored(Deferred::Reply(call, reply)),
            Some(reply) => self.cx.out.replies.push((call, reply)),
            None => {}
        }
    }

    /// Returns no reply if a part has kept the call, to answer it later.
    fn apply(
        &mut self,
        call: CallId,
        caller: &Caller,
        request: Request,
    ) -> Result<Option<Reply>, Refusal> {
        let user = &caller.user;
        Ok(Some(match request {
            Request::Submit(Submit { idempotency_key, spec }) => {
                Submit::wrap(self.submit(caller, None, idempotency_key, *spec)?)
            }
            Request::NewApplication(_) => NewApplication::wrap(self.apps.issue_id(&self.cx, user)),
            Request::SubmitAs(SubmitAs { id, spec }) => {
                SubmitAs::wrap(self.submit_as(caller, id, *spec)?)
            }
            Request::Kill(Kill { id }) => {
                self.view().require_modifying(caller, id, "kill")?;
                self.end(id, Outcome::killed(format!("killed by {user}"), self.cx.now));
                Kill::wrap(id)
            }
            Request::Move(Move { id, queue }) => {
                self.view().require_modifying(caller, id, "move")?;
                self.move_application(caller, id, &queue)?;
                Move::wrap(id)
            }
            Request::SetPriority(SetPriority { id, number }) => {
                self.view().require_modifying(caller, id, "change the priority of")?;
                self.apps.set_priority(&mut self.cx, &mut self.cell, user, id, number)?;
                SetPriority::wrap(id)
            }
            Request::SetDeadline(SetDeadline { id, deadline }) => {
                self.view().require_modifying(caller, id, "change the timeout of")?;
                self.apps.set_deadline(&mut self.cx, &self.cell, user, id, deadline)?;
                SetDeadline::wrap(id)
            }
            Request::SendMessage(SendMessage { id, letter }) => {
                return self.send_message(call, caller, id, letter).map(|()| None);
            }
            Request::CheckAsks(CheckAsks { running, spec }) => {
                CheckAsks::wrap(self.check_asks(caller, running, *spec)?)
            }
            Request::StartService(StartService { name }) => {
                StartService::wrap(self.start_service(caller, &name)?)
            }
            Request::DestroyService(DestroyService { name }) => {
                self.destroy_service(caller, name).map(DestroyService::wrap)?
            }
            Request::Stage(Stage { path, change }) => {
                let active = |id| self.apps.active(id).map(App::record);
                self.staging.change(&mut self.cx, caller, path, change, active).map(Stage::wrap)?
            }
            Request::LookUpStaged(LookUpStaged { path }) => {
                LookUpStaged::wrap(self.staging.look_up(&mut self.cx, caller, path)?)
            }
            Request::RecordUpload(RecordUpload { digest }) => {
                self.upload_rights.grant(&mut self.cx, user, digest);
                RecordUpload::wrap(())
            }
            Request::UseUploads(UseUploads { digests }) => {
                for digest in digests.iter().filter(|it| self.reruns.keeps_upload(user, **it)) {
                    self.upload_rights.touch(user, *digest);
                }
                UseUploads::wrap(self.upload_rights.use_uploads(user, digests))
            }
            Request::TakeForgotten(_) => TakeForgotten::wrap(self.history.take_forgotten()),
            Request::TakeOrders(_) => TakeOrders::wrap(self.pools.take_orders(&self.cx)),
            Request::AwaitStore(_) => AwaitStore::wrap(()),
            Request::PutSecret(PutSecret { name, value }) => {
                self.put_secret(user, name, value)?;
                self.once_stored(Deferred::AnnounceSecrets(user.clone()));
                PutSecret::wrap(())
            }
            Request::SpendLink(SpendLink { link }) => {
                self.links.spend(&mut self.cx, link).map(SpendLink::wrap)?
            }
            Request::RemoveSecret(RemoveSecret { name }) => {
                self.secrets.remove(&mut self.cx, user, &name).map(RemoveSecret::wrap)?
            }
            Request::GrantDelegation(GrantDelegation { record }) => {
                self.delegations.grant(&mut self.cx, *record).map(GrantDelegation::wrap)?
            }
            Request::RenewDelegation(RenewDelegation { id }) => {
                RenewDelegation::wrap(self.delegations.renew(&mut self.cx, user, &id)?)
            }
            Request::CancelDelegation(CancelDelegation { id }) => {
                self.delegations.cancel(&mut self.cx, user, &id).map(CancelDelegation::wrap)?
            }
            Request::ReleaseHolders(ReleaseHolders { ids }) => {
                let holders = &mut self.delegations.ended_holders;
                ids.into_iter().for_each(|id| holders.release(&mut self.cx, id));
                ReleaseHolders::wrap(())
            }
            Request::RemoveVolumes(RemoveVolumes { query }) => {
                RemoveVolumes::wrap(self.remove_volumes(caller, &query)?)
            }
            Request::ClaimVolumes(ClaimVolumes { node, container, volumes }) => {
                self.claim_volumes(&node, container, &volumes).map(ClaimVolumes::wrap)?
            }
            Request::JoinNetwork(JoinNetwork { node, container }) => {
                JoinNetwork::wrap(self.join_network(&node, container)?)
            }
            Request::AddSchedule(AddSchedule { addition, standing }) => {
                self.add_schedule(caller, *addition, standing).map(AddSchedule::wrap)?
            }
            Request::PauseSchedule(PauseSchedule { name }) => {
                self.access.require_owner(caller, &name.user, "schedules")?;
                let cause = format!("paused by {user}");
                self.schedules.pause(&mut self.cx, &name, cause).map(PauseSchedule::wrap)?
            }
            Request::ResumeSchedule(ResumeSchedule { name, standing }) => {
                self.access.require_owner(caller, &name.user, "schedules")?;
                self.resume_schedule(caller, &name, standing).map(ResumeSchedule::wrap)?
            }
            Request::RemoveSchedule(RemoveSchedule { name }) => {
                self.access.require_owner(caller, &name.user, "schedules")?;
                self.schedules.remove(&mut self.cx, &name).map(RemoveSchedule::wrap)?
            }
            Request::Administer(Administer { change }) => {
                Administer::wrap(self.administer(caller, change)?)
            }
        }))
    }

    fn send_message(
        &mut self,
        call: CallId,
        caller: &Caller,
        id: ApplicationId,
        letter: Letter,
    ) -> Result<(), Refusal> {
        let is_service = self.apps.get(id).is_some_and(|app| app.service().is_some());
        let verb = if is_service { "inspect or change the service" } else { "send messages to" };
        self.view().require_modifying(caller, id, verb)?;
        Inbox::check(&letter)?;
        let Some(app) = self.apps.active(id) else {
            return Err(Refusal::Conflict(format!("{id} has ended, so it has no master to ask")));
        };
        let letter = Letter { user: caller.user.clone(), ..letter };
        self.inbox.post(&mut self.cx, call, id, letter.clone())?;
        self.upload_rights.hand_over(&mut self.cx, &caller.user, &app.record().user, &letter.text);
        self.masters.notify(&mut self.cx, id, |notice| notice.messages.push(letter));
        Ok(())
    }

    /// Tries the spec's expected asks on an application that is `running`, or on a trial one.
    fn check_asks(
        &mut self,
        caller: &Caller,
        running: Option<ApplicationId>,
        mut spec: AppSpec,
    ) -> Result<Vec<AskRefusal>, Refusal> {
        crate::core::validation::assume_least_sizes(&mut spec);
        let asks = std::mem::take(&mut spec.expected_asks);
        if asks.len() > MAX_CHECKED_ASKS {
            return Err(Refusal::Invalid(format!(
                "check at most {MAX_CHECKED_ASKS} asks at a time"
            )));
        }
        let trial = self.trial_id();
        match running {
            Some(id) => self.view().require_modifying(caller, id, "check the asks of")?,
            None => _ = self.cell.admit(trial, self.access.identify(caller).for_cell(), &spec)?,
        }
        let refusals = asks.iter().filter_map(|ask| {
            let refusal = self.cell.try_ask(running.unwrap_or(trial), ask).err()?;
            Some(AskRefusal::new(ask.key, refusal.to_string()))
        });
        let refusals = refusals.collect();
        if running.is_none() {
            self.cell.remove_application(trial);
        }
        Ok(refusals)
    }
}

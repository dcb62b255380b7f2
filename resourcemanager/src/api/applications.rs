//! Submitting applications, changing them, and asking about them.

use ryarn_common::token::Secret;
use ryarn_common::{AppReport, AppSpec, ApplicationId, ContainerReport, Reason, Time};

use super::filter::AppFilter;
use super::{Api, Caller, Refusal};
use crate::core::requests::{
    Kill, Move, NewApplication, SetDeadline, SetPriority, Submit, SubmitAs,
};
use crate::core::{CoreView, TypedRequest, check_dependencies};

const MAX_SPEC_BYTES: usize = 512 << 10;

impl Api {
    /// Returns once the application is durable. A repeat of a key that is not empty returns the
    /// first one's id.
    pub async fn submit(
        &self,
        caller: &Caller,
        idempotency_key: String,
        spec: AppSpec,
    ) -> Result<ApplicationId, Refusal> {
        self.check_spec(caller, &spec).await?;
        if let Some(id) = self.ended_with_key(caller, &idempotency_key).await? {
            self.audit_repeat(caller, &spec, id).await;
            return Ok(id);
        }
        self.request(caller, Submit { idempotency_key, spec: Box::new(spec) }).await
    }

    /// An id that only this caller can submit with.
    pub async fn new_application(&self, caller: &Caller) -> Result<ApplicationId, Refusal> {
        self.request(caller, NewApplication {}).await
    }

    /// Submits with an id from `new_application`. A repeat changes nothing.
    pub async fn submit_as(
        &self,
        caller: &Caller,
        id: ApplicationId,
        spec: AppSpec,
    ) -> Result<(), Refusal> {
        // The core does not know the ids of all that have ended.
        match self.application(caller, id).await {
            Ok(known) if known.user == caller.user => {
                self.audit_repeat(caller, &spec, id).await;
                return Ok(());
            }
            Ok(_) | Err(Refusal::Denied(_)) => {
                return Err(Refusal::Conflict(format!("{id} is taken; ask for a new one")));
            }
            Err(Refusal::NotFound(_)) => self.check_spec(caller, &spec).await?,
            Err(refusal) => return Err(refusal),
        }
        self.request(caller, SubmitAs { id, spec: Box::new(spec) }).await.map(drop)
    }

    pub(super) async fn check_spec(&self, caller: &Caller, spec: &AppSpec) -> Result<(), Refusal> {
        if !serde_json::to_vec(spec).is_ok_and(|stored| stored.len() <= MAX_SPEC_BYTES) {
            return Err(Refusal::Invalid(
                "a job's command, variables and list of files may have 512 KiB together; \
                 put the bulk in a file, and ship that with --file"
                    .into(),
            ));
        }
        let missing =
            self.missing_files(caller, spec.files().map(|file| file.digest).collect()).await?;
        if let Some(file) = spec.files().find(|file| missing.contains(&file.digest)) {
            let name = &file.name;
            return Err(Refusal::Invalid(format!("{name} has not been uploaded; upload it first")));
        }
        self.check_archived_dependencies(caller, spec).await
    }

    /// The core has no ACLs of archived applications, and knows their outcomes only from the index.
    async fn check_archived_dependencies(
        &self,
        caller: &Caller,
        spec: &AppSpec,
    ) -> Result<(), Refusal> {
        check_dependencies(spec)?;
        for &id in &spec.after {
            let caller = caller.clone();
            let is_known = move |core: CoreView<'_>| {
                core.require_seeing(&caller, id).map(|()| core.final_status(id).is_some())
            };
            match self.ask_about(id, is_known).await {
                Ok(true) => {}
                // The core says why an id is unknown.
                Ok(false) | Err(Refusal::NotFound(_)) => self.index_history().await?,
                Err(refusal) => return Err(refusal),
            }
        }
        Ok(())
    }

    /// Returns once the application's end is durable. One that has ended is left as it is.
    pub async fn kill(&self, caller: &Caller, id: ApplicationId) -> Result<AppReport, Refusal> {
        match self.request(caller, Kill { id }).await {
            Err(Refusal::NotFound(_)) => self.require_modifying(caller, id, "kill").await?,
            answer => _ = answer?,
        }
        self.application(caller, id).await
    }

    /// Moves an application, with its running containers.
    pub async fn move_to_queue(
        &self,
        caller: &Caller,
        id: ApplicationId,
        queue: String,
    ) -> Result<AppReport, Refusal> {
        self.modify(caller, id, "move", Move { id, queue }).await
    }

    /// Makes a request that only an application which has not ended can meet.
    async fn modify(
        &self,
        caller: &Caller,
        id: ApplicationId,
        verb: &'static str,
        request: impl TypedRequest,
    ) -> Result<AppReport, Refusal> {
        match self.request(caller, request).await.map(drop) {
            Err(Refusal::NotFound(_)) => {
                self.require_modifying(caller, id, verb).await?;
                Err(Refusal::Conflict(format!("{id} has ended, so it is too late to {verb} it")))
            }
            Err(refusal) => Err(refusal),
            Ok(()) => self.application(caller, id).await,
        }
    }

    pub(super) async fn require_reading(
        &self,
        caller: &Caller,
        id: ApplicationId,
    ) -> Result<(), Refusal> {
        let caller = caller.clone();
        self.ask_about(id, move |core| core.require_reading(&caller, id)).await
    }

    /// Unlike a request, this finds an application that is archived.
    pub(super) async fn require_modifying(
        &self,
        caller: &Caller,
        id: ApplicationId,
        verb: &'static str,
    ) -> Result<(), Refusal> {
        let caller = caller.clone();
        self.ask_about(id, move |core| core.require_modifying(&caller, id, verb)).await
    }

    /// Changes an application's number within its band.
    pub async fn set_priority(
        &self,
        caller: &Caller,
        id: ApplicationId,
        number: i32,
    ) -> Result<AppReport, Refusal> {
        self.modify(caller, id, "reprioritize", SetPriority { id, number }).await
    }

    /// Changes when an application is killed, to no later than its queue allows.
    pub async fn set_deadline(
        &self,
        caller: &Caller,
        id: ApplicationId,
        deadline: Time,
    ) -> Result<AppReport, Refusal> {
        self.modify(caller, id, "set a timeout on", SetDeadline { id, deadline }).await
    }

    /// The token with which the submitter of an unmanaged application runs its master.
    pub async fn master_token(
        &self,
        caller: &Caller,
        id: ApplicationId,
    ) -> Result<Secret, Refusal> {
        let caller = caller.clone();
        self.engine.ask(move |core| core.master_token(&caller, id)).await?
    }

    /// Every application that has not ended.
    pub async fn live_ids(&self) -> Result<Vec<ApplicationId>, Refusal> {
        self.engine.ask(|core| core.live_ids()).await
    }

    /// A part of what was submitted, if the application has not ended and the caller could kill it.
    pub async fn read_spec<T: Send + 'static>(
        &self,
        caller: &Caller,
        id: ApplicationId,
        read: fn(&AppSpec) -> T,
    ) -> Result<Option<T>, Refusal> {
        let caller = caller.clone();
        self.engine.ask(move |core| core.spec(&caller, id).map(read)).await
    }

    /// The state of an application, as far as the caller may see it.
    pub async fn application(
        &self,
        caller: &Caller,
        id: ApplicationId,
    ) -> Result<AppReport, Refusal> {
        let caller = caller.clone();
        self.ask_about(id, move |core| core.application(&caller, id)).await
    }

    /// The first `limit` applications that the filter admits, from as many pages as that takes.
    pub async fn first_applications(
        &self,
        caller: &Caller,
        filter: &AppFilter,
        limit: usize,
    ) -> Result<Vec<AppReport>, Refusal> {
        let (mut reports, mut after) = (Vec::new(), None);
        while reports.len() < limit {
            let page = self.applications(caller, filter, after).await?;
            reports.extend(page.reports);
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        reports.truncate(limit);
        Ok(reports)
    }

    /// What keeps an application from getting what it asked for.
    pub async fn why(&self, caller: &Caller, id: ApplicationId) -> Result<Vec<Reason>, Refusal> {
        let caller = caller.clone();
        self.ask_about(id, move |core| core.require_seeing(&caller, id).and(core.why(id))).await
    }

    /// An application's containers, ended ones too, in the order of ids.
    pub async fn containers(
        &self,
        caller: &Caller,
        id: ApplicationId,
    ) -> Result<Vec<ContainerReport>, Refusal> {
        let caller = caller.clone();
        let live = move |core: CoreView<'_>| {
            core.require_seeing(&caller, id).map(|()| core.containers_of(id))
        };
        Ok(super::history::by_id(match self.ask_about(id, live).await? {
            Some(containers) => containers,
            None => self.stored_containers(id).await?,
        }))
    }
}

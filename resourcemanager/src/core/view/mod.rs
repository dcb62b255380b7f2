//! Answers to questions. A view only borrows the parts, so no question can change the core.

mod applications;
mod cluster;
mod files;
mod reasons;
mod services;
mod state;
mod tokens;
mod workflows;

pub use applications::Waiting;
pub use cluster::{HadoopSettings, Load, Overview, QueueUser};
use ryarn_common::ApplicationId;
use ryarn_scheduler::cell::Cell;

use super::access::{Access, Right};
use super::applications::{App, Applications, Phase};
use super::containers::Containers;
use super::context::Context;
use super::delegations::Delegations;
use super::dependencies::Dependencies;
use super::durability::Durability;
use super::history::History;
use super::keys::Keys;
use super::links::Links;
use super::nodes::Nodes;
use super::pools::Pools;
use super::reruns::Reruns;
use super::schedules::Schedules;
use super::secrets::Secrets;
use super::services::Services;
use super::staging::Staging;
use super::upload_rights::UploadRights;
use super::volumes::Volumes;
use crate::caller::Caller;
use crate::records::{AppRecord, Outcome};
use crate::refusal::Refusal;

#[derive(Clone, Copy)]
pub(crate) struct CoreView<'a> {
    pub(super) cx: &'a Context,
    pub(super) durability: &'a Durability,
    pub(super) cell: &'a Cell,
    pub(super) access: &'a Access,
    pub(super) keys: &'a Keys,
    pub(super) links: &'a Links,
    pub(super) nodes: &'a Nodes,
    pub(super) pools: &'a Pools,
    pub(super) apps: &'a Applications,
    pub(super) containers: &'a Containers,
    pub(super) services: &'a Services,
    pub(super) staging: &'a Staging,
    pub(super) upload_rights: &'a UploadRights,
    pub(super) history: &'a History,
    pub(super) secrets: &'a Secrets,
    pub(super) volumes: &'a Volumes,
    pub(super) delegations: &'a Delegations,
    pub(super) dependencies: &'a Dependencies,
    pub(super) reruns: &'a Reruns,
    pub(super) schedules: &'a Schedules,
    /// Archived records that were read from the store for this question.
    pub(super) archived: &'a [AppRecord],
}

impl<'a> CoreView<'a> {
    /// The same view, in which these archived applications can be found too.
    pub(crate) fn with_archived(self, archived: &'a [AppRecord]) -> Self {
        Self { archived, ..self }
    }

    pub(crate) fn record(&self, id: ApplicationId) -> Result<&'a AppRecord, Refusal> {
        let found = match self.apps.get(id) {
            Some(app) => Some(app).filter(|it| it.phase() != Phase::Submitting).map(App::record),
            None => self.history.recent(id).or_else(|| self.archived.iter().find(|it| it.id == id)),
        };
        found.ok_or_else(|| {
            Refusal::NotFound(format!(
                "unknown application {id}: it was not found in this cluster; \
                 `ryarn application list --all` shows the known ones"
            ))
        })
    }

    /// An application's outcome, once that is durable.
    pub(crate) fn outcome(&self, record: &'a AppRecord) -> Option<&'a Outcome> {
        let is_durable = self.apps.get(record.id).is_none_or(|app| app.phase() == Phase::Ended);
        record.outcome.as_ref().filter(|_| is_durable)
    }

    pub(crate) fn require_admin(&self, caller: &Caller) -> Result<(), Refusal> {
        self.access.require_admin(caller)
    }

    pub(crate) fn require_seeing(&self, caller: &Caller, id: ApplicationId) -> Result<(), Refusal> {
        self.access.require(self.cell, caller, self.record(id)?, Right::See, "see")
    }

    pub(crate) fn require_reading(
        &self,
        caller: &Caller,
        id: ApplicationId,
    ) -> Result<(), Refusal> {
        self.access.require(self.cell, caller, self.record(id)?, Right::Read, "read the logs of")
    }

    pub(crate) fn require_modifying(
        &self,
        caller: &Caller,
        id: ApplicationId,
        verb: &str,
    ) -> Result<(), Refusal> {
        self.access.require(self.cell, caller, self.record(id)?, Right::Modify, verb)
    }
}

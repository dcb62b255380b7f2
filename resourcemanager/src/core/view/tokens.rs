//! Questions about tokens whose worth depends on the cluster's state, and about proxy users.

use std::sync::Arc;

use ryarn_common::token::Secret;
use ryarn_common::{AppSpec, ApplicationId, AttemptId, ContainerId};

use super::CoreView;
use crate::caller::Caller;
use crate::refusal::Refusal;

impl CoreView<'_> {
    /// The token with which the submitter of an unmanaged application runs its master.
    pub(crate) fn master_token(
        &self,
        caller: &Caller,
        id: ApplicationId,
    ) -> Result<Secret, Refusal> {
        let record = self.record(id)?;
        if record.user != caller.user || !record.unmanaged {
            return Err(Refusal::Denied(format!(
                "only the submitter of an unmanaged application gets its master's token, and {id} \
                 is not such an application of {}'s",
                caller.user
            )));
        }
        Ok(self.keys.attempt_token(self.cx, AttemptId { application: id, number: record.attempt }))
    }

    /// Refuses a token for staged files whose application, or whose container, has ended.
    pub(crate) fn require_running(
        &self,
        app: ApplicationId,
        container: Option<ContainerId>,
    ) -> Result<(), Refusal> {
        let has_ended =
            |id| self.containers.get(id).is_none() && !self.nodes.may_hide_work_of(self.cx, app);
        let ended = match container {
            _ if self.apps.get(app).is_none() => app.to_string(),
            Some(id) if has_ended(id) => id.to_string(),
            Some(_) | None => return Ok(()),
        };
        Err(Refusal::Denied(format!("the token has ended with {ended}")))
    }

    pub(crate) fn proxy_hosts(&self, proxy: &str, user: &Caller) -> Option<Vec<String>> {
        self.access.proxy_hosts(proxy, user)
    }

    /// The proxy user that asked for this delegation token, which must still be good.
    pub(crate) fn delegation(&self, id: &str) -> Result<Option<String>, Refusal> {
        self.delegations.get(id, self.cx.now).map(|it| it.real_user.clone())
    }

    /// The applications whose tokens are due to be cancelled: each has ended durably, and has no container.
    pub(crate) fn ended_holders(&self) -> Vec<(ApplicationId, Arc<AppSpec>)> {
        self.delegations.ended_holders.all().filter(|it| self.apps.get(it.0).is_none()).collect()
    }

    pub(crate) fn is_link_spent(&self, nonce: &str) -> bool {
        self.links.is_spent(nonce)
    }
}

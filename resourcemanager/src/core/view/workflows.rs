//! Questions about dependencies, reruns and schedules.

use std::collections::BTreeSet;

use ryarn_common::{
    AppReport, ApplicationId, ContainerReport, Digest, FinalStatus, Reason, ScheduleReport,
    format_duration,
};

use super::CoreView;
use crate::caller::Caller;
use crate::core::reruns::is_rerunnable;
use crate::records::{NUMBERED_KIND, ScheduleName, TaskVerdicts};
use crate::refusal::Refusal;

/// So many of the applications that one waits for are named.
const MAX_NAMED: usize = 5;

/// An application, with those that it still waits for.
type Dependent = (AppReport, Vec<ApplicationId>);

impl CoreView<'_> {
    /// How an application has gone, even if that is not durable yet. `None` if it is unknown.
    pub(crate) fn final_status(&self, id: ApplicationId) -> Option<FinalStatus> {
        self.apps.final_status(id).or_else(|| self.history.final_status(id))
    }

    pub(crate) fn explain_dependencies(&self, id: ApplicationId) -> Option<Reason> {
        let mut awaited = self.dependencies.awaited_by(id);
        let named: Vec<_> = awaited.by_ref().take(MAX_NAMED).map(|it| it.to_string()).collect();
        let others = match awaited.count() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        let message = format!("it waits for {}{others} to succeed (--after)", named.join(", "));
        (!named.is_empty()).then(|| Reason::new("dependency", message))
    }

    /// The applications that one still waits for, and those that wait for it and that the caller may see.
    pub(crate) fn dependencies_of(
        &self,
        caller: &Caller,
        id: ApplicationId,
    ) -> [Vec<ApplicationId>; 2] {
        let mut waiters = self.dependencies.waiters_for(id);
        waiters.retain(|it| self.require_seeing(caller, *it).is_ok());
        [self.dependencies.awaited_by(id).collect(), waiters]
    }

    /// The first `limit` applications that the caller may see and that wait for others, and how many
    /// there are.
    pub(crate) fn dependents(&self, caller: &Caller, limit: usize) -> (Vec<Dependent>, usize) {
        let held = self.apps.ids().filter(|it| self.dependencies.holds(*it));
        let mut visible = held.filter(|it| self.require_seeing(caller, *it).is_ok());
        let describe = |id| {
            Some((self.application(caller, id).ok()?, self.dependencies.awaited_by(id).collect()))
        };
        let first: Vec<_> = visible.by_ref().take(limit).filter_map(describe).collect();
        let count = first.len() + visible.count();
        (first, count)
    }

    /// Refuses unless the store has the job's description, and the caller may have it.
    pub(crate) fn require_description(
        &self,
        caller: &Caller,
        id: ApplicationId,
    ) -> Result<(), Refusal> {
        self.require_seeing(caller, id)?;
        let (record, config) = (self.record(id)?, &self.cx.config);
        if record.user != caller.user {
            return Err(Refusal::Denied(format!(
                "permission denied: only its submitter, {}, may run {id} again, because its \
                 description may hold secrets",
                record.user
            )));
        }
        let cause = match self.outcome(record) {
            None => "it has not ended; wait for that, or kill it".into(),
            Some(_) if self.reruns.has(id) => return Ok(()),
            Some(_) if !is_rerunnable(&record.kind) => {
                "only the jobs of `ryarn run` and `ryarn submit` are kept; submit it anew".into()
            }
            Some(_) => format!(
                "its description is not kept. A user's last jobs are, for {} \
                 (resourcemanager.rerun_retention) and with {} of files \
                 (resourcemanager.rerun_size); submit it anew",
                format_duration(config.rerun_retention.min(config.history_retention)),
                config.rerun_size
            ),
        };
        Err(Refusal::Conflict(format!("{id} cannot be run again: {cause}")))
    }

    /// A job's last ended containers, and what those before them said. It is
    /// `None` if the job has been retired, so that both are in the store.
    pub(crate) fn verdicts(
        &self,
        caller: &Caller,
        id: ApplicationId,
    ) -> Result<Option<(TaskVerdicts, Vec<ContainerReport>)>, Refusal> {
        self.require_reading(caller, id)?;
        if self.record(id)?.kind != NUMBERED_KIND {
            return Err(Refusal::Invalid(format!(
                "{id} is no job of `ryarn run`, so only its master knows which tasks have failed; \
                 `ryarn container list {id}` shows how each container ended"
            )));
        }
        let ended = self.apps.get(id).map(|app| app.ended());
        Ok(ended.map(|it| (it.dropped().clone(), it.iter().cloned().collect())))
    }

    /// One of the files of a live application's master.
    pub(crate) fn master_file(&self, id: ApplicationId, name: &str) -> Option<Digest> {
        let files = &self.apps.get(id)?.spec().master.files;
        files.iter().find(|it| it.name == name).map(|it| it.digest)
    }

    /// The uploads that are kept for reruns, while the disk has room.
    pub(crate) fn rerun_files(&self) -> BTreeSet<Digest> {
        self.reruns.uploads().collect()
    }

    /// The caller's own, or for an admin everybody's.
    pub(crate) fn schedules(&self, caller: &Caller) -> Vec<ScheduleReport> {
        let user = (!self.access.identify(caller).is_admin()).then_some(&*caller.user);
        self.schedules.reports(user, |id| self.final_status(id))
    }

    pub(crate) fn schedule(&self, name: &ScheduleName) -> Result<ScheduleReport, Refusal> {
        self.schedules.report(name, |id| self.final_status(id))
    }

    pub(crate) fn owners_to_look_up(&self) -> BTreeSet<String> {
        self.schedules.owners_to_look_up(self.cx)
    }
}

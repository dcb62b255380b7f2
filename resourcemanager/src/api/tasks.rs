//! An application's tasks a page at a time, and the runs of one, whether it is live or retired.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ryarn_common::{ApplicationId, ContainerId, ContainerReport};
use ryarn_process::sync::lock;

use super::{Api, Caller, Refusal, TaskPage, TaskQuery};
use crate::blocking::blocking;
use crate::core::EndedContainers;
use crate::records;

/// A retired application's containers stay in memory for this long after the last question.
const KEPT_FOR: Duration = Duration::from_secs(60);
/// A replica in a crash loop has thousands.
const MAX_RUNS: usize = 100;

/// The retired application that was asked about last, since reading a large one takes a second.
pub(super) struct LastRead {
    id: ApplicationId,
    containers: Arc<EndedContainers>,
    asked_at: Instant,
}

fn runs_of(
    id: ContainerId,
    ended: &EndedContainers,
    live: &[&ContainerReport],
) -> Vec<ContainerReport> {
    let all = || ended.iter().chain(live.iter().copied()).rev();
    let Some(own) = all().find(|it| it.id == id) else { return Vec::new() };
    let is_alike = |it: &&ContainerReport| match (&own.task, &it.task) {
        (Some(own), Some(other)) => own.key == other.key,
        _ => own.master && it.master,
    };
    let others = all().filter(|it| it.id != id).filter(is_alike).take(MAX_RUNS);
    super::history::by_id(others.chain([own]).cloned().collect())
}

impl Api {
    /// A page of an application's tasks.
    pub async fn tasks(
        &self,
        caller: &Caller,
        id: ApplicationId,
        query: TaskQuery,
    ) -> Result<TaskPage, Refusal> {
        let (viewer, wanted) = (caller.clone(), query.clone());
        let (live, has_items) = self
            .ask_about(id, move |core| {
                core.require_seeing(&viewer, id)?;
                let is_numbered = core.record(id)?.kind == records::NUMBERED_KIND;
                let page = core.read_containers(id, |ended, live| ended.page(&wanted, live));
                Ok((page, is_numbered && core.require_reading(&viewer, id).is_ok()))
            })
            .await?;
        let page = match live {
            Some(page) => page,
            None => self.retired_page(id, &query).await?,
        };
        if has_items { self.add_items(id, page).await } else { Ok(page) }
    }

    /// A container, and the latest other runs of its task, in the order of ids.
    pub async fn runs(
        &self,
        caller: &Caller,
        id: ContainerId,
    ) -> Result<Vec<ContainerReport>, Refusal> {
        let (viewer, app) = (caller.clone(), id.application());
        let live = self.ask_about(app, move |core| {
            core.require_seeing(&viewer, app)?;
            Ok(core.read_containers(app, |ended, live| runs_of(id, ended, live)))
        });
        let runs = match live.await? {
            Some(runs) => runs,
            None => runs_of(id, &*self.retired_containers(app).await?, &[]),
        };
        let unknown = || Refusal::NotFound(format!("{app} has no container {id}"));
        Some(runs).filter(|it| !it.is_empty()).ok_or_else(unknown)
    }

    async fn retired_page(
        &self,
        id: ApplicationId,
        query: &TaskQuery,
    ) -> Result<TaskPage, Refusal> {
        let first = self.engine.with_store(move |it| it.get_one(records::first_tasks_key(id)));
        match first.await? {
            Some(first) if *query == TaskQuery::default() => Ok(first),
            // Only the first page knows of the containers that are no longer kept.
            Some(TaskPage { forgotten, containers, .. }) => {
                let page = self.retired_containers(id).await?.page(query, &[]);
                Ok(TaskPage { forgotten, containers, ..page })
            }
            None => Ok(self.retired_containers(id).await?.page(query, &[])),
        }
    }

    async fn retired_containers(&self, id: ApplicationId) -> Result<Arc<EndedContainers>, Refusal> {
        if let Some(last) = lock(&self.shared.last_read).as_mut().filter(|it| it.id == id) {
            last.asked_at = Instant::now();
            return Ok(last.containers.clone());
        }
        let (verdicts, reports) =
            (self.retired_verdicts(id).await?, self.stored_containers(id).await?);
        let restore = move || EndedContainers::restore([(0, reports)].into(), verdicts);
        let containers = Arc::new(blocking(restore).await?);
        let last = LastRead { id, containers: containers.clone(), asked_at: Instant::now() };
        *lock(&self.shared.last_read) = Some(last);
        Ok(containers)
    }

    pub(super) fn release_idle_tasks(&self) {
        lock(&self.shared.last_read).take_if(|it| it.asked_at.elapsed() > KEPT_FOR);
    }
}

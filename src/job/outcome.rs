//! Waits for a submitted job, collects its outputs, and says how it went.

use std::process::ExitCode;

use anyhow::Result;
use ryarn_client::{AppReport, FinalStatus, TaskFailure};

use super::collect::{Collector, mentioning_obstacles};
use super::follow::follow;
use super::{Presenter, Submitted};
use crate::signals::Interrupts;
use crate::{json, output};

const MOST_FAILURES_SHOWN: usize = 50;

pub(super) async fn see_through(
    job: &Submitted<'_>,
    presenter: &mut dyn Presenter,
    interrupts: &mut Interrupts,
) -> Result<ExitCode> {
    let (attendance, is_gang) = (presenter.attendance(), presenter.is_gang());
    let collector = presenter.destination().map(|to| Collector { job, to, is_gang });
    let following = async {
        let following = follow(job, presenter, interrupts);
        match &collector {
            Some(_) => mentioning_obstacles(job.client, job.id, following).await,
            None => following.await,
        }
    };
    let followed = attendance.during(job, following).await;
    if let (Err(_), Some(collector)) = (&followed, &collector) {
        collector.collect_early(interrupts).await;
    }
    let (report, mut status) = followed?;
    let Some(report) = report.filter(|it| it.state.is_final()) else {
        // The user would not wait any longer.
        collector.iter().for_each(Collector::leave);
        return Ok(ExitCode::from(status.unwrap_or(0)));
    };
    if let Some(collector) = &collector {
        let failure = collector.collect(&report, interrupts).await;
        status = status.or(failure.filter(|_| report.final_status == FinalStatus::Succeeded));
    }
    announce(job, &report, presenter, status).await.map(ExitCode::from)
}

/// Returns the exit status, which is `status` if it was not the job that decided it.
async fn announce(
    job: &Submitted<'_>,
    ended: &AppReport,
    presenter: &dyn Presenter,
    status: Option<u8>,
) -> Result<u8> {
    if job.as_json {
        let mut application = json::application(ended);
        presenter.add_to_json(&mut application);
        output::print_json(&application)?;
    }
    if ended.final_status == FinalStatus::Succeeded || status == Some(output::PIPE_CLOSED) {
        return Ok(status.unwrap_or(0));
    }
    output::note(output::describe_end(ended));
    if presenter.has_several_failures() {
        list_failures(job, presenter.destination().is_some()).await;
    }
    presenter.advice(ended).into_iter().for_each(output::note);
    Ok(status.unwrap_or_else(|| presenter.failure_status(ended)))
}

/// The diagnostics name only the first. A private cluster cannot be asked later, so it lists all.
async fn list_failures(job: &Submitted<'_>, has_outputs: bool) {
    let (id, is_private) = (job.id, job.is_private());
    let failures = match job.client.failures(id).await {
        Ok(failures) => failures,
        Err(error) => return output::note(format!("warning: cannot list the failures: {error}")),
    };
    let shown = if is_private { failures.len() } else { failures.len().min(MOST_FAILURES_SHOWN) };
    for TaskFailure { index, status, item, .. } in &failures[..shown] {
        let item = item.as_ref().map(|it| format!(": {it:.200}")).unwrap_or_default();
        output::note(format!("task {index} failed with {status}{item}"));
    }
    if shown < failures.len() {
        output::note(format!("`ryarn application failures {id}` lists all {}", failures.len()));
    }
    if !is_private {
        let to = if has_outputs { " --to DIR" } else { "" };
        output::note(format!("`ryarn application rerun {id} --failed{to}` runs what is left"));
    }
}

//! The answers about one application: its tasks, its containers and its outputs.

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use ryarn_client::json;
use ryarn_common::{
    AppReport, AttemptReport, ContainerId, ContainerReport, ContainerState, ExitStatus,
    FinalStatus, Size, TaskOutputs, Time,
};
use ryarn_resourcemanager::api::{Api, Caller, TaskPage, TaskQuery, TaskRow, TaskState};
use ryarn_shell::Counts;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::answer::{Answer, answer, parse};

const MAX_OUTPUTS: usize = 100;

/// The one word that says how an application is doing.
fn condition(it: &AppReport) -> String {
    match it.final_status {
        FinalStatus::Undefined if it.is_waiting() => "WAITING".into(),
        FinalStatus::Undefined => it.state.to_string(),
        status => status.to_string(),
    }
}

fn elapsed_millis(from: Time, to: Option<Time>) -> u64 {
    to.unwrap_or_else(Time::wall).since(from).as_millis() as u64
}

pub(super) fn summary(it: &AppReport) -> Value {
    let mut summary = json::application(it);
    summary["condition"] = json!(condition(it));
    summary["elapsed"] = json!(elapsed_millis(it.submitted_at, it.finished_at));
    summary
}

/// Each run of a task has a name of its own.
fn container_name(it: &ContainerReport) -> String {
    let run = |number: u32| if number > 1 { format!(", run {number}") } else { String::new() };
    match &it.task {
        _ if it.master => format!("master{}", run(it.id.attempt.number)),
        Some(task) => format!("task {}{}", task.key, run(task.attempt + 1)),
        None => format!("container {}", it.id.serial),
    }
}

fn condition_after(status: ExitStatus, state: TaskState) -> Value {
    if status == ExitStatus::PREEMPTED { json!("PREEMPTED") } else { json!(state) }
}

pub(super) fn describe_container(it: &ContainerReport) -> Value {
    let mut container = json::container(it);
    container["application"] = json!(it.id.application());
    container["name"] = json!(container_name(it));
    container["elapsed"] = json!(elapsed_millis(it.granted_at, it.finished_at));
    container["condition"] = match &it.exit {
        Some(exit) => condition_after(exit.status, TaskState::of(it)),
        None if it.state == ContainerState::Running => json!("RUNNING"),
        None => json!("STARTING"),
    };
    container
}

fn describe_task(it: &TaskRow) -> Value {
    let run = it.run.as_ref().map(describe_container);
    let unlisted = || it.status.map(|status| condition_after(status, it.state()));
    json!({
        "name": it.run.as_ref().map(container_name).or(it.key.as_ref().map(|key| format!("task {key}"))),
        "condition": run.as_ref().map(|it| it["condition"].clone()).or_else(unlisted),
        "ending": it.status.filter(|it| *it != ExitStatus::SUCCESS).map(|it| it.to_string()),
        "item": it.item,
        "run": run,
    })
}

fn describe_tasks(page: &TaskPage, report: &AppReport) -> Value {
    let count = |state| page.counts.get(&state).copied().unwrap_or(0);
    let begun: u64 = page.counts.values().sum();
    // Only its master knows how many tasks a job has.
    let counts = Counts::of(report);
    let cause = |(status, count): &(ExitStatus, u64)| json!({ "status": status, "text": status.to_string(), "count": count });
    let all = counts.as_ref().map_or(0, |it| it.tasks).max(begun);
    json!({
        "all": all,
        "failed": count(TaskState::Failed),
        "running": count(TaskState::Running),
        "stopped": count(TaskState::Stopped),
        "succeeded": count(TaskState::Succeeded),
        "unstarted": all - begun,
        "forgotten": page.forgotten,
        "interruptions": counts.as_ref().map_or(0, |it| it.interrupted),
        "lastInterruption": counts.as_ref().map_or("", |it| &it.last_interruption),
        "leftover": counts.as_ref().and_then(Counts::describe_leftover),
        "causes": page.causes.iter().map(cause).collect::<Value>(),
        "matches": page.matches,
        "rows": page.rows.iter().map(describe_task).collect::<Value>(),
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WantedTasks {
    state: Option<TaskState>,
    cause: Option<i32>,
    task: Option<String>,
    skip: u64,
}

pub(super) async fn one(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Query(wanted): Query<WantedTasks>,
) -> Answer {
    let (id, mut query) = (parse(&id)?, TaskQuery::default());
    (query.state, query.status, query.skip) =
        (wanted.state, wanted.cause.map(ExitStatus), wanted.skip);
    query.name = wanted.task.map(|it| it.trim().trim_start_matches("task ").to_owned());
    // The tasks are read last, so that they are never older than the application's state.
    let (report, reasons, [may_change, may_read], may_rerun, [awaited, waiters]) = tokio::try_join!(
        api.application(&caller, id),
        api.why(&caller, id),
        api.rights(&caller, id),
        api.may_rerun(&caller, id),
        api.dependencies(&caller, id),
    )?;
    let tasks = api.tasks(&caller, id, query).await?;
    let attempt = |it: &AttemptReport| {
        let is_latest = it.id.number == report.attempt;
        json!({
            "number": it.id.number,
            "condition": if is_latest { condition(&report) } else { it.state.to_string() },
            "startedTime": it.started_at,
            "elapsed": elapsed_millis(it.started_at, it.finished_at),
        })
    };
    let failed = tasks
        .rows
        .iter()
        .filter(|it| it.state() == TaskState::Failed)
        .filter_map(|it| it.run.as_ref());
    let earlier = failed.filter(|run| tasks.recent.iter().all(|it| it.id != run.id));
    let told: Vec<_> = earlier.chain(&tasks.recent).cloned().collect();
    answer(json!({
        "application": summary(&report),
        "attempts": report.attempts.iter().map(attempt).collect::<Value>(),
        "reasons": reasons.iter().map(json::reason).collect::<Value>(),
        "awaited": awaited,
        "waiters": waiters,
        "tasks": describe_tasks(&tasks, &report),
        "recent": tasks.recent.iter().map(describe_container).collect::<Value>(),
        "containers": tasks.containers,
        "events": api.events_of(&report, &told).await?.iter().map(json::event).collect::<Value>(),
        "untold": tasks.containers.saturating_sub(told.len() as u64),
        "may": { "change": may_change, "read": may_read, "rerun": may_rerun },
    }))
}

/// One container, with the other runs of its task.
pub(super) async fn container(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Answer {
    let id: ContainerId = parse(&id)?;
    let (report, runs) =
        tokio::try_join!(api.application(&caller, id.application()), api.runs(&caller, id))?;
    answer(json!({
        "application": summary(&report),
        "container": runs.iter().find(|it| it.id == id).map(describe_container),
        "runs": runs.iter().map(describe_container).collect::<Value>(),
    }))
}

pub(super) async fn outputs(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Answer {
    let mut kept = api.outputs(&caller, parse(&id)?).await?;
    kept.tasks.sort_by(|a, b| (a.task.len(), &a.task).cmp(&(b.task.len(), &b.task)));
    let describe = |it: &TaskOutputs| json!({ "task": it.task, "bytes": it.size.bytes() });
    answer(json!({
        "first": kept.tasks.iter().take(MAX_OUTPUTS).map(describe).collect::<Value>(),
        "count": kept.tasks.len(),
        "bytes": kept.tasks.iter().map(|it| it.size).map(Size::bytes).sum::<u64>(),
        "obstacle": kept.obstacle,
    }))
}

pub(super) async fn kill(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Answer {
    let id = parse(&id)?;
    let had_ended = api.application(&caller, id).await.is_ok_and(|it| it.state.is_final());
    let report = api.kill(&caller, id).await?;
    let was_killed = !had_ended && report.final_status == FinalStatus::Killed;
    answer(json!({ "wasKilled": was_killed, "condition": condition(&report) }))
}

#[derive(Deserialize)]
pub(super) struct Destination {
    queue: String,
}

pub(super) async fn move_to_queue(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Json(Destination { queue }): Json<Destination>,
) -> Answer {
    answer(json!({ "queue": api.move_to_queue(&caller, parse(&id)?, queue).await?.queue }))
}

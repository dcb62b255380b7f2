//! `ryarn application`: looking at applications, and steering them.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use ryarn_client::{
    AppReport, AppState, ApplicationId, Client, FinalStatus, Logs, SizeAdvice, TaskFailure, Time,
};
use ryarn_common::{format_duration, format_labels};
use serde_json::json;

use super::run::rerun;
use crate::output::{describe_end, note, print, print_json, print_table, printable};
use crate::{Global, job, json};

/// How long `kill` stays to see the containers go; a node that is away can delay that.
const KILL_TIMEOUT: Duration = Duration::from_secs(15);

/// List, inspect, wait for, kill, move or rerun applications
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  id=$(ryarn run --detach -- sleep 60)
  ryarn application why $id
  ryarn application list --all --json
  ryarn application kill $id
  ryarn application rerun $id --failed")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the applications that have not ended
    List {
        /// Those that have ended too
        #[arg(long)]
        all: bool,
        /// Only those with this label
        #[arg(long = "label", value_name = "K=V", value_parser = job::key_value)]
        labels: Vec<(String, String)>,
    },
    /// Show one application
    Status { id: ApplicationId },
    /// Wait until it has ended; the exit status is 0 if it succeeded
    Wait { id: ApplicationId },
    /// Kill it, and wait for its containers to go
    Kill { id: ApplicationId },
    /// Move it, with its running containers, to another queue
    Move { id: ApplicationId, queue: String },
    /// Change its number within its band; a greater one is served first
    Priority {
        id: ApplicationId,
        #[arg(allow_negative_numbers = true)]
        number: i32,
    },
    /// Say what it is waiting for, and what would help
    Why { id: ApplicationId },
    /// Say what happened to it, when and why
    Events { id: ApplicationId },
    /// List the tasks of a `ryarn run` that have failed, with their items
    Failures { id: ApplicationId },
    /// Run an ended job again, with the same indexes and items
    Rerun(rerun::Args),
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let client = global.client()?;
    let show = |report: &AppReport, text: String| {
        if global.json { print_json(&json::application(report)) } else { print(printable(text)) }
    };
    match args.action {
        Action::List { all, labels } => {
            let mut reports =
                if all { client.all_applications().await? } else { client.applications().await? };
            reports
                .retain(|it| labels.iter().all(|(key, value)| it.labels.get(key) == Some(value)));
            list(&reports, global)?;
        }
        Action::Events { id } => {
            let events = client.events(id).await?;
            if global.json {
                print_json(&events.iter().map(json::event).collect())?;
            } else {
                let row = |it: &ryarn_client::AppEvent| {
                    [crate::output::local_time(it.time), it.kind.clone(), it.message.clone()]
                };
                print_table(["TIME", "EVENT", "WHAT HAPPENED"], events.iter().map(row))?;
            }
        }
        Action::Status { id } => {
            let report = client.application(id).await?;
            show(&report, details(&report, &client))?;
        }
        Action::Wait { id } => {
            let report = client.wait(id).await?;
            show(&report, format!("{id} {}", report.final_status))?;
            if report.final_status != FinalStatus::Succeeded {
                note(describe_end(&report));
                return Ok(ExitCode::FAILURE);
            }
        }
        Action::Kill { id } => {
            let report = kill(&client, id).await?;
            show(&report, format!("{id} {}", report.final_status))?;
        }
        Action::Move { id, queue } => {
            let report = client.move_to_queue(id, &queue).await?;
            show(&report, format!("{id} is now in {}", report.queue))?;
        }
        Action::Priority { id, number } => {
            let report = client.set_priority(id, number).await?;
            show(&report, format!("{id} now has the priority {}", report.priority))?;
        }
        Action::Why { id } => why(&client, id, global).await?,
        Action::Failures { id } => failures(&client, id, global).await?,
        Action::Rerun(args) => return rerun::run(args, &client, global).await,
    }
    Ok(ExitCode::SUCCESS)
}

async fn kill(client: &Client, id: ApplicationId) -> Result<AppReport> {
    client.kill(id).await?;
    let mut watch = client.watch(id, Logs::None);
    let gone = async { while let Ok(Some(_)) = watch.next().await {} };
    if tokio::time::timeout(KILL_TIMEOUT, gone).await.is_err() {
        note("some containers have yet to go; `ryarn container list` shows which");
    }
    Ok(client.application(id).await?)
}

async fn why(client: &Client, id: ApplicationId, global: &Global) -> Result<()> {
    let (reasons, report) = (client.why(id).await?, client.application(id).await?);
    if global.json {
        let reasons: Vec<_> = reasons.iter().map(json::reason).collect();
        return print_json(&json!({ "id": id, "state": report.state, "reasons": reasons }));
    }
    if report.state.is_final() {
        return print(printable(describe_end(&report)));
    }
    if reasons.is_empty() {
        let counts = ryarn_shell::Counts::of(&report).unwrap_or_default();
        let left = counts.tasks.saturating_sub(counts.running + counts.succeeded + counts.failed);
        let limit = counts.max_parallel.filter(|it| left > 0 && counts.running >= u64::from(*it));
        let held = |limit| {
            format!(" from the cluster; --max-parallel {limit} holds back {left} of its tasks")
        };
        let rest = limit.map(held).unwrap_or_default();
        return print(format!("{id} is {} and waits for nothing{rest}", report.state));
    }
    reasons
        .iter()
        .try_for_each(|reason| print(printable(format!("{}: {}", reason.code, reason.message))))
}

async fn failures(client: &Client, id: ApplicationId, global: &Global) -> Result<()> {
    let failures = client.failures(id).await?;
    if global.json {
        return print_json(&failures.iter().map(json::failure).collect());
    }
    let row = |it: TaskFailure| {
        [
            it.index.to_string(),
            it.status.0.to_string(),
            it.node.map_or("-".into(), |node| node.to_string()),
            if it.cause.is_empty() { it.status.to_string() } else { format!("{:.200}", it.cause) },
            format!("{:.200}", it.item.as_deref().unwrap_or("-")),
        ]
    };
    print_table(["TASK", "STATUS", "NODE", "CAUSE", "ITEM"], failures.into_iter().map(row))
}

/// The state for people. Hadoop's, which scripts get, is RUNNING as soon as a master has registered.
pub(crate) fn shown_state(report: &AppReport) -> String {
    match report.state {
        AppState::Running if report.is_waiting() => "WAITING".into(),
        state => state.to_string(),
    }
}

fn elapsed(report: &AppReport) -> String {
    let time = report.finished_at.unwrap_or_else(Time::wall).since(report.submitted_at);
    match time.as_secs() {
        0 => format_duration(time),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

fn list(reports: &[AppReport], global: &Global) -> Result<()> {
    if global.json {
        return print_json(&reports.iter().map(json::application).collect());
    }
    let row = |it: &AppReport| {
        [
            it.id.to_string(),
            it.name.clone(),
            it.user.clone(),
            it.queue.clone(),
            shown_state(it),
            if it.state.is_final() { it.final_status.to_string() } else { "-".into() },
            format!("{:.0}%", (it.progress * 100.0).floor()),
            it.running_containers.to_string(),
            elapsed(it),
            if it.waits_for.is_empty() { "-".into() } else { it.waits_for.join(",") },
        ]
    };
    let header = [
        "ID",
        "NAME",
        "USER",
        "QUEUE",
        "STATE",
        "FINAL",
        "PROGRESS",
        "CONTAINERS",
        "TIME",
        "WAITS",
    ];
    print_table(header, reports.iter().map(row))
}

fn advice(size: &SizeAdvice) -> String {
    match size.group.as_str() {
        _ if size.master => format!("the master {size}"),
        "" => format!("tasks {size}"),
        group => format!("{group} {size}"),
    }
}

fn details(it: &AppReport, client: &Client) -> String {
    let fields = [
        ("Id", it.id.to_string()),
        ("Name", it.name.clone()),
        ("Type", it.kind.clone()),
        ("User", it.user.clone()),
        ("Queue", it.queue.clone()),
        ("Priority", it.priority.to_string()),
        ("Labels", format_labels(&it.labels)),
        ("Tags", it.tags.join(",")),
        ("Tracking URL", client.links().page(it.attempts.last())),
        ("State", shown_state(it)),
        ("Final status", it.final_status.to_string()),
        ("Progress", format!("{:.0}%", (it.progress * 100.0).floor())),
        ("Time", elapsed(it)),
        ("Attempt", it.attempt.to_string()),
        ("Containers", format!("{} ({})", it.running_containers, it.allocated)),
        ("Memory", it.sizes.iter().map(advice).collect::<Vec<_>>().join("\n")),
        ("Sizing", it.sizing.join("\n")),
        // What a master publishes for programs is left to --json.
        ("Status", if it.status.starts_with('{') { String::new() } else { it.status.clone() }),
        ("Diagnostics", it.diagnostics.clone()),
    ];
    let line = |(name, value): &(&str, String)| {
        format!("{name:14}{}", value.replace('\n', &format!("\n{:14}", "")))
    };
    fields.iter().filter(|(_, value)| !value.is_empty()).map(line).collect::<Vec<_>>().join("\n")
}

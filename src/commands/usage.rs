//! `ryarn usage`: what was asked for and what was used, from the applications that are remembered.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use ryarn_client::Time;
use ryarn_client::usage::{FIELDS, Grouping, UsageRow, UsageTable};
use ryarn_common::parse_duration;

use crate::Global;
use crate::output::{print, print_json, print_table, printable};

const HEADER: [&str; 12] = [
    "USER",
    "QUEUE",
    "APPLICATIONS",
    "GiB-SECONDS ASKED",
    "USED",
    "WASTED",
    "SAVED",
    "VCORE-SECONDS ASKED",
    "USED",
    "WASTED",
    "SAVED",
    "GPU-SECONDS",
];

/// Show the resource-seconds that were asked for, used, wasted and saved, by user and queue
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ryarn usage --since 30d --by user
  ryarn usage --csv >usage.csv

What is reserved and not used is wasted. What is asked for and not reserved is saved for other work.
Memory is in MiB-seconds with --json and --csv.")]
pub(crate) struct Args {
    /// Only this much of the past; an application that began before it counts in proportion
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    since: Option<Duration>,
    /// Add up by one of the two [default: both]
    #[arg(long, ignore_case = true)]
    by: Option<By>,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum By {
    User,
    Queue,
}

/// A spreadsheet would run a name that begins like a formula.
fn inert(name: &str) -> String {
    let name = printable(name);
    if name.starts_with(['=', '+', '-', '@']) { format!("'{name}") } else { name }
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let grouping = match args.by {
        None => Grouping::Both,
        Some(By::User) => Grouping::User,
        Some(By::Queue) => Grouping::Queue,
    };
    let applications = global.client()?.all_applications().await?;
    let mut table = UsageTable::new(grouping, args.since, Time::wall());
    applications.iter().for_each(|it| table.add(it));
    let rows = table.rows();
    if global.json {
        print_json(&rows.map(|it| it.to_json()).collect())?;
    } else if args.csv {
        print_csv(rows)?;
    } else {
        print_table(HEADER, rows.map(row))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn print_csv(rows: impl Iterator<Item = UsageRow>) -> Result<()> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(FIELDS)?;
    for UsageRow { user, queue, applications, amounts } in rows {
        let [user, queue] = [user, queue].map(|it| inert(&it.unwrap_or_default()));
        let first = [user, queue, applications.to_string()];
        writer.write_record(first.into_iter().chain(amounts.map(|it| it.to_string())))?;
    }
    print(String::from_utf8(writer.into_inner()?)?.trim_end())
}

fn row(UsageRow { user, queue, applications, amounts }: UsageRow) -> [String; 12] {
    let [memory, memory_used, cpu, cpu_used, gpus, spared @ ..] = amounts;
    let [memory_wasted, memory_saved, cpu_wasted, cpu_saved] = spared;
    let part = |part: f64, asked: f64, unit: f64| match asked > 0. {
        true => format!("{:.1} ({:.0}%)", part / unit, 100. * part / asked),
        false => format!("{:.1}", part / unit),
    };
    [
        user.unwrap_or("all".into()),
        queue.unwrap_or("all".into()),
        applications.to_string(),
        format!("{:.1}", memory / 1024.),
        part(memory_used, memory, 1024.),
        part(memory_wasted, memory, 1024.),
        part(memory_saved, memory, 1024.),
        format!("{cpu:.1}"),
        part(cpu_used, cpu, 1.),
        part(cpu_wasted, cpu, 1.),
        part(cpu_saved, cpu, 1.),
        format!("{gpus:.1}"),
    ]
}

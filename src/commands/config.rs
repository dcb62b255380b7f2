//! `ryarn config`: checks a configuration, or writes it as ryarn.toml. It needs no cluster.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use ryarn_common::{Exclusivity, Resources, Size, Vcores};
use ryarn_config::{Config, QueueConfig, QueueShare, QueueState, SchedulerConfig, queue_shares};
use serde_json::json;

use crate::output::{self, WrongUsage};
use crate::{Global, configuration};

const EXAMPLES: &str = "Examples:
  ryarn config check /etc/hadoop/conf
  ryarn config check /etc/hadoop/conf --all
  ryarn config check fair-scheduler.xml --cluster-memory 4T --cluster-vcores 1000
  ryarn config convert /etc/hadoop/conf > ryarn.toml";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Say what blocks a move from Hadoop and what will differ, and show the queues; exits 1 if something blocks it
    Check {
        #[command(flatten)]
        source: Source,
        /// Also list the keys that have no effect and do no harm
        #[arg(long)]
        all: bool,
        /// The whole cluster's memory, to turn absolute amounts into percentages
        #[arg(long, value_name = "SIZE", requires = "cluster_vcores")]
        cluster_memory: Option<Size>,
        /// The whole cluster's vcores
        #[arg(long, value_name = "N", requires = "cluster_memory")]
        cluster_vcores: Option<Vcores>,
    },
    /// Print a ryarn.toml with the same meaning
    Convert(Source),
}

#[derive(clap::Args)]
struct Source {
    /// A configuration folder or one file [default: --conf, else $RYARN_CONF_DIR]
    path: Option<PathBuf>,
}

impl Source {
    fn path(self, global: &Global) -> Result<PathBuf> {
        let missing = || WrongUsage("name a configuration folder or file".into());
        Ok(self.path.or(global.conf_dir()).ok_or_else(missing)?)
    }
}

pub(crate) fn run(args: Args, global: &Global) -> Result<ExitCode> {
    match args.action {
        Action::Check { source, all, cluster_memory, cluster_vcores } => {
            let path = source.path(global)?;
            let config = configuration::examine(&path)?;
            let cluster = cluster_memory.zip(cluster_vcores).map(|(a, b)| Resources::new(a, b));
            if global.json {
                output::print_json(&report(&config, cluster.as_ref()))?;
            } else {
                match configuration::is_hadoops(&path) {
                    true => output::print(output::printable(verdict(&config, all)))?,
                    false => warn_of(&config),
                }
                print_queues(&config.scheduler, cluster.as_ref())?;
            }
            Ok(status(&config))
        }
        Action::Convert(source) => {
            let config = configuration::load(&source.path(global)?)?;
            let lost = config.blockers.iter().map(|it| output::printable(it.replace('\n', " ")));
            let lost: String = lost.map(|it| format!("# NOT CONVERTED: {it}\n")).collect();
            let toml = lost + &config.to_toml();
            if global.json {
                output::print_json(&json!({ "toml": toml, "warnings": findings(&config) }))?;
            } else {
                output::print(toml.trim_end())?;
                warn_of(&config);
            }
            Ok(status(&config))
        }
    }
}

fn status(config: &Config) -> ExitCode {
    if config.blockers.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn warn_of(config: &Config) {
    config.blockers.iter().for_each(|it| output::note(format!("error: {it}")));
    config.warnings.iter().for_each(|it| output::note(format!("warning: {it}")));
}

/// All of them, the gravest first.
fn findings(config: &Config) -> Vec<&String> {
    config.blockers.iter().chain(&config.warnings).chain(&config.harmless).collect()
}

fn verdict(config: &Config, lists_harmless: bool) -> String {
    let section = |title: &str, lines: &[String]| {
        let listed: String =
            lines.iter().map(|it| format!("  {}\n", it.replace('\n', " "))).collect();
        format!("{title} ({}):\n{listed}", lines.len())
    };
    let mut sections = vec![match &config.blockers[..] {
        [] => "Nothing in these files blocks the move.\n".into(),
        lines => section("What blocks the move", lines),
    }];
    if !config.warnings.is_empty() {
        sections.push(section("What will behave differently, or may be a slip", &config.warnings));
    }
    let title = "What has no effect, and does no harm";
    match &config.harmless[..] {
        [] => {}
        lines if lists_harmless => sections.push(section(title, lines)),
        lines => sections.push(format!("{title} ({}): `--all` lists it.\n", lines.len())),
    }
    sections.join("\n")
}

fn report(config: &Config, cluster: Option<&Resources>) -> serde_json::Value {
    let scheduler = &config.scheduler;
    let queues = |root: &QueueConfig, cluster| {
        let shares = queue_shares(root, cluster);
        root.walk().zip(&shares).map(|(queue, share)| describe(queue, share)).collect::<Vec<_>>()
    };
    let partitions = scheduler.partitions.iter().map(|(name, kind)| {
        json!({
            "name": name,
            "exclusive": kind.value == Exclusivity::Exclusive,
            "queues": queues(&scheduler.root.in_partition(name), None),
        })
    });
    json!({
        "policy": scheduler.policy,
        "queues": queues(&scheduler.root, cluster),
        "partitions": partitions.collect::<Vec<_>>(),
        "blocking": config.blockers,
        "different": config.warnings,
        "harmless": config.harmless,
        "warnings": findings(config),
    })
}

fn print_queues(scheduler: &SchedulerConfig, cluster: Option<&Resources>) -> Result<()> {
    print_tree("QUEUE", &scheduler.root, cluster)?;
    for (name, kind) in &scheduler.partitions {
        output::print("")?;
        let title = format!("QUEUE IN {name} ({})", kind.value);
        print_tree(&title, &scheduler.root.in_partition(name), None)?;
    }
    Ok(())
}

fn print_tree(title: &str, root: &QueueConfig, cluster: Option<&Resources>) -> Result<()> {
    let shares = queue_shares(root, cluster);
    let percent =
        |it: Option<f64>| it.map_or("?".into(), |it| format!("{}%", (it * 100.0).round() / 100.0));
    let rows = root.walk().zip(&shares).map(|(queue, share)| {
        let indent = "  ".repeat(queue.path.matches('.').count());
        let (guaranteed, maximum) =
            (percent(share.guaranteed_percent), percent(share.maximum_percent));
        [format!("{indent}{}", queue.path), guaranteed, maximum, remarks(queue)]
    });
    output::print_table([title, "GUARANTEED", "MAXIMUM", "SETTINGS"], rows)?;
    if shares.iter().any(|it| it.guaranteed_percent.and(it.maximum_percent).is_none()) {
        output::note("? depends on the cluster's size; give --cluster-memory and --cluster-vcores");
    }
    Ok(())
}

fn describe(queue: &QueueConfig, share: &QueueShare) -> serde_json::Value {
    json!({
        "path": queue.path,
        "guaranteedPercent": share.guaranteed_percent,
        "maximumPercent": share.maximum_percent,
        "leaf": queue.is_leaf(),
        "state": queue.state.value.name().to_uppercase(),
        "ordering": queue.ordering,
        "guarantee": queue.guarantee.value.to_string(),
        "minimum": queue.minimum.value.to_string(),
        "maximum": queue.maximum.value.to_string(),
    })
}

/// What was stated, and the limits that most often surprise.
fn remarks(queue: &QueueConfig) -> String {
    let portions =
        [("guarantee", &queue.guarantee), ("minimum", &queue.minimum), ("maximum", &queue.maximum)];
    let stated = portions.iter().filter(|(_, it)| it.is_set() && !it.value.is_empty());
    let mut remarks: Vec<_> = stated.map(|(name, it)| format!("{name} {}", it.value)).collect();
    if queue.is_leaf() {
        remarks.push(queue.ordering.to_string());
        remarks.extend(
            queue.user_limit_factor.value.map(|it| format!("one user {it}× the guarantee")),
        );
    }
    remarks.extend(queue.max_running_applications.value.map(|it| format!("{it} running")));
    remarks.extend(queue.template.as_ref().map(|_| "creates queues".into()));
    remarks.extend((queue.state.value == QueueState::Stopped).then(|| "stopped".into()));
    remarks.join("; ")
}

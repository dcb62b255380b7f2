//! `ryarn cluster`: a local cluster in the background, or this machine's part in a cluster of many.

use std::process::ExitCode;

use anyhow::{Result, bail};
use ryarn_client::{Size, Vcores};
use ryarn_common::token::{Secret, claims};
use ryarn_config::Ensemble;
use ryarn_process::home::{Home, read_line};
use serde_json::json;

use crate::Global;
use crate::local::{LocalCluster, Member, Shape};
use crate::machine::{Machine, setup};
use crate::output::{note, print_json, print_table};

/// Start, show or stop a cluster on this machine, or set up one of many machines
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ryarn cluster start --nodes 3
  ryarn run -n 6 -- sh -c 'echo $RYARN_NODE'
  ryarn cluster stop

  ryarn cluster init --address 10.0.0.1    # on the first of many machines; it prints a join token
  ryarn cluster join                       # on each of the others; it asks for that token

Its state is under RYARN_HOME (default: ~/.local/state/ryarn), and other commands find it there.")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Start it, and return once it takes jobs; with no flags, start what is not running, as it was
    Start {
        /// How many nodes [default: 1]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=256))]
        nodes: Option<u32>,
        /// Each node's CPU [default: all the machine's cores]
        #[arg(long, value_name = "CORES")]
        node_vcores: Option<Vcores>,
        /// Each node's memory [default: an equal share of 80% of the machine's]
        #[arg(long, value_name = "SIZE")]
        node_memory: Option<Size>,
        /// Keep the state in this ZooKeeper, and elect the active ResourceManager there
        #[arg(long, value_name = "HOST:PORT[,…][/PATH]")]
        zookeeper: Option<Ensemble>,
        /// How many ResourceManagers [default: 2 with --zookeeper, else 1]
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=5))]
        resourcemanagers: Option<u32>,
        /// Choose other ports than last time; the logs of earlier jobs are then out of reach
        #[arg(long)]
        new_ports: bool,
    },
    /// Show its address and its processes; with --json, its admin token too
    Status,
    /// End its processes and containers, and keep its state
    Stop,
    /// Set up and start the ResourceManager of a cluster of many machines, and print a join token
    Init(setup::Init),
    /// Make this machine a node of that cluster
    Join(setup::Join),
    /// Stop what init and join have set up here, and forget it; a ResourceManager's state is kept
    Leave,
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    if let Action::Join(args) = args.action {
        return setup::join(args, global).await.map(|()| ExitCode::SUCCESS);
    }
    // Its lock is for all of these.
    let (mut cluster, home) = (LocalCluster::open()?, Home::find()?);
    match (args.action, Machine::read(&home)?) {
        (Action::Init(args), _) => setup::init(args, global).await?,
        (Action::Join(_), _) => unreachable!("it takes the lock by itself"),
        (Action::Leave, None) => note("this machine is part of no cluster of many"),
        (Action::Leave, Some(machine)) => {
            machine.leave(&home).await?;
            note("this machine has left its cluster");
        }
        (
            Action::Start {
                nodes: None,
                node_vcores: None,
                node_memory: None,
                zookeeper: None,
                resourcemanagers: None,
                new_ports: false,
            },
            Some(mut machine),
        ) => {
            machine.start(&home).await?;
            show_machine(&machine, &home, global).await?;
        }
        (Action::Start { .. }, Some(_)) => bail!(
            "those flags are for a local cluster, and this machine is part of a cluster of many; run \
             `ryarn cluster leave`, or set RYARN_HOME to another folder"
        ),
        (Action::Status, Some(machine)) => show_machine(&machine, &home, global).await?,
        (Action::Stop, Some(machine)) => {
            machine.stop(&home).await?;
            note("this machine's daemons are stopped");
            if global.json {
                print_json(&json!({ "stopped": true }))?;
            }
        }
        (
            Action::Start {
                nodes,
                node_vcores,
                node_memory,
                zookeeper,
                resourcemanagers,
                new_ports,
            },
            None,
        ) => {
            let conf = global.conf_dir().map(std::path::absolute).transpose()?;
            let zookeeper = zookeeper.map(|it| it.to_string());
            let shape =
                Shape { nodes, node_vcores, node_memory, conf, zookeeper, resourcemanagers };
            cluster.start(shape, new_ports).await?;
            show(&cluster, global).await?;
        }
        (Action::Status, None) if cluster.is_started() => show(&cluster, global).await?,
        (Action::Status, None) => {
            bail!("no local cluster is running; start one with `ryarn cluster start`")
        }
        (Action::Stop, None) => {
            let was_started = cluster.is_started();
            cluster.stop().await?;
            note(if was_started {
                "the local cluster is stopped"
            } else {
                "no local cluster was running"
            });
            if global.json {
                print_json(&json!({ "stopped": was_started }))?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn show(cluster: &LocalCluster, global: &Global) -> Result<()> {
    let (members, active) = (cluster.members(), cluster.active().await);
    for ailment in cluster.ailments(active.as_deref()).await.unwrap_or_default() {
        note(format!("warning: {ailment}"));
    }
    show_members(&members, active, (cluster.address(), Some(cluster.token()?)), global)
}

async fn show_machine(machine: &Machine, home: &Home, global: &Global) -> Result<()> {
    if let Some((node, ryarn_nodemanager::Readiness::NotReady(cause))) =
        machine.probe_node(home).await
    {
        note(format!("warning: node {node} takes no work: {cause}"));
    }
    let manager = machine.resourcemanager.as_ref().map(|it| it.address.clone());
    let own =
        read_line(&Machine::token_file(home))?.and_then(|it| claims(&Secret::new(it))?.issue?.rm);
    let token = manager.as_ref().map(|_| read_line(&home.token_file())).transpose()?.flatten();
    show_members(&machine.members(home), manager.clone(), (manager.or(own), token), global)
}

fn show_members(
    members: &[Member],
    active: Option<String>,
    (rm, token): (Option<String>, Option<String>),
    global: &Global,
) -> Result<()> {
    let is_active = |it: &Member| it.role == "nodemanager" || Some(&it.address) == active.as_ref();
    if members.iter().any(|member| member.pid.is_none()) {
        note("some processes are not running; `ryarn cluster start` starts them again");
    }
    if global.json {
        let is_plain = token
            .as_ref()
            .and_then(|it| claims(&Secret::new(it)))
            .is_some_and(|it| it.authority.is_none());
        let web = active.as_deref().or(rm.as_deref().and_then(|it| it.split(',').next()));
        let process = |it: &Member| {
            Some(
                json!({ "role": it.role, "pid": it.pid?, "active": is_active(it), "address": it.address, "dns": it.dns, "log": it.log.to_string_lossy() }),
            )
        };
        return print_json(&json!({
            "rm": rm,
            "web": web.map(|it| format!("{}://{it}", if is_plain { "http" } else { "https" })),
            "dns": members.iter().find(|it| Some(&it.address) == active.as_ref()).or(members.first()).map(|it| &it.dns),
            "token": token,
            "processes": members.iter().filter_map(process).collect::<Vec<_>>(),
        }));
    }
    let row = |it: &Member| {
        let pid = it.pid.map_or("not running".into(), |pid| pid.to_string());
        let active = if it.pid.is_some() && is_active(it) { "yes" } else { "no" };
        let dns = it.dns.clone().unwrap_or_else(|| "-".into());
        [it.role.into(), it.address.clone(), dns, pid, active.into(), it.log.display().to_string()]
    };
    print_table(["ROLE", "ADDRESS", "DNS", "PID", "ACTIVE", "LOG"], members.iter().map(row))
}

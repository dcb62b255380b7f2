//! The `ryarn` binary: the daemons, the built-in masters and the command line.

mod commands;
mod configuration;
mod connect;
mod daemon;
mod global;
mod handover;
mod image;
mod job;
mod keytabs;
mod local;
mod machine;
#[cfg(test)]
mod manual_tests;
mod output;
mod paths;
mod readiness;
mod secret;
mod service;
mod signals;
mod target;
mod ticket;
mod ticket_check;
mod visit;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use global::Global;
use ryarn_client::json;
use ryarn_mapreduce::builtin as mapreduce;
use ryarn_service::checker;

/// Run jobs on a cluster, or run the cluster.
#[derive(Parser)]
#[command(
    name = "ryarn",
    version,
    after_help = "\
Examples:
  ryarn run -n 4 -- sh -c 'echo hello from task $RYARN_TASK_INDEX'
  ryarn cluster start --nodes 3
  ryarn application list

`ryarn COMMAND --help` has examples of each command. Hadoop's spellings work too, as in
`ryarn application -list`; `ryarn COMMAND -help` shows them."
)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: commands::Command,
}

/// The same with only `run`, since building the other commands' parsers takes longer than a task's start.
#[derive(Parser)]
#[command(name = "ryarn", version)]
struct RunCli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    command: commands::OnlyRun,
}

fn main() -> ExitCode {
    // What nodes start is told apart before the parser is built, which would cost each job time.
    let mut args = std::env::args_os().skip(1);
    match args.next().as_ref().and_then(|word| word.to_str()) {
        Some("keeper") => ryarn_nodemanager::keeper_main(args.collect()),
        Some(ryarn_common::HOLD_ALLOC) => loop {
            nix::unistd::pause();
        },
        Some(ryarn_hadoop::container::LAUNCHER) => ryarn_hadoop::container::main(),
        Some(ryarn_shell::MASTER) => {
            block_on(async { Ok(ryarn_shell::main().await.map(|()| ExitCode::SUCCESS)?) })
        }
        Some(ryarn_service::MASTER) => {
            block_on(async { Ok(ryarn_service::main().await.map(|()| ExitCode::SUCCESS)?) })
        }
        Some(handover::AWAIT_INPUT) => handover::await_input(args),
        Some(handover::GIVE_INPUT) => handover::give_input()
            .map_or_else(|it| output::report_failure(&it), |()| ExitCode::SUCCESS),
        Some(checker::REPLICA) => checker::replica_main(args.collect()),
        Some(checker::CHECKER) => block_on(async {
            Ok(checker::checker_main(args.collect()).await.map(|()| ExitCode::SUCCESS)?)
        }),
        Some(mapreduce::MASTER) => block_on(mapreduce::master()),
        Some(mapreduce::TASK) => block_on(mapreduce::task()),
        Some(mapreduce::CLUSTER) => block_on(commands::mapreduce::lend_cluster()),
        Some("run") => {
            let RunCli { global, command: commands::OnlyRun::Run(args) } = RunCli::parse();
            block_on(commands::Command::Run(args).run(&global, Cli::command))
        }
        _ => {
            if let Some(it) = ryarn_hadoop::cli::Launch::recognize(std::env::args_os().skip(1)) {
                return it
                    .run()
                    .map_or_else(|it| output::report_failure(&it), |()| ExitCode::SUCCESS);
            }
            if let Some(it) = ryarn_hadoop::cli::Invocation::recognize(std::env::args_os().skip(1))
            {
                return block_on(commands::yarn::run(it));
            }
            let Cli { global, command } =
                Cli::parse_from(commands::mapreduce::respell(std::env::args_os()));
            block_on(command.run(&global, Cli::command))
        }
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<ExitCode>>) -> ExitCode {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command);
        // A blocked read or write must not hold up the exit.
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| output::report_failure(&error))
}

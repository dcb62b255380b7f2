//! The subcommands, one file each. A file has an `Args` and a `run`.

mod application;
mod cluster;
mod config;
mod container;
mod doctor;
mod exec;
mod fetch;
mod forward;
mod hadoop;
mod leader;
mod login;
mod logs;
mod manual;
pub(crate) mod mapreduce;
mod node;
pub(crate) mod nodemanager;
mod pool;
mod queue;
pub(crate) mod resourcemanager;
mod rmadmin;
pub(crate) mod run;
mod schedule;
mod secret;
mod service;
mod simulate;
mod state;
mod submit;
#[cfg(test)]
mod surface;
pub(crate) mod token;
mod top;
mod ui;
mod usage;
mod volume;
pub(crate) mod yarn;

use std::process::ExitCode;

use anyhow::Result;

use crate::Global;

#[derive(clap::Subcommand)]
pub(crate) enum OnlyRun {
    Run(Box<run::Args>),
}

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    Run(Box<run::Args>),
    Mapreduce(Box<mapreduce::Args>),
    Submit(Box<submit::Args>),
    Schedule(schedule::Args),
    Service(service::Args),
    Volume(volume::Args),
    Secret(secret::Args),
    #[command(visible_alias = "app")]
    Application(application::Args),
    Container(container::Args),
    Logs(logs::Args),
    Fetch(fetch::Args),
    Exec(exec::Args),
    Forward(forward::Args),
    Node(node::Args),
    Pool(pool::Args),
    Queue(queue::Args),
    Ui(ui::Args),
    Top(top::Args),
    Usage(usage::Args),
    Doctor(doctor::Args),
    Cluster(cluster::Args),
    /// Check a configuration, or convert Hadoop's to ryarn.toml
    Config(config::Args),
    Rmadmin(rmadmin::Args),
    Token(token::Args),
    Login(login::Args),
    /// Forget the token of `ryarn login`
    Logout,
    Hadoop(hadoop::Args),
    Resourcemanager(resourcemanager::Args),
    Nodemanager(nodemanager::Args),
    Simulate(simulate::Args),
    Completions(manual::Completions),
    Man(manual::Man),
}

impl Command {
    /// `whole` builds the parser of the whole command line, which is too slow to do for each command.
    pub(crate) async fn run(
        self,
        global: &Global,
        whole: fn() -> clap::Command,
    ) -> Result<ExitCode> {
        match self {
            Self::Run(args) => run::run(*args, global).await,
            Self::Mapreduce(args) => mapreduce::run(*args, global).await,
            Self::Submit(args) => submit::run(*args, global).await,
            Self::Schedule(args) => schedule::run(args, global).await,
            Self::Service(args) => service::run(args, global).await,
            Self::Volume(args) => volume::run(args, global).await,
            Self::Secret(args) => secret::run(args, global).await,
            Self::Fetch(args) => fetch::run(args, global).await,
            Self::Exec(args) => exec::run(args, global).await,
            Self::Forward(args) => forward::run(args, global).await,
            Self::Application(args) => application::run(args, global).await,
            Self::Container(args) => container::run(args, global).await,
            Self::Logs(args) => logs::run(args, global).await,
            Self::Node(args) => node::run(args, global).await,
            Self::Pool(args) => pool::run(args, global).await,
            Self::Queue(args) => queue::run(args, global).await,
            Self::Ui(args) => ui::run(args, global).await,
            Self::Top(args) => top::run(args, global).await,
            Self::Usage(args) => usage::run(args, global).await,
            Self::Doctor(args) => doctor::run(args, global).await,
            Self::Cluster(args) => cluster::run(args, global).await,
            Self::Config(args) => config::run(args, global),
            Self::Rmadmin(args) => rmadmin::run(args, global).await,
            Self::Hadoop(args) => hadoop::run(args, global).await,
            Self::Login(args) => login::run(args, global).await,
            Self::Logout => login::logout(),
            Self::Token(args) => token::run(args, global).await,
            Self::Resourcemanager(args) => resourcemanager::run(args, global).await,
            Self::Nodemanager(args) => nodemanager::run(args, global).await,
            Self::Simulate(args) => simulate::run(args, global),
            Self::Completions(args) => args.run(whole()),
            Self::Man(args) => args.run(whole()),
        }
    }
}

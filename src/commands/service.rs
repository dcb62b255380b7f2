//! `ryarn service`: long-running services, and finding their replicas.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use ryarn_client::{Client, Constraint, ErrorKind, NameQuery};
use ryarn_common::LeftFolder;
use ryarn_service::Command;
use serde_json::json;

use crate::Global;
use crate::output::{note, print, print_json};
use crate::service::{
    NodeNames, Service, ServiceFile, describe_folder, print_replicas, print_services,
};

/// Run, update and find long-running services
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  cat >shop.toml <<'END'
  name = \"shop\"
  [components.web]
  command = \"python3 -m http.server --bind $RYARN_HOST $RYARN_PORT_HTTP\"
  replicas = 3
  memory = \"256M\"
  vcores = 0.25
  ports = [\"http\"]
  readiness = { http = \"/\", port = \"http\" }
  END
  ryarn service up shop.toml
  ryarn service lookup shop/web

A command that changes a service returns when it is stable. Ctrl-C ends only the waiting.")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
    /// Whose service it is [default: yours]
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// Return once a change is accepted, instead of once the service is stable
    #[arg(long, global = true)]
    detach: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Create a service, or update it a few replicas at a time; an update that fails is rolled back
    Up { file: PathBuf },
    /// Check a service file, without a cluster
    Check { file: PathBuf },
    /// Show every service, stopped ones too
    List,
    /// Show its replicas, and how one last failed
    Status { name: String },
    /// Change how many replicas a component has; one with a range follows CPU use from there
    Flex {
        name: String,
        component: String,
        #[arg(value_name = "N")]
        replicas: u32,
    },
    /// Let an update go on beyond its canaries
    Promote { name: String },
    /// Give up the update under way, or else undo the last one
    Rollback { name: String },
    /// End its replicas, and keep its definition
    Stop { name: String },
    /// Start a stopped service as it last was
    Start { name: String },
    /// Stop it, and forget it; its volumes stay
    Destroy {
        name: String,
        /// Delete its volumes too, with all their data
        #[arg(long)]
        volumes: bool,
    },
    /// List the replicas that are ready
    Lookup {
        /// [default: every service]
        #[arg(value_name = "NAME[/COMPONENT]")]
        name: Option<String>,
        /// Only those with such labels: tier=web, zone=a|b, track!=canary, ssd, !ssd
        #[arg(short = 'l', long, value_name = "EXPR", value_delimiter = ',')]
        selector: Vec<Constraint>,
        /// List them again whenever they change; with --json, one line each time
        #[arg(long)]
        watch: bool,
    },
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let user = args.user.as_deref();
    let find = async |name: &str| Service::find(&global.client()?, name, user).await;
    let command = async |name: &str, command| {
        let service = find(name).await?;
        service.command(command).await.map(|accepted| (service, Some(accepted)))
    };
    let mut known_folders = Vec::new();
    let (service, accepted) = match args.action {
        Action::Up { file } => {
            let file = ServiceFile::read(&file)?;
            if let Ok(service) = find(&file.definition.name).await {
                known_folders = service.holdings().await.folders;
            }
            Service::up(&global.client()?, file, user).await?
        }
        Action::Flex { name, component, replicas } => {
            let service = find(&name).await?;
            let accepted = service.flex(&component, replicas).await?;
            (service, Some(accepted))
        }
        Action::Promote { name } => command(&name, Command::Promote).await?,
        Action::Rollback { name } => command(&name, Command::Rollback).await?,
        Action::Start { name } => {
            let mut service = find(&name).await?;
            if service.report.running {
                note(format!("service {name} is running already"));
                return done(service.overview().await?.print(global.json));
            }
            service.start().await?;
            (service, None)
        }
        Action::Check { file } => return done(check(&ServiceFile::read(&file)?, global)),
        Action::List => return done(list(&global.client()?, user, global).await),
        Action::Status { name } => {
            return done(find(&name).await?.overview().await?.print(global.json));
        }
        Action::Stop { name } => {
            let mut service = find(&name).await?;
            service.stop().await?;
            note(format!(
                "service {name} is stopped; `ryarn service start {name}` starts it again"
            ));
            return done(if global.json {
                find(&name).await?.overview().await?.print(true)
            } else {
                Ok(())
            });
        }
        Action::Destroy { name, volumes } => {
            destroy(&global.client()?, &name, user, volumes).await?;
            return done(if global.json {
                print_json(&json!({ "destroyed": name }))
            } else {
                Ok(())
            });
        }
        Action::Lookup { name, selector, watch } => {
            let mut query = name.as_deref().map_or_else(NameQuery::default, NameQuery::of);
            (query.user, query.selector) = (args.user.clone(), selector);
            if let Some(names) = NodeNames::find().filter(|_| global.rm.is_none()) {
                return done(lookup_on_node(&names, query, watch, global).await);
            }
            return done(lookup(&global.client()?, query, watch, global).await);
        }
    };
    let outcome = if args.detach { Ok(()) } else { service.settle(accepted).await };
    let folders = service.holdings().await.folders;
    let is_new = |it: &&LeftFolder| known_folders.iter().all(|known| known.path != it.path);
    folders.iter().filter(is_new).for_each(|it| note(describe_folder(it)));
    if global.json {
        let name = &service.report.name;
        find(name).await?.overview().await?.print(true)?;
    }
    done(outcome)
}

fn done(outcome: Result<()>) -> Result<ExitCode> {
    outcome.map(|()| ExitCode::SUCCESS)
}

async fn destroy(
    client: &Client,
    name: &str,
    user: Option<&str>,
    with_volumes: bool,
) -> Result<()> {
    let is_gone = |error: &anyhow::Error| {
        error.downcast_ref().map(ryarn_client::Error::kind) == Some(ErrorKind::NotFound)
    };
    let mut service = match Service::find(client, name, user).await {
        Err(error) if with_volumes && is_gone(&error) => {
            let removed = Service::remove_volumes(client, name, user).await?;
            super::volume::note_removed(&removed);
            return if removed.is_empty() { Err(error) } else { Ok(()) };
        }
        service => service?,
    };
    service.destroy().await?;
    note(format!("service {name} is destroyed"));
    if with_volumes {
        super::volume::note_removed(&Service::remove_volumes(client, name, user).await?);
    } else if let count @ 1.. = service.holdings().await.volumes.len() {
        note(format!("its {count} volume(s) stay; `ryarn volume remove {name}` deletes them"));
    }
    Ok(())
}

fn check(file: &ServiceFile, global: &Global) -> Result<()> {
    let definition = &file.definition;
    let components = definition.components.iter();
    if global.json {
        let components = components.map(|(name, it)| {
            let size = &it.template.shape.resources;
            json!({
                "name": name.rsplit('/').next(),
                "alloc": name.contains('/'),
                "desired": it.replicas,
                "memoryMB": size.memory.mib(),
                "vCores": size.vcores.as_f64(),
                "ports": it.template.launch.ports,
            })
        });
        let components: Vec<_> = components.collect();
        return print_json(&json!({ "name": definition.name, "components": components }));
    }
    let lines = components.map(|(name, it)| match &it.template.inside {
        Some(alloc) => format!("\n  {name}: {} in {alloc}", it.replicas),
        None => format!("\n  {name}: {} of {}", it.replicas, it.template.shape.resources),
    });
    print(format!("service {} is valid{}", definition.name, lines.collect::<String>()))
}

async fn list(client: &Client, user: Option<&str>, global: &Global) -> Result<()> {
    let mut overviews = Vec::new();
    for report in client.services().await? {
        if user.is_none_or(|user| user == report.user) {
            overviews.push(Service::published(client, report).await?);
        }
    }
    print_services(&overviews, global.json)
}

async fn lookup(client: &Client, query: NameQuery, watch: bool, global: &Global) -> Result<()> {
    if watch {
        let mut watch = client.watch_names(query);
        loop {
            print_replicas(&watch.next().await?, global.json, true)?;
        }
    }
    let replicas = client.lookup(&query).await?;
    if let (true, Some(name), Some(component)) =
        (replicas.is_empty(), &query.service, &query.component)
    {
        let report = client.service(name, query.user.as_deref()).await?;
        Service::published(client, report).await?.require_component(component)?;
    }
    print_replicas(&replicas, global.json, false)
}

async fn lookup_on_node(
    names: &NodeNames,
    query: NameQuery,
    watch: bool,
    global: &Global,
) -> Result<()> {
    let mut replicas = names.lookup(&query)?;
    loop {
        print_replicas(&replicas, global.json, watch)?;
        if !watch {
            return Ok(());
        }
        replicas = names.changed(&query, &replicas).await?;
    }
}

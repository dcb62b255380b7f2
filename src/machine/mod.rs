//! This machine's part in a cluster of many: the daemons that `cluster init` and `cluster join` have
//! set up, in `machine.json` under `RYARN_HOME`.

pub(crate) mod setup;
pub(crate) mod tokens;

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ryarn_common::token::Secret;
use ryarn_config::Config;
use ryarn_nodemanager::{Readiness, probe_node};
use ryarn_process::home::{self, Home};
use serde::{Deserialize, Serialize};

use crate::local::Member;
use crate::local::process::{Process, end_all, end_nodes};
use crate::paths::default_work_dir;

const VERSION: u32 = 1;
const FILE: &str = "machine.json";
pub(crate) const MANAGER: &str = "resourcemanager";
const NODE: &str = "nodemanager";
/// What a node logs once it has been let in.
const HAS_JOINED: &str = "registered with the ResourceManager";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Machine {
    version: u32,
    pub(crate) resourcemanager: Option<Daemon>,
    pub(crate) node: Option<Daemon>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Daemon {
    pub(crate) address: String,
    /// A node's ResourceManagers, if it was told others than its token names.
    pub(crate) rm: Option<String>,
    conf: Option<PathBuf>,
    /// `None` if something else, such as systemd, starts it.
    process: Option<Process>,
}

impl Daemon {
    fn running(&self) -> Option<Process> {
        self.process.filter(|it| it.is_running())
    }

    fn config(&self) -> Option<Config> {
        crate::configuration::load(self.conf.as_deref()?).ok()
    }
}

fn log(home: &Home, role: &str) -> PathBuf {
    home.join(format!("{role}.log"))
}

impl Machine {
    /// `None` if it is part of no such cluster.
    pub(crate) fn read(home: &Home) -> Result<Option<Self>> {
        let path = home.join(FILE);
        let machine = home::read_line(&path)?.map(|text| Self::decode(&text)).transpose();
        machine.with_context(|| format!("cannot read {}", path.display()))
    }

    fn decode(text: &str) -> Result<Self> {
        let damaged = "it is damaged; remove it, and run `ryarn cluster init` or `join` again";
        let value: serde_json::Value = serde_json::from_str(text).context(damaged)?;
        ensure!(
            value["version"].as_u64() <= Some(VERSION.into()),
            "it is newer than this ryarn; upgrade ryarn"
        );
        serde_json::from_value(value).context(damaged)
    }

    fn write(&mut self, home: &Home) -> Result<()> {
        self.version = VERSION;
        home::write_private(&home.join(FILE), serde_json::to_string_pretty(self)?)
    }

    fn write_or_remove(&mut self, home: &Home) -> Result<()> {
        if self.resourcemanager.is_some() || self.node.is_some() {
            return self.write(home);
        }
        let _ = std::fs::remove_file(home.join(FILE));
        Ok(())
    }

    /// Holds the node's own token.
    pub(crate) fn token_file(home: &Home) -> PathBuf {
        home.join("machine-token")
    }

    /// The configuration that its daemons are started with.
    pub(crate) fn conf_dir(&self) -> Option<PathBuf> {
        self.resourcemanager.iter().chain(&self.node).find_map(|it| it.conf.clone())
    }

    fn daemon(&mut self, role: &str) -> &mut Option<Daemon> {
        if role == MANAGER { &mut self.resourcemanager } else { &mut self.node }
    }

    pub(crate) fn members(&self, home: &Home) -> Vec<Member> {
        let member = |(role, daemon): (&'static str, &Option<Daemon>)| {
            let daemon = daemon.as_ref()?;
            let (address, pid) = (daemon.address.clone(), daemon.running().map(|it| it.pid));
            let config = daemon.config().filter(|_| role == MANAGER);
            let dns = config.and_then(|it| it.resourcemanager.dns_address);
            Some(Member { role, address, dns, pid, log: log(home, role) })
        };
        [(MANAGER, &self.resourcemanager), (NODE, &self.node)]
            .into_iter()
            .filter_map(member)
            .collect()
    }

    /// What its node says of itself, if it has one.
    pub(crate) async fn probe_node(&self, home: &Home) -> Option<(&str, Readiness)> {
        let address = &self.node.as_ref()?.address;
        let token = home::read_line(&Self::token_file(home)).ok()??;
        Some((address, probe_node(address, &Secret::new(token)).await))
    }

    /// Starts whichever of its daemons do not run.
    pub(crate) async fn start(&mut self, home: &Home) -> Result<()> {
        let started = self.start_one(home, MANAGER).await;
        // One that waits for ZooKeeper needs no operator, so neither must its node.
        if started.is_err() && self.resourcemanager.as_ref().and_then(Daemon::running).is_none() {
            return started;
        }
        started.and(self.start_one(home, NODE).await)
    }

    async fn start_one(&mut self, home: &Home, role: &str) -> Result<()> {
        let Some(daemon) = self.daemon(role).as_ref().filter(|it| it.running().is_none()) else {
            return Ok(());
        };
        let mut args: Vec<OsString> = vec![role.into()];
        args.extend(daemon.conf.iter().flat_map(|conf| ["--conf".into(), conf.into()]));
        // The daemon reads its address from the file.
        self.write(home)?;
        let starting = Process::spawn(&args, &log(home, role), None)?;
        self.daemon(role).iter_mut().for_each(|it| it.process = Some(starting.process));
        self.write(home)?;
        let started = match role {
            MANAGER => starting.until_listening().await,
            _ => starting.until_it_says(HAS_JOINED).await,
        };
        started.with_context(|| format!("the {role} did not start"))
    }

    /// Ends the node with its containers, and then the ResourceManager.
    pub(crate) async fn stop(&self, home: &Home) -> Result<()> {
        if let Some(node) = &self.node {
            let running = node.running().map(|it| (it, node.address.clone()));
            let token = home::read_line(&Self::token_file(home)).ok().flatten();
            end_nodes(running.into_iter().collect(), token).await;
            let port = node.address.rsplit(':').next().unwrap_or_default();
            let config = node.config().unwrap_or_default().nodemanager;
            let first = config.work_dir.unwrap_or(default_work_dir(home, port));
            for folder in [first].iter().chain(&config.spill_dirs) {
                ryarn_nodemanager::clean_up(folder).await?;
            }
        }
        end_all(self.resourcemanager.iter().filter_map(Daemon::running).collect()).await;
        Ok(())
    }

    /// The ResourceManager's state stays, and `cluster init` takes it up again.
    pub(crate) async fn leave(self, home: &Home) -> Result<()> {
        self.stop(home).await?;
        let _ = std::fs::remove_file(Self::token_file(home));
        Ok(std::fs::remove_file(home.join(FILE))?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_opens_and_a_newer_one_is_refused() {
        let stored = r#"{"version":1,"resourcemanager":null,"node":{"address":"10.0.0.2:8041",
            "rm":null,"conf":"/etc/ryarn","process":{"pid":7,"started":8,"boot":9}}}"#;
        assert_eq!(Machine::decode(stored).unwrap().node.unwrap().address, "10.0.0.2:8041");
        assert!(Machine::decode(r#"{"version":2}"#).unwrap_err().to_string().contains("upgrade"));
    }
}

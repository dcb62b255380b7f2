//! The checks of this machine: its configuration, cgroups, disks, node and ports.

use std::io::ErrorKind;
use std::net::{TcpListener, ToSocketAddrs};
use std::path::Path;

use ryarn_client::{Isolation, Size, gib};
use ryarn_config::Config;
use ryarn_nodemanager::{NodeManager, NodeOptions, Readiness};
use ryarn_process::home::Home;
use ryarn_process::supervisor::Stop;
use ryarn_resourcemanager::disk_fault;

use super::findings::Findings;
use super::findings::Verdict::{self, Failed, Warning};
use crate::configuration;
use crate::machine::Machine;
use crate::paths::default_state_dir;

const ENOUGH_DISK: Size = gib(1);

impl Findings {
    pub(super) fn configuration(&mut self, folder: Option<&Path>) -> Option<Config> {
        let config = folder
            .map_or_else(|| Ok(Config::default()), configuration::load)
            .inspect_err(|error| self.add("configuration", Failed, format!("{error:#}")))
            .ok()?;
        config.exposure().into_iter().for_each(|it| self.add("configuration", Failed, it));
        let findings = config.brief_findings();
        findings.iter().for_each(|finding| self.add("configuration", Warning, finding));
        if findings.is_empty() {
            let source = folder.map(|it| format!("{} is valid", it.display()));
            self.add(
                "configuration",
                Verdict::Ok,
                source.unwrap_or("none is named, so the defaults hold".into()),
            );
        }
        Some(config)
    }

    /// Starts a real node, which meets no ResourceManager, and stops it again.
    pub(super) async fn cgroups(&mut self, config: &Config) {
        let probe = async {
            let folder = tempfile::Builder::new().prefix("ryarn-doctor-").tempdir()?;
            let mut settings = config.nodemanager.clone();
            settings.health_scripts.clear();
            let node = NodeManager::start(NodeOptions {
                config: settings,
                reclamation: config.reclamation.clone(),
                address: "127.0.0.1:0".into(),
                work_dirs: vec![folder.path().join("node")],
                rm: vec!["127.0.0.1:0".into()],
                token: Default::default(),
                private_dir: Some(folder.path().into()),
                ordinal: 0,
            });
            let (node, stop) = (node.await?, Stop::new());
            let found = (node.info().clone(), node.gpu_warnings());
            stop.cancel();
            node.run(stop).await.map(|()| found)
        };
        match probe.await {
            Err(error) => {
                self.add("cgroups", Failed, format!("no node could start here: {error:#}"))
            }
            Ok((info, of_gpus)) => {
                if info.isolation != Isolation::None {
                    self.add(
                        "cgroups",
                        Verdict::Ok,
                        format!("a node here enforces limits with {}", info.isolation),
                    );
                }
                let others = info.warnings.iter().filter(|it| !of_gpus.contains(it));
                others.for_each(|warning| self.add("cgroups", Warning, warning));
                match info.capacity.get(ryarn_client::Resources::GPU) {
                    0 => {}
                    count => self.add("gpus", Verdict::Ok, format!("a node here offers {count}")),
                }
                of_gpus.iter().for_each(|warning| self.add("gpus", Warning, warning));
            }
        }
    }

    pub(super) fn disks(&mut self, config: &Config, home: &Home) {
        self.disk("RYARN_HOME", &home.join(""));
        // It may be a mount of its own.
        let usual_state_dir = Some(default_state_dir(home)).filter(|it| it.exists());
        let state_dir = config.resourcemanager.state_dir.clone().or(usual_state_dir);
        state_dir.iter().for_each(|it| self.disk("state_dir", it));
        config.nodemanager.work_dir.iter().for_each(|it| self.disk("work_dir", it));
        config.nodemanager.spill_dirs.iter().for_each(|it| self.disk("spill_dirs", it));
    }

    fn disk(&mut self, what: &str, folder: &Path) {
        let (existing, shown) =
            (folder.ancestors().find(|it| it.exists()).unwrap_or(folder), folder.display());
        let free = nix::sys::statvfs::statvfs(existing)
            .map_or(0, |it| it.blocks_available().saturating_mul(it.fragment_size()));
        let (verdict, found) = match (disk_fault(existing), Size::from_bytes(free)) {
            _ if !existing.is_dir() => (
                Failed,
                format!("cannot be made, as {} is a file; name another folder", existing.display()),
            ),
            (Some(fault), _) => (Failed, fault),
            (None, free) if free < ENOUGH_DISK => {
                (Warning, format!("has only {free} free; make room, or name another folder"))
            }
            (None, free) => (Verdict::Ok, format!("has {free} free")),
        };
        self.add("disks", verdict, format!("{shown} ({what}) {found}"));
    }

    pub(super) async fn own_node(&mut self, machine: &Machine, home: &Home) {
        let Some((node, readiness)) = machine.probe_node(home).await else { return };
        let (verdict, found) = match readiness {
            Readiness::Ready => (Verdict::Ok, "is ready".into()),
            Readiness::NotReady(cause) => (Failed, format!("takes no work: {cause}")),
            Readiness::Unreachable(cause) => {
                (Warning, format!("does not answer: {cause}; `ryarn cluster start` starts it"))
            }
        };
        self.add("nodes", verdict, format!("this machine's node, {node}, {found}"));
    }

    /// `ours` are the addresses at which the cluster's daemons are known to be.
    pub(super) fn port(&mut self, address: &str, ours: &[String]) {
        // A name may stand for an address that the cluster has given as a number.
        let mut numbers = address.to_socket_addrs().into_iter().flatten();
        let is_ours =
            ours.iter().any(|it| it == address) || numbers.any(|it| ours.contains(&it.to_string()));
        let (verdict, found) = match TcpListener::bind(address).map_err(|it| (it.kind(), it)) {
            _ if is_ours => (Verdict::Ok, "is served by this cluster".into()),
            Ok(_) => (Verdict::Ok, "is free".into()),
            Err((ErrorKind::AddrNotAvailable, _)) => (Verdict::Ok, "is another machine's".into()),
            Err((ErrorKind::AddrInUse, _)) => (Failed, "is in use, and not by a daemon of this cluster that answers; `ss -ltnp` shows by what".to_owned()),
            Err((_, error)) => (Failed, format!("cannot be listened on: {error}; correct the address")),
        };
        self.add("ports", verdict, format!("{address} {found}"));
    }
}

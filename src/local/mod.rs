//! The local cluster: daemons in the background on this machine, with their state under `RYARN_HOME`.

pub(crate) mod process;
mod record;

use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use process::Process;
pub(crate) use record::Shape;
use record::{Daemon, DaemonId, Record};
use ryarn_client::{Client, ManagerState, NodeReport, NodeState, Size};
use ryarn_config::Ensemble;
use ryarn_process::home::{self, Home};

use crate::configuration;
use crate::paths::{ADMIN_TOKEN_FILE, NODE_TOKEN_FILE, default_state_dir};

const STATUS_TIMEOUT: Duration = Duration::from_secs(2);
const JOIN_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct LocalCluster {
    home: Home,
    record: Option<Record>,
    /// Two commands must not start or stop the same cluster at once.
    _lock: File,
}

/// A daemon of the local cluster.
pub(crate) struct Member {
    pub(crate) role: &'static str,
    pub(crate) address: String,
    /// Where a ResourceManager answers DNS queries.
    pub(crate) dns: Option<String>,
    /// `None` unless it runs.
    pub(crate) pid: Option<u32>,
    pub(crate) log: PathBuf,
}

/// Waits until `ready` is content with the connected nodes.
pub(crate) async fn await_nodes(
    client: &Client,
    pause: Duration,
    mut ready: impl FnMut(&[NodeReport]) -> Result<bool>,
) -> Result<()> {
    let began = Instant::now();
    loop {
        let mut nodes = client.nodes().await?;
        nodes.retain(|node| node.connected);
        if ready(&nodes)? {
            return Ok(());
        }
        if began.elapsed() > JOIN_TIMEOUT {
            bail!(
                "a node did not join within {} s; `ryarn cluster status` names its log",
                JOIN_TIMEOUT.as_secs()
            );
        }
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
    }
}

/// Unless it is given a path, each home has one of its own, so that clusters can share servers.
pub(crate) fn with_own_path(home: &Home, zookeeper: &str) -> Result<String> {
    let mut ensemble: Ensemble = zookeeper.parse()?;
    if ensemble.path.is_none() {
        let file = home.join("cluster/znode");
        if !file.exists() {
            home::write_private(&file, format!("/ryarn/local-{:016x}", fastrand::u64(..)))?;
        }
        ensemble.path = home::read_line(&file)?;
    }
    Ok(ensemble.to_string())
}

impl LocalCluster {
    pub(crate) fn open() -> Result<Self> {
        let home = Home::find()?;
        home::create_private_dir(&home.join("cluster"))
            .context("set RYARN_HOME to a folder that you can write")?;
        let path = home.join("cluster/lock");
        let lock = File::create(&path).and_then(|file| file.lock().map(|()| file));
        let lock = lock.with_context(|| format!("cannot lock {}", path.display()))?;
        Ok(Self { record: Record::read(&home)?, home, _lock: lock })
    }

    /// The ResourceManagers first. Empty if no cluster was ever started here.
    pub(crate) fn members(&self) -> Vec<Member> {
        let daemons = self.record.iter().flat_map(Record::daemons);
        let member = |(which, daemon): (DaemonId, &Daemon)| Member {
            role: which.role(),
            address: daemon.address(),
            dns: daemon.dns_address(),
            pid: daemon.running().map(|process| process.pid),
            log: self.log(which),
        };
        daemons.map(member).collect()
    }

    /// What `--rm` takes.
    pub(crate) fn address(&self) -> Option<String> {
        self.record.as_ref().map(Record::address)
    }

    /// The address of the ResourceManager that leads, if one does.
    pub(crate) async fn active(&self) -> Option<String> {
        let record = self.record.as_ref()?;
        if record.shape.zookeeper.is_none() {
            return Some(record.address());
        }
        let client = Client::new(&record.address(), &self.token().ok()?).ok()?;
        let mut managers = client.resourcemanagers().await.ok()?.into_iter();
        managers.find(|it| it.state == ManagerState::Active).map(|it| it.address)
    }

    /// What needs an operator, if the active ResourceManager says so at once.
    pub(crate) async fn ailments(&self, active: Option<&str>) -> Option<Vec<String>> {
        let runs = |it: &Member| Some(it.address.as_str()) == active && it.pid.is_some();
        let active = self.members().into_iter().find(runs)?;
        let client = Client::new(&active.address, &self.token().ok()?).ok()?;
        let ask = async { tokio::try_join!(client.nodes(), client.damaged_records()) };
        let (nodes, damaged) = tokio::time::timeout(STATUS_TIMEOUT, ask).await.ok()?.ok()?;
        let sick = nodes.iter().filter(|node| node.state == NodeState::Unhealthy);
        let sick = sick
            .filter_map(|it| Some(format!("node {} is unhealthy: {}", it.id, it.notes.first()?)));
        let damaged = (!damaged.is_empty()).then(|| {
            format!(
                "{} damaged record(s) are set aside; see `ryarn rmadmin damaged`",
                damaged.len()
            )
        });
        Some(sick.chain(damaged).collect())
    }

    pub(crate) fn is_started(&self) -> bool {
        self.home.address_file().exists()
    }

    pub(crate) fn token(&self) -> Result<String> {
        let path = default_state_dir(&self.home).join(ADMIN_TOKEN_FILE);
        home::read_line(&path)?
            .with_context(|| format!("{} is missing; restart the cluster", path.display()))
    }

    /// Starts whichever daemons do not run, and returns once the cluster takes jobs.
    pub(crate) async fn start(&mut self, asked: Shape, new_ports: bool) -> Result<()> {
        let was_running = self.members().iter().any(|member| member.pid.is_some());
        if was_running && new_ports {
            bail!("a cluster that runs cannot change its ports; run `ryarn cluster stop` first");
        }
        let shape = match &self.record {
            Some(record) if was_running => record.shape.grown_to(asked)?,
            Some(record) if record.shape.is_left_alone_by(&asked) => record.shape.clone(),
            Some(_) | None => asked,
        };
        let config =
            shape.conf.as_deref().map(configuration::load).transpose()?.unwrap_or_default();
        config
            .brief_findings()
            .iter()
            .for_each(|warning| crate::output::note(format!("warning: {warning}")));
        if let Some(address) = &config.resourcemanager.address {
            crate::output::note(format!(
                "the local cluster does not listen on the configuration's address, {address}; \
                 leave out --conf and RYARN_CONF_DIR to reach it"
            ));
        }
        if config.resourcemanager.zookeeper.is_some() && shape.zookeeper.is_none() {
            crate::output::note(
                "the local cluster does not use the configuration's ZooKeeper, where another \
                 cluster may live; name one with --zookeeper",
            );
        }
        let dropped = self.record.as_ref().map(|it| it.shape.flags_missing_in(&shape).join(", "));
        if let Some(flags) = dropped.filter(|it| !it.is_empty()) {
            crate::output::note(format!(
                "new flags replace all of last time's, so this cluster starts without {flags}"
            ));
        }
        if self.record.as_ref().is_some_and(|it| it.shape.zookeeper != shape.zookeeper) {
            crate::output::note(
                "--zookeeper is not as last time, and applications and tokens do not move with it \
                 unless `ryarn rmadmin export` and `import` have moved them",
            );
        }
        let (machine_memory, _) = ryarn_nodemanager::machine_size();
        let equal_share = Size::from_bytes(
            (machine_memory.bytes() / 5 * 4 / u64::from(shape.nodes())) & !0xf_ffff,
        );
        let memory = shape.node_memory.or(config.nodemanager.memory).unwrap_or(equal_share);
        let was_started = self.is_started();
        if !was_running && (new_ports || self.record.as_ref().is_some_and(|it| it.shape != shape)) {
            // Nodes that were killed may have left containers, which no new node would adopt.
            self.stop().await?;
        }
        let earlier = self.record.take().filter(|_| !new_ports);
        self.record = Some(Record::plan(earlier, shape)?);
        let started = self.start_daemons(memory).await;
        if started.is_err() && !was_running && !was_started {
            // The failure to start is the news; a failure to tidy up would only hide it.
            let _ = self.stop().await;
        }
        started
    }

    async fn start_daemons(&mut self, memory: Size) -> Result<()> {
        let record = self.record.clone().context("it was just planned")?;
        let (rm, state_dir) = (record.address(), default_state_dir(&self.home));
        let zookeeper = record.shape.zookeeper.as_deref().map(|it| with_own_path(&self.home, it));
        let zookeeper = zookeeper.transpose()?.unwrap_or_else(|| "none".into());
        for (which, daemon) in record.daemons().filter(|(_, daemon)| daemon.running().is_none()) {
            let mut args: Vec<OsString> = vec![which.role().into()];
            let mut option = |name: &str, value: OsString| args.extend([name.into(), value]);
            option("--listen", daemon.address().into());
            record.shape.conf.iter().for_each(|conf| option("--conf", conf.into()));
            if let DaemonId::Manager(_) = which {
                option("--state-dir", state_dir.clone().into());
                option("--uploads", state_dir.join("uploads").into());
                option("--zookeeper", zookeeper.clone().into());
                daemon.dns_address().into_iter().for_each(|it| option("--dns", it.into()));
                option("--web-listen", ryarn_resourcemanager::web::NO_ADDRESS.into());
            } else {
                option("--rm", rm.clone().into());
                if let DaemonId::Node(ordinal @ 1..) = which {
                    option("--ordinal", ordinal.to_string().into());
                }
                option("--work-dir", self.work_dir(which).into());
                option("--token-file", state_dir.join(NODE_TOKEN_FILE).into());
                option("--memory", format!("{}B", memory.bytes()).into());
                record
                    .shape
                    .node_vcores
                    .iter()
                    .for_each(|it| option("--vcores", it.to_string().into()));
            }
            daemon.check_port()?;
            let starting =
                Process::spawn(&args, &self.log(which), Some(crate::daemon::own_user()))?;
            let record = self.record.as_mut().context("it was just planned")?;
            record.daemon_mut(which).process = Some(starting.process);
            record.write(&self.home)?;
            starting
                .until_listening()
                .await
                .with_context(|| format!("the {} did not start", args[0].display()))?;
        }
        let client = Client::new(&rm, &self.token()?)?;
        await_nodes(&client, Duration::from_millis(2), |nodes| {
            let members = self.members();
            if let Some(member) = members.iter().find(|member| member.pid.is_none()) {
                bail!("the {} ended; {} says why", member.role, member.log.display());
            }
            let has_joined =
                |it: &Daemon| nodes.iter().any(|node| node.id.as_str() == it.address());
            Ok(record.nodes.iter().all(has_joined))
        })
        .await?;
        if self.home.login_file().exists() {
            crate::output::note("commands now use this cluster, and not that of your login");
        }
        if self.home.later_login_file().exists() {
            std::fs::remove_file(self.home.later_login_file())?;
        }
        home::write_private(&self.home.address_file(), &rm)
    }

    /// Ends the nodes with their containers, and then the ResourceManagers, which hear of that.
    pub(crate) async fn stop(&mut self) -> Result<()> {
        if let Some(record) = &self.record {
            let nodes = record.nodes.iter().filter_map(|it| Some((it.running()?, it.address())));
            process::end_nodes(nodes.collect(), self.token().ok()).await;
            for which in (0..record.nodes.len()).map(DaemonId::Node) {
                // A node that was killed has left its keeper and containers running.
                ryarn_nodemanager::clean_up(&self.work_dir(which)).await?;
            }
            process::end_all(record.managers().filter_map(Daemon::running).collect()).await;
        }
        if self.is_started() {
            std::fs::remove_file(self.home.address_file())?;
        }
        Ok(())
    }

    fn work_dir(&self, which: DaemonId) -> PathBuf {
        self.home.join("cluster").join(which.name())
    }

    fn log(&self, which: DaemonId) -> PathBuf {
        self.work_dir(which).with_extension("log")
    }
}

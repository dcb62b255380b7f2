//! `cluster/cluster.json`: the local cluster's shape, ports and processes.

use std::net::{TcpListener, UdpSocket};
use std::ops::RangeInclusive;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use ryarn_client::{Size, Vcores};
use ryarn_process::home::{self, Home};
use serde::{Deserialize, Serialize};

use super::process::Process;

const VERSION: u32 = 1;
const FILE: &str = "cluster/cluster.json";
/// Below the range that the kernel gives to outgoing connections, so that none of those takes a
/// daemon's port while it is down.
const DEFAULT_PORTS: RangeInclusive<u16> = 10_000..=31_999;
const PORTS: &str = "RYARN_LOCAL_PORTS";

/// What the flags of `cluster start` said.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub(crate) nodes: Option<u32>,
    pub(crate) node_vcores: Option<Vcores>,
    pub(crate) node_memory: Option<Size>,
    pub(crate) conf: Option<PathBuf>,
    pub(crate) zookeeper: Option<String>,
    pub(crate) resourcemanagers: Option<u32>,
}

/// Which daemon, counted from 0.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum DaemonId {
    Manager(usize),
    Node(usize),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Record {
    version: u32,
    pub(super) shape: Shape,
    resourcemanager: Daemon,
    #[serde(default)]
    more_resourcemanagers: Vec<Daemon>,
    pub(super) nodes: Vec<Daemon>,
    /// The further nodes of an earlier, larger shape. Their logs are known by their ports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    spare_nodes: Vec<Daemon>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Daemon {
    port: u16,
    /// A ResourceManager's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    dns_port: Option<u16>,
    pub(super) process: Option<Process>,
}

impl Shape {
    pub(super) fn nodes(&self) -> u32 {
        self.nodes.unwrap_or(1)
    }

    fn resourcemanagers(&self) -> u32 {
        self.resourcemanagers.unwrap_or(if self.zookeeper.is_some() { 2 } else { 1 })
    }

    /// Whether `asked` says nothing new. `RYARN_CONF_DIR` may repeat the folder without a flag.
    pub(super) fn is_left_alone_by(&self, asked: &Self) -> bool {
        let conf = asked.conf.as_ref().and(self.conf.clone());
        *asked == Self { conf, ..Self::default() }
    }

    /// The flags that this has, and that `asked` leaves out.
    pub(super) fn flags_missing_in(&self, asked: &Self) -> Vec<&'static str> {
        let flags = [
            ("--nodes", self.nodes.is_some() && asked.nodes.is_none()),
            ("--node-vcores", self.node_vcores.is_some() && asked.node_vcores.is_none()),
            ("--node-memory", self.node_memory.is_some() && asked.node_memory.is_none()),
            ("--conf", self.conf.is_some() && asked.conf.is_none()),
        ];
        flags.into_iter().filter(|it| it.1).map(|it| it.0).collect()
    }

    /// A cluster that runs can gain daemons, and change in no other way.
    pub(super) fn grown_to(&self, asked: Self) -> Result<Self> {
        let resourcemanagers = asked.resourcemanagers.or(self.resourcemanagers);
        let grown = Self { nodes: asked.nodes.or(self.nodes), resourcemanagers, ..self.clone() };
        let wanted = Self {
            nodes: grown.nodes,
            node_vcores: asked.node_vcores.or(self.node_vcores),
            node_memory: asked.node_memory.or(self.node_memory),
            conf: asked.conf.or(self.conf.clone()),
            zookeeper: asked.zookeeper.or(self.zookeeper.clone()),
            resourcemanagers,
        };
        let shrinks =
            grown.nodes() < self.nodes() || grown.resourcemanagers() < self.resourcemanagers();
        if wanted != grown || shrinks {
            bail!(
                "the local cluster is running with other settings; run `ryarn cluster stop` first"
            );
        }
        Ok(grown)
    }
}

fn allowed_ports() -> Result<RangeInclusive<u16>> {
    let Some(text) = home::env_var(PORTS) else { return Ok(DEFAULT_PORTS) };
    let port = |text: &str| text.trim().parse().ok().filter(|port| *port > 0);
    let range = text.split_once('-').and_then(|(first, last)| Some(port(first)?..=port(last)?));
    range.filter(|it| !it.is_empty()).with_context(|| {
        format!("{PORTS} is `{text}`, which is no range of ports; give one such as 20000-20099")
    })
}

impl Daemon {
    fn on_free_port(taken: &[u16]) -> Result<Self> {
        let allowed = allowed_ports()?;
        let ports = allowed.clone().cycle().skip(fastrand::usize(..allowed.len()));
        let ports = ports.take(allowed.len()).filter(|port| !taken.contains(port));
        let free = ports
            .map(|port| Self { port, dns_port: None, process: None })
            .find(|it| it.check_port().is_ok() && UdpSocket::bind(it.address()).is_ok());
        free.with_context(|| {
            let (first, last) = allowed.into_inner();
            format!(
                "too few of the ports {first}-{last} on 127.0.0.1 are free; allow more with \
                 {PORTS}, and check that loopback is up"
            )
        })
    }

    pub(super) fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub(super) fn dns_address(&self) -> Option<String> {
        self.dns_port.map(|port| format!("127.0.0.1:{port}"))
    }

    pub(super) fn running(&self) -> Option<Process> {
        self.process.filter(|process| process.is_running())
    }

    pub(super) fn check_port(&self) -> Result<()> {
        [self.port].into_iter().chain(self.dns_port).try_for_each(|port| {
            TcpListener::bind(("127.0.0.1", port)).map(drop).with_context(|| {
                format!(
                    "the cluster's port {port} is in use; stop the program that has it, or run \
                     `ryarn cluster stop` and `ryarn cluster start --new-ports`"
                )
            })
        })
    }
}

impl Record {
    /// Gives a cluster this shape. The daemons that it had keep their ports.
    pub(super) fn plan(earlier: Option<Self>, shape: Shape) -> Result<Self> {
        if shape.resourcemanagers() > 1 && shape.zookeeper.is_none() {
            bail!("several ResourceManagers need an election; add --zookeeper HOST:PORT");
        }
        let mut taken: Vec<_> = earlier
            .iter()
            .flat_map(Self::daemons)
            .flat_map(|(_, it)| [Some(it.port), it.dns_port])
            .flatten()
            .chain(earlier.iter().flat_map(|it| &it.spare_nodes).map(|it| it.port))
            .collect();
        let mut resized = |mut daemons: Vec<Daemon>, count: u32| {
            daemons.truncate(count as usize);
            while daemons.len() < count as usize {
                let daemon = Daemon::on_free_port(&taken)?;
                taken.push(daemon.port);
                daemons.push(daemon);
            }
            anyhow::Ok(daemons)
        };
        let managers = earlier.iter().flat_map(Self::managers).cloned().collect();
        let mut managers = resized(managers, shape.resourcemanagers())?;
        let mut nodes = earlier.map(|it| [it.nodes, it.spare_nodes].concat()).unwrap_or_default();
        let spare_nodes = nodes.split_off(nodes.len().min(shape.nodes() as usize));
        let nodes = resized(nodes, shape.nodes())?;
        for manager in managers.iter_mut().filter(|it| it.dns_port.is_none()) {
            manager.dns_port = resized(Vec::new(), 1)?.pop().map(|it| it.port);
        }
        let resourcemanager = managers.remove(0);
        Ok(Self {
            version: VERSION,
            shape,
            resourcemanager,
            more_resourcemanagers: managers,
            nodes,
            spare_nodes,
        })
    }

    pub(super) fn read(home: &Home) -> Result<Option<Self>> {
        let path = home.join(FILE);
        let record = home::read_line(&path)?.map(|text| Self::decode(&text)).transpose();
        record.with_context(|| format!("cannot read {}", path.display()))
    }

    fn decode(text: &str) -> Result<Self> {
        let damaged =
            "it is damaged; end the cluster's processes and remove this file, and jobs are kept";
        let value: serde_json::Value = serde_json::from_str(text).context(damaged)?;
        if value["version"].as_u64() > Some(VERSION.into()) {
            bail!(
                "it has format {}, which is newer than this ryarn; upgrade ryarn",
                value["version"]
            );
        }
        serde_json::from_value(value).context(damaged)
    }

    pub(super) fn write(&self, home: &Home) -> Result<()> {
        home::write_private(&home.join(FILE), &serde_json::to_string_pretty(self)?)
    }

    pub(super) fn managers(&self) -> impl Iterator<Item = &Daemon> {
        std::iter::once(&self.resourcemanager).chain(&self.more_resourcemanagers)
    }

    /// What `--rm` takes.
    pub(super) fn address(&self) -> String {
        self.managers().map(Daemon::address).collect::<Vec<_>>().join(",")
    }

    /// The ResourceManagers, then the nodes.
    pub(super) fn daemons(&self) -> impl Iterator<Item = (DaemonId, &Daemon)> {
        let managers = self.managers().enumerate().map(|(at, it)| (DaemonId::Manager(at), it));
        managers.chain(self.nodes.iter().enumerate().map(|(at, it)| (DaemonId::Node(at), it)))
    }

    pub(super) fn daemon_mut(&mut self, which: DaemonId) -> &mut Daemon {
        match which {
            DaemonId::Manager(0) => &mut self.resourcemanager,
            DaemonId::Manager(at) => &mut self.more_resourcemanagers[at - 1],
            DaemonId::Node(at) => &mut self.nodes[at],
        }
    }
}

impl DaemonId {
    pub(super) fn role(self) -> &'static str {
        match self {
            Self::Manager(_) => "resourcemanager",
            Self::Node(_) => "nodemanager",
        }
    }

    /// That of its log, and of a node's work folder.
    pub(super) fn name(self) -> String {
        match self {
            Self::Manager(0) => "resourcemanager".into(),
            Self::Manager(at) => format!("resourcemanager-{}", at + 1),
            Self::Node(at) => format!("node-{}", at + 1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_was_left_out_returns_on_its_port() {
        let plan = |earlier, nodes| {
            Record::plan(earlier, Shape { nodes: Some(nodes), ..Shape::default() }).unwrap()
        };
        let ports = |it: &Record| Vec::from_iter(it.nodes.iter().map(|it| it.port));
        let first = plan(None, 3);
        let last = plan(Some(plan(Some(plan(Some(first.clone()), 1)), 2)), 4);
        assert_eq!(ports(&last)[..3], ports(&first));
    }

    #[test]
    fn format_1_opens_and_a_newer_one_is_refused() {
        let stored = r#"{"version":1,
            "shape":{"nodes":1,"node_vcores":2000,"node_memory":null,"conf":"/etc/ryarn"},
            "resourcemanager":{"port":10001,"process":{"pid":7,"started":8,"boot":9}},
            "nodes":[{"port":10002,"process":null}]}"#;
        let record = Record::decode(stored).unwrap();
        assert_eq!(
            record.daemons().map(|(_, it)| it.address()).collect::<Vec<_>>(),
            ["127.0.0.1:10001", "127.0.0.1:10002"]
        );
        assert_eq!(record.shape.node_vcores, Some(Vcores::cores(2)));
        assert!(
            Record::decode(r#"{"version":2}"#).unwrap_err().to_string().contains("upgrade ryarn")
        );
    }
}

//! The node's part in the cluster's own network, which it makes when the first container wants one.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use ryarn_common::NodeId;
use ryarn_common::protocol::Subnets;
use ryarn_common::token::Key;
use ryarn_network::{Cni, Member, Mesh, Peer};
use tokio::sync::watch;

use crate::files::{make_private_dir, read_json, short_digest, write_durably};
use crate::layout::Layout;

pub(super) struct Overlay {
    layout: Layout,
    node: NodeId,
    key: watch::Receiver<Option<Key>>,
    cni_path: Vec<PathBuf>,
    /// With the containers' MTU.
    raised: Option<(Mesh, u32)>,
    peers: Vec<Peer>,
    is_closed: bool,
}

fn record(layout: &Layout) -> PathBuf {
    layout.networks().join("mesh.json")
}

pub(super) async fn lower_recorded(layout: &Layout) {
    let Some(mesh) = read_json::<Mesh>(&record(layout)) else { return };
    if let Err(error) = mesh.lower().await {
        tracing::warn!("cannot remove the rules of the private network: {error:#}");
    }
    let _ = std::fs::remove_file(record(layout));
}

async fn address_of(node: &NodeId) -> Option<Ipv4Addr> {
    tokio::net::lookup_host(node.as_str()).await.ok()?.find_map(|it| match it.ip() {
        IpAddr::V4(address) => Some(address),
        IpAddr::V6(_) => None,
    })
}

impl Overlay {
    pub(super) fn new(
        layout: Layout,
        node: NodeId,
        key: watch::Receiver<Option<Key>>,
        cni_path: Vec<PathBuf>,
    ) -> Self {
        Self { layout, node, key, cni_path, raised: None, peers: Vec::new(), is_closed: false }
    }

    /// How to attach a container, once the network is there.
    pub(super) fn cni(&self) -> Option<Cni> {
        let leases =
            |it: &Mesh| self.layout.networks().join(format!("leases-{}", it.subnet.network()));
        self.raised
            .as_ref()
            .map(|(mesh, mtu)| Cni::routed(mesh.subnet, *mtu, &leases(mesh), &self.cni_path))
    }

    /// Makes the network, or brings its routes up to date. The rules must follow.
    pub(super) async fn follow(&mut self, Subnets { range, subnets }: &Subnets) -> Result<Cni> {
        ensure!(!self.is_closed, "it is stopping");
        let own = subnets.iter().find(|it| it.node == self.node).context("it has no subnet")?;
        let cluster = self.key.borrow().as_ref().map(|it| it.cluster.clone()).unwrap_or_default();
        let mesh = Mesh {
            network: u32::from_str_radix(&short_digest(&cluster, 6), 16)?,
            range: range.parse()?,
            subnet: own.subnet.parse()?,
            host: address_of(&self.node)
                .await
                .context("it has no IPv4 address; give it a `cni_config`")?,
        };
        if self.raised.as_ref().is_none_or(|it| it.0 != mesh) {
            if read_json::<Mesh>(&record(&self.layout)).is_some_and(|it| it != mesh) {
                lower_recorded(&self.layout).await;
            }
            make_private_dir(&self.layout.networks())?;
            write_durably(&record(&self.layout), &mesh)?;
            self.raised = Some((mesh.clone(), mesh.raise().await?));
        }
        let mut peers = Vec::new();
        for other in subnets {
            let subnet = other.subnet.parse()?;
            // A failed look-up does not cut off a node that was known.
            let known = self.peers.iter().find(|it| it.subnet == subnet).map(|it| it.host);
            peers.extend(address_of(&other.node).await.or(known).map(|host| Peer { host, subnet }));
        }
        peers.retain(|it| !it.host.is_loopback());
        self.peers = peers;
        mesh.route_to(&self.peers).await?;
        self.cni().context("it has just been raised")
    }

    pub(super) async fn admit(&self, members: &[Member]) -> Result<()> {
        let Some((mesh, _)) = &self.raised else { return Ok(()) };
        mesh.admit(&self.peers, members).await
    }

    pub(super) async fn close(&mut self) {
        (self.is_closed, self.raised) = (true, None);
        lower_recorded(&self.layout).await;
    }
}

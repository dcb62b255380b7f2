//! Refusing what this cluster could never run, before anything is changed.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, anyhow};
use ryarn_client::{
    AppSpec, ApplicationId, Ask, Client, Constraint, Domain, NameQuery, NodeReport, NodeState,
    PoolReport, Replica, Resources, ServiceReport, mib,
};
use ryarn_common::protocol::AskRefusal;
use ryarn_config::Origin;

use crate::{Component, Definition};

/// What the checks ask, of a client or of the ResourceManager that serves the web page.
pub trait Cluster: Sync {
    fn check_asks(
        &self,
        running: Option<ApplicationId>,
        spec: AppSpec,
    ) -> impl Future<Output = Result<Vec<AskRefusal>>> + Send;
    fn nodes(&self) -> impl Future<Output = Result<Vec<NodeReport>>> + Send;
    fn pools(&self) -> impl Future<Output = Result<Vec<PoolReport>>> + Send;
    /// The ready replicas of all services.
    fn replicas(&self) -> impl Future<Output = Result<Vec<Replica>>> + Send;
}

impl Cluster for Client {
    async fn check_asks(
        &self,
        running: Option<ApplicationId>,
        spec: AppSpec,
    ) -> Result<Vec<AskRefusal>> {
        Ok(Client::check_asks(self, running, spec).await?)
    }

    async fn nodes(&self) -> Result<Vec<NodeReport>> {
        Ok(Client::nodes(self).await?)
    }

    async fn pools(&self) -> Result<Vec<PoolReport>> {
        Ok(Client::pools(self).await?)
    }

    async fn replicas(&self) -> Result<Vec<Replica>> {
        Ok(self.lookup(&NameQuery::default()).await?)
    }
}

/// Where a component's keys stand in its file.
#[derive(Clone, Debug)]
pub struct Origins {
    pub replicas: Origin,
    pub spread: Origin,
    pub ports: Origin,
    pub grace: Origin,
    pub memory: Origin,
    pub vcores: Origin,
    pub disk: Origin,
    pub resources: Origin,
}

/// A definition that is about to be submitted, or applied to a service that runs.
pub struct Proposal<'a> {
    pub running: Option<&'a ServiceReport>,
    pub spec: &'a AppSpec,
    pub definition: &'a Definition,
    /// By component. Without them, a refusal names the component instead of a line.
    pub origins: &'a BTreeMap<String, Origins>,
}

/// What one of the asks that [`Proposal::check_sizes`] tries adds to the one before.
#[derive(Clone, Copy)]
enum Trial {
    Memory,
    Vcores,
    Disk,
    Named,
    Replicas,
    /// It has an ask to itself, since a queue may cap it even inside an alloc.
    Grace,
}

impl Trial {
    fn origin(self, origins: &Origins) -> &Origin {
        match self {
            Self::Memory => &origins.memory,
            Self::Vcores => &origins.vcores,
            Self::Disk => &origins.disk,
            Self::Named => &origins.resources,
            Self::Replicas => &origins.replicas,
            Self::Grace => &origins.grace,
        }
    }
}

/// What the master will ask for. A replica in an alloc asks for no room of its own.
pub fn asks(definition: &Definition) -> impl Iterator<Item = (&String, Ask)> {
    let placed = definition.components.iter().filter(|(_, it)| it.template.inside.is_none());
    placed.zip(0..).map(|((name, component), key)| {
        let mut ask = component.template.shape.clone();
        (ask.key, ask.count) = (key, component.replicas);
        (name, ask)
    })
}

/// A component that may have none unavailable is updated only if one more fits.
fn at_once(component: &Component) -> u32 {
    component.replicas + u32::from(component.replicas > 0 && component.update.max_unavailable == 0)
}

/// Where the one more of [`at_once`] comes from.
fn why_one_more(component: &Component) -> &'static str {
    match at_once(component) > component.replicas {
        true => " (with `max_unavailable = 0`, an update needs one more than `replicas`)",
        false => "",
    }
}

/// Checks a new number of replicas for one component of a service that runs as `before`.
pub async fn check_flex(
    cluster: &impl Cluster,
    service: &ServiceReport,
    before: &Definition,
    component: &str,
    replicas: u32,
) -> Result<()> {
    let mut grown = before.clone();
    grown.flex(component, replicas).map_err(|refusal| anyhow!(refusal))?;
    // A service that has outgrown its cluster can always shrink.
    grown.components.retain(|name, it| it.replicas > before.components[name].replicas);
    let spec = crate::application(&before.name, grown.clone());
    let origins = &BTreeMap::new();
    Proposal { running: Some(service), spec: &spec, definition: &grown, origins }
        .check(cluster)
        .await
}

impl Proposal<'_> {
    pub async fn check(&self, cluster: &impl Cluster) -> Result<()> {
        self.check_sizes(cluster).await?;
        let mut nodes = cluster.nodes().await?;
        nodes.retain(|it| !matches!(it.state, NodeState::Decommissioned | NodeState::Shutdown));
        cluster.pools().await?.iter().for_each(|pool| nodes.extend(pool.prospects()));
        if nodes.is_empty() {
            return Ok(());
        }
        self.check_total(cluster, &nodes).await?;
        self.check_spread(&nodes)?;
        if self.definition.components.values().any(|it| fixed_ports(it).next().is_some()) {
            self.check_ports(&nodes, &cluster.replicas().await?)?;
        }
        Ok(())
    }

    fn refuse(
        &self,
        name: &str,
        key: impl Fn(&Origins) -> &Origin,
        cause: String,
    ) -> anyhow::Error {
        match self.origins.get(name) {
            Some(origins) => key(origins).error(cause).into(),
            None => anyhow!("{name}: {cause}"),
        }
    }

    async fn try_asks(&self, cluster: &impl Cluster, asks: Vec<Ask>) -> Result<Vec<AskRefusal>> {
        let mut spec = self.spec.clone();
        spec.expected_asks = asks;
        cluster.check_asks(self.running.map(|it| it.application), spec).await
    }

    /// Adds one resource at a time, to find the line at fault, and then the other replicas.
    async fn check_sizes(&self, cluster: &impl Cluster) -> Result<()> {
        let (components, mut tried, mut trials) =
            (&self.definition.components, Vec::new(), Vec::new());
        let mut add = |name, trial, ask: &Ask| {
            let mut ask = ask.clone();
            ask.key = tried.len() as u64;
            tried.push(ask);
            trials.push((name, trial));
        };
        for (name, whole) in asks(self.definition).filter(|(_, ask)| ask.count > 0) {
            let (size, mut ask) = (whole.resources, Ask::new(0, Resources::default(), 1));
            ask.placement = whole.placement;
            ask.placement.constraints.retain(|it| matches!(it, Constraint::Label { .. }));
            ask.resources.memory = size.memory;
            add(name, Trial::Memory, &ask);
            ask.resources.vcores = size.vcores;
            add(name, Trial::Vcores, &ask);
            ask.resources.disk = size.disk;
            add(name, Trial::Disk, &ask);
            ask.resources = size;
            add(name, Trial::Named, &ask);
            (ask.count, ask.gang) = (at_once(&components[name]), true);
            add(name, Trial::Replicas, &ask);
        }
        for (name, component) in components.iter().filter(|it| it.1.template.shape.grace.is_some())
        {
            let mut ask = Ask::new(0, Resources::new(mib(1), Default::default()), 1);
            ask.grace = component.template.shape.grace;
            add(name, Trial::Grace, &ask);
        }
        let mut refusals = self.try_asks(cluster, tried).await?.into_iter();
        let first = refusals.find_map(|it| Some((*trials.get(it.key as usize)?, it.message)));
        let Some(((name, trial), cause)) = first else { return Ok(()) };
        let cause = cause
            .replacen("a task needs", "a replica needs", 1)
            .replacen("a gang needs", "it needs", 1)
            .replacen("give the master less (such as `ryarn submit --vcores 0`), ", "", 1);
        let cause = match trial {
            Trial::Memory => cause.replacen(", 0 vcores", "", 1),
            Trial::Replicas => cause + why_one_more(&components[name]),
            _ => cause,
        };
        Err(self.refuse(name, |it| trial.origin(it), cause))
    }

    /// Refuses components that each fit, but not side by side. The line is that of the last straw.
    async fn check_total(&self, cluster: &impl Cluster, nodes: &[NodeReport]) -> Result<()> {
        let (mut room, mut total) = (Resources::default(), self.spec.master_resources.clone());
        nodes.iter().for_each(|it| room += &it.capacity);
        let mut asks: Vec<_> = asks(self.definition).collect();
        asks.sort_by_key(|(name, _)| self.origins.get(*name).map(|it| it.replicas.line));
        for (name, ask) in asks {
            (0..ask.count).for_each(|_| total += &ask.resources);
            if total.fits_in(&room) {
                continue;
            }
            let mut beside_cpu = total.clone();
            beside_cpu.vcores = Default::default();
            // Only the ResourceManager knows whether it counts CPU.
            let cpu = Ask::new(0, Resources::new(mib(1), total.vcores), 1);
            if beside_cpu.fits_in(&room) && self.try_asks(cluster, vec![cpu]).await?.is_empty() {
                continue;
            }
            let cause = format!(
                "with it the service and its master need {total}, but the whole cluster has {room}; \
                 ask for fewer or smaller replicas, or add nodes"
            );
            return Err(self.refuse(name, |it| &it.replicas, cause));
        }
        Ok(())
    }

    fn check_spread(&self, nodes: &[NodeReport]) -> Result<()> {
        let racks = nodes.iter().map(|it| &it.rack).collect::<BTreeSet<_>>().len();
        for (name, component) in &self.definition.components {
            let placement = &component.template.shape.placement;
            for constraint in &placement.constraints {
                if let Constraint::Affinity { domain, tag: Some(tag), negated: true } = constraint
                    && placement.tags.contains(tag)
                    && let places = if *domain == Domain::Rack { racks } else { nodes.len() }
                    && at_once(component) as usize > places
                {
                    let cause = format!(
                        "it needs {} {domain}s at once{}, but the cluster has {places}; ask for fewer \
                         replicas, or leave out `spread`",
                        at_once(component),
                        why_one_more(component)
                    );
                    return Err(self.refuse(name, |it| &it.spread, cause));
                }
            }
        }
        Ok(())
    }

    fn check_ports(&self, nodes: &[NodeReport], replicas: &[Replica]) -> Result<()> {
        let hosts: BTreeSet<_> = nodes.iter().map(|it| it.id.host()).collect();
        let own = self.running.map(|it| (&it.user, &it.name));
        let mut taken = BTreeMap::<u16, Vec<String>>::new();
        for Replica { user, service, component, host, ports, .. } in replicas {
            // One with an address of its own takes no port of a host's.
            if hosts.contains(host.as_str()) && own != Some((user, service)) {
                let holder = || format!("{user}'s {service}/{component}");
                ports.values().for_each(|port| taken.entry(*port).or_default().push(holder()));
            }
        }
        let (hosts, mut components) = (hosts.len(), Vec::from_iter(&self.definition.components));
        components.sort_by_key(|(name, _)| self.origins.get(*name).map(|it| it.ports.line));
        for (name, component) in components {
            for port in fixed_ports(component) {
                let (holders, needed) =
                    (taken.entry(port).or_default(), at_once(component) as usize);
                if needed > 0 && holders.len() + needed > hosts {
                    let others: BTreeSet<_> = holders.iter().map(String::as_str).collect();
                    let others: String =
                        others.iter().map(|it| format!(", and {it} has it too")).collect();
                    let cause = format!(
                        "port {port} clashes: it is needed on {needed} host(s) at once{others}, but the \
                         cluster has {hosts}; choose another, or leave the number to the node"
                    );
                    return Err(self.refuse(name, |it| &it.ports, cause));
                }
                holders.extend(std::iter::repeat_n(name.clone(), component.replicas as usize));
            }
        }
        Ok(())
    }
}

/// Those of a replica in one of the service's allocs are held by the alloc.
fn fixed_ports(component: &Component) -> impl Iterator<Item = u16> {
    component.template.launch.fixed_ports().filter(|_| component.template.inside.is_none())
}

//! The checks of the cluster: its ResourceManagers and their clocks, its nodes and its pools.

use std::time::Duration;

use anyhow::{Result, bail};
use ryarn_client::{Client, ManagerState, NodeReport, NodeState, PoolReport, Time};
use ryarn_common::token::{Claims, Subject, claims};
use ryarn_process::home::Home;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::findings::Findings;
use super::findings::Verdict::{self, Failed, Warning};
use super::kerberos::Leader;

/// The briefest token, that of a link to the page, lasts five minutes.
const CLOCK_TOLERANCE: Duration = Duration::from_secs(60);
const TOKEN_NOTICE: Duration = Duration::from_secs(14 * 86_400);
const DIAL_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_NODES: usize = 20;

impl Findings {
    /// Returns the addresses of the daemons that answer or are connected.
    pub(super) async fn cluster(
        &mut self,
        client: &Client,
        leader: &mut Option<Leader>,
    ) -> Result<Vec<String>> {
        let (before, managers, after) =
            (Time::wall(), client.resourcemanagers().await?, Time::wall());
        let mut ours = Vec::new();
        for it in &managers {
            let address = &it.address;
            match &it.state {
                ManagerState::Unreachable(cause) => self.add(
                    "cluster",
                    Warning,
                    format!("the ResourceManager at {address} does not answer: {cause}; start it"),
                ),
                state => {
                    self.manager(client, address, state).await;
                    ours.push(address.clone());
                }
            }
            match it.time.map(|time| time.since(after).max(before.since(time))) {
                Some(off) if off > CLOCK_TOLERANCE => self.add("clocks", Failed, format!("this clock and that of {address} differ by {} s, so tokens expire at the wrong time; turn on NTP on both", off.as_secs())),
                Some(off) => self.add("clocks", Verdict::Ok, format!("this clock is within {} s of that of {address}", off.as_secs() + 1)),
                None => {}
            }
        }
        let active = managers.iter().find(|it| it.state == ManagerState::Active);
        if let Some(active) = active {
            let address = active.address.clone();
            *leader = client.principal().await?.map(|principal| Leader { address, principal });
        }
        self.token(leader.is_some(), after)?;
        if active.is_none() {
            bail!("no ResourceManager is active, so the nodes are not checked");
        }
        ours.extend(self.nodes(client).await?);
        Ok(ours)
    }

    async fn manager(&mut self, client: &Client, address: &str, state: &ManagerState) {
        let unknown = |error| [Vec::new(), vec![format!("its health is unknown: {error}")]];
        let [faults, warnings] = client.examine(address).await.unwrap_or_else(unknown);
        let name = format!("the ResourceManager at {address}");
        if faults.is_empty() {
            let role = if *state == ManagerState::Active { "active" } else { "a standby" };
            self.add("cluster", Verdict::Ok, format!("{name} is {role}"));
        }
        faults.iter().for_each(|it| self.add("cluster", Failed, format!("{name}: {it}")));
        warnings.iter().for_each(|it| self.add("cluster", Warning, format!("{name}: {it}")));
    }

    fn token(&mut self, takes_tickets: bool, now: Time) -> Result<()> {
        // A login with a ticket is always brief, and its user needs no admin for the next.
        let needs_admin =
            |it: &Claims| !takes_tickets || matches!(it.subject, Subject::User { admin: true, .. });
        let token = Home::token()?.and_then(|it| claims(&it)).filter(needs_admin);
        if let Some(left) = token.map(|it| it.expires.since(now)).filter(|it| *it < TOKEN_NOTICE) {
            let hours = left.as_secs() / 3600;
            let found = format!("your token expires in {hours} hours; ask an admin for a new one");
            self.add("cluster", Warning, found);
        }
        Ok(())
    }

    /// Returns the addresses of those that are connected.
    async fn nodes(&mut self, client: &Client) -> Result<Vec<String>> {
        let mut nodes = client.nodes().await?;
        nodes.retain(|it| !matches!(it.state, NodeState::Shutdown | NodeState::Decommissioned));
        let (serving, ailing): (Vec<_>, Vec<_>) =
            nodes.iter().partition(|it| it.connected && it.state == NodeState::Running);
        for it in ailing.iter().take(MAX_NODES) {
            self.add("nodes", Warning, format!("{} is {}: {}", it.id, it.state, why_idle(it)));
        }
        let warnings = nodes.iter().flat_map(|it| it.warnings.iter().map(|why| (&it.id, why)));
        for (node, why) in warnings.take(MAX_NODES) {
            self.add("nodes", Warning, format!("{node}: {why}"));
        }
        let pools = client.pools().await?;
        pools.iter().for_each(|it| self.pool(it));
        match serving.len() {
            0 if pools.iter().any(|it| it.prospects().next().is_some()) => self.add("nodes", Verdict::Ok, "no node takes work until a pool starts one"),
            0 if !ailing.is_empty() => self.add("nodes", Failed, "no node takes work, so every job would wait; mend what the warnings say"),
            0 => self.add("nodes", Failed, "no node takes work, so every job would wait; start one with `ryarn cluster join` or `ryarn nodemanager`"),
            count => self.add("nodes", Verdict::Ok, format!("{count} of {} take work", nodes.len())),
        }
        let mut dials = JoinSet::new();
        for node in serving.iter().take(MAX_NODES).map(|it| it.id.to_string()) {
            dials.spawn(async move {
                let dialled = timeout(DIAL_TIMEOUT, TcpStream::connect(&node)).await;
                (!matches!(dialled, Ok(Ok(_)))).then_some(node)
            });
        }
        for node in dials.join_all().await.into_iter().flatten() {
            self.add("nodes", Failed, format!("{node} cannot be reached from here, so jobs' output cannot be read; check that its machine is up, and that the firewall lets that port through"));
        }
        Ok(nodes.iter().filter(|it| it.connected).map(|it| it.id.to_string()).collect())
    }

    fn pool(&mut self, pool: &PoolReport) {
        let PoolReport { name, machines, max_nodes, problems, .. } = pool;
        if problems.is_empty() {
            let found = format!("{name} has {} of at most {max_nodes} machines", machines.len());
            self.add("pools", Verdict::Ok, found);
        }
        let shown = problems.iter().take(MAX_NODES);
        shown.for_each(|it| self.add("pools", Failed, format!("{name}: {it}")));
    }
}

/// A node's notes begin with its faults, but those are stale once it is silent.
fn why_idle(node: &NodeReport) -> &str {
    const REMEDY: &str = "the ResourceManager does not hear from it; check that its machine is up and \
                          connected, and that its NodeManager runs";
    match node.state {
        _ if !node.connected => REMEDY,
        NodeState::Decommissioning => {
            "it is being drained; `ryarn rmadmin resume` ends an admin's drain"
        }
        _ => node.notes.first().map_or("look at its log", String::as_str),
    }
}

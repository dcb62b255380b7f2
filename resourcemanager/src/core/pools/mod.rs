//! Pools of machines, which an operator's commands start and stop.
//!
//! Invariant: a machine is on record before its start command runs, and stays there until a stop
//! command has succeeded that began after the start command was over. So no machine is ever leaked.

mod commands;
mod machine;
mod order;
mod reports;
mod review;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

pub(crate) use machine::Occupancy;
use machine::{Failure, Machine};
pub use order::{CommandFailure, Order};
use ryarn_common::protocol::NodeInfo;
use ryarn_common::token::Issue;
use ryarn_common::{
    ApplicationId, Labels, NodeId, PoolEvent, PoolEventFields, Time, format_duration,
};
use ryarn_config::{Config, PoolConfig};
use ryarn_scheduler::cell::{Outlook, Prospect};

use super::context::Context;
use super::timers::Timer;
use crate::records::MachineRecord;

/// A command whose ResourceManager has gone ends up to this long after its time.
const OVERRUN: Duration = Duration::from_secs(2);
const MAX_EVENTS: usize = 100;

#[derive(Default)]
pub(crate) struct Pools {
    /// Those of the configuration, and those that have left it and still have machines.
    pools: BTreeMap<String, Pool>,
    machines: BTreeMap<String, Machine>,
    by_node: BTreeMap<NodeId, String>,
    /// Counts this term's machines and drains.
    serial: u32,
    /// The machines whose next command may run.
    due: BTreeSet<String>,
    news: News,
}

#[derive(Default)]
struct Pool {
    settings: PoolConfig,
    is_removed: bool,
    /// The last of its nodes that joined.
    sample: Option<NodeInfo>,
    /// The starts that have failed in a row.
    failures: u32,
    last_failure: Option<Failure>,
    paused_until: Time,
    events: VecDeque<PoolEvent>,
    /// What applications needed of it at the last review.
    outlooks: BTreeMap<ApplicationId, Outlook>,
}

/// What the core must pass on to the other parts.
#[derive(Default)]
pub(crate) struct News {
    /// Whether the tokens that are good, or the nodes that could be added, may have changed.
    pub(crate) has_changed: bool,
    /// The machines whose next command may run once the writes so far are durable.
    pub(crate) commands: Vec<String>,
    /// Nodes that are to take no work, or to take it again.
    pub(crate) closed: Vec<(NodeId, bool)>,
    /// Orders to hand in logs.
    pub(crate) hand_ins: Vec<(NodeId, u64)>,
    /// For applications' events.
    pub(crate) notes: Vec<(ApplicationId, String)>,
}

impl Pool {
    /// Those that it gives each of its nodes.
    fn labels(&self, name: &str) -> Labels {
        let mut labels = self.settings.labels.clone();
        labels.insert(PoolConfig::LABEL.into(), name.into());
        labels
    }

    /// What its next node is expected to be: like the last, and else as its settings say.
    fn model(&self, name: &str) -> NodeInfo {
        let mut node = self.sample.clone().unwrap_or_else(|| NodeInfo {
            capacity: self.settings.node_size(),
            rack: ryarn_config::NodeConfig::default().rack,
            knows_state: true,
            ..NodeInfo::default()
        });
        node.id = NodeId::new(name, 0);
        node.labels = self.labels(name);
        node
    }

    fn note(&mut self, cx: &Context, kind: &str, message: String) {
        tracing::info!("{message}");
        self.events.drain(..self.events.len().saturating_sub(MAX_EVENTS - 1));
        self.events.push_back(PoolEventFields { time: cx.now, kind: kind.into(), message }.into());
    }

    fn note_failure(&mut self, cx: &Context, failure: &Failure) {
        tracing::warn!("{}", failure.describe(true));
        self.note(cx, "failed", failure.cause.clone());
    }
}

impl Pools {
    pub(crate) fn recover(
        cx: &mut Context,
        settings: BTreeMap<String, PoolConfig>,
        records: Vec<MachineRecord>,
    ) -> Self {
        let mut pools = Self::default();
        for record in records {
            let name = record.name.clone();
            let stop = record.stop.clone();
            pools.pools.entry(record.pool.clone()).or_default().settings.stop = stop;
            pools.by_node.extend(record.node.clone().map(|node| (node, name.clone())));
            let mut machine = Machine::new(record, cx.now);
            if !machine.record.is_launched && machine.record.node.is_none() {
                // An earlier ResourceManager may still run its start command, or never have.
                machine.settles_at = cx.now + machine.record.start_timeout + OVERRUN;
                machine.doubtful_from = Some(cx.now + cx.config.node_expiry);
            }
            if machine.record.is_stopping {
                pools.news.closed.extend(machine.record.node.clone().map(|node| (node, true)));
                pools.news.commands.push(name.clone());
            } else if machine.record.node.is_none() {
                cx.set_timer(Timer::Machine(name.clone()), machine.record.start_timeout + OVERRUN);
            }
            pools.machines.insert(name, machine);
        }
        pools.configure(cx, settings);
        pools
    }

    /// Puts these pools in force, and says what changed. One that is missing winds down.
    pub(crate) fn configure(
        &mut self,
        cx: &mut Context,
        settings: BTreeMap<String, PoolConfig>,
    ) -> Vec<String> {
        let (mut old, mut new) = (Config::default(), Config::default());
        for (name, pool) in &mut self.pools {
            old.pools.extend((!pool.is_removed).then(|| (name.clone(), pool.settings.clone())));
            if !settings.contains_key(name) {
                (pool.is_removed, pool.settings.min_nodes, pool.settings.max_nodes) = (true, 0, 0);
            }
        }
        for (name, settings) in &settings {
            let pool = self.pools.entry(name.clone()).or_default();
            // The operator may have mended what was wrong.
            let events = std::mem::take(&mut pool.events);
            *pool = Pool { settings: settings.clone(), events, ..Pool::default() };
        }
        for (name, machine) in &mut self.machines {
            let stop = &self.pools[&machine.record.pool].settings.stop;
            if machine.record.stop != *stop {
                machine.record.stop.clone_from(stop);
                machine.store(cx);
            }
            if machine.failure.is_some() && !machine.runs_command {
                cx.set_timer(Timer::Machine(name.clone()), Duration::ZERO);
            }
        }
        self.forget_removed();
        if !self.pools.is_empty() {
            cx.set_timer(Timer::ReviewPools, Duration::ZERO);
        }
        new.pools = settings;
        new.changes_from(&old)
    }

    fn forget_removed(&mut self) {
        let has_machines = |name: &String| self.machines.values().any(|it| it.record.pool == *name);
        self.pools.retain(|name, pool| !pool.is_removed || has_machines(name));
        self.news.has_changed = true;
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pools.is_empty()
    }

    pub(crate) fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    pub(crate) fn machine_of(&self, node: &NodeId) -> Option<&String> {
        self.by_node.get(node)
    }

    fn machines_of<'a>(&'a self, pool: &'a str) -> impl Iterator<Item = &'a Machine> {
        self.machines.values().filter(move |it| it.record.pool == pool)
    }

    /// The ids of the machines' tokens that are good.
    pub(crate) fn token_ids(&self) -> BTreeSet<String> {
        let joining = self.machines.iter().filter(|(_, it)| it.is_starting());
        let of_nodes = self.machines.keys().map(|name| Issue::id_of_node(name));
        joining.map(|(name, _)| Issue::id_to_join(name)).chain(of_nodes).collect()
    }

    /// The nodes that each pool could still add.
    pub(crate) fn prospects(&self) -> Vec<Prospect> {
        let prospect = |(name, pool): (&String, &Pool)| {
            let joined = self.machines_of(name).filter(|it| it.record.node.is_some()).count();
            let count = pool.settings.max_nodes.saturating_sub(joined as u32);
            Prospect { node: pool.model(name), count }
        };
        self.pools.iter().map(prospect).collect()
    }

    fn parts(&mut self, name: &str) -> Option<(&mut Machine, &mut Pool)> {
        let machine = self.machines.get_mut(name)?;
        let pool = self.pools.get_mut(&machine.record.pool)?;
        Some((machine, pool))
    }

    /// Lets a node register with a machine's token, or says why not.
    pub(crate) fn admit(
        &mut self,
        cx: &mut Context,
        name: &str,
        node: &NodeInfo,
        is_id_taken: bool,
        can_hand_in: bool,
    ) -> Result<(), String> {
        let (id, has_machine) = (&node.id, self.by_node.contains_key(&node.id));
        let unknown = || format!("machine {name} has been stopped");
        let (machine, pool) = self.parts(name).ok_or_else(unknown)?;
        match &machine.record.node {
            Some(own) if own == id => return Ok(()),
            Some(own) => return Err(format!("machine {name} has a node already, which is {own}")),
            None if machine.record.is_stopping => return Err(unknown()),
            None => {}
        }
        let fault = match (is_id_taken || has_machine, can_hand_in) {
            (true, _) => Some("the cluster has another node with that address"),
            (_, false) => Some("its ryarn is too old to hand in its logs; upgrade it"),
            _ => None,
        };
        if let Some(fault) = fault {
            let cause = format!("node {id} of machine {name} was refused: {fault}");
            self.fail_start(cx, name, Failure { cause: cause.clone(), output: String::new() });
            return Err(cause);
        }
        (machine.record.node, machine.idle_since) = (Some(id.clone()), cx.now);
        // Whichever ResourceManager ran its start command, that has had its effect.
        machine.settles_at = cx.now;
        machine.store(cx);
        cx.timers.cancel(Timer::Machine(name.into()));
        (pool.failures, pool.last_failure) = (0, None);
        let (size, time) = (&node.capacity, brief(cx.now.since(machine.record.started_at)));
        pool.note(cx, "joined", format!("machine {name} has joined after {time} as {id}: {size}"));
        self.by_node.insert(id.clone(), name.into());
        self.news.has_changed = true;
        Ok(())
    }

    /// Gives a node that registers its pool's labels, if it is a machine's.
    pub(crate) fn on_registration(&mut self, node: &mut NodeInfo) -> bool {
        let Some(name) = self.by_node.get(&node.id).cloned() else { return false };
        let Some((machine, pool)) = self.parts(&name) else { return false };
        node.labels.extend(pool.labels(&machine.record.pool));
        pool.sample = Some(node.clone());
        if machine.record.is_stopping || machine.hand_in.is_some() {
            self.news.closed.push((node.id.clone(), true));
        }
        self.news.has_changed = true;
        true
    }

    pub(crate) fn on_handed_in(&mut self, node: &NodeId, number: u64) {
        if let Some(machine) = self.by_node.get(node).and_then(|it| self.machines.get_mut(it)) {
            machine.handed_in = number;
        }
    }
}

/// In whole seconds, unless it is less than one.
fn brief(time: Duration) -> String {
    let whole = Duration::from_secs(time.as_secs());
    format_duration(if whole.is_zero() { time } else { whole })
}

//! A pool: the cloud that its commands talk to, and the promises about its machines.
//!
//! A command outlives the ResourceManager that ran it, but not its own time.

use std::collections::BTreeMap;
use std::time::Duration;

use ryarn_common::protocol::{NodeCommands, NodeUpdate};
use ryarn_common::{Vcores, gib};
use ryarn_config::PoolConfig;
use ryarn_resourcemanager::simulation::{CommandFailure, Order, has_machine};

use super::machines::{Machine, NodeEvent};
use super::{Event, ManagerEvent, Millis, World};

const POOL: &str = "cloud";

#[derive(Default)]
pub(super) struct Cloud {
    /// How many machines are always there. Those of the pool follow them.
    pub(super) fixed: usize,
    /// By the names that start commands were given.
    rented: BTreeMap<String, Rented>,
}

#[derive(Default)]
struct Rented {
    /// Whether a start command is yet to create it.
    is_coming: bool,
    /// Its place among the machines, while it costs money.
    at: Option<usize>,
    handed_in: u64,
}

#[derive(Clone)]
pub(super) enum CloudEvent {
    /// With whether its node ever starts.
    Create(String, bool),
    Delete(String),
}

impl Cloud {
    fn find(&mut self, at: usize) -> Option<(&String, &mut Rented)> {
        self.rented.iter_mut().find(|(_, it)| it.at == Some(at))
    }

    pub(super) fn is_deleted(&mut self, at: usize) -> bool {
        at >= self.fixed && self.find(at).is_none()
    }

    pub(super) fn on_commands(&mut self, at: usize, commands: &NodeCommands) {
        if let Some((number, (_, rented))) = commands.hand_in.zip(self.find(at)) {
            rented.handed_in = number;
        }
    }

    /// Adds what a machine's token and its copier of logs would.
    pub(super) fn complete(&mut self, at: usize, update: &mut NodeUpdate) {
        if let Some((name, rented)) = self.find(at) {
            (update.machine, update.handed_in) = (Some(name.clone()), Some(rented.handed_in));
        }
    }

    /// A ResourceManager's clock leaps only when that much time has passed, for commands too.
    pub(super) fn end_starts(&mut self) {
        self.rented.values_mut().for_each(|it| it.is_coming = false);
    }
}

impl World {
    /// One run in four has a pool in place of all its machines but one.
    pub(super) fn plan_pool(&mut self, seed: u64) {
        if seed % 4 == 1 {
            self.machines.truncate(1);
            let mut seconds = |range| Duration::from_secs(self.random.u64(range));
            let mut pool = PoolConfig::default();
            (pool.idle, pool.start_timeout) = (seconds(1..=10), seconds(12..=30));
            (pool.stop_timeout, pool.max_nodes) = (seconds(2..=10), self.random.u32(2..=4));
            (pool.memory, pool.vcores) = (gib(4), Vcores::cores(4));
            say!(self, "a pool has up to {} machines, idle for {:?}", pool.max_nodes, pool.idle);
            self.config.pools.insert(POOL.into(), pool);
        }
        self.cloud.fixed = self.machines.len();
    }

    /// In a storm a command may fail or hang, before or after it has had its effect.
    pub(super) fn run_command(&mut self, manager: usize, epoch: u32, order: Order) {
        let (name, time) = (order.machine, order.time.as_millis() as Millis);
        let luck = if self.is_stormy() { self.random.u8(..10) } else { 9 };
        let (lasts, outcome) = match luck {
            _ if time == 0 => (0, Err(CommandFailure::Hung(String::new()))),
            0 => (time, Err(CommandFailure::Hung(String::new()))),
            1 => (time / 3, Err(CommandFailure::Ended("failed".into(), String::new()))),
            _ => (self.random.u64(..=time.min(2000)), Ok(())),
        };
        let has_effect = outcome.is_ok() || time > 0 && self.chance(70);
        let verb = if order.starts { "starts" } else { "stops" };
        say!(
            self,
            "rm{manager} {verb} {name}: {outcome:?} in {lasts} ms, with effect {has_effect}"
        );
        let effect = if order.starts {
            let rented = Rented { is_coming: has_effect, ..Rented::default() };
            if self.cloud.rented.insert(name.clone(), rented).is_some() {
                self.fail(format!("applied twice: the start of {name}"));
            }
            self.totals.machines += 1;
            CloudEvent::Create(name.clone(), luck != 2)
        } else {
            self.check_stop(&name);
            CloudEvent::Delete(name.clone())
        };
        if has_effect {
            self.within(0..=lasts, Event::Cloud(effect));
        }
        let ended = ManagerEvent::CommandEnded { epoch, machine: name, outcome };
        self.after(lasts, Event::Manager(manager, ended));
    }

    pub(super) fn on_cloud_event(&mut self, event: CloudEvent) {
        match event {
            CloudEvent::Create(name, boots) => {
                let (at, rented) =
                    (self.machines.len(), self.cloud.rented.entry(name).or_default());
                if std::mem::take(&mut rented.is_coming) {
                    rented.at = Some(at);
                    self.machines.push(Machine::new(at, &mut self.random));
                    self.machines[at].doubted_at = self.now;
                    if boots {
                        self.within(0..=5000, Event::Node(at, NodeEvent::Boot));
                    }
                }
            }
            CloudEvent::Delete(name) => {
                if let Some(at) = self.cloud.rented.get_mut(&name).and_then(|it| it.at.take()) {
                    say!(self, "the machine of node{at} is deleted");
                    self.kill_node(at, 0);
                    self.lose_keeper(at);
                }
            }
        }
        self.check_machines();
    }

    /// A machine is stopped under its work only if its node has been written off since it had any.
    /// A stray that is slow to die is nobody's work.
    fn check_stop(&mut self, name: &str) {
        let Some(at) = self.cloud.rented.get(name).and_then(|it| it.at) else { return };
        let (machine, mut launches) = (&self.machines[at], self.oracle.launched.values());
        let is_lost = self.leader().is_some_and(|(_, term)| term.absent.contains(&at));
        let is_doubted =
            is_lost || launches.any(|(on, when)| *on == at && *when <= machine.doubted_at);
        let work = machine.running().find(|it| !it.is_stray).filter(|_| !is_doubted);
        let work = work.map(|it| it.kept.allocation().container.to_string());
        let volume = self.oracle.volumes.iter().find(|it| it.starts_with(&format!("{at}.")));
        if let Some(lost) = work.or(volume.map(|it| format!("the volume {it}"))) {
            self.fail(format!("lost: {name} is stopped with {lost}"));
        }
    }

    /// Every machine that costs money, or is about to, is on record, and they are not too many.
    pub(super) fn check_machines(&mut self) {
        let Some(pool) = self.config.pools.get(POOL) else { return };
        let live = self.cloud.rented.iter().filter(|(_, it)| it.is_coming || it.at.is_some());
        let live: Vec<_> = live.map(|(name, _)| name).collect();
        if let Some(name) = live.iter().find(|it| !has_machine(&self.store.records, it)) {
            self.fail(format!("leaked: {name} is on no record"));
        } else if live.len() > pool.max_nodes as usize {
            self.fail(format!("too many machines: {live:?}"));
        }
    }

    /// Once all work has ended, only a volume keeps a machine.
    pub(super) fn machine_left(&self) -> Option<String> {
        let machines = self.leader()?.1.core.pools().pop()?.machines;
        let left = machines.iter().find(|it| !it.note.contains("volume"))?;
        Some(format!("{} is {}: {}", left.name, left.state, left.note))
    }
}

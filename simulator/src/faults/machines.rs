//! The machines: each has a NodeManager around the real core, a keeper, and its processes.

use std::collections::BTreeMap;

use ryarn_common::protocol::{NodeInfo, NodeUpdate, StartRequest};
use ryarn_common::{
    ContainerId, Exit, ExitStatus, Growth, Resize, Resized, Resources, Usage, Vcores, gib,
};
use ryarn_nodemanager::simulation::{Disk, Effect, Kept, Node};

use super::master_event::MasterEvent;
use super::network::{End, Host, Message};
use super::{Actor, Event, HEARTBEAT, Millis, World};
use crate::node_id;

pub(super) struct Machine {
    pub(super) info: NodeInfo,
    /// How far its clock is ahead.
    pub(super) ahead: Millis,
    /// Its containers that run, or whose exits have not been collected.
    pub(super) keeper: BTreeMap<ContainerId, Process>,
    /// When it last lost its keeper's records.
    pub(super) wiped_at: Millis,
    /// The same, or when it was last written off.
    pub(super) doubted_at: Millis,
    pub(super) sick_until: Millis,
    disk: Disk,
    daemon: Option<Daemon>,
}

pub(super) struct Process {
    pub(super) kept: Kept,
    pub(super) usage: Usage,
    pub(super) exit: Option<Exit>,
    /// The first stop decides the exit.
    stop: Option<Exit>,
    /// Whether a ResourceManager has had it killed as one that is not on its books.
    pub(super) is_stray: bool,
}

struct Daemon {
    core: Node,
    /// Tells it from the earlier NodeManagers of its machine.
    life: u64,
    stream: Option<usize>,
    streams_opened: usize,
}

#[derive(Clone)]
pub(super) enum NodeEvent {
    Boot,
    Start {
        master: ContainerId,
        container: ContainerId,
        request: Box<StartRequest>,
    },
    Probe {
        master: ContainerId,
        container: ContainerId,
    },
    /// Comes to nothing if the NodeManager of this life has died.
    Own(u64, OwnEvent),
}

#[derive(Clone)]
pub(super) enum OwnEvent {
    Connect,
    Heartbeat,
    Report,
    Prepared(ContainerId),
    Started(ContainerId),
    Exited(ContainerId, Exit),
    Forgotten(ContainerId),
    Resized(Resize),
    KeeperDies,
}

impl Process {
    /// The alloc that it runs in.
    fn alloc(&self) -> Option<ContainerId> {
        self.kept.allocation().inside.as_ref().map(|it| it.alloc)
    }
}

impl Machine {
    pub(super) fn new(at: usize, random: &mut fastrand::Rng) -> Self {
        let capacity = Resources::new(gib(random.u64(4..=6)), Vcores::cores(4));
        let lendable = Some((&capacity).into());
        let info = NodeInfo {
            id: node_id(at),
            capacity,
            knows_state: true,
            lendable,
            ..NodeInfo::default()
        };
        let ahead = random.u64(1_000_000..2_000_000);
        Self {
            info,
            ahead,
            keeper: BTreeMap::new(),
            wiped_at: 0,
            doubted_at: 0,
            sick_until: 0,
            disk: Disk::default(),
            daemon: None,
        }
    }

    pub(super) fn running(&self) -> impl Iterator<Item = &Process> {
        self.keeper.values().filter(|it| it.exit.is_none())
    }
}

impl World {
    pub(super) fn on_node_event(&mut self, at: usize, event: NodeEvent) {
        let now = self.clock(self.machines[at].ahead);
        match (event, &mut self.machines[at].daemon) {
            (NodeEvent::Boot, None) if self.cloud.is_deleted(at) => {}
            (NodeEvent::Boot, None) => self.boot(at),
            (NodeEvent::Start { master, container, request }, Some(daemon)) => {
                let Some(outcome) = daemon.core.start_container(now, *request) else { return };
                say!(self, "node{at} is asked to start {container}: {outcome:?}");
                if let Some(home) = self.masters.get(&master).map(|it| Host::Machine(it.machine)) {
                    let answer = MasterEvent::StartAnswered(container, outcome);
                    self.post(Host::Machine(at), home, Event::Master(master, answer));
                }
            }
            (NodeEvent::Probe { master, container }, Some(daemon)) => {
                // Any other answer is as good as none.
                if daemon.core.is_undisturbed(container)
                    && let Some(home) =
                        self.masters.get(&master).map(|it| Host::Machine(it.machine))
                {
                    let answer = Event::Master(master, MasterEvent::Probed(container, true));
                    self.post(Host::Machine(at), home, answer);
                }
            }
            (NodeEvent::Own(life, event), Some(daemon)) if life == daemon.life => {
                self.on_own_event(at, event);
            }
            (
                NodeEvent::Boot
                | NodeEvent::Start { .. }
                | NodeEvent::Probe { .. }
                | NodeEvent::Own(..),
                _,
            ) => {}
        }
        self.carry_out(at);
    }

    fn boot(&mut self, at: usize) {
        say!(self, "node{at} starts");
        let (life, machine) = (self.next_serial(), &mut self.machines[at]);
        let kept = machine
            .keeper
            .values()
            .map(|it| (it.kept.clone(), it.usage, it.stop.is_some(), it.exit.clone()));
        let core = Node::start(machine.info.clone(), kept);
        machine.daemon = Some(Daemon { core, life, stream: None, streams_opened: at });
        self.tell_node(at, 0, OwnEvent::Connect);
        self.tell_node(at, HEARTBEAT, OwnEvent::Heartbeat);
    }

    pub(super) fn tell_node(&mut self, at: usize, delay: Millis, event: OwnEvent) {
        if let Some(life) = self.machines[at].daemon.as_ref().map(|it| it.life) {
            self.after(delay, Event::Node(at, NodeEvent::Own(life, event)));
        }
    }

    fn on_own_event(&mut self, at: usize, event: OwnEvent) {
        let has_fault =
            matches!(event, OwnEvent::Prepared(_)) && self.is_stormy() && self.chance(3);
        let Machine { daemon: Some(daemon), keeper, .. } = &mut self.machines[at] else { return };
        match event {
            OwnEvent::Connect => {
                daemon.streams_opened += 1;
                let manager = daemon.streams_opened % self.managers.len();
                let stream = self.network.open(Actor::Node(at), at, manager);
                daemon.stream = Some(stream);
                let update = daemon.core.register();
                self.send_update(at, stream, update);
            }
            OwnEvent::Heartbeat => {
                let running = keeper.iter().filter(|(_, it)| it.exit.is_none());
                daemon.core.measured(running.clone().map(|(id, it)| (*id, it.usage)));
                for (id, process) in running {
                    let (allocation, used) = (process.kept.allocation(), process.usage.memory);
                    let limit = allocation.resources.memory;
                    if allocation.sizing.is_automatic() && limit <= gib(1) && id.serial % 2 == 0 {
                        daemon.core.growing(Growth { container: *id, used, limit });
                    }
                }
                self.report(at);
                self.tell_node(at, HEARTBEAT, OwnEvent::Heartbeat);
            }
            OwnEvent::Report => self.report(at),
            // A master that nodes keep failing to start would fail its job, as it should.
            OwnEvent::Prepared(id) if has_fault && id.serial > 1 => {
                daemon.core.prepared(id, Err(Exit::new(ExitStatus::NODE_FAULT, "a full disk")));
            }
            OwnEvent::Prepared(id) => daemon.core.prepared(id, Ok(())),
            OwnEvent::Started(id) => daemon.core.started(id),
            OwnEvent::Exited(id, exit) => daemon.core.exited(id, exit),
            OwnEvent::Forgotten(id) => _ = keeper.remove(&id),
            OwnEvent::Resized(Resize { container, size }) => {
                if let Some(process) = keeper.get_mut(&container).filter(|it| it.exit.is_none()) {
                    process.kept.resize(size);
                    daemon.core.resized(Resized { container, size, refusal: None });
                }
            }
            OwnEvent::KeeperDies => {
                daemon.core.keeper_lost(&Exit::new(ExitStatus::ABORTED, "its keeper died"));
                self.lose_keeper(at);
            }
        }
    }

    fn send_update(&mut self, at: usize, stream: usize, mut update: NodeUpdate) {
        update.problems.extend((self.now < self.machines[at].sick_until).then(|| "it ails".into()));
        self.cloud.complete(at, &mut update);
        self.send(stream, End::Manager, Message::FromNode(update));
    }

    fn report(&mut self, at: usize) {
        if let Some(Daemon { core, stream: Some(stream), .. }) = &mut self.machines[at].daemon
            && core.has_news()
        {
            let (stream, update) = (*stream, core.take_update());
            self.send_update(at, stream, update);
        }
    }

    pub(super) fn on_node_message(&mut self, at: usize, stream: usize, message: Message) {
        let now = self.clock(self.machines[at].ahead);
        let Machine { daemon: Some(daemon), disk, .. } = &mut self.machines[at] else { return };
        if let Message::ToNode(commands) = message {
            let epoch = commands.registered.as_ref().map(|it| it.epoch);
            self.cloud.on_commands(at, &commands);
            if daemon.core.obey(now, commands, disk) {
                epoch.into_iter().for_each(|epoch| self.check_obedience(at, epoch));
                return self.carry_out(at);
            }
            self.close(stream, End::Caller, None);
        }
        self.machines[at].daemon.iter_mut().for_each(|daemon| daemon.stream = None);
        let pause = self.random.u64(10..=1000);
        self.tell_node(at, pause, OwnEvent::Connect);
    }

    fn carry_out(&mut self, at: usize) {
        let Some(daemon) = &mut self.machines[at].daemon else { return };
        let (effects, is_due) = (daemon.core.take_effects(), daemon.core.has_news());
        let is_due = is_due && daemon.stream.is_some();
        for effect in effects {
            let moment = self.latency().min(2000);
            match effect {
                Effect::Prepare(id) => self.tell_node(at, moment, OwnEvent::Prepared(id)),
                Effect::Launch(kept) => self.launch(at, kept),
                Effect::Stop(id, exit, grace) => {
                    let Some(process) = self.machines[at].keeper.get_mut(&id) else { continue };
                    process.is_stray |= exit.diagnostics.contains("had been written off");
                    process.stop.get_or_insert(exit);
                    if self.masters.contains_key(&id) && self.chance(50) {
                        self.after(moment / 2, Event::Master(id, MasterEvent::Terminated));
                    }
                    let ignores_term = self.chance(20);
                    let grace = if ignores_term { grace.as_millis() as Millis } else { 0 };
                    // Even KILL can take long, as for a process that waits for a disk.
                    let dying = if self.chance(40) { self.random.u64(..5000) } else { moment };
                    self.after(grace + dying, Event::ProcessEnds(at, id));
                }
                Effect::Resize(resize) => self.tell_node(at, moment, OwnEvent::Resized(resize)),
                Effect::Forget(id) => self.tell_node(at, moment, OwnEvent::Forgotten(id)),
            }
        }
        if is_due {
            let delay = self.random.u64(..=10);
            self.tell_node(at, delay, OwnEvent::Report);
        }
    }

    fn launch(&mut self, at: usize, kept: Kept) {
        let (id, is_master) = (kept.allocation().container, kept.allocation().master);
        say!(self, "node{at} launches {id}, {:?}", kept.task());
        let (usage, lifetime) = self.behaviour(kept.allocation());
        self.machines[at]
            .keeper
            .insert(id, Process { kept, usage, exit: None, stop: None, is_stray: false });
        self.check_launch(at, id);
        self.tell_node(at, 1, OwnEvent::Started(id));
        lifetime.into_iter().for_each(|it| self.after(it, Event::ProcessEnds(at, id)));
        if is_master && !self.is_scheduled(id.application()) {
            self.start_master(at, id);
        }
        let is_there =
            |alloc| self.machines[at].keeper.get(&alloc).is_some_and(|it| it.exit.is_none());
        if self.machines[at].keeper[&id].alloc().is_some_and(|alloc| !is_there(alloc)) {
            self.end_process(at, id, ExitStatus::ABORTED);
        }
    }

    pub(super) fn on_process_ends(&mut self, at: usize, id: ContainerId) {
        let status = ExitStatus(self.chance(10).into());
        self.end_process(at, id, status);
    }

    pub(super) fn end_process(&mut self, at: usize, id: ContainerId, status: ExitStatus) {
        let Some(process) = self.machines[at].keeper.get_mut(&id).filter(|it| it.exit.is_none())
        else {
            return;
        };
        let mut exit = process.stop.take().unwrap_or_else(|| Exit::new(status, ""));
        exit.peak_memory = process.usage.memory;
        process.exit = Some(exit.clone());
        say!(self, "node{at}: {id} ends with {exit}");
        self.bury_master(id);
        let tenants = self.machines[at].keeper.iter().filter(|(_, it)| it.alloc() == Some(id));
        for tenant in tenants.map(|(tenant, _)| *tenant).collect::<Vec<_>>() {
            self.end_process(at, tenant, ExitStatus::ABORTED);
        }
        self.tell_node(at, 1, OwnEvent::Exited(id, exit));
    }

    /// `kill -9` of the NodeManager.
    pub(super) fn kill_node(&mut self, at: usize, down_for: Millis) {
        if let Some(daemon) = self.machines[at].daemon.take() {
            daemon.stream.into_iter().for_each(|stream| self.abandon(stream, End::Caller));
            self.after(down_for, Event::Node(at, NodeEvent::Boot));
        }
    }

    /// Its containers end with it, and their exits are forgotten.
    pub(super) fn lose_keeper(&mut self, at: usize) {
        (self.machines[at].wiped_at, self.machines[at].doubted_at) = (self.now, self.now);
        let lost = std::mem::take(&mut self.machines[at].keeper);
        lost.into_keys().for_each(|id| self.bury_master(id));
    }
}

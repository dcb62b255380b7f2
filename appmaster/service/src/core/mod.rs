//! The service master's core. No I/O and no clock: times count from the start of this attempt.
//!
//! Invariants:
//! - Nothing is started for a command, and nothing is stopped, before that decision is durable. So
//!   the next master knows every version that runs, and never counts on a replica that is leaving.
//! - A replica is out of the names for `stop_delay` before it is stopped.
//! - An available replica is taken down only if that leaves no more than `max_unavailable` out.

mod homes;
mod hooks;
mod load;
mod plan;
mod replica;
mod report;
mod revisions;
mod scaling;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use homes::Homes;
use hooks::Hook;
pub(crate) use hooks::HookKey;
pub use replica::read_group;
use replica::{Departure, Instance, Replica};
pub(crate) use replica::{Key, Location};
use revisions::Revisions;
use ryarn_appmaster::{ApplicationId, Band, ContainerId, Exit, NodeId, ServiceFacts, Vcores};
use ryarn_common::Time;
use serde::{Deserialize, Serialize};

use crate::definition::{Kind, is_alloc};
use crate::{Accepted, Answer, Check, Command, Component, Config, Definition, ScalingDecision};

const FORMAT: u32 = 1;
const MAX_FAILURE_BYTES: usize = 2500;

pub(crate) struct Core {
    saved: Saved,
    commands: Durability,
    draining: BTreeSet<NodeId>,
    /// Containers that the last master counted on, and that ended while there was none.
    missed: BTreeMap<ContainerId, Key>,
    /// The latest version of each of the user's secrets.
    secrets: BTreeMap<String, u64>,
    /// The node with the volumes of each component's replicas, by index.
    pins: BTreeMap<(String, u64), NodeId>,
    /// When this attempt began.
    began: Time,
    now: Duration,
    /// The recent use of CPU by each component that has a range.
    loads: BTreeMap<String, load::Load>,
    measures_at: Duration,
    pub(crate) actions: Vec<Action>,
}

/// The checkpoint.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Saved {
    version: u32,
    application: ApplicationId,
    /// The key of the last `config` that was applied.
    config: String,
    generation: u64,
    /// The band of the application, above which no replica can be.
    band: Band,
    revisions: Revisions,
    replicas: BTreeMap<String, BTreeMap<u32, Replica>>,
    last_failures: BTreeMap<String, String>,
    /// When each of those happened, and to which version.
    failed_at: BTreeMap<String, (Time, u32)>,
    stopping: bool,
    homes: Homes,
    hooks: BTreeMap<String, Hook>,
    /// The versions of secrets that an update has been made for, even one that was rolled back.
    secrets_seen: BTreeMap<String, u64>,
    /// How many of the replicas that CPU use has added to each component have yet to find room.
    shortfalls: BTreeMap<String, u32>,
    decisions: Vec<ScalingDecision>,
}

#[derive(Clone, Copy, PartialEq)]
enum Durability {
    Unsaved,
    Saving(u64),
    Saved,
}

pub(crate) enum Input {
    Started(Key, Location),
    /// The cluster ended it, and the SDK runs it again.
    Interrupted(Key),
    Preempting(ContainerId),
    /// Whether a container needs more memory than its node has room for.
    Cramped(ContainerId, bool),
    Exited(Key, Exit),
    /// A container ended that this attempt has not adopted.
    Missed(ContainerId, Exit),
    Checked(Probe, Result<(), String>),
    NodeDraining(NodeId),
    NodeResumed(NodeId),
    Saved(u64),
    Facts(ServiceFacts),
    HookExited(HookKey, Exit),
    /// Another node has room for this instance, which was [stranded](Core::stranded).
    RoomFound(Key),
    /// What the containers were last measured to use.
    Measured(BTreeMap<ContainerId, Vcores>),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Action {
    /// Runs the instance, or adopts it.
    Start(Key),
    Stop(Key),
    /// Stops a container that is no instance.
    Release(ContainerId),
    Check(Probe),
    /// Runs a `before_update`, or adopts it, or finds how it has ended.
    StartHook(HookKey),
    StopHook(HookKey),
    /// Asks what the containers use.
    Measure,
    /// Adds to the application's events.
    Explain(String),
}

/// One run of a check.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Probe {
    key: Key,
    container: ContainerId,
    pub(crate) kind: Kind,
    pub(crate) check: Check,
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl Config {
    /// The highest band of any component.
    pub(crate) fn band(&self) -> Band {
        highest_band(&self.definition)
    }
}

fn highest_band(definition: &Definition) -> Band {
    let bands = definition.components.values().filter_map(|it| it.template.shape.band);
    bands.max().unwrap_or(Band::Production)
}

/// In JSON a control character takes six bytes, and the checkpoint has no room for that.
fn shortened(text: &str, bytes: usize) -> String {
    let mut text = text.replace(|it: char| it.is_control() && it != '\n', " ");
    text.truncate(text.floor_char_boundary(bytes));
    text
}

fn decode(checkpoint: &str) -> Result<Saved, String> {
    let read = || {
        let value: serde_json::Value = serde_json::from_str(checkpoint)?;
        match value["version"].as_u64() {
            Some(format) if format > FORMAT.into() => Ok(Err(format!(
                "the service's checkpoint has format {format}, but this ryarn reads only up to \
                 {FORMAT}; upgrade ryarn on this node"
            ))),
            _ => serde_json::from_value(value).map(Ok),
        }
    };
    read().map_err(|error| format!("cannot read the service's checkpoint: {error}"))?
}

impl Core {
    /// Carries on from the last checkpoint, which may be of the application before a stop.
    pub(crate) fn new(
        application: ApplicationId,
        config: &Config,
        checkpoint: Option<&str>,
        running: Vec<(Option<Key>, Location)>,
        facts: ServiceFacts,
        began: Time,
    ) -> Result<Self, String> {
        let mut saved = checkpoint.map(decode).transpose()?.unwrap_or_default();
        saved.version = FORMAT;
        if std::mem::replace(&mut saved.application, application) != application
            || checkpoint.is_none()
        {
            (saved.replicas, saved.last_failures, saved.stopping) = Default::default();
            saved.hooks.values_mut().for_each(Hook::begin_again);
            saved.revisions.begin_again();
            saved.revisions.rolled_back = None;
            saved.band = config.band();
        }
        let mut core = Self {
            saved,
            commands: Durability::Unsaved,
            draining: BTreeSet::new(),
            missed: BTreeMap::new(),
            secrets: facts.secrets.clone(),
            pins: BTreeMap::new(),
            began,
            now: Duration::ZERO,
            loads: BTreeMap::new(),
            measures_at: Duration::ZERO,
            actions: Vec::new(),
        };
        if core.saved.config != config.key {
            if core.saved.revisions.current > 0 {
                core.saved.revisions.prune(BTreeSet::new());
            }
            core.apply(config.definition.clone())?;
            core.saved.config.clone_from(&config.key);
        }
        core.on_facts(facts);
        core.adopt(running);
        Ok(core)
    }

    fn adopt(&mut self, running: Vec<(Option<Key>, Location)>) {
        let Saved { revisions, replicas, homes, .. } = &mut self.saved;
        for (name, replicas) in replicas.iter() {
            for (index, replica) in replicas {
                let known = |it: &Instance| Some((it.container?, it.key(name, *index)));
                self.missed.extend(replica.staying().filter_map(known));
            }
        }
        // Newest first: the SDK releases a copy that was once written off, and adopts the other.
        for (key, location) in running.into_iter().rev() {
            self.missed.remove(&location.container);
            let key = key.filter(|it| revisions.component(&it.component, it.version).is_some());
            let Some(key) = key else {
                self.actions.push(Action::Release(location.container));
                continue;
            };
            let replicas = replicas.entry(key.component.clone()).or_default();
            let instances = &mut replicas.entry(key.index).or_default().instances;
            let at = instances.iter().position(|it| it.is(&key)).unwrap_or_else(|| {
                instances.push(Instance::new(Duration::ZERO, key.version, key.twin));
                instances.len() - 1
            });
            if instances[at].location.is_none() {
                if instances[at].container != Some(location.container) {
                    homes.note(&key, &location.node);
                }
                instances[at].move_to(Duration::ZERO, Some(location));
                self.actions.push(Action::Start(key));
            }
        }
        for replica in replicas.values_mut().flat_map(BTreeMap::values_mut) {
            replica.instances.retain(|it| it.location.is_some());
        }
    }

    /// Makes this the definition, with the latest version of each secret.
    fn apply(&mut self, mut definition: Definition) -> Result<(), String> {
        let mut seen = BTreeMap::new();
        let launches = definition.components.values_mut().map(|it| &mut it.template.launch);
        for (name, version) in launches.flat_map(|it| &mut it.secrets) {
            *version = self.secrets.get(name).copied().unwrap_or(*version);
            seen.insert(name.clone(), *version);
        }
        self.saved.revisions.keep_scale(&mut definition);
        self.saved.revisions.apply(definition)?;
        // A rollback must not take the secrets of the revision that it returns to for changed ones.
        let kept: BTreeSet<_> =
            self.saved.revisions.definitions().flat_map(Definition::secrets).collect();
        self.saved.secrets_seen.retain(|name, _| kept.contains(name));
        self.saved.secrets_seen.extend(seen);
        Ok(())
    }

    fn on_facts(&mut self, ServiceFacts { secrets, pins }: ServiceFacts) {
        self.pins = pins.into_iter().map(|it| ((it.component, it.index), it.node)).collect();
        self.secrets = secrets;
        self.follow_secrets();
    }

    /// A secret that has changed is an update. If none can begin now, the next step tries again.
    fn follow_secrets(&mut self) {
        let has_changed = |name: &String| {
            self.secrets.get(name).is_some_and(|it| self.saved.secrets_seen.get(name) != Some(it))
        };
        if !self.saved.stopping
            && self.definition().secrets().any(has_changed)
            && self.apply(self.definition().clone()).is_ok()
        {
            self.note_command();
        }
    }

    pub(crate) fn definition(&self) -> &Definition {
        self.saved.revisions.definition()
    }

    pub(crate) fn definitions(&self) -> impl Iterator<Item = &Definition> {
        self.saved.revisions.definitions()
    }

    /// The component as this instance of it was described.
    pub(crate) fn component(&self, key: &Key) -> &Component {
        let component = self.saved.revisions.component(&key.component, key.version);
        component.expect("a revision is kept while it has an instance")
    }

    /// The component as it was described when this run of its `before_update` began.
    pub(crate) fn component_of_hook(&self, key: &HookKey) -> &Component {
        let component = self.saved.revisions.component(&key.component, key.version);
        component.expect("a revision is kept while its before_update runs")
    }

    /// Whether the key's version is that of the current revision.
    pub(crate) fn is_current(&self, key: &Key) -> bool {
        self.saved.revisions.current_version(&key.component) == Some(key.version)
    }

    /// A command that is refused changes nothing.
    pub(crate) fn command(&mut self, now: Duration, command: Command) -> Answer<Accepted> {
        self.now = now;
        let Saved { revisions, stopping, band, .. } = &mut self.saved;
        match command {
            Command::Stop => *stopping = true,
            _ if *stopping => return Err("the service is stopping; wait until it has".into()),
            Command::Apply(definition) if highest_band(&definition) > *band => {
                return Err(format!(
                    "the service was started in the band {band}, and cannot rise while it runs; \
                     run `ryarn service stop` first"
                ));
            }
            Command::Apply(definition) => self.apply(definition)?,
            Command::Flex { component, replicas } => {
                revisions.flex(&component, replicas)?;
                // The number stands until use that is measured from now on calls for another.
                self.loads.remove(&component);
                self.saved.shortfalls.remove(&component);
            }
            Command::Promote => revisions.promote()?,
            Command::Rollback => revisions.roll_back()?,
        }
        self.note_command();
        Ok(Accepted { generation: self.saved.generation, revision: self.saved.revisions.current })
    }

    /// Whoever gives a command may have mended what was wrong.
    fn note_command(&mut self) {
        for replica in self.saved.replicas.values_mut().flat_map(BTreeMap::values_mut) {
            replica.forgive();
            replica.instances.iter_mut().filter(|it| !it.ready).for_each(|it| it.since = self.now);
        }
        self.saved.hooks.values_mut().for_each(Hook::forgive);
        (self.saved.generation, self.commands) = (self.saved.generation + 1, Durability::Unsaved);
    }

    pub(crate) fn handle(&mut self, now: Duration, input: Input) {
        self.now = now;
        match input {
            Input::Started(key, location) => {
                let node = location.node.clone();
                if let Some(it) = self.instance(&key) {
                    let is_new = it.container != Some(location.container);
                    it.move_to(now, Some(location));
                    if is_new {
                        self.saved.homes.note(&key, &node);
                    }
                }
            }
            Input::Interrupted(key) => self.on_interrupted(key),
            Input::Preempting(container) => {
                let preempted = self.instances().find(|it| it.container == Some(container));
                if let Some(it) = preempted {
                    it.move_to(now, None);
                }
            }
            Input::Cramped(container, is_cramped) => {
                let instance = self.instances().find(|it| it.container == Some(container));
                instance.into_iter().for_each(|it| it.is_cramped = is_cramped);
            }
            Input::Exited(key, exit) => self.on_exit(&key, &exit),
            Input::Missed(container, exit) => {
                let key = self.missed.remove(&container).filter(|_| !exit.status.is_blameless());
                if let Some(key) = key {
                    self.fail(&key, Duration::ZERO, format!("ended with {exit}"));
                }
            }
            Input::Checked(probe, result) => self.on_checked(&probe, result),
            Input::NodeDraining(node) => _ = self.draining.insert(node),
            Input::NodeResumed(node) => _ = self.draining.remove(&node),
            Input::Saved(serial) => self.on_saved(serial),
            Input::Facts(facts) => self.on_facts(facts),
            Input::HookExited(key, exit) => self.on_hook_exited(&key, &exit),
            Input::Measured(usage) => self.on_measured(&usage),
            Input::RoomFound(key) => {
                self.instance(&key).into_iter().for_each(|it| it.has_room_elsewhere = true)
            }
        }
    }

    /// The state to save. Its names must be published along with it.
    pub(crate) fn checkpoint(&self) -> String {
        serde_json::to_string(&self.saved).expect("plain data")
    }

    /// Notes that the state has been handed over as the checkpoint with this number.
    pub(crate) fn saving(&mut self, serial: u64) {
        if self.commands == Durability::Unsaved {
            self.commands = Durability::Saving(serial);
        }
        let unsaved = self.instances().filter(|it| it.departure == Departure::Unsaved);
        unsaved.for_each(|it| it.departure = Departure::Saving(serial));
    }

    /// Whether the service was told to stop, and nothing of it is left.
    pub(crate) fn has_stopped(&self) -> bool {
        let is_durable = self.commands == Durability::Saved;
        self.saved.stopping
            && is_durable
            && self.saved.replicas.is_empty()
            && self.saved.hooks.values().all(|it| it.version_in_use().is_none())
    }

    fn instances(&mut self) -> impl Iterator<Item = &mut Instance> {
        let replicas = self.saved.replicas.values_mut().flat_map(BTreeMap::values_mut);
        replicas.flat_map(|it| &mut it.instances)
    }

    fn replica(&mut self, key: &Key) -> Option<&mut Replica> {
        self.saved.replicas.get_mut(&key.component)?.get_mut(&key.index)
    }

    fn instance(&mut self, key: &Key) -> Option<&mut Instance> {
        self.replica(key)?.instances.iter_mut().find(|it| it.is(key))
    }

    fn on_saved(&mut self, serial: u64) {
        if matches!(self.commands, Durability::Saving(needed) if needed <= serial) {
            self.commands = Durability::Saved;
        }
        let Saved { revisions, replicas, .. } = &mut self.saved;
        for (name, replicas) in replicas {
            for instance in replicas.values_mut().flat_map(|it| &mut it.instances) {
                if matches!(instance.departure, Departure::Saving(needed) if needed <= serial) {
                    let component = revisions.component(name, instance.version);
                    let dialled = component.filter(|it| !it.template.launch.ports.is_empty());
                    let delay = dialled.filter(|_| instance.was_ready).map(|it| it.stop_delay);
                    instance.departure = Departure::Due(self.now + delay.unwrap_or_default());
                }
            }
        }
    }

    fn on_interrupted(&mut self, key: Key) {
        let (now, pin) = (self.now, self.pin(&key).cloned());
        let Some(instance) = self.instance(&key) else { return };
        instance.move_to(now, None);
        instance.since = now;
        // The SDK would run it again as it was asked for, and not where its folder or volumes are now.
        let is_outdated = instance.has_run && !is_alloc(&key.component) || instance.pin != pin;
        let was_leaving = instance.is_leaving();
        if was_leaving || is_outdated {
            instance.departure = Departure::Stopped;
            self.actions.push(Action::Stop(key.clone()));
        }
        if let Some(replica) = self.replica(&key).filter(|_| !was_leaving) {
            replica.restarts = replica.restarts.saturating_add(1);
        }
    }

    fn on_exit(&mut self, key: &Key, exit: &Exit) {
        let Some(replica) = self.replica(key) else { return };
        let Some(ended) = replica.instances.extract_if(.., |it| it.is(key)).next() else { return };
        if !ended.is_leaving() {
            let location = ended.location.as_ref().map(|it| format!(" on node {}", it.node));
            let hint =
                if exit.is_success() { "; a replica must stay in the foreground" } else { "" };
            let cause = format!("ended{} with {exit}{hint}", location.unwrap_or_default());
            let cause = cause
                .replace("raise the limit with --memory", "raise `memory` in the service's file");
            self.fail(key, ended.served(self.now), cause);
        }
    }

    fn on_checked(&mut self, probe: &Probe, result: Result<(), String>) {
        let Saved { revisions, replicas, .. } = &mut self.saved;
        let Key { component: name, index, version, .. } = &probe.key;
        let replica = replicas.get_mut(name).and_then(|it| it.get_mut(index));
        let mut instances = replica.into_iter().flat_map(|it| &mut it.instances);
        let instance =
            instances.find(|it| it.container == Some(probe.container) && !it.is_leaving());
        if let Some((instance, component)) = instance.zip(revisions.component(name, *version))
            && let Some(fault) = instance.end_check(self.now, probe.kind, component, result)
        {
            instance.withdraw();
            let served = instance.served(self.now);
            self.fail(&probe.key, served, format!("failed its liveness check: {fault}"));
        }
    }

    fn fail(&mut self, key: &Key, served: Duration, cause: String) {
        let now = self.now;
        if let Some(it) = self.replica(key) {
            it.fail(now, key.version, served);
        }
        let text = format!("{}-{} (version {}) {cause}", key.component, key.index, key.version);
        self.saved.last_failures.insert(key.component.clone(), shortened(&text, MAX_FAILURE_BYTES));
        self.saved.failed_at.insert(key.component.clone(), (self.began + now, key.version));
    }
}

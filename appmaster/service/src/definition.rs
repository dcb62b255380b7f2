//! What a service is made of. It is stored, so fields may be added but never changed.

use std::collections::BTreeMap;
use std::time::Duration;

use ryarn_appmaster::{Ask, LaunchSpec, Network};
use ryarn_common::VolumeSpec;
use serde::{Deserialize, Serialize};

/// Within the next three limits, the master's state always fits in a checkpoint.
pub const MAX_COMPONENTS: usize = 32;
pub const MAX_REPLICAS: u32 = 1000;
const MAX_DEFINITION_BYTES: usize = 64 << 10;

/// The port through which the master has a replica's command checks run. Every replica has it, since
/// a master hears that a container's program has begun only by hearing of its ports.
pub const CHECK_PORT: &str = "ryarn-check";

/// The application's `config`.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Config {
    pub definition: Definition,
    /// Random. It tells one submission from the next, and admits the master to command checks.
    pub key: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Definition {
    pub name: String,
    /// A set of allocs is a component that runs nothing, named `SERVICE/ALLOC`.
    pub components: BTreeMap<String, Component>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Component {
    pub replicas: u32,
    /// If it has one, `replicas` follows CPU use within it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<Range>,
    pub depends_on: Vec<String>,
    /// The time between leaving the names and getting TERM.
    pub stop_delay: Duration,
    pub update: Policy,
    pub template: Template,
}

/// How the number of replicas follows their use of CPU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Range {
    pub min: u32,
    pub max: u32,
    /// The part of its vcores that a replica is meant to use, in percent.
    pub cpu: u32,
    /// How long the use must stay too high before replicas are added.
    pub up_after: Duration,
    /// How long fewer replicas must have been enough before the others are removed.
    pub down_after: Duration,
}

/// The settings that can change only by replacing a replica.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Template {
    pub launch: LaunchSpec,
    /// The size, band and placement of one replica.
    pub shape: Ask,
    /// Replica `i` runs in alloc `i` of this set, `SERVICE/ALLOC`.
    pub inside: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub readiness: Option<Check>,
    pub liveness: Option<Check>,
    /// Their sizes are part of the shape's disk.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volumes: Vec<VolumeSpec>,
    /// A program and its arguments, which run once before any replica of this version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub before_update: Option<Vec<String>>,
}

/// How replicas are replaced, by an update or a drain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub max_unavailable: u32,
    pub max_surge: u32,
    pub canaries: u32,
    pub max_failures: u32,
    pub min_ready: Duration,
    pub ready_within: Duration,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub method: Method,
    pub interval: Duration,
    pub timeout: Duration,
    /// How many failures in a row count.
    pub failures: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Http { port: String, path: String },
    Tcp { port: String },
    Command(Vec<String>),
}

/// The two checks of a replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Readiness,
    Liveness,
}

impl Default for Component {
    fn default() -> Self {
        Self {
            replicas: 1,
            range: None,
            depends_on: Vec::new(),
            stop_delay: Duration::from_secs(2),
            update: Policy::default(),
            template: Template::default(),
        }
    }
}

impl Component {
    /// The most replicas that it may come to have without a command.
    pub fn most_replicas(&self) -> u32 {
        self.range.map_or(self.replicas, |it| it.max)
    }

    /// The nearest number of replicas that its range allows.
    pub(crate) fn nearest(&self, replicas: u32) -> u32 {
        self.range.map_or(replicas, |it| replicas.min(it.max).max(it.min))
    }
}

impl Default for Range {
    fn default() -> Self {
        let (up_after, down_after) = (Duration::from_secs(30), Duration::from_secs(300));
        Self { min: 1, max: 1, cpu: 60, up_after, down_after }
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            max_unavailable: 1,
            max_surge: 0,
            canaries: 0,
            max_failures: 3,
            min_ready: Duration::ZERO,
            ready_within: Duration::from_secs(60),
        }
    }
}

impl Method {
    /// The name of the port that the master dials.
    pub(crate) fn port(&self) -> &str {
        match self {
            Self::Http { port, .. } | Self::Tcp { port } => port,
            Self::Command(_) => CHECK_PORT,
        }
    }
}

impl Template {
    pub(crate) fn check(&self, kind: Kind) -> Option<&Check> {
        match kind {
            Kind::Readiness => self.readiness.as_ref(),
            Kind::Liveness => self.liveness.as_ref(),
        }
    }
}

pub(crate) fn is_alloc(component: &str) -> bool {
    component.contains('/')
}

impl Definition {
    /// Whether it has anything that a master or a node of release 78c9873 would ignore.
    pub fn needs_state(&self) -> bool {
        self.has_ranges()
            || self.components.values().map(|it| &it.template).any(|it| {
                !(it.volumes.is_empty() && it.launch.secrets.is_empty())
                    || it.before_update.is_some()
                    || it.shape.grace.is_some()
                    || !it.shape.auto.is_off()
                    || it.shape.resources.gpu_part > 0
                    || it.launch.network != Network::Host
            })
    }

    pub(crate) fn has_ranges(&self) -> bool {
        self.components.values().any(|it| it.range.is_some())
    }

    /// The names of the secrets that any component has, some of them several times.
    pub fn secrets(&self) -> impl Iterator<Item = &String> {
        self.components.values().flat_map(|it| it.template.launch.secrets.keys())
    }

    /// Checks what holds between components.
    pub fn check_totals(&self) -> Result<(), String> {
        let total: u64 = self.components.values().map(|it| u64::from(it.most_replicas())).sum();
        if total > MAX_REPLICAS.into() {
            return Err(format!(
                "a service may have {MAX_REPLICAS} replicas and allocs in all, not {total}; split it"
            ));
        }
        let bytes = serde_json::to_string(self).expect("plain data").len();
        if bytes > MAX_DEFINITION_BYTES {
            return Err(format!(
                "the service's commands, variables and lists of files take {bytes} bytes, and may \
                 take {MAX_DEFINITION_BYTES}; put the bulk in a file, and ship that with `files`"
            ));
        }
        Ok(())
    }

    /// Sets a number of replicas. The components that fill a set of allocs go on filling it.
    pub fn flex(&mut self, name: &str, replicas: u32) -> Result<(), String> {
        let as_alloc = format!("{}/{name}", self.name);
        let name = if self.components.contains_key(&as_alloc) { &as_alloc } else { name };
        let Some(component) = self.components.get(name) else {
            let known: Vec<_> = self.components.keys().map(String::as_str).collect();
            return Err(format!(
                "service {} has no component `{name}`; it has {}",
                self.name,
                known.join(", ")
            ));
        };
        if let Some(alloc) = &component.template.inside
            && let Some(room) = self.components.get(alloc).map(|it| it.replicas)
            && replicas > room
        {
            return Err(format!(
                "{name} runs in the allocs {alloc}, of which there are {room}; flex those instead"
            ));
        }
        if let Some(Range { min, max, .. }) = component.range
            && !(min..=max).contains(&replicas)
        {
            return Err(format!(
                "{name} follows its use of CPU with {min} to {max} replicas, so it cannot have \
                 {replicas}; change `replicas` in the service's file, and run `ryarn service up`"
            ));
        }
        let (before, mut flexed) = (component.replicas, self.clone());
        for (other, component) in &mut flexed.components {
            let is_inside = component.template.inside.as_deref() == Some(name);
            if other == name || is_inside && component.replicas >= before.min(replicas) {
                component.replicas = replicas;
            }
        }
        flexed.check_totals()?;
        *self = flexed;
        Ok(())
    }
}

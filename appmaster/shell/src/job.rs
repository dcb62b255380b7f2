//! The description of a job, which its submitter writes and its master reads.

use std::ops::Range;
use std::time::Duration;

use ryarn_appmaster::{Ask, AutoSize, LaunchSpec, Placement, Resources, Size, Task, mib};
use ryarn_common::AppSpec;
use serde::{Deserialize, Serialize};

/// The file in the master's folder that holds the items, one a line.
pub const ITEMS_FILE: &str = "items";
/// The application's type.
pub const KIND: &str = ryarn_common::NUMBERED_KIND;
/// The word with which a node starts the master. Stored applications hold it.
pub const MASTER: &str = "shell-master";
pub const MAX_TASKS: u32 = 10_000_000;
/// The kernel allows a variable 128 KiB.
pub const MAX_ITEM_BYTES: usize = 120 << 10;
/// The ResourceManager lists a job's outputs in one message.
const MAX_TASKS_WITH_OUTPUTS: u32 = 200_000;

/// Tasks are handed to the SDK a window at a time, so that a job of any size fits in one master.
pub(crate) const WINDOW_TASKS: u64 = 20_000;
const WINDOW_BYTES: u64 = 32 << 20;
const VERSION: u32 = 3;

/// The application's `config`. It is stored, so fields may be added but never changed.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    pub launch: LaunchSpec,
    pub resources: Resources,
    #[serde(skip_serializing_if = "AutoSize::is_off")]
    pub auto: AutoSize,
    pub placement: Placement,
    pub count: u32,
    /// The size of [`ITEMS_FILE`], if there is one.
    pub item_bytes: u64,
    pub retries: u32,
    pub gang: bool,
    pub keep_going: bool,
    pub no_lending: bool,
    pub no_borrowing: bool,
    /// Task `i` runs inside the alloc `NAME/i`.
    pub alloc: Option<String>,
    pub grace: Option<Duration>,
    pub time_limit: Option<Duration>,
    /// The most tasks that may run at once.
    pub max_parallel: Option<u32>,
    /// If there are any, only these indexes run. They are in order, and do not overlap.
    #[serde(with = "crate::steps")]
    pub only: Vec<Range<u64>>,
    /// Whether the task reads the submitter's stdin or terminal, and so cannot run again.
    pub attended: bool,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    job: T,
}

impl Job {
    pub(crate) fn to_config(&self) -> String {
        // An earlier node may still be the master of a job with nothing that it would ignore.
        let is_new = self.grace.or(self.time_limit).is_some()
            || self.max_parallel.is_some()
            || self.attended
            || self.resources.gpu_part > 0
            || !(self.only.is_empty() && self.launch.outputs.is_empty());
        let version = if self.auto.is_off() { 1 + u32::from(is_new) } else { VERSION };
        serde_json::to_string(&Versioned { version, job: self }).expect("a job is plain data")
    }

    /// Checks what no cluster could run.
    pub fn check(&self) -> Result<(), String> {
        if !(1..=MAX_TASKS).contains(&self.count) {
            return Err(format!("a job has from 1 to {MAX_TASKS} tasks"));
        }
        if !self.launch.outputs.is_empty() && self.count > MAX_TASKS_WITH_OUTPUTS {
            return Err(format!(
                "a job with outputs may have {MAX_TASKS_WITH_OUTPUTS} tasks; split it"
            ));
        }
        if self.max_parallel.is_some_and(|it| it == 0 || self.gang) {
            return Err(
                "a limit on tasks at once must be at least 1, and a gang can have none".into()
            );
        }
        if !self.auto.is_off() && self.attended {
            return Err(
                "a task with -i or -t cannot run again larger; give it a size instead of auto"
                    .into(),
            );
        }
        self.launch.check()
    }

    pub(crate) fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        let all = self.only.is_empty().then_some(0..self.count.into());
        all.into_iter().chain(self.only.iter().cloned())
    }

    /// The indexes of the tasks that run.
    pub fn indexes(&self) -> impl Iterator<Item = u64> {
        self.ranges().flatten()
    }

    /// How many tasks run.
    pub fn size(&self) -> u32 {
        self.ranges().map(|it| (it.end - it.start) as u32).sum()
    }

    /// Makes an application this job.
    pub fn describe_in(&self, spec: &mut AppSpec) {
        (spec.expected_asks, spec.config) = (vec![self.ask()], self.to_config());
    }

    pub fn from_config(config: &str) -> std::io::Result<Self> {
        let Versioned { version, job: serde::de::IgnoredAny } = serde_json::from_str(config)?;
        if version > VERSION {
            let cause =
                format!("it has format {version}; run the same version of ryarn on every node");
            return Err(std::io::Error::other(cause));
        }
        Ok(serde_json::from_str(config)?)
    }

    /// What the master will ask for.
    fn ask(&self) -> Ask {
        let mut ask = Ask::new(0, self.resources.clone(), self.size().min(self.most_at_once()));
        (ask.grace, ask.time_limit) = (self.grace, self.time_limit);
        (ask.placement, ask.gang) = (self.placement.clone(), self.gang);
        (ask.no_lending, ask.no_borrowing) = (self.no_lending, self.must_own());
        ask.auto = self.auto;
        ask.placement.ports.extend(self.launch.fixed_ports());
        ask.placement.inside = self.alloc_of(0);
        ask
    }

    /// 256 MiB, and more for a job with very many items.
    pub fn master_memory(&self) -> Size {
        mib(256 + 64 * (self.item_bytes / (16 << 20)))
    }

    /// A task that cannot run again would fail if it were evicted.
    fn must_own(&self) -> bool {
        self.no_borrowing || self.attended
    }

    fn most_at_once(&self) -> u32 {
        self.max_parallel.unwrap_or(u32::MAX)
    }

    pub(crate) fn alloc_of(&self, index: u64) -> Option<String> {
        self.alloc.as_ref().map(|name| format!("{name}/{index}"))
    }

    /// What all tasks have in common, which their clones share.
    pub(crate) fn template(&self) -> Task {
        let mut task = Task::from(self.launch.clone())
            .resources(self.resources.clone())
            .placement(self.placement.clone())
            .retries(self.retries)
            .env("RYARN_TASK_COUNT", self.count);
        if self.no_lending {
            task = task.no_lending();
        }
        if self.must_own() {
            task = task.no_borrowing();
        }
        if self.auto.memory {
            task = task.auto_memory();
        }
        if self.auto.vcores {
            task = task.auto_vcores();
        }
        task = self.grace.into_iter().fold(task, Task::grace);
        task = self.time_limit.into_iter().fold(task, Task::time_limit);
        if self.gang { task.ranks("all") } else { task }
    }

    /// How many tasks the SDK holds at a time. Each has a copy of the placement.
    pub(crate) fn window(&self) -> u64 {
        let bytes = serde_json::to_string(&self.placement).expect("plain data").len() as u64;
        let affordable = (WINDOW_BYTES / bytes).clamp(2, WINDOW_TASKS);
        if self.gang { self.count.into() } else { affordable.min(self.most_at_once().into()) }
    }
}

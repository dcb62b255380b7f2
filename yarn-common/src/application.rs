//! An application as its submitter describes it, and the states that it passes through.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    ApplicationId, Ask, AutoSize, Labels, LaunchSpec, Placement, Priority, Resources, ShippedFile,
};

/// The type of the applications whose tasks are numbered: the jobs of `ryarn run`.
pub const NUMBERED_KIND: &str = "shell";

/// What to run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct AppSpec {
    /// A name for people.
    pub name: String,
    /// The kind of master, such as `shell`: Hadoop's application type.
    pub kind: String,
    /// The queue; the cluster's rules choose one if this is `None`.
    pub queue: Option<String>,
    /// The band and number of the master, and of its tasks.
    pub priority: Priority,
    /// For finding the application again.
    pub labels: Labels,
    /// How to start the master.
    pub master: LaunchSpec,
    /// The master's size.
    pub master_resources: Resources,
    /// The master's limits that the cluster chooses, in place of those in `master_resources`.
    #[serde(skip_serializing_if = "AutoSize::is_off")]
    pub master_auto: AutoSize,
    /// Handed to the master when it registers; the cluster does not read it.
    pub config: String,
    /// Files that tasks get, unless the master decides otherwise.
    pub task_files: Vec<ShippedFile>,
    /// Variables that tasks get, unless the master decides otherwise.
    pub task_env: Labels,
    /// What the master will ask for, where that is known. It lets the cluster refuse at once what
    /// could never run, and keep masters out of the room that their own tasks need.
    pub expected_asks: Vec<Ask>,
    /// How often the master may fail; the cluster's default if this is `None`.
    pub max_attempts: Option<u32>,
    /// The cluster kills the application this long after it was submitted, started or not.
    pub timeout: Option<Duration>,
    /// Whether the submitter will follow the output. Nodes then drop none that it has yet to read.
    pub attached: bool,
    /// Words for finding the application again: Hadoop's application tags.
    pub tags: Vec<String>,
    /// Where the master may and should run.
    pub master_placement: Placement,
    /// Whether the submitter runs the master itself, outside the cluster. It has one attempt.
    pub unmanaged: bool,
    /// Whether an attempt's tasks are stopped when it fails, instead of waiting for the next one.
    pub tasks_end_with_master: bool,
    /// Failures of the master that are older than this no longer count against `max_attempts`.
    pub failure_window: Option<Duration>,
    /// Makes it its user's service of this name, in the DNS's letters. Only one application of a
    /// service runs at a time, and each gets the last one's checkpoint. It may publish names, and
    /// unless `max_attempts` is set, its master is started again however often it fails.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    /// Who else may see it and read its logs. An entry is a user, `@group`, or `*` for everyone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub viewers: Vec<String>,
    /// Who else may also kill, move and change it, in the same form.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub modifiers: Vec<String>,
    /// It waits until all of these have succeeded, and fails if one does not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<ApplicationId>,
}

impl AppSpec {
    /// An application with this name and master.
    pub fn new(name: impl Into<String>, master: LaunchSpec, master_resources: Resources) -> Self {
        Self { name: name.into(), master, master_resources, ..Self::default() }
    }

    /// Every file that it needs, its master's too.
    #[doc(hidden)]
    pub fn files(&self) -> impl Iterator<Item = &ShippedFile> {
        self.master.files.iter().chain(&self.task_files)
    }
}

named_enum! {
    /// Where an application is in its life, by Hadoop's names.
    #[non_exhaustive]
    pub enum AppState as "an application state" {
        /// Its master waits for room, or is starting.
        #[default]
        Accepted = "ACCEPTED",
        /// Its master has registered.
        Running = "RUNNING",
        /// Its master ended it; the final status says how it went.
        Finished = "FINISHED",
        /// Its master failed too often.
        Failed = "FAILED",
        /// Someone killed it, or its time ran out.
        Killed = "KILLED",
    }
}

impl AppState {
    /// Whether the application has ended, for good.
    pub fn is_final(self) -> bool {
        self >= Self::Finished
    }
}

named_enum! {
    /// How an application went.
    #[non_exhaustive]
    pub enum FinalStatus as "a final status" {
        /// It has not ended.
        #[default]
        Undefined = "UNDEFINED",
        /// It did its work.
        Succeeded = "SUCCEEDED",
        /// It did not.
        Failed = "FAILED",
        /// It was killed.
        Killed = "KILLED",
    }
}

//! How far a job has come.
//!
//! Invariant: of the tasks that have finished, no more than a few thousand are remembered one by one,
//! here or in the SDK. The others are only counted, in a summary that is saved with each checkpoint.

use std::collections::{BTreeSet, HashSet};

use ryarn_appmaster::{AppMaster, ContainerExit, Error, ExitStatus, Task, TaskKey};
use ryarn_common::AppReport;
use serde::{Deserialize, Serialize};

use crate::job::{Job, KIND};

/// After this many runs that did not succeed, the SDK is told to forget the finished tasks.
/// Successes alone take it no room.
pub(crate) const MAX_SETBACKS: u32 = 2000;

/// What the master publishes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub tasks: u64,
    pub running: u64,
    pub succeeded: u64,
    pub failed: u64,
    /// How often the cluster ended a task, and why it last did.
    pub interrupted: u64,
    pub last_interruption: String,
    /// The first task that left a file which is no output, and that file.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leftover: Option<(u64, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_parallel: Option<u32>,
}

impl Counts {
    /// `None` for another kind of application, and until the master has published any.
    pub fn of(report: &AppReport) -> Option<Self> {
        (report.kind == KIND).then(|| serde_json::from_str(&report.status).ok())?
    }

    pub fn describe_leftover(&self) -> Option<String> {
        self.leftover.as_ref().map(|(task, name)| {
            format!(
                "task {task} left `{name}`, which was removed with its folder; --output keeps such files"
            )
        })
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Failure {
    index: u64,
    how: String,
    pub(crate) status: ExitStatus,
}

/// What is stored of the forgotten tasks. Fields may be added but never changed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Summary {
    counts: Counts,
    first_failure: Option<Failure>,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) counts: Counts,
    /// The tasks below this index have been handed to the SDK.
    pub(crate) started: u64,
    first_failure: Option<Failure>,
    unfinished: BTreeSet<u64>,
    running: HashSet<u64>,
    setbacks: u32,
    /// With gaps between the indexes, successes take the SDK room too.
    is_sparse: bool,
    /// A gang's finished tasks may have to run again, so they are never forgotten.
    is_gang: bool,
}

impl Tally {
    /// The SDK reports the tasks that the summary does not count as they are started again.
    pub(crate) fn restore(master: &AppMaster, job: &Job) -> Result<Self, Error> {
        let summary = master.summary().map(serde_json::from_str).transpose();
        let unreadable =
            |error| Error::Invalid(format!("cannot read the last checkpoint: {error}"));
        let Summary { counts, first_failure } = summary.map_err(unreadable)?.unwrap_or_default();
        let (counts, is_sparse) = (
            Counts { tasks: job.size().into(), max_parallel: job.max_parallel, ..counts },
            job.only.len() > 1,
        );
        Ok(Self { counts, first_failure, is_sparse, is_gang: job.gang, ..Self::default() })
    }

    /// How many tasks have been started, and have not finished.
    pub(crate) fn unfinished(&self) -> u64 {
        self.unfinished.len() as u64
    }

    pub(crate) fn first_failure(&self) -> Option<&Failure> {
        self.first_failure.as_ref()
    }

    /// The indexes must rise.
    pub(crate) fn start(&mut self, master: &mut AppMaster, index: u64, task: Task) {
        master.start(index, task);
        self.unfinished.extend((!master.is_forgotten(index)).then_some(index));
        self.started = index + 1;
    }

    pub(crate) fn on_started(&mut self, key: &TaskKey) {
        self.running.insert(key.index);
    }

    pub(crate) fn on_interrupted(&mut self, key: &TaskKey, exit: &ContainerExit) {
        self.on_retried(key);
        // A rank that had finished was not ended by anybody.
        if self.unfinished.insert(key.index) {
            self.counts.succeeded -= 1;
            return;
        }
        self.counts.interrupted += 1;
        self.counts.last_interruption = format!("task {key} ended {:.1000}", exit.to_string());
    }

    pub(crate) fn on_retried(&mut self, key: &TaskKey) {
        self.running.remove(&key.index);
        self.setbacks += 1;
    }

    pub(crate) fn on_finished(&mut self, key: &TaskKey, exit: &ContainerExit) {
        self.running.remove(&key.index);
        self.unfinished.remove(&key.index);
        if exit.is_success() {
            self.counts.succeeded += 1;
            self.setbacks += u32::from(self.is_sparse);
            let leftover = || Some((key.index, exit.leftover.as_deref()?.into()));
            self.counts.leftover = self.counts.leftover.take().or_else(leftover);
            return;
        }
        self.counts.failed += 1;
        self.setbacks += 1;
        let failure = || Failure { index: key.index, how: exit.to_string(), status: exit.status };
        self.first_failure.get_or_insert_with(failure);
    }

    /// Publishes the counts, and has the SDK forget what they cover if that is due.
    pub(crate) fn share(&mut self, master: &mut AppMaster) -> Result<(), Error> {
        self.counts.running = self.running.len() as u64;
        if self.setbacks >= MAX_SETBACKS && !self.is_gang {
            self.setbacks = 0;
            let starts = [0].into_iter().chain(self.unfinished.iter().map(|index| index + 1));
            let ends = self.unfinished.iter().copied().chain([self.started]);
            let summary =
                Summary { counts: self.counts.clone(), first_failure: self.first_failure.clone() };
            let summary = serde_json::to_string(&summary).expect("plain data");
            master.forget_tasks("", starts.zip(ends).map(|(start, end)| start..end), summary);
        }
        let Counts { tasks, succeeded, failed, .. } = self.counts;
        master.set_progress((succeeded + failed) as f32 / tasks as f32);
        master.publish(serde_json::to_string(&self.counts).expect("plain data"))
    }
}

impl Failure {
    pub(crate) fn describe(&self, items: &str, counts: &Counts, is_gang: bool) -> String {
        let mut text = format!("task {} failed {}", self.index, self.how);
        if let Some(item) = items.lines().nth(self.index as usize) {
            text += &format!("\nits item: {item:.200}");
        }
        let Counts { tasks, succeeded, failed, .. } = counts;
        match tasks - succeeded - failed {
            _ if *tasks == 1 || is_gang => text,
            0 => format!("{text}\n{failed} of {tasks} tasks failed"),
            left => format!(
                "{text}\n{left} of {tasks} tasks were not finished; --keep-going finishes them"
            ),
        }
    }
}

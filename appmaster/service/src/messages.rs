//! What clients and the master say to each other, as JSON. Fields may be added but never changed.

use std::fmt;

use ryarn_appmaster::{ContainerId, NodeId, Ports};
use ryarn_common::Time;
use serde::{Deserialize, Serialize};

use crate::Definition;

/// A message to the master's inbox.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Answered with an [`Answer`] of [`Accepted`], once it is durable.
    Do(Command),
    /// Answered with an [`Answer`] of a [`Status`] that lists every replica.
    Status,
    /// Answered with an [`Answer`] of the present [`Definition`].
    Definition,
    /// Answered with an [`Answer`] of nothing. A master that cannot read this would ignore what
    /// [`Definition::needs_state`] looks for.
    KnowsState,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    Apply(Definition),
    Flex { component: String, replicas: u32 },
    Promote,
    Rollback,
    Stop,
}

pub type Answer<T> = Result<T, String>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Accepted {
    /// A status of this generation or a later one reflects the command.
    pub generation: u64,
    /// The revision that the service is heading for.
    pub revision: u32,
}

/// What the master publishes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub state: State,
    /// What is wrong, while it is failing.
    pub diagnostics: String,
    pub generation: u64,
    pub revision: u32,
    /// The last update, if it failed.
    pub rolled_back: Option<Rollback>,
    pub components: Vec<ComponentStatus>,
    /// The last changes that CPU use has made to numbers of replicas, oldest first.
    pub decisions: Vec<ScalingDecision>,
    /// Whether details were left out to make it fit.
    pub abridged: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum State {
    #[default]
    Starting,
    Stable,
    Updating,
    /// Its canaries are ready, and wait to be promoted.
    Canary,
    RollingBack,
    /// Replicas are being added, removed, moved or restarted.
    Adjusting,
    /// A replica fails again and again, or is overdue, and there is nothing to roll back.
    Failing,
    Stopping,
    Stopped,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollback {
    /// The revision that was given up.
    pub revision: u32,
    pub cause: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ComponentStatus {
    pub name: String,
    pub alloc: bool,
    pub desired: u32,
    pub ready: u32,
    /// The ready replicas that are of the present revision.
    pub up_to_date: u32,
    /// The components that it cannot start or be updated without, or else `before_update`.
    pub waits_for: Vec<String>,
    /// How a replica last failed, with the end of its stderr.
    pub last_failure: Option<String>,
    pub last_failure_at: Option<Time>,
    /// If its replicas follow their use of CPU.
    pub scaling: Option<Scaling>,
    pub replicas: Vec<ReplicaStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Scaling {
    pub min: u32,
    pub max: u32,
    pub target_percent: u32,
    /// What its replicas have lately used of the vcores of the desired number.
    pub cpu_percent: Option<u32>,
    /// Why it has as many replicas as it has.
    pub note: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScalingDecision {
    pub time: Time,
    pub component: String,
    pub from: u32,
    pub to: u32,
    /// The same in words, with the cause and its numbers.
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReplicaStatus {
    pub index: u32,
    pub state: ReplicaState,
    /// The revision in which its component last changed.
    pub version: u32,
    pub restarts: u32,
    pub container: Option<ContainerId>,
    pub node: Option<NodeId>,
    /// Its own, if it has a private network.
    pub address: Option<String>,
    pub ports: Ports,
    /// Why its readiness check fails, or what ties it to a node.
    pub diagnostics: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ReplicaState {
    /// The replica waits for room, or for its files.
    #[default]
    Waiting,
    NotReady,
    Ready,
    /// It failed, and is started again after a pause.
    Backoff,
    Leaving,
}

fn write_name(value: &impl Serialize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.pad(serde_json::to_string(value).map_err(|_| fmt::Error)?.trim_matches('"'))
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, f)
    }
}

impl fmt::Display for ReplicaState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, f)
    }
}

impl Status {
    /// Writes the status as JSON of at most `limit` bytes. The counts always stay.
    pub(crate) fn abridged_to(mut self, limit: usize) -> String {
        let cuts: [fn(&mut ComponentStatus); 3] = [
            |it| it.replicas.retain(|replica| replica.state != ReplicaState::Ready),
            |it| it.replicas.clear(),
            |it| (it.last_failure, it.waits_for) = Default::default(),
        ];
        let mut cuts = cuts.into_iter();
        loop {
            let text = serde_json::to_string(&self).expect("plain data");
            match cuts.next().filter(|_| text.len() > limit) {
                Some(cut) => self.components.iter_mut().for_each(cut),
                None => return text,
            }
            self.abridged = true;
        }
    }
}

//! What the ResourceManager stores, and under which keys. `docs/formats.md` describes the format.
//!
//! Running containers and asks are not here: nodes and masters report them again after a restart.

mod correction;
mod delegation;
mod format;
mod keys;
mod kinds;
mod machine;
mod revocations;
mod sizes;
mod staged;
mod state;
mod task_page;
mod tasks;
mod workflows;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use delegation::DelegationRecord;
pub(crate) use format::{NewerFormat, decode, encode};
pub(crate) use keys::{
    CLUSTER, CLUSTER_COPY, ENDED, HISTORY, IMPORTING, KeyDigest, LIVE, archive_folders,
    archived_key, containers_key, description_key, first_tasks_key, verdicts_key,
};
pub(crate) use kinds::{Stored, Write};
pub(crate) use machine::MachineRecord;
pub(crate) use revocations::{Holder, Revocations};
pub(crate) use ryarn_common::NUMBERED_KIND;
use ryarn_common::protocol::NodeInfo;
use ryarn_common::token::Key;
use ryarn_common::{
    AppSpec, AppState, ApplicationId, AttemptReport, ContainerReport, Digest, Exclusivity,
    ExitStatus, FinalStatus, Labels, NodeId, Priority, Resources, Size, SizeAdvice, Time, Vcores,
};
use ryarn_net::tls::Authority;
use serde::{Deserialize, Serialize};
pub(crate) use sizes::{JobName, Peaks, SizesRecord};
pub(crate) use staged::StagedRecord;
pub use staged::{Staged, StagedPath};
pub(crate) use state::{NetworkRecord, Sealed, SecretRecord, VolumeRecord};
pub use task_page::{TaskPage, TaskRow, TaskState};
pub(crate) use tasks::{TaskVerdicts, verdict_of};
pub use workflows::ScheduleName;
pub(crate) use workflows::{ProgressRecord, RerunRecord, ScheduleRecord, Warrant};

use crate::clock::ClockRecord;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ClusterRecord {
    /// Counts the starts of the ResourceManager.
    pub(crate) epoch: u32,
    /// Goes into application ids, and grows with each start whatever the clock says.
    pub(crate) timestamp: u64,
    pub(crate) key: Key,
    /// The timestamp of the first start, which tells clusters apart in a store that they share.
    pub(crate) founded: u64,
    /// The oldest first. Empty until the cluster first makes its own certificates.
    #[serde(default)]
    pub(crate) authorities: Vec<Authority>,
    #[serde(default)]
    pub(crate) revoked: Revocations,
    #[serde(default)]
    pub(crate) clock: ClockRecord,
}

/// All that is remembered of an application once it has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AppRecord {
    pub(crate) id: ApplicationId,
    pub(crate) user: String,
    pub(crate) idempotency_key: String,
    pub(crate) name: String,
    pub(crate) kind: String,
    pub(crate) labels: Labels,
    pub(crate) queue: String,
    pub(crate) priority: Priority,
    pub(crate) submitted_at: Time,
    pub(crate) launched_at: Option<Time>,
    pub(crate) deadline: Option<Time>,
    pub(crate) attempt: u32,
    /// The attempts that failed by their own fault.
    pub(crate) failures: u32,
    pub(crate) progress: f32,
    pub(crate) status: String,
    /// Where its logs are, in the order of first use.
    pub(crate) nodes: Vec<NodeId>,
    pub(crate) outcome: Option<Outcome>,
    #[serde(default)]
    pub(crate) tags: Vec<String>,
    #[serde(default)]
    pub(crate) unmanaged: bool,
    /// Whether its submitter was no admin, so that `scheduler.user_prod_share` and the share of outputs bind it.
    #[serde(default)]
    pub(crate) prod_is_limited: bool,
    /// The last few. The state of the latest is the application's, whatever is stored here.
    #[serde(default)]
    pub(crate) attempts: Vec<AttemptReport>,
    /// When the failures that still count happened, if the application has a window for them.
    #[serde(default)]
    pub(crate) failed_at: Vec<Time>,
    #[serde(default)]
    pub(crate) consumed: Consumed,
    /// The GPUs that it has held, times for how long. Their use is not measured.
    #[serde(default)]
    pub(crate) gpu_seconds: f64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) sizes: Vec<SizeAdvice>,
    #[serde(default)]
    pub(crate) preempted: ryarn_common::Preempted,
    /// What its containers were measured to use.
    #[serde(default)]
    pub(crate) used: Consumed,
    /// The part of `consumed` that was not reserved.
    #[serde(default)]
    pub(crate) saved: Consumed,
    /// The last events that nothing else here tells of: waits, moves and the like.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) notes: Vec<ryarn_common::AppEvent>,
    /// Its own ACLs, which outlast its description.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) viewers: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) modifiers: Vec<String>,
}

/// What an application has held, times for how long.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Consumed {
    pub(crate) memory_seconds: f64,
    pub(crate) vcore_seconds: f64,
}

impl Consumed {
    pub(crate) fn add(&mut self, held: &Resources, time: Duration) {
        self.memory_seconds += held.memory.mib() as f64 * time.as_secs_f64();
        self.vcore_seconds += held.vcores.as_f64() * time.as_secs_f64();
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub(crate) state: AppState,
    pub(crate) final_status: FinalStatus,
    pub(crate) diagnostics: String,
    pub(crate) exit_status: Option<ExitStatus>,
    pub(crate) finished_at: Time,
}

impl Outcome {
    pub(crate) fn killed(diagnostics: String, finished_at: Time) -> Self {
        let (state, final_status) = (AppState::Killed, FinalStatus::Killed);
        Self { state, final_status, diagnostics, exit_status: None, finished_at }
    }

    pub(crate) fn failed(
        diagnostics: String,
        exit_status: Option<ExitStatus>,
        finished_at: Time,
    ) -> Self {
        let (state, final_status) = (AppState::Failed, FinalStatus::Failed);
        Self { state, final_status, diagnostics, exit_status, finished_at }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeRecord {
    /// As the node itself reported it.
    pub(crate) info: NodeInfo,
    pub(crate) overrides: Overrides,
    pub(crate) duty: Duty,
    /// Whether its duty comes from the include and exclude lists, and so ends with them.
    pub(crate) barred: bool,
    pub(crate) gone: Option<Gone>,
}

/// An admin's changes to the partitions. Which one a node is in is among that node's labels.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PartitionsRecord {
    pub(crate) added: BTreeMap<String, Exclusivity>,
    /// The partition that a new node gets, by its id or its host in lower case.
    pub(crate) newcomers: BTreeMap<String, String>,
}

/// An admin's changes to a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Overrides {
    /// `None` takes away a label of the node's own.
    pub(crate) labels: BTreeMap<String, Option<String>>,
    pub(crate) memory: Option<Size>,
    pub(crate) vcores: Option<Vcores>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Duty {
    #[default]
    Serving,
    Draining {
        deadline: Time,
    },
    Drained,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Gone {
    Lost,
    Shutdown,
}

impl AppRecord {
    pub(crate) fn key_digest(&self) -> KeyDigest {
        KeyDigest::of(&self.user, &self.idempotency_key)
    }
}

/// Names sort first, so that every user's service of one name can be found.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ServiceName {
    /// The service's own.
    pub name: String,
    /// Its owner's.
    pub user: String,
}

/// All that is needed to start a service again. It is kept until the service is destroyed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ServiceRecord {
    #[serde(flatten)]
    pub(crate) name: ServiceName,
    /// The one that runs it, or last did.
    pub(crate) application: ApplicationId,
    pub(crate) spec: Arc<AppSpec>,
    /// Of the last application that ended.
    pub(crate) checkpoint: Option<Arc<str>>,
    pub(crate) uploads: Vec<Digest>,
}

/// One of a service's names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PublishedName {
    pub(crate) endpoint: ryarn_common::Endpoint,
    pub(crate) node: NodeId,
    /// The container's own, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<String>,
    /// Set if it was published after a restart, until its node has said whether it has an address.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) awaits_address: bool,
}

/// The uploads that one user has a right to, and whose digests begin with one digit.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct UploadRightsRecord {
    pub(crate) user: String,
    pub(crate) digests: Vec<Digest>,
}

/// A link to the web page that has been used, and has yet to expire.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SpentLink {
    pub(crate) nonce: String,
    pub(crate) user: String,
    pub(crate) expires: Time,
}

/// The head of a record that is too large for one value.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Split {
    /// Of its parts together. It is in their keys, so new parts never overwrite old ones.
    pub(crate) digest: Digest,
    pub(crate) count: u16,
}

/// An application's ended containers as they are stored, by the number of each piece's first.
pub(crate) type Pieces = BTreeMap<u64, Vec<ContainerReport>>;

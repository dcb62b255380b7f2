//! AMRM: one stream between a master and the ResourceManager.

use std::time::Duration;

use super::{CellChanges, Commit, CommitAnswer, Decline, LostClaim, NodeAccess, Offer};
use crate::token::Secret;
use crate::{
    Ask, AttemptId, ContainerId, Exit, ExitStatus, FinalStatus, Labels, MasterEndpoint, NodeId,
    Resources, ShippedFile, TaskTag,
};

pub const MAX_CHECKPOINT_BYTES: usize = 768 << 10;
pub const MAX_STATUS_BYTES: usize = 64 << 10;
pub const MAX_MESSAGE_BYTES: usize = 256 << 10;
pub const MAX_ANSWER_BYTES: usize = 2 << 20;
pub const MAX_KEPT_UPLOADS: usize = 4096;
pub const MAX_UNPLACED: usize = 64;
pub const MAX_DECISIONS: usize = 32;
pub const MAX_DECISION_BYTES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MasterUpdate {
    pub register: Option<Register>,
    pub grants_seen: u64,
    pub asks: Vec<Ask>,
    pub releases: Vec<ContainerId>,
    pub resizes: Vec<crate::Resize>,
    pub progress: Option<f32>,
    pub status: Option<String>,
    pub checkpoint: Option<Checkpoint>,
    pub unregister: Option<Unregister>,
    pub endpoint: Option<MasterEndpoint>,
    pub names: Option<Names>,
    pub uploads: Option<KeptUploads>,
    pub answers: Vec<Answer>,
    pub measure: bool,
    pub decisions: Vec<String>,
    pub commits: Vec<Commit>,
    pub declines: Vec<Decline>,
    pub subscription: Option<Ask>,
    pub revive: bool,
    pub watch_cell: Option<bool>,
    pub cell_seen: u64,
    pub unplaced: Option<Unplaced>,
}

/// The tasks that wait for their master to choose their nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unplaced {
    pub asks: Vec<Ask>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Register {
    pub held: Vec<Held>,
}

/// A container whose exit the master has yet to see.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Held {
    pub container: ContainerId,
    pub node: NodeId,
    pub task: Option<TaskTag>,
    pub ports: crate::Ports,
    pub address: Option<String>,
}

impl From<&crate::ContainerReport> for Held {
    fn from(it: &crate::ContainerReport) -> Self {
        let (node, task, ports) = (it.node.clone(), it.task.clone(), it.ports.clone());
        Self { container: it.id, node, task, ports, address: it.address.clone() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checkpoint {
    pub serial: u64,
    pub data: String,
    pub exits_covered: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Unregister {
    pub final_status: FinalStatus,
    pub diagnostics: String,
    pub exit_status: Option<ExitStatus>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MasterNotice {
    pub registered: Option<Registered>,
    pub nodes: Vec<NodeAccess>,
    pub grants: Vec<Granted>,
    pub exits: Vec<Exited>,
    pub preempted: Vec<ContainerId>,
    pub resized: Vec<crate::Resized>,
    pub cramped: Vec<ContainerId>,
    pub listening: Vec<Held>,
    pub refusals: Vec<AskRefusal>,
    pub checkpoint_saved: Option<u64>,
    pub unregistered: bool,
    pub messages: Vec<Letter>,
    pub measured: Vec<Measurement>,
    pub cell: Option<CellChanges>,
    pub commits: Vec<CommitAnswer>,
    pub lapsed: Vec<LostClaim>,
    pub offers: Vec<Offer>,
    pub rescinded: Vec<u64>,
    pub service: Option<ServiceFacts>,
    pub stopping: Vec<ContainerId>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Measurement {
    pub container: ContainerId,
    pub usage: crate::Usage,
}

/// What the cluster keeps for a service.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServiceFacts {
    /// The latest version of each of its user's secrets.
    pub secrets: std::collections::BTreeMap<String, u64>,
    /// The replicas that have volumes.
    pub pins: Vec<Pin>,
}

/// A replica whose volumes tie it to a node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pin {
    /// As in its [`ReplicaSpec`](crate::ReplicaSpec).
    pub component: String,
    /// Its number within the component.
    pub index: u64,
    /// The only node on which it can start.
    pub node: NodeId,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registered {
    pub attempt: AttemptId,
    pub config: String,
    pub task_files: Vec<ShippedFile>,
    pub task_env: Labels,
    pub checkpoint: Option<String>,
    pub running: Vec<Held>,
    pub heartbeat: Duration,
    pub dns_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Granted {
    pub sequence: u64,
    pub key: u64,
    pub container: ContainerId,
    pub node: NodeId,
    pub resources: Resources,
    pub token: Secret,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exited {
    pub sequence: u64,
    pub container: ContainerId,
    pub node: NodeId,
    pub task: Option<TaskTag>,
    pub exit: Exit,
}

/// An ask that could never be granted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AskRefusal {
    /// The ask's key.
    pub key: u64,
    /// The cause and the remedy.
    pub message: String,
}

impl AskRefusal {
    #[doc(hidden)]
    pub fn new(key: u64, message: String) -> Self {
        Self { key, message }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Names {
    pub endpoints: Vec<crate::Endpoint>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeptUploads {
    pub digests: Vec<crate::Digest>,
}

/// A client's message to a master.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Letter {
    pub id: String,
    pub user: String,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    pub id: String,
    pub text: String,
}

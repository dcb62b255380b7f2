//! The types that all parts of ryarn share: ids, sizes, asks, reports, tokens and the protocols'
//! messages. It has no I/O and no runtime.
//!
//! This crate is internal. A type is public only where a public crate re-exports it, and then
//! with all its members that are not hidden: `surface/rust.txt` lists them.

#[macro_use]
mod exhaustive;
#[macro_use]
mod text;

mod application;
mod ask;
pub mod backoff;
mod constraint;
mod exit;
mod files;
mod ids;
mod launch;
pub mod links;
mod names;
mod outputs;
mod partition;
mod pool;
pub mod ports;
mod priority;
pub mod protocol;
mod reclamation;
mod reports;
mod resources;
mod schedule;
mod sizing;
mod state;
mod time;
pub mod token;
mod units;

pub use application::{AppSpec, AppState, FinalStatus, NUMBERED_KIND};
pub use ask::{Ask, Placement};
pub use constraint::{Constraint, Domain};
pub use exit::{Exit, ExitStatus};
pub use files::{Digest, Digester, FileKind, ShippedFile};
pub use ids::{ApplicationId, AttemptId, ContainerId, NodeId};
pub use launch::{HOLD_ALLOC, LaunchSpec, Mount, Network, Program, TaskKey, TaskTag, vars};
pub use names::{Endpoint, NameQuery, Replica, ServiceReport, check_dns_label, check_endpoints};
pub use outputs::{KeptOutputs, TaskOutputs};
pub use partition::{
    Exclusivity, MAX_PARTITIONS, PartitionChange, PartitionReport, QueuePartition,
    check_partition_name,
};
pub use pool::{MachineReport, MachineState, PoolEvent, PoolReport};
pub use ports::Ports;
pub use priority::{Band, Priority};
pub use reclamation::{Reservation, SizeAdvice, Tenure};
pub use reports::{
    AppEvent, AppReport, AttemptReport, Consumption, ContainerReport, ContainerState, Isolation,
    MasterEndpoint, NodeReport, NodeState, Preempted, QueueReport, Reason, TaskFailure, Usage,
};
pub use resources::Resources;
pub use schedule::{Missed, Overlap, Schedule, ScheduleReport};
pub use sizing::{AutoSize, Growth, Resize, Resized, Sizing};
pub use state::{
    Holdings, LeftFolder, MAX_SECRET_BYTES, ReplicaSpec, SecretReport, Volume, VolumeQuery,
    VolumeSpec, check_secret_name,
};
pub use text::{ParseError, decode_text, decode_text_as, escape_json, printable};
pub use time::Time;
pub use units::{Size, Vcores, format_duration, gib, mib, parse_duration, parse_gpus};
#[doc(hidden)]
pub use {
    names::{ReplicaFields, ServiceReportFields},
    partition::{PartitionReportFields, QueuePartitionFields},
    pool::{MachineReportFields, PoolEventFields, PoolReportFields},
    reclamation::SizeAdviceFields,
    reports::{
        AppEventFields, AppReportFields, AttemptReportFields, ConsumptionFields,
        ContainerReportFields, NodeReportFields, QueueReportFields, TaskFailureFields,
    },
    schedule::ScheduleReportFields,
};

/// Names with values, in a stable order: labels and environment variables.
pub type Labels = std::collections::BTreeMap<String, String>;

/// Labels as people write them: `ssd,zone=a`.
pub fn format_labels(labels: &Labels) -> String {
    let label = |(key, value): (&String, &String)| {
        if value.is_empty() { key.clone() } else { format!("{key}={value}") }
    };
    labels.iter().map(label).collect::<Vec<_>>().join(",")
}

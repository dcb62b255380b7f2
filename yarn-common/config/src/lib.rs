//! A cluster's configuration, whichever files it was read from.
//!
//! This crate is internal, but for the types that a public crate re-exports. The model is plain
//! data. Readers resolve defaults and inheritance, so every value is final.

mod access;
mod checks;
mod config;
mod daemons;
mod ensemble;
mod kerberos;
mod limits;
mod native;
mod nodemanager;
mod partitions;
mod pools;
mod portion;
mod queue;
mod reclamation;
mod resourcemanager;
mod rules;
mod scheduler;
mod setting;
mod shares;
mod source;
mod tls;
mod words;
mod zookeeper;

pub use access::{AccessConfig, Acl, Protection, ProxyUser, SystemGroups};
pub use config::Config;
pub use ensemble::{Ensemble, is_loopback};
pub use kerberos::KerberosConfig;
pub use limits::LimitsConfig;
pub use native::{Entry, Field, Value, keys};
pub use nodemanager::NodeConfig;
pub use pools::PoolConfig;
pub use portion::{Amount, Portion};
pub use queue::{Ordering, QueueConfig, QueueState};
pub use reclamation::ReclamationConfig;
pub use resourcemanager::{RmConfig, ZooKeeperSasl};
pub use rules::{Creation, Fallback, QueueRule, Subject, Submission};
pub use scheduler::{Policy, SchedulerConfig, Scoring};
pub use setting::{ConfigError, Origin, Setting};
pub use shares::{QueueShare, queue_shares};
pub use source::{Lines, closest, read_file, read_text};
pub use tls::TlsConfig;

/// The name of ryarn's own file in a configuration folder.
pub const FILE_NAME: &str = "ryarn.toml";

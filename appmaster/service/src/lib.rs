//! The master behind `ryarn service`: keeps replicas running, checks them, names the ready ones,
//! and replaces them a few at a time.
//!
//! This crate is internal. The master reaches the cluster through the public SDK alone. The
//! command line and the web page share `application` and `feasible`.

mod application;
pub mod checker;
mod core;
mod definition;
pub mod feasible;
mod master;
mod messages;
mod probe;
mod tasks;

pub use self::core::read_group;
pub use application::{application, master_failure};
pub use definition::{
    CHECK_PORT, Check, Component, Config, Definition, MAX_COMPONENTS, MAX_REPLICAS, Method, Policy,
    Range, Template,
};
pub use master::main;
pub use messages::{
    Accepted, Answer, Command, ComponentStatus, ReplicaState, ReplicaStatus, Request, Rollback,
    Scaling, ScalingDecision, State, Status,
};

/// The application's type.
pub const KIND: &str = "service";
/// The word with which a node starts the master. Stored services hold it.
pub const MASTER: &str = "service-master";

//! The one way from a prepared sandbox to a running program.
//!
//! `starter` has the steps that a new process takes, and `spawn` makes that process.

mod cached_program;
mod confinement;
mod ports;
mod program;
mod report;
mod spawn;
mod starter;

pub(super) use self::ports::PortLease;
pub(super) use self::report::Report;
pub(super) use self::spawn::{Entrance, Spawner, shed_inheritance};
pub(super) use self::starter::{Started, start};

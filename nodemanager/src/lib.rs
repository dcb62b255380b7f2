//! Internal to ryarn: the NodeManager and its keeper.
//!
//! `core` decides and `event_loop` acts, between the ResourceManager (`tracker`), masters and
//! clients (`port`) and the `keeper`, a process of its own that is the parent of every container.
//!
//! A container passes through four stages, each in a module of its name: `prepare` makes its
//! `sandbox`, `run` hands that to the keeper, `collect` serves its output, and `release` removes
//! what was made. `docs/design/nodes.md` describes what they do.

mod accounts;
mod annexes;
mod cache;
mod collect;
mod confinement;
mod container_limit;
mod core;
mod cores;
mod descriptors;
mod disk;
mod event_loop;
mod fault;
mod fence;
mod figures;
mod files;
mod gpus;
mod health;
mod hierarchy;
mod inbox;
mod jail;
mod keeper;
mod layout;
mod mount_point;
mod names;
mod networks;
mod node;
mod port;
mod prepare;
mod provisioning;
pub mod reclamation;
mod recovery;
mod release;
mod run;
mod sandbox;
pub mod simulation;
mod space;
mod state;
mod tracker;
mod tree;
mod upkeep;
mod work_dirs;

pub use cache::{copy_tree, shows_writes, stamp, unpack_archive};
pub use figures::SHUTTING_DOWN;
pub use hierarchy::machine_size;
pub use keeper::keeper_main;
pub use node::{NodeManager, NodeOptions, WorkDiskFailed, clean_up};
pub use port::{Api, KeptFolder, Stopping};
pub use prepare::user_cache;
pub use ryarn_net::probe::{Readiness, probe_node};
pub use ryarn_server::dialects::RawStream;
pub use tree::remove_tree;

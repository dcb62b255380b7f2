//! Hadoop's launch rules, carried out inside the container by `ryarn hadoop-container`.
//!
//! A node knows nothing of Hadoop: it starts its own binary, which fetches the resources, writes the
//! token file and the script, runs that, and copies the log files to its own outputs.
//!
//! Invariant: a URL is read with the container's rights and limits, never with the daemon's.
//! Invariant: of ryarn's tokens a container gets those made for it, and of those that a client passed
//! on only delegation tokens.

mod copies;
mod hdfs_tokens;
mod job_settings;
mod launcher;
mod logs;
mod resources;
mod runtime;
mod script;
mod spark_master;
mod spec;
mod supervise;
mod webhdfs;

pub use self::launcher::main;
pub(crate) use self::runtime::image_of;
pub use self::spec::LAUNCHER;
pub(crate) use self::spec::{credentials_of, launch_spec, tell_master, tell_of_tls};

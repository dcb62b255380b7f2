//! A node's port, where masters, clients and other nodes call it.

mod api;
mod authenticator;
mod credentials;
mod exec;
mod forward;
mod guard;
mod kept;
mod listener;
mod metrics;
mod monitor;
mod readers;
mod server;
mod visits;

pub use self::api::{Api, Stopping};
pub(crate) use self::api::{HadoopDialects, IpcStream};
pub use self::kept::KeptFolder;
pub(crate) use self::listener::Port;
pub(crate) use self::server::Server;

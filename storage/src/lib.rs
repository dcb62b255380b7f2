//! Local paths, `s3://` and `hdfs://` behind one interface. This crate is internal.
//!
//! Every call blocks, so async code makes them in `spawn_blocking`. No call contacts anything but
//! the server that a location or the [`Access`] names.

mod access;
mod file_system;
mod hdfs;
mod local;
mod location;
mod log_store;
mod manifest;
mod output;
mod output_store;
mod pattern;
mod publish;
#[cfg(any(feature = "hdfs", feature = "s3"))]
mod remote;
#[cfg(feature = "s3")]
mod s3;
#[cfg(feature = "s3")]
mod s3_settings;
mod shelf;
mod storage;
mod values;

pub use access::Access;
pub use file_system::{Block, Entry, NewFile};
pub use hdfs::{HdfsToken, log_in};
pub use location::Location;
pub use log_store::{LogFile, LogStore, NewLogFile};
pub use output::OutputFolder;
pub use output_store::{NewArchive, OutputStore};
pub use pattern::split_list;
pub use shelf::Shelf;
pub use storage::Storage;

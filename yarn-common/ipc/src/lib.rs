//! The envelope of Hadoop IPC version 9. This crate is internal.
//!
//! It has no I/O, so the blocking calls to HDFS share it with the daemons' own connections.

pub mod client;
pub mod frame;
pub mod wire {
    include!(concat!(env!("OUT_DIR"), "/ipc.rs"));
}

//! What any process of ryarn's needs around it: its home folder, its stdio with the log files
//! in it, a clock, the owners of sockets, and a supervisor for its long-running tasks.
//! This crate is internal.

mod clock;
pub mod home;
pub mod log_files;
pub mod private_dirs;
pub mod sockets;
pub mod stdio;
pub mod supervisor;
pub mod sync;
pub mod tls;

pub use clock::Clock;

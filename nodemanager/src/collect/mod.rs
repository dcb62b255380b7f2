//! The third stage of a container's way: its output leaves the node.
//!
//! The keeper writes the output to disk. The NodeManager serves it to readers, and copies it to the
//! log store. The files that a task leaves as its outputs go to the ResourceManager.

mod copier;
mod deliveries;
mod ends;
mod hand_in;
mod harvest;
mod holds;
mod index;
mod leftover;
mod open;
mod reader;
mod segment_write;
mod segments;
mod writer;

pub(crate) use copier::{Destination, LogCopier};
pub(crate) use deliveries::Deliveries;
pub(crate) use holds::Holds;
pub(crate) use index::{LogIndex, Outputs};
pub(crate) use leftover::find_leftover;
pub(crate) use open::OpenLogs;
pub(crate) use reader::LogReader;
pub(crate) use segment_write::SegmentWrite;
pub(crate) use segments::{Extent, STREAMS};
pub(crate) use writer::LogWriter;

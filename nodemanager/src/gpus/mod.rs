//! A node's GPUs: which it offers, who has each, and which have failed.
//!
//! `docs/guides/gpus.md` describes what users see. The keeper's cgroups make the fence.

mod book;
mod device;
mod inventory;
mod nvml;
mod watch;

pub(crate) use self::book::GpuBook;
pub(crate) use self::device::{DeviceNumber, Gpu, path_in_image};
pub(crate) use self::inventory::{GpuSettings, Inventory};
pub(crate) use self::watch::GpuWatch;

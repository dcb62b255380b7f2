//! The steps that cross parts. A flow holds no state and decides little: it calls the parts in the
//! order that the invariants need, above all the order of their writes.

mod admin;
mod applications;
mod containers;
mod dependencies;
mod masters;
mod network;
mod nodes;
mod pools;
mod recent_use;
mod recovery;
mod requests;
mod schedules;
mod secrets;
mod sizes;
mod store;
mod volumes;

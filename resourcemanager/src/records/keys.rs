//! The keys under which records are stored.

use std::fmt;

use ryarn_common::{ApplicationId, Digest};

pub(crate) const CLUSTER: &str = "cluster";
pub(crate) const CLUSTER_COPY: &str = "cluster-copy";
/// Is there from the first write of an import to its last.
pub(crate) const IMPORTING: &str = "importing";
/// A start reads this folder and the next. All else is read on demand.
pub(crate) const LIVE: &str = "live";
/// It is apart because a reader that lacks it takes an unknown kind under [`LIVE`] for damage.
pub(crate) const ENDED: &str = "ended";
/// The folder of what grows with each application that ends.
pub(crate) const HISTORY: &str = "history";
/// Buckets keep every folder small, which ZooKeeper needs.
const LIVE_BUCKETS: u32 = 8;
const HISTORY_BUCKETS: u32 = 256;

/// `live/<kind>/<bucket>/<name>`. The name must be printable ASCII without a `/`.
pub(super) fn live_key(kind: &str, name: impl fmt::Display) -> String {
    let name = name.to_string();
    let bucket = name.bytes().map(u32::from).sum::<u32>() % LIVE_BUCKETS;
    format!("{LIVE}/{kind}/{bucket}/{name}")
}

fn history_key(kind: &str, id: ApplicationId) -> String {
    format!("{HISTORY}/{kind}/{}/{id}", id.number % HISTORY_BUCKETS)
}

/// That of the piece of an application's ended containers which begins with this number.
pub(super) fn ended_key(id: ApplicationId, first: u64) -> String {
    format!("{ENDED}/{}/{id}.{first}", id.number % HISTORY_BUCKETS)
}

pub(crate) fn archived_key(id: ApplicationId) -> String {
    history_key("app", id)
}

pub(crate) fn archive_folders() -> impl Iterator<Item = String> {
    (0..HISTORY_BUCKETS).map(|bucket| format!("{HISTORY}/app/{bucket}"))
}

pub(crate) fn containers_key(id: ApplicationId) -> String {
    history_key("containers", id)
}

pub(crate) fn verdicts_key(id: ApplicationId) -> String {
    history_key("verdicts", id)
}

pub(crate) fn first_tasks_key(id: ApplicationId) -> String {
    history_key("tasks", id)
}

pub(crate) fn description_key(id: ApplicationId) -> String {
    history_key("description", id)
}

/// Stands for a user and an idempotency key: the first half of their SHA-256.
#[derive(Clone, Copy, Debug)]
pub(crate) struct KeyDigest([u8; 16]);

impl KeyDigest {
    pub(crate) fn of(user: &str, key: &str) -> Self {
        let digest = Digest::of(format!("{user}\n{key}").as_bytes()).to_string();
        Self(u128::from_str_radix(&digest[..32], 16).expect("a digest is in hex").to_be_bytes())
    }

    pub(crate) fn key(self) -> String {
        format!("{HISTORY}/key/{}/{:032x}", self.0[0], u128::from_be_bytes(self.0))
    }
}

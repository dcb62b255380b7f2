//! A real NodeManager and keeper, driven over the wire by a ResourceManager that the test plays.
//!
//! What depends on isolation runs twice: with the best that this user may have, and with none.
//! `.ci/cgroup-v2` sets `RYARN_TEST_ISOLATION` (which the best must be), `RYARN_TEST_WARNING` (what
//! the node must say instead) and `RYARN_TEST_CGROUP` (where to make a cgroup for each node).
//!
//! A test that this machine cannot run says `NOT RUN`, or fails if `RYARN_TEST_REQUIRE_ALL` is 1.

/// Makes a test for each kind of isolation from each `async fn(Mode)`.
macro_rules! in_both_modes {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn best() {
                super::$name(crate::rig::Mode::Best).await;
            }

            #[tokio::test]
            async fn polled() {
                super::$name(crate::rig::Mode::Polled).await;
            }
        }
    )+};
}

mod accounts;
mod allocs;
mod cores;
mod disk;
mod files;
mod formats;
mod gpus;
mod hung_disk;
mod jail;
mod jobs;
mod keeper;
mod launch;
mod lending;
mod limits;
mod logs;
mod manager;
mod recovery;
mod rig;
mod stopping;
#[path = "../support/mod.rs"]
mod support;
mod swap;
mod upgrade;

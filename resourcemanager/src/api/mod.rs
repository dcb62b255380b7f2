//! The ResourceManager in the domain's own types, for every dialect: gRPC, HTTP, DNS and Hadoop's
//! IPC. It is the only way to the engine.
//!
//! Internal to ryarn. A dialect only translates; what must hold in all of them is checked here or
//! in the core.

mod admin;
mod applications;
mod archives;
mod audit;
mod callers;
mod charts;
mod dashboard;
mod delegations;
mod events;
mod files;
mod filter;
mod followers;
mod health;
mod history;
mod images;
mod logs;
mod maintenance;
mod output_shares;
mod outputs;
mod reruns;
mod schedules;
mod services;
mod staging;
mod state;
mod streams;
mod tasks;
mod watch;

use std::path::Path;
use std::sync::{Arc, Mutex};

pub(crate) use admin::Statistics;
pub use files::{Download, Upload};
pub use filter::{AppFilter, AppPage};
pub use followers::Followers;
pub use images::IMAGE_VARIABLE;
pub use logs::StoredLogs;
pub(crate) use logs::close_log_store;
pub(crate) use maintenance::run_maintenance;
use ryarn_common::links::Links;
use ryarn_config::Config;
use ryarn_server::audit::Audit;
pub use ryarn_server::connection::{Connection, Peer, Privacy};
use ryarn_storage::LogStore;
pub use staging::NewFile;
pub use streams::MasterLink;
pub(crate) use streams::Updates;
use tokio::sync::OnceCell;

pub use crate::authenticator::Authenticator;
pub use crate::caller::Caller;
pub use crate::charts::{Level, Levels, Span};
pub use crate::core::{
    HadoopSettings, Load, Overview, QueueUser, StagingChange, TaskQuery, Waiting,
};
use crate::engine::Handle;
use crate::meters::Meters;
use crate::rate_limiter::RateLimiter;
pub use crate::records::{
    ScheduleName, ServiceName, Staged, StagedPath, TaskPage, TaskRow, TaskState,
};
pub use crate::refusal::Refusal;
use crate::topology::Topology;
use crate::uploads::Uploads;
use crate::vault::Vault;

/// A way to the running ResourceManager. Clones are cheap.
#[derive(Clone)]
pub struct Api {
    engine: Handle,
    shared: Arc<Shared>,
}

/// What lasts as long as the process, and so outlives the engines.
struct Shared {
    auth: Authenticator,
    limiter: RateLimiter,
    audit: Audit,
    last_letters: Mutex<audit::LastLetters>,
    followers: Followers,
    meters: Meters,
    recorder: charts::Recorder,
    last_read: Mutex<Option<tasks::LastRead>>,
    uploads: Uploads,
    archives: archives::Archives,
    output_retention: std::time::Duration,
    schedules_per_user: u32,
    vault: Vault,
    puller: images::Puller,
    topology: Topology,
    /// This lock is held while the history is being indexed.
    indexing: tokio::sync::Mutex<()>,
    log_store: OnceCell<LogStore>,
}

impl Api {
    pub(crate) fn new(
        config: &Config,
        state_dir: &Path,
        engine: Handle,
        auth: Authenticator,
        meters: Meters,
        uploads: Uploads,
    ) -> Self {
        let shared = Shared {
            auth,
            limiter: RateLimiter::new(config.limits.clone()),
            audit: Audit::new(state_dir, config.limits.audit_size),
            last_letters: Mutex::default(),
            followers: Followers::default(),
            meters,
            recorder: Default::default(),
            last_read: Mutex::default(),
            vault: Vault::new(&config.resourcemanager, uploads.clone()),
            puller: images::Puller::new(config.resourcemanager.registries.clone()),
            archives: archives::Archives::new(uploads.outputs.clone(), uploads.max_file),
            uploads,
            output_retention: config.resourcemanager.output_retention,
            schedules_per_user: config.limits.schedules_per_user,
            topology: Topology::new(&config.resourcemanager),
            indexing: Default::default(),
            log_store: OnceCell::new(),
        };
        Self { engine, shared: Arc::new(shared) }
    }

    /// The same way, which reaches no later term's core.
    fn of_this_term(&self) -> Self {
        Self { engine: self.engine.of_this_term(), shared: self.shared.clone() }
    }

    /// Refuses unless this ResourceManager is the active one.
    pub fn require_active(&self) -> Result<(), Refusal> {
        self.engine.require_active()
    }

    /// Links to this ResourceManager's pages.
    pub fn links(&self) -> Links {
        Links::new(&self.leadership().own, self.auth().cluster().key.authority.is_some())
    }

    /// Who has just asked about applications that have pages.
    pub fn followers(&self) -> &Followers {
        &self.shared.followers
    }

    pub(crate) fn meters(&self) -> &Meters {
        &self.shared.meters
    }
}

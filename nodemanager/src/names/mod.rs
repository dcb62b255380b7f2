//! Lets containers find services by name, through hosts files that the node keeps up to date.
//!
//! Files, and not a DNS server, because every C library and runtime reads them, they need no port 53,
//! and they go on working while the NodeManager or the ResourceManager is away.

mod hosts_file;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ryarn_common::Replica;
use ryarn_common::protocol::NameChanges;
use ryarn_process::sync::lock;
use tokio::sync::{Notify, watch};

use self::hosts_file::Writer;
pub(crate) use self::hosts_file::{HostsFile, REPLICAS_FILE, hostname};
use crate::files::read_json;
use crate::layout::{Folder, Layout};
use crate::sandbox::Sandbox;

/// How soon a change of the host's own file is followed, and a file that has gone is made again.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Names(Arc<Shared>);

struct Shared {
    layout: Layout,
    state: Mutex<State>,
    changed: Notify,
    /// The last version of the state that has been written, or has failed to be.
    written: watch::Sender<u64>,
}

#[derive(Default)]
struct State {
    /// By DNS name.
    replicas: BTreeMap<String, Replica>,
    /// Each with its readers. The plain one stays, so that a job does not wait for a file.
    files: HashMap<HostsFile, HashSet<Folder>>,
    version: u64,
}

impl Names {
    /// It begins with what an earlier NodeManager knew.
    pub(crate) fn new(layout: Layout) -> Self {
        let known: Vec<Replica> =
            read_json(&layout.names().join(REPLICAS_FILE)).unwrap_or_default();
        let replicas = known.into_iter().map(|it| (it.dns_name.clone(), it)).collect();
        let state = Mutex::new(State { replicas, ..State::default() });
        Self(Arc::new(Shared {
            layout,
            state,
            changed: Notify::new(),
            written: watch::Sender::new(0),
        }))
    }

    pub(crate) fn are_any(&self) -> bool {
        !lock(&self.0.state).replicas.is_empty()
    }

    pub(crate) fn apply(&self, NameChanges { is_whole, removed, added }: NameChanges) {
        let mut state = lock(&self.0.state);
        if state.replicas.is_empty() && added.is_empty() {
            return;
        }
        if is_whole {
            state.replicas.clear();
        }
        removed.iter().for_each(|name| _ = state.replicas.remove(name));
        state.replicas.extend(added.into_iter().map(|it| (it.dns_name.clone(), it)));
        self.note_change(&mut state);
    }

    fn note_change(&self, state: &mut State) {
        state.version += 1;
        self.0.changed.notify_one();
    }

    pub(crate) fn add_reader(&self, sandbox: &Sandbox) {
        let (mut state, file) = (lock(&self.0.state), HostsFile::of(sandbox));
        if !state.files.contains_key(&file) {
            self.note_change(&mut state);
        }
        state.files.entry(file).or_default().insert(sandbox.folder);
    }

    /// Its file goes with the next writing.
    pub(crate) fn remove_reader(&self, sandbox: &Sandbox) {
        let (mut state, file) = (lock(&self.0.state), HostsFile::of(sandbox));
        let readers = state.files.get_mut(&file);
        if readers.is_some_and(|it| it.remove(&sandbox.folder) && it.is_empty())
            && file != HostsFile::default()
        {
            state.files.remove(&file);
        }
    }

    /// Waits until the files hold all that the node has heard. With `again`, they are checked anew.
    pub(crate) async fn catch_up(&self, again: bool) {
        let version = {
            let mut state = lock(&self.0.state);
            again.then(|| self.note_change(&mut state));
            state.version
        };
        let _ = self.0.written.subscribe().wait_for(|it| *it >= version).await;
    }

    /// Keeps the files up to date. It never returns.
    pub(crate) async fn keep_written(self) {
        let (mut writer, mut has_failed) = (Writer::default(), false);
        loop {
            let _ = tokio::time::timeout(CHECK_INTERVAL, self.0.changed.notified()).await;
            let (replicas, files, version): (Vec<_>, Vec<_>, _) = {
                let State { replicas, files, version } = &*lock(&self.0.state);
                (replicas.values().cloned().collect(), files.keys().cloned().collect(), *version)
            };
            if version == 0 {
                continue;
            }
            let folder = self.0.layout.names();
            let write = move || (writer.write_all(&folder, &replicas, &files), writer);
            let outcome;
            (outcome, writer) =
                tokio::task::spawn_blocking(write).await.unwrap_or((Ok(()), Writer::default()));
            if let Some(error) = outcome.as_ref().err().filter(|_| !has_failed) {
                tracing::warn!("cannot write the names of services for containers: {error}");
            }
            has_failed = outcome.is_err();
            self.0.written.send_replace(version);
        }
    }
}

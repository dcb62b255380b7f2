//! The log store, which nodes write to: reading it for users, and writing it for pools' nodes.

use std::os::unix::fs::PermissionsExt;

use ryarn_common::protocol::LogChunk;
use ryarn_common::{ApplicationId, NodeId};
use ryarn_storage::{Location, LogFile, LogStore, NewLogFile};

use super::{Api, Caller, Refusal};
use crate::blocking::blocking;
use crate::disk::is_nearly_full;

const BATCH_BYTES: usize = 512 << 10;
const BATCH_CHUNKS: usize = 256;

/// What one node has copied of one application's logs.
pub struct StoredLogs(Option<LogFile>);

/// A copy that a pool's node is sending. It leaves nothing behind if its call is dropped.
pub(crate) struct NewLogs {
    application: ApplicationId,
    file: Option<NewLogFile>,
    store: LogStore,
}

/// The node keeps the logs, and tries again.
fn unwritable(error: anyhow::Error) -> Refusal {
    Refusal::Busy(format!("the ResourceManager cannot keep them: {error:#}"))
}

impl NewLogs {
    pub(crate) async fn append(mut self, chunks: Vec<LogChunk>) -> Result<Self, Refusal> {
        if chunks.iter().any(|it| it.container.application() != self.application) {
            return Err(Refusal::Invalid(format!("those are no logs of {}", self.application)));
        }
        let append = move || {
            // The store may be on that disk too, and the whole cluster needs that.
            if let Some(folder) = self.store.local_path().filter(|it| is_nearly_full(it)) {
                anyhow::bail!("the disk of {} is nearly full; make room there", folder.display());
            }
            for chunk in &chunks {
                self.file.iter_mut().try_for_each(|it| it.append(chunk))?;
            }
            Ok(self)
        };
        blocking(append).await?.map_err(unwritable)
    }

    pub(crate) async fn finish(mut self) -> Result<(), Refusal> {
        let file = self.file.take();
        blocking(|| file.map_or(Ok(()), NewLogFile::finish)).await?.map_err(unwritable)
    }
}

impl Drop for NewLogs {
    fn drop(&mut self) {
        if let Some(file) = self.file.take() {
            tokio::task::spawn_blocking(|| file.abandon());
        }
    }
}

fn unreadable(error: anyhow::Error) -> Refusal {
    Refusal::Conflict(format!("its copy in the log store cannot be read: {error:#}"))
}

/// Containers see a shared folder as their users do, so one that is made here is closed to them.
pub(crate) fn close_log_store(location: &str) {
    let location = location.parse::<Location>().ok();
    let Some(folder) = location.as_ref().and_then(Location::local_path) else { return };
    let _ = ryarn_process::home::create_private_dir(folder);
    if folder.metadata().is_ok_and(|it| it.permissions().mode() & 0o001 != 0) {
        tracing::warn!(
            "every account can read the logs in {0}; run: chmod o-rwx {0}",
            folder.display()
        );
    }
}

impl StoredLogs {
    /// The next pieces, one output after another. `None` at the end.
    pub async fn next(mut self) -> Result<Option<(Vec<LogChunk>, Self)>, Refusal> {
        let read = move || {
            let (mut chunks, mut bytes) = (Vec::new(), 0);
            while bytes < BATCH_BYTES
                && chunks.len() < BATCH_CHUNKS
                && let Some(file) = &mut self.0
                && let Some(chunk) = file.next_chunk()?
            {
                bytes += chunk.data.len();
                chunks.push(chunk);
            }
            Ok((!chunks.is_empty()).then_some((chunks, self)))
        };
        blocking(read).await?.map_err(unreadable)
    }
}

impl Api {
    /// The store, and whether the configuration names it. The one that it does not name lies beside
    /// the uploads, and has only the logs of pools' nodes.
    pub(super) async fn log_store(&self) -> Result<(&LogStore, bool), Refusal> {
        let folder = self.engine.ask(|core| core.log_folder()).await?;
        let open = || async {
            let own = || Ok(self.shared.uploads.logs.clone());
            folder.as_deref().map_or_else(own, LogStore::at).map_err(unreadable)
        };
        Ok((self.shared.log_store.get_or_try_init(open).await?, folder.is_some()))
    }

    /// For those who may read the application's logs on its nodes.
    pub(crate) async fn stored_logs(
        &self,
        caller: &Caller,
        id: ApplicationId,
        node: NodeId,
    ) -> Result<StoredLogs, Refusal> {
        self.require_reading(caller, id).await?;
        let (store, is_named) = self.log_store().await?;
        let store = store.clone();
        let file = blocking(move || store.open(id, &node)).await?.map_err(unreadable)?;
        let cause = match is_named {
            true => {
                "the log store has no copy; a node makes one when the application ends, and \
                 resourcemanager.log_store_retention says how long it stays"
            }
            false => "the cluster keeps no copy (resourcemanager.log_store is not set)",
        };
        file.map(|it| StoredLogs(Some(it))).ok_or_else(|| Refusal::NotFound(cause.into()))
    }

    /// What a pool's earlier machines with this node's id have left, for the same callers.
    pub(crate) async fn forerunners_logs(
        &self,
        caller: &Caller,
        id: ApplicationId,
        node: NodeId,
    ) -> Result<StoredLogs, Refusal> {
        let (caller, asked) = (caller.clone(), node.clone());
        let machine = self.ask_about(id, move |core| {
            core.require_reading(&caller, id).map(|()| core.machine_of(&asked))
        });
        let (machine, store) = (machine.await?, self.log_store().await?.0.clone());
        let open = move || store.open_forerunners(id, &node, machine.as_deref());
        blocking(open).await?.map(StoredLogs).map_err(unreadable)
    }

    /// Begins the copy of what a pool's node has of an application.
    pub(crate) async fn begin_logs(
        &self,
        application: ApplicationId,
        node: NodeId,
    ) -> Result<NewLogs, Refusal> {
        let asked = node.clone();
        let machine = self.engine.ask(move |core| core.machine_of(&asked)).await?;
        let machine =
            machine.ok_or_else(|| Refusal::Conflict(format!("{node} is no pool's node")))?;
        let store = self.log_store().await?.0.clone();
        let create = move || {
            let file = Some(store.create_for(application, &node, &machine)?);
            Ok(NewLogs { application, file, store })
        };
        blocking(create).await?.map_err(unwritable)
    }
}

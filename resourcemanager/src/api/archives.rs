//! The archives of tasks' outputs, and the room that they take. Who may have them is not decided here.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use ryarn_common::{ApplicationId, ContainerId, Size, TaskOutputs};
use ryarn_process::sync::lock;
use ryarn_storage::{NewArchive, OutputStore};
use tokio_stream::{Stream, StreamExt};

use super::output_shares::{BYTES_PER_ARCHIVE, Shares, weight};
use crate::blocking::blocking;
use crate::disk::spare_bytes;
use crate::refusal::Refusal;

/// A node that has been turned away comes back well within this time.
const OBSTACLE_LIFETIME: Duration = Duration::from_secs(15);

pub(super) struct Archives {
    store: OutputStore,
    max_size: Size,
    shares: Arc<Mutex<Shares>>,
    /// This lock is held while those are being counted.
    counting: tokio::sync::Mutex<()>,
    /// When each application's outputs were last turned away, and why.
    obstacles: Mutex<HashMap<ApplicationId, (Instant, String)>>,
}

/// Whose outputs a node delivers.
pub(super) struct Delivery {
    pub(super) container: ContainerId,
    pub(super) task: String,
    pub(super) user: String,
    pub(super) is_bound_to_a_share: bool,
}

/// The node keeps the files, and tries again.
fn no_room(error: anyhow::Error) -> Refusal {
    Refusal::Busy(format!("the ResourceManager cannot take a finished task's outputs: {error:#}"))
}

pub(super) fn unreadable(error: anyhow::Error) -> Refusal {
    Refusal::Conflict(format!("the ResourceManager cannot reach the outputs: {error:#}"))
}

impl Archives {
    pub(super) fn new(store: OutputStore, max_size: Size) -> Self {
        let (shares, counting, obstacles) = Default::default();
        Self { store, max_size, shares, counting, obstacles }
    }

    /// Finds what each user has on the disk, once in each term. A remote store has quotas of its own.
    pub(super) async fn count<F: Future<Output = Option<String>>>(
        &self,
        epoch: u32,
        user_of: impl Fn(ApplicationId) -> F,
    ) -> Result<(), Refusal> {
        let _turn = self.counting.lock().await;
        let is_counted = lock(&self.shares).epoch == Some(epoch);
        if is_counted || self.store.location().local_path().is_none() {
            return Ok(());
        }
        let weights = self.with_store(|store| {
            let weigh = |id| Ok((id, weight(store.list(id)?.iter().map(|it| it.size))));
            store.applications()?.into_iter().map(weigh).collect::<anyhow::Result<Vec<_>>>()
        });
        let mut shares = Shares::default();
        for (id, bytes) in weights.await?.map_err(no_room)? {
            // Outputs that the history has no user for are about to be removed.
            if let Some(user) = user_of(id).await {
                shares.add(&user, id, bytes);
            }
        }
        shares.epoch = Some(epoch);
        *lock(&self.shares) = shares;
        Ok(())
    }

    /// Returns once the archive is durable.
    pub(super) async fn write(
        &self,
        Delivery { container, task, user, is_bound_to_a_share }: Delivery,
        pieces: impl Stream<Item = Result<Bytes, Refusal>>,
    ) -> Result<(), Refusal> {
        let (application, shares) = (container.application(), self.shares.clone());
        let create = self.with_store(move |store| {
            let archive = Some(store.create(&task, container)?);
            Ok(Unfinished { archive, application, user, is_bound_to_a_share, shares, counted: 0 })
        });
        let (mut archive, mut size) = (create.await?.map_err(no_room)?, 0);
        let (folder, limit) =
            (self.store.location().local_path().map(PathBuf::from), self.max_size);
        tokio::pin!(pieces);
        while let Some(data) = pieces.next().await.transpose()? {
            size += data.len() as u64;
            if size > limit.bytes() {
                return Err(Refusal::Invalid(format!(
                    "a task's outputs may have {limit}; write larger ones to shared storage, or \
                     raise resourcemanager.max_upload"
                )));
            }
            let folder = folder.clone();
            let append = move || archive.append(&data, folder.as_deref()).map(|()| archive);
            archive = blocking(append).await?.map_err(no_room)?;
        }
        blocking(move || archive.finish()).await?.map_err(no_room)
    }

    /// Remembers how a delivery has gone, so that the user can be told why tasks wait.
    pub(super) fn note(&self, container: ContainerId, outcome: &Result<(), Refusal>) {
        let (mut all, id) = (lock(&self.obstacles), container.application());
        match outcome {
            Ok(()) => _ = all.remove(&id),
            Err(Refusal::Busy(cause)) => {
                tracing::warn!(%container, "{cause}");
                all.retain(|_, (at, _)| at.elapsed() < OBSTACLE_LIFETIME);
                all.insert(id, (Instant::now(), cause.clone()));
            }
            Err(_) => {}
        }
    }

    pub(super) fn obstacle(&self, id: ApplicationId) -> Option<String> {
        let (at, cause) = lock(&self.obstacles).get(&id)?.clone();
        (at.elapsed() < OBSTACLE_LIFETIME).then_some(cause)
    }

    pub(super) async fn list(&self, id: ApplicationId) -> Result<Vec<TaskOutputs>, Refusal> {
        self.with_store(move |store| store.list(id)).await?.map_err(unreadable)
    }

    pub(super) async fn open(
        &self,
        task: String,
        container: ContainerId,
    ) -> Result<Option<Box<dyn std::io::Read + Send>>, Refusal> {
        self.with_store(move |store| store.open(&task, container)).await?.map_err(unreadable)
    }

    /// The inner error is the store's.
    pub(super) async fn applications(&self) -> Result<anyhow::Result<Vec<ApplicationId>>, Refusal> {
        self.with_store(|store| store.applications()).await
    }

    /// The inner error is the store's.
    pub(super) async fn remove(&self, id: ApplicationId) -> Result<anyhow::Result<()>, Refusal> {
        let _turn = self.counting.lock().await;
        let removed = self.with_store(move |store| store.remove(id)).await?;
        Ok(removed.inspect(|()| lock(&self.shares).subtract(id, u64::MAX)))
    }

    async fn with_store<T: Send + 'static>(
        &self,
        work: impl FnOnce(OutputStore) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<anyhow::Result<T>, Refusal> {
        let store = self.store.clone();
        blocking(move || work(store)).await
    }
}

/// An archive that leaves nothing behind if its call is dropped.
struct Unfinished {
    archive: Option<NewArchive>,
    application: ApplicationId,
    user: String,
    is_bound_to_a_share: bool,
    shares: Arc<Mutex<Shares>>,
    /// What it has added to those.
    counted: u64,
}

impl Unfinished {
    /// `folder` is the store's, if that is on a disk of this machine.
    fn append(&mut self, data: &[u8], folder: Option<&Path>) -> anyhow::Result<()> {
        if let Some(folder) = folder {
            // The store may be on that disk too, and the whole cluster needs that.
            let spare = spare_bytes(folder);
            anyhow::ensure!(
                spare > 0,
                "the disk of {} is nearly full; make room there, as with \
                 `ryarn fetch ID --to DIR --remove`",
                folder.display()
            );
            let mut shares = lock(&self.shares);
            let bytes = data.len() as u64 + if self.counted == 0 { BYTES_PER_ARCHIVE } else { 0 };
            shares.add(&self.user, self.application, bytes);
            self.counted += bytes;
            let spare = spare.saturating_sub(bytes);
            if let Some(cause) =
                shares.excess(&self.user, spare).filter(|_| self.is_bound_to_a_share)
            {
                anyhow::bail!(cause);
            }
        }
        self.archive.iter_mut().try_for_each(|it| it.append(data))
    }

    fn finish(mut self) -> anyhow::Result<()> {
        self.archive.take().map_or(Ok(()), NewArchive::finish).inspect(|()| self.counted = 0)
    }
}

impl Drop for Unfinished {
    fn drop(&mut self) {
        lock(&self.shares).subtract(self.application, self.counted);
        if let Some(archive) = self.archive.take() {
            tokio::task::spawn_blocking(|| archive.abandon());
        }
    }
}

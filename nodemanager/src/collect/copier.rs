//! Copies the logs of ended applications to the cluster's log store, if it has one. A pool's node
//! sends them to the ResourceManager instead, and before it is stopped those of running ones too.
//!
//! Invariant: logs that are yet to be copied have a mark in their folder, so neither a restart nor
//! an outage of the store loses a copy. No job waits for one.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use backon::{BackoffBuilder, ExponentialBuilder};
use ryarn_common::ApplicationId;
use ryarn_common::protocol::LogRequest;
use ryarn_process::sync::lock;
use ryarn_storage::LogStore;
use tokio::sync::mpsc;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};

use super::hand_in::send_logs;
use super::index::{LogIndex, Outputs};
use super::reader::LogReader;
use crate::files::names_in;
use crate::layout::Layout;
use crate::provisioning::Provisioning;
use crate::release::{Janitor, LogPin};

const MARK: &str = "to-copy";
/// More wait for the next start, by their marks.
const MAX_WAITING: usize = 100_000;
/// Retention spares this many for their copy, so a store that stays away cannot fill the disk.
const MAX_PINNED: usize = 1000;
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_max_delay(Duration::from_secs(60))
    .without_max_times();
/// How long a stopping node goes on copying.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

type Waiting = (ApplicationId, Option<LogPin>);

pub(crate) struct LogCopier {
    layout: Layout,
    janitor: Janitor,
    rm: Provisioning,
    running: Option<Running>,
    arrears: Arc<Mutex<Arrears>>,
    /// The number of the last order to hand in all logs.
    hand_in: u64,
}

/// Where copies go.
#[derive(Clone, PartialEq)]
pub(crate) enum Destination {
    Store(String),
    ResourceManager,
}

#[derive(Default)]
struct Arrears {
    waiting: BTreeSet<ApplicationId>,
    /// The copies that have yet to be made, and the search for marks until that is over.
    chores: usize,
    /// Why the last copy failed that did. It is cleared once nothing waits.
    fault: Option<String>,
}

struct Running {
    destination: Destination,
    queue: mpsc::Sender<Waiting>,
    task: JoinSet<()>,
}

struct Worker {
    layout: Layout,
    rm: Provisioning,
    /// Without one, the copies go to the ResourceManager.
    store: Option<LogStore>,
    arrears: Arc<Mutex<Arrears>>,
}

impl LogCopier {
    pub(crate) fn new(layout: Layout, janitor: Janitor, rm: Provisioning) -> Self {
        Self { layout, janitor, rm, running: None, arrears: Arc::default(), hand_in: 0 }
    }

    /// While copies fail: the lowest id that waits, and what to tell the operator.
    pub(crate) fn fault(&self) -> Option<(ApplicationId, String)> {
        let Arrears { waiting, fault, .. } = &*lock(&self.arrears);
        let (count, cause) = (waiting.len(), fault.as_ref()?);
        let warning =
            format!("the logs of {count} application(s) are not in the log store: {cause}");
        Some((*waiting.first()?, warning))
    }

    /// Takes the ResourceManager's word on where copies go.
    pub(crate) fn set_destination(&mut self, destination: Option<Destination>) {
        if self.running.as_ref().map(|it| &it.destination) == destination.as_ref() {
            return;
        }
        (self.arrears, self.hand_in) = (Arc::default(), 0);
        self.running = destination.and_then(|destination| {
            let store = match &destination {
                Destination::Store(location) => LogStore::at(location).map(Some),
                Destination::ResourceManager => Ok(None),
            };
            let store =
                store.inspect_err(|error| tracing::error!("no logs are copied: {error:#}")).ok()?;
            let worker = Worker {
                layout: self.layout.clone(),
                rm: self.rm.clone(),
                store,
                arrears: self.arrears.clone(),
            };
            let ((queue, inbox), mut task) = (mpsc::channel(MAX_WAITING), JoinSet::new());
            lock(&self.arrears).chores = 1;
            task.spawn(worker.run(inbox));
            Some(Running { destination, queue, task })
        });
    }

    /// Returns whether there was room for it.
    fn enqueue(&self, waiting: Waiting) -> bool {
        let (mut arrears, application) = (lock(&self.arrears), waiting.0);
        let is_queued = self.running.as_ref().is_some_and(|it| it.queue.try_send(waiting).is_ok());
        if is_queued {
            arrears.waiting.insert(application);
            arrears.chores += 1;
        }
        is_queued
    }

    /// Copies the logs of running applications. Returns whether there was room for all.
    fn copy_open(&self) -> bool {
        names_in(&self.layout.logs()).into_iter().all(|it| self.enqueue((it, None)))
    }

    /// Copies all that the node has. The ResourceManager repeats this until it has been done.
    pub(crate) fn hand_in(&mut self, number: u64) {
        if self.hand_in != number && self.copy_open() {
            self.hand_in = number;
        }
    }

    /// The number of the order that has been carried out, or 0.
    pub(crate) fn handed_in(&self) -> u64 {
        if lock(&self.arrears).chores == 0 { self.hand_in } else { 0 }
    }

    /// Marks and pins an application's logs, has `close` move them to the history, and copies them.
    pub(crate) fn close(&self, application: ApplicationId, has_run: bool, close: impl FnOnce()) {
        let Some(Running { queue, .. }) = self.running.as_ref().filter(|_| has_run) else {
            return close();
        };
        let folder = self.layout.logs_of(application);
        // On a full disk the copy is tried all the same, but not again after a restart.
        let _ = fs::create_dir_all(&folder).and_then(|()| fs::File::create(folder.join(MARK)));
        let is_near = MAX_WAITING - queue.capacity() < MAX_PINNED;
        let pin = is_near.then(|| self.janitor.pin_logs(application));
        close();
        self.enqueue((application, pin));
    }

    /// Copies the logs of running applications too, since this node may never be back.
    pub(crate) async fn finish(&mut self) {
        self.copy_open();
        let Some(Running { queue, mut task, .. }) = self.running.take() else { return };
        drop(queue);
        if timeout(SHUTDOWN_TIMEOUT, task.join_next()).await.is_err() {
            tracing::warn!("some logs are not in the log store; the next start copies them");
        }
    }
}

impl Worker {
    async fn run(self, mut inbox: mpsc::Receiver<Waiting>) {
        let layout = self.layout.clone();
        let is_marked = move |it: &ApplicationId| layout.history_of(*it).join(MARK).exists();
        let history = self.layout.history();
        let marked =
            spawn_blocking(move || names_in(&history).into_iter().filter(is_marked).collect());
        let marked: Vec<ApplicationId> = marked.await.unwrap_or_default();
        {
            let Arrears { waiting, chores, .. } = &mut *lock(&self.arrears);
            waiting.extend(&marked);
            *chores = *chores + marked.len() - 1;
        }
        let mut backlog: VecDeque<Waiting> = marked.into_iter().map(|it| (it, None)).collect();
        let mut pauses = BACKOFF.build();
        loop {
            let next = match backlog.pop_front() {
                None => inbox.recv().await,
                next => next,
            };
            let Some(waiting) = next else { return };
            let Err(error) = self.copy(waiting.0).await else {
                let Arrears { waiting: others, chores, fault } = &mut *lock(&self.arrears);
                *chores -= 1;
                others.remove(&waiting.0);
                fault.take_if(|_| others.is_empty());
                pauses = BACKOFF.build();
                continue;
            };
            lock(&self.arrears).fault = Some(format!("{error:#}"));
            tracing::warn!("the logs of {} are not in the log store yet: {error:#}", waiting.0);
            if inbox.is_closed() {
                return;
            }
            // Another is tried first, in case the fault is this application's alone.
            if backlog.len() < MAX_PINNED {
                backlog.extend(inbox.try_recv());
            }
            backlog.push_back(waiting);
            sleep(pauses.next().unwrap_or_default()).await;
        }
    }

    async fn copy(&self, application: ApplicationId) -> Result<()> {
        let layout = self.layout.clone();
        let outputs =
            match spawn_blocking(move || Outputs::of_finished(&layout, application)).await? {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
                outputs => outputs?,
            };
        let index = LogIndex::new(outputs);
        let reader = LogReader::new(self.layout.clone(), &index, &LogRequest::default());
        match self.store.clone() {
            Some(store) => self.write(store, application, reader).await?,
            None => send_logs(&self.rm, application, reader).await?,
        }
        let mark = self.layout.history_of(application).join(MARK);
        Ok(spawn_blocking(move || _ = fs::remove_file(mark)).await?)
    }

    async fn write(
        &self,
        store: LogStore,
        application: ApplicationId,
        mut reader: LogReader,
    ) -> Result<()> {
        let node = self.rm.node.clone();
        let mut file = spawn_blocking(move || store.create(application, &node)).await??;
        while let Some(batch) = reader.next().await? {
            let chunks = batch.chunks;
            let append = move || chunks.iter().try_for_each(|it| file.append(it)).map(|()| file);
            file = spawn_blocking(append).await??;
        }
        spawn_blocking(move || file.finish()).await?
    }
}

//! A thread for the removals that can take long: folders, and the logs of old applications.
//!
//! Invariant: the logs of finished applications go oldest first, by age, by their total size or for
//! want of room, but never while somebody reads them.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError, TryRecvError};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use ryarn_common::ApplicationId;
use ryarn_config::NodeConfig;
use ryarn_process::sync::lock;
use tokio::sync::oneshot;

use super::clock_steps::Steps;
use crate::files::names_in;
use crate::layout::Layout;
use crate::tree::remove_tree;

/// How soon to look again at logs that are due but in use.
const RETRY: Duration = Duration::from_secs(1);
/// How soon the folders' times follow a step of the clock, in case the node is then killed.
const LOOK_AT_CLOCK: Duration = Duration::from_secs(10);
/// What a folder counts for, however little it holds, so that their number is bounded too.
const FOLDER_BYTES: u64 = 4096;

#[derive(Clone)]
pub(crate) struct Janitor {
    /// Unbounded, but it holds at most a chore or two for each file on the disk.
    chores: mpsc::Sender<Chore>,
    readers: Readers,
}

type Readers = Arc<Mutex<HashMap<ApplicationId, Weak<()>>>>;

/// Keeps an application's logs for as long as it lives.
pub(crate) type LogPin = Arc<()>;

enum Chore {
    Remove(PathBuf),
    Touch(PathBuf),
    Retire(ApplicationId),
    Run(Box<dyn FnOnce() + Send>),
    CountOldLogs(mpsc::Sender<u64>),
    DropLogs { bytes: u64 },
    Quit(oneshot::Sender<()>),
}

struct Retention {
    layout: Layout,
    readers: Readers,
    longest: Duration,
    most_bytes: u64,
    /// The size of each application's logs, in the order in which they finished.
    kept: BTreeMap<(SystemTime, ApplicationId), u64>,
    total_bytes: u64,
    steps: Steps,
}

impl Janitor {
    pub(crate) fn start(layout: &Layout, config: &NodeConfig) -> std::io::Result<Self> {
        Self::spawn(layout, config, |layout| names_in(&layout.history()))
    }

    /// For a folder that is not the node's work folder, so that any logs there are not the node's.
    pub(crate) fn without_logs(layout: &Layout) -> std::io::Result<Self> {
        Self::spawn(layout, &NodeConfig::default(), |_| Vec::new())
    }

    fn spawn(
        layout: &Layout,
        config: &NodeConfig,
        find_logs: fn(&Layout) -> Vec<ApplicationId>,
    ) -> std::io::Result<Self> {
        let ((chores, inbox), readers) = (mpsc::channel(), Readers::default());
        let retention = Retention {
            layout: layout.clone(),
            readers: readers.clone(),
            longest: config.log_retention,
            most_bytes: config.log_total_size.bytes(),
            kept: BTreeMap::new(),
            total_bytes: 0,
            steps: Steps::from_now(),
        };
        std::thread::Builder::new().name("janitor".into()).spawn(move || {
            let uncounted = find_logs(&retention.layout);
            retention.run(&inbox, uncounted);
        })?;
        Ok(Self { chores, readers })
    }

    pub(crate) fn remove(&self, path: PathBuf) {
        let _ = self.chores.send(Chore::Remove(path));
    }

    /// Does this in its turn among the removals.
    pub(crate) fn run(&self, chore: impl FnOnce() + Send + 'static) {
        let _ = self.chores.send(Chore::Run(Box::new(chore)));
    }

    /// Blocks until all that was asked for so far is done.
    pub(crate) fn catch_up(&self) {
        let (done, wait) = mpsc::channel::<()>();
        self.run(move || drop(done));
        let _ = wait.recv();
    }

    /// The size of the finished applications' logs that nobody reads. It blocks.
    pub(crate) fn old_logs(&self) -> u64 {
        let (reply, answer) = mpsc::channel();
        let _ = self.chores.send(Chore::CountOldLogs(reply));
        answer.recv().unwrap_or(0)
    }

    /// Removes at least this much of those, if there is so much.
    pub(crate) fn drop_logs(&self, bytes: u64) {
        let _ = self.chores.send(Chore::DropLogs { bytes });
    }

    /// Makes an empty file, if it can.
    pub(crate) fn touch(&self, path: PathBuf) {
        let _ = self.chores.send(Chore::Touch(path));
    }

    /// Starts the retention of logs that have just been moved to the history.
    pub(crate) fn retire(&self, application: ApplicationId) {
        let _ = self.chores.send(Chore::Retire(application));
    }

    pub(crate) fn pin_logs(&self, application: ApplicationId) -> LogPin {
        let mut readers = lock(&self.readers);
        readers.retain(|_, pin| pin.strong_count() > 0);
        let pin = readers.get(&application).and_then(Weak::upgrade).unwrap_or_default();
        readers.insert(application, Arc::downgrade(&pin));
        pin
    }

    /// Waits for the removals that were asked for, and ends the thread.
    pub(crate) async fn finish(&self) {
        let (done, finished) = oneshot::channel();
        let _ = self.chores.send(Chore::Quit(done));
        let _ = finished.await;
    }
}

impl Retention {
    fn run(mut self, inbox: &mpsc::Receiver<Chore>, mut uncounted: Vec<ApplicationId>) {
        loop {
            let chore = match inbox.try_recv() {
                Ok(chore) => chore,
                Err(TryRecvError::Disconnected) => return,
                Err(TryRecvError::Empty) => match uncounted.pop() {
                    Some(application) => {
                        self.count(application);
                        continue;
                    }
                    None => match inbox.recv_timeout(self.expire().min(LOOK_AT_CLOCK)) {
                        Ok(chore) => chore,
                        Err(RecvTimeoutError::Timeout) => continue,
                        Err(RecvTimeoutError::Disconnected) => return,
                    },
                },
            };
            self.follow_clock();
            match chore {
                Chore::Remove(path) => remove(&path),
                Chore::Touch(path) => _ = fs::File::create_new(path),
                Chore::Retire(application) => {
                    // The folder's time is from now on the time at which it finished.
                    let folder = fs::File::open(self.layout.history_of(application));
                    let _ = folder.and_then(|it| it.set_modified(SystemTime::now()));
                    self.count(application);
                }
                Chore::Run(chore) => chore(),
                Chore::CountOldLogs(reply) => {
                    uncounted.drain(..).for_each(|it| self.count(it));
                    let _ = reply.send(self.unread().map(|(_, bytes)| bytes).sum());
                }
                Chore::DropLogs { bytes } => self.give_way(bytes),
                Chore::Quit(done) => return done.send(()).unwrap_or(()),
            }
        }
    }

    fn count(&mut self, application: ApplicationId) {
        let folder = self.layout.history_of(application);
        let Ok(finished) = fs::metadata(&folder).and_then(|it| it.modified()) else { return };
        let files =
            fs::read_dir(folder).into_iter().flatten().flatten().flat_map(|it| it.metadata());
        let bytes = FOLDER_BYTES + files.map(|it| it.len().max(it.blocks() * 512)).sum::<u64>();
        self.total_bytes += bytes;
        self.total_bytes -= self.kept.insert((finished, application), bytes).unwrap_or(0);
    }

    fn is_read(&self, application: ApplicationId) -> bool {
        lock(&self.readers).get(&application).is_some_and(|it| it.strong_count() > 0)
    }

    /// The oldest first, each with its size.
    fn unread(&self) -> impl Iterator<Item = ((SystemTime, ApplicationId), u64)> {
        self.kept.iter().map(|(key, bytes)| (*key, *bytes)).filter(|(key, _)| !self.is_read(key.1))
    }

    fn give_way(&mut self, bytes: u64) {
        let goal = self.total_bytes.saturating_sub(bytes);
        while self.total_bytes > goal {
            let Some((key, _)) = self.unread().next() else { return };
            tracing::warn!("removing the logs of {} early, since the disk is nearly full", key.1);
            self.discard(key);
        }
    }

    /// Gives the logs the age that they had before the clock was set, on the disk too.
    fn follow_clock(&mut self) {
        let Some(step) = self.steps.take() else { return };
        for ((finished, application), bytes) in std::mem::take(&mut self.kept) {
            let (finished, folder) = (step.apply(finished), self.layout.history_of(application));
            let _ = fs::File::open(folder).and_then(|it| it.set_modified(finished));
            self.kept.insert((finished, application), bytes);
        }
    }

    /// Removes one application's logs if they are due, and returns how long to sleep.
    fn expire(&mut self) -> Duration {
        self.follow_clock();
        let Some((finished, _)) = self.kept.keys().next() else { return Duration::MAX };
        let left = self.longest.saturating_sub(finished.elapsed().unwrap_or_default());
        if self.total_bytes <= self.most_bytes && !left.is_zero() {
            return left;
        }
        let is_due = |(finished, _): &&(SystemTime, _)| {
            self.total_bytes > self.most_bytes
                || finished.elapsed().is_ok_and(|it| it >= self.longest)
        };
        let Some(&key) = self.kept.keys().take_while(is_due).find(|(_, id)| !self.is_read(*id))
        else {
            return RETRY;
        };
        self.discard(key);
        Duration::ZERO
    }

    fn discard(&mut self, key: (SystemTime, ApplicationId)) {
        self.total_bytes -= self.kept.remove(&key).unwrap_or(0);
        // Moved first, so that no reader lists half of it.
        let (folder, doomed) =
            (self.layout.history_of(key.1), self.layout.history().join("removing"));
        remove(&doomed);
        remove(if fs::rename(&folder, &doomed).is_ok() { &doomed } else { &folder });
    }
}

fn remove(path: &Path) {
    if let Err(error) = remove_tree(path) {
        tracing::warn!("cannot remove {}: {error}; remove it by hand", path.display());
    }
}

//! The node's cache of shipped files, by content.
//!
//! Invariant: an entry is whole before it gets its name, and its name is all that is known of it:
//! `3.<digest>.<kind>.<bytes>.<fingerprint>.<serial>`, where 3 is the format. An entry that is
//! pinned is never removed.

mod room;

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, SystemTime};

use ryarn_common::{Digest, Exit, FileKind, ShippedFile, Size, gib};
use ryarn_config::NodeConfig;
use ryarn_process::supervisor::Stop;
use ryarn_process::sync::lock;

use super::entry::{Entry, Key, Loan, Pin, Scratch, Shipped};
use super::fetch::Source;
use super::place::{self, Survey};
use super::{root, unpack};
use crate::fault::{blocking, node_fault};
use crate::files::names_in;
use crate::layout::Layout;
use crate::release::Janitor;

const FORMAT: u32 = 3;
/// An archive may unpack to the size of the cache, or to this if that is less.
const LEAST_UNPACKED_LIMIT: Size = gib(1);

/// How often a file may turn out to have been changed before the node gives up on it.
pub(crate) const MOST_CHANGES: usize = 3;

pub(crate) fn keeps_changing() -> Exit {
    node_fault("use its cache", &io::Error::other("something keeps changing the files"))
}

#[derive(Clone)]
pub(crate) struct Cache(Arc<Shared>);

struct Shared {
    layout: Layout,
    size: Size,
    min_free: Option<Size>,
    source: Source,
    janitor: Janitor,
    state: Mutex<State>,
    /// Whoever holds this is finding room for a container's copies.
    lending: Mutex<()>,
}

#[derive(Default)]
struct State {
    /// With the serial of each one's last use.
    entries: HashMap<Key, (Pin, u64)>,
    bytes: u64,
    serial: u64,
    /// The room that the copies under way will take.
    promised: u64,
    /// Whoever holds one of these is fetching that file; the rest wait for it.
    fetch_locks: HashMap<Key, Weak<tokio::sync::Mutex<()>>>,
    /// What has come or gone since the ResourceManager was told.
    changed: BTreeSet<Digest>,
}

impl Cache {
    /// Takes up what an earlier run left. Call `trim` once that run's containers have their pins.
    pub(crate) fn open(
        layout: Layout,
        config: &NodeConfig,
        source: Source,
        janitor: Janitor,
    ) -> Self {
        let mut names: Vec<String> = names_in(&layout.cache());
        // What proved them untouched has gone with that run.
        let spares: Vec<String> = names_in(&layout.spares());
        spares.iter().for_each(|name| janitor.remove(layout.spares().join(name)));
        let (size, min_free, state) = (config.cache_size, config.min_free_disk, Mutex::default());
        let lending = Mutex::default();
        let cache =
            Self(Arc::new(Shared { layout, size, min_free, source, janitor, state, lending }));
        let serial = |name: &String| name.rsplit('.').next().and_then(|it| it.parse::<u64>().ok());
        names.sort_by_key(serial);
        for name in &names {
            let is_newer = name.split('.').next().and_then(|it| it.parse().ok()) > Some(FORMAT);
            if !is_newer {
                let place = cache.scratch(name);
                let entry = parse_name(name).map(|(key, survey)| Entry::new(key, survey, place));
                entry.into_iter().for_each(|entry| _ = lock(&cache.0.state).insert(entry));
            }
        }
        lock(&cache.0.state).serial += names.last().and_then(serial).unwrap_or(0);
        cache
    }

    fn scratch(&self, name: &str) -> Scratch {
        Scratch::new(self.0.layout.cache().join(name), self.0.janitor.clone())
    }

    /// Takes back the copies of a container that has ended, before any later removal of its folder.
    pub(crate) fn take_back(&self, loans: Vec<Loan>) {
        for loan in loans {
            let path = self.0.layout.spares().join(format!("{:x}", fastrand::u64(..)));
            let (place, cache) = (Scratch::new(path, self.0.janitor.clone()), self.clone());
            self.0.janitor.run(move || {
                loan.repay(place);
                cache.trim();
            });
        }
    }

    pub(crate) fn source(&self) -> &Source {
        &self.0.source
    }

    /// The entry, if it is there.
    pub(crate) fn pin(&self, key: Key) -> Option<Pin> {
        let mut state = lock(&self.0.state);
        let serial = state.next_serial();
        let (pin, last_use) = state.entries.get_mut(&key)?;
        *last_use = serial;
        Some(pin.clone())
    }

    /// Those of these entries that are there. It does not count as a use of them.
    pub(crate) fn shipped(&self, keys: impl Iterator<Item = Key>) -> Shipped {
        let find = |key| Some(Arc::downgrade(&lock(&self.0.state).entries.get(&key)?.0));
        Shipped(keys.filter_map(find).collect())
    }

    /// The entry, fetched if need be: once, however many ask for it.
    pub(crate) async fn get(&self, file: &ShippedFile) -> Result<Pin, Exit> {
        let key = (file.digest, file.kind);
        if let Some(pin) = self.pin(key) {
            return Ok(pin);
        }
        let fetch_lock = lock(&self.0.state).fetch_lock(key);
        let _turn = fetch_lock.lock().await;
        if let Some(pin) = self.pin(key) {
            return Ok(pin);
        }
        let entry = self.fetch(file).await?;
        let pin = lock(&self.0.state).insert(entry);
        self.trim();
        Ok(pin)
    }

    async fn fetch(&self, file: &ShippedFile) -> Result<Entry, Exit> {
        let serial = lock(&self.0.state).next_serial();
        let scratch = self.scratch(&format!("partial.{serial}"));
        let (name, folder) = (file.name.clone(), self.0.layout.cache());
        let fault =
            move |error| node_fault(&format!("store `{name}` in {}", folder.display()), &error);
        let (cache, size) = (self.clone(), file.size.bytes());
        blocking(move || Ok(cache.give_way(size))).await?;
        fs::create_dir(&scratch.path).map_err(&fault)?;
        let download = scratch.path.join("download");
        self.0.source.fetch(file, &download).await?;

        let (cache, file, cancel) = (self.clone(), file.clone(), Stop::new());
        let _cancel_if_dropped = cancel.clone().drop_guard();
        blocking(move || {
            let content = match file.kind {
                FileKind::Archive | FileKind::Root | FileKind::Layer => {
                    let tree = scratch.path.join("tree");
                    cache.unpack(&download, tree, file.kind, &cancel).map_err(
                        |error| match error {
                            unpack::Error::Archive(why) => unpack::refusal(&file, &why),
                            unpack::Error::Disk(error) => fault(error),
                        },
                    )?
                }
                _ => seal(&download, file.kind).map(|()| download).map_err(&fault)?,
            };
            let survey = place::survey(&content).map_err(&fault)?;
            let (Survey { fingerprint, bytes }, ShippedFile { digest, kind, .. }) = (&survey, file);
            let place =
                cache.scratch(&format!("{FORMAT}.{digest}.{kind}.{bytes}.{fingerprint}.{serial}"));
            fs::rename(content, &place.path).map_err(&fault)?;
            drop(scratch);
            Ok(Entry::new((digest, kind), survey, place))
        })
        .await
    }

    /// Returns the top of what it has made in `tree`.
    fn unpack(
        &self,
        archive: &Path,
        tree: PathBuf,
        kind: FileKind,
        cancel: &Stop,
    ) -> Result<PathBuf, unpack::Error> {
        unpack::unpack(archive, &tree, kind, self.0.size.max(LEAST_UNPACKED_LIMIT), cancel)?;
        if kind == FileKind::Root { root::find_top(tree) } else { Ok(tree) }
    }

    /// Drops an entry that has been changed, so that the next to want it fetches it again.
    pub(crate) fn discard(&self, pin: &Pin) {
        let mut state = lock(&self.0.state);
        if state.entries.get(&pin.key).is_some_and(|(listed, _)| Arc::ptr_eq(listed, pin)) {
            state.remove(pin.key);
        }
    }

    /// The digests that have come and those that have gone since the last call; or else all that
    /// are there.
    pub(crate) fn take_changes(&self, from_scratch: bool) -> (Vec<Digest>, Vec<Digest>) {
        let mut state = lock(&self.0.state);
        let changed = std::mem::take(&mut state.changed);
        if changed.is_empty() && !from_scratch {
            return Default::default();
        }
        let present: BTreeSet<_> = state.entries.keys().map(|(digest, _)| *digest).collect();
        match from_scratch {
            true => (present.into_iter().collect(), Vec::new()),
            false => changed.into_iter().partition(|digest| present.contains(digest)),
        }
    }
}

impl State {
    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn fetch_lock(&mut self, key: Key) -> Arc<tokio::sync::Mutex<()>> {
        self.fetch_locks.retain(|_, fetch_lock| fetch_lock.strong_count() > 0);
        let fetch_lock = self.fetch_locks.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        self.fetch_locks.insert(key, Arc::downgrade(&fetch_lock));
        fetch_lock
    }

    fn insert(&mut self, entry: Entry) -> Pin {
        self.remove(entry.key);
        entry.place.stays.store(true, Relaxed);
        self.bytes += entry.survey.bytes;
        self.changed.insert(entry.key.0);
        let (pin, serial) = (Arc::new(entry), self.next_serial());
        self.entries.insert(pin.key, (pin.clone(), serial));
        pin
    }

    fn remove(&mut self, key: Key) {
        if let Some((pin, _)) = self.entries.remove(&key) {
            pin.place.stays.store(false, Relaxed);
            self.bytes -= pin.survey.bytes;
            self.changed.insert(key.0);
        }
    }
}

fn parse_name(name: &str) -> Option<(Key, Survey)> {
    let [format, digest, kind, bytes, fingerprint, _] = name.split('.').collect::<Vec<_>>()[..]
    else {
        return None;
    };
    // In format 1 an archive's files had lost their modes, and in format 2 its large private ones.
    if matches!(format, "1" | "2") && kind == FileKind::Archive.name() {
        return None;
    }
    let survey = Survey { fingerprint: fingerprint.into(), bytes: bytes.parse().ok()? };
    Some(((digest.parse().ok()?, kind.parse().ok()?), survey))
}

/// Makes a file read-only, and dates it back so that even a write in this instant shows.
fn seal(path: &Path, kind: FileKind) -> io::Result<()> {
    let file = File::open(path)?;
    file.set_modified(SystemTime::now() - Duration::from_secs(2))?;
    let mode = if kind == FileKind::Executable { 0o555 } else { 0o444 };
    file.set_permissions(fs::Permissions::from_mode(mode))
}

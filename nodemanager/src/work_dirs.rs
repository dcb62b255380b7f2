//! Chooses which of a node's folders is its work folder, and locks that.
//!
//! Invariant: the choice stays the same from one start to the next, until that folder's disk fails.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, ensure};
use tokio::time::timeout;

use crate::disk::{Condition, DISK_TIMEOUT};
use crate::files::read_json;
use crate::keeper::presence::Keepers;
use crate::layout::Layout;
use crate::mount_point::MountPoint;

/// Only a work folder has it, and its time is that of the last start there.
const LOCK_FILE: &str = "node.lock";
/// Each of several folders has it, and it says where all their disks were mounted.
const MOUNTS_FILE: &str = "mount-points.json";
/// A NodeManager that has just been killed takes a moment to let go of its lock.
const LOCK_TRIES: u32 = 50;
const LOCK_PAUSE: Duration = Duration::from_millis(20);
const MAX_WORK_DIRS: usize = 64;

/// How fit a folder is to be the work folder. The fields are in the order of their weight.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Fitness {
    /// Its containers could be neither adopted nor ended from anywhere else.
    has_keeper: bool,
    is_readable: bool,
    last_start: Option<SystemTime>,
}

type MountPoints = BTreeMap<PathBuf, MountPoint>;

/// Does something with a disk, unless that takes too long.
async fn on_disk<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    timeout(DISK_TIMEOUT, tokio::task::spawn_blocking(work)).await.ok()?.ok()
}

async fn recorded_mount_points(folders: &[PathBuf]) -> MountPoints {
    let mut all = MountPoints::new();
    for file in folders.iter().map(|it| it.join(MOUNTS_FILE)) {
        let read = on_disk(move || read_json::<MountPoints>(&file));
        all.extend(read.await.flatten().unwrap_or_default());
    }
    all
}

/// `known` is the folder as it was last seen.
fn survey(known: Layout, is_shared: bool) -> anyhow::Result<(Fitness, Layout)> {
    let folder = known.root();
    Layout::check_format(folder)?;
    let created = known.mount_fault().is_none().then(|| Layout::create(folder, is_shared).ok());
    let last_start = folder.join(LOCK_FILE).metadata().and_then(|it| it.modified()).ok();
    let (is_readable, layout) = match created.flatten() {
        Some(layout) => (Condition::of(&layout, None, &Condition::Sound).is_readable(), layout),
        None => (false, known),
    };
    let has_keeper = Keepers::of(layout.root()).any().is_some();
    Ok((Fitness { has_keeper, is_readable, last_start }, layout))
}

/// Whether the folder's disk has failed, and the node has left no keeper there.
pub(crate) fn is_abandoned(layout: &Layout) -> bool {
    matches!(Condition::of(layout, None, &Condition::Sound), Condition::Failed(_))
        && Keepers::of(layout.root()).any().is_none()
}

/// Returns the work folder, and the others.
pub(crate) async fn choose(
    folders: &[PathBuf],
    is_shared: bool,
) -> anyhow::Result<(Layout, Vec<Layout>)> {
    if let [only] = folders {
        return Ok((Layout::create(only, is_shared)?, Vec::new()));
    }
    ensure!(folders.len() <= MAX_WORK_DIRS, "a node may have at most {MAX_WORK_DIRS} work folders");
    let mut surveyed: Vec<(Fitness, Layout)> = Vec::new();
    let mut mount_points = recorded_mount_points(folders).await;
    for folder in folders {
        let known = Layout::unchecked(folder, mount_points.get(folder).cloned());
        let silent = (Fitness::default(), known.clone());
        let (fitness, layout) =
            on_disk(move || survey(known, is_shared)).await.unwrap_or(Ok(silent))?;
        mount_points.extend(layout.mount_point().map(|it| (folder.clone(), it.clone())));
        let (root, shown) = (layout.root(), layout.root().display());
        ensure!(
            !shown.to_string().contains(','),
            "the path of the work folder {shown} has a comma, which programs would take for the \
             end of it; name another"
        );
        let overlaps = |other: &Path| root.starts_with(other) || other.starts_with(root);
        ensure!(
            !surveyed.iter().any(|(_, it)| overlaps(it.root())),
            "the work folder {shown} is named twice, or lies in or around another; name one \
             folder on each disk"
        );
        surveyed.push((fitness, layout));
    }
    mount_points.retain(|folder, _| folders.contains(folder));
    for (_, layout) in surveyed.iter().filter(|(fitness, _)| fitness.is_readable) {
        let (file, record) = (layout.root().join(MOUNTS_FILE), serde_json::to_vec(&mount_points)?);
        // A full disk must not stop the start, and the other disks have the same record.
        on_disk(|| fs::write(file, record)).await;
    }
    // Of equally fit ones, this takes the first.
    let best = (0..surveyed.len()).rev().max_by_key(|at| &surveyed[*at].0);
    let (_, work) = surveyed.remove(best.context("a node needs a work folder")?);
    if let Some(fault) = work.mount_fault() {
        anyhow::bail!("no work folder can be used: the disk of {} {fault}", work.root().display());
    }
    Ok((Layout::create(work.root(), is_shared)?, surveyed.into_iter().map(|it| it.1).collect()))
}

pub(crate) async fn lock(layout: &Layout) -> anyhow::Result<[File; 2]> {
    let folder = layout.root().display();
    let unusable = || format!("cannot lock {folder}; name a writable folder with --work-dir");
    let file = layout.lock_file(LOCK_FILE).with_context(unusable)?;
    // The folder's own lock outlasts the removal of its files, where the file system allows one.
    let itself = File::open(layout.root()).with_context(unusable)?;
    let is_taken = || matches!(itself.try_lock(), Err(TryLockError::WouldBlock));
    for _ in 0..LOCK_TRIES {
        match if is_taken() { Err(TryLockError::WouldBlock) } else { file.try_lock() } {
            Ok(()) => {
                let _ = file.set_modified(SystemTime::now());
                return Ok([file, itself]);
            }
            Err(TryLockError::WouldBlock) => tokio::time::sleep(LOCK_PAUSE).await,
            Err(TryLockError::Error(error)) => return Err(error).with_context(unusable),
        }
    }
    Err(anyhow!(
        "another NodeManager is using {folder}; stop it, or name another folder with --work-dir"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_work_folder_is_the_last_one_used_that_still_works() {
        let root = tempfile::tempdir().unwrap();
        let folders = ["a", "b", "c"].map(|it| root.path().canonicalize().unwrap().join(it));
        let start = async || {
            let (work, others) = choose(&folders, false).await.unwrap();
            assert_eq!(others.len(), 2);
            lock(&work).await.unwrap();
            folders.iter().position(|it| it == work.root()).unwrap()
        };
        assert_eq!([start().await, start().await], [0, 0]);
        let away = root.path().join("away");
        std::fs::rename(&folders[0], &away).unwrap();
        std::fs::write(&folders[0], "").unwrap();
        assert_eq!(start().await, 1);
        std::fs::remove_file(&folders[0]).unwrap();
        std::fs::rename(&away, &folders[0]).unwrap();
        assert_eq!(start().await, 1);
    }

    #[tokio::test]
    async fn folders_that_programs_could_not_tell_apart_are_refused() {
        let root = tempfile::tempdir().unwrap();
        for (other, words) in [("a/", "named twice"), ("a/b", "lies in"), ("b,c", "a comma")] {
            let refusal = choose(&["a", other].map(|it| root.path().join(it)), false).await;
            assert!(refusal.unwrap_err().to_string().contains(words), "{other}");
        }
    }
}

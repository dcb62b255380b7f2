//! Measures what a running container has put on the node's disk.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use nix::unistd::{Pid, geteuid};
use ryarn_common::Size;

use crate::cache::Shipped;
use crate::keeper::processes::Family;
use crate::layout::jail;
use crate::space::Room;
use crate::tree::{Tally, Total};

/// A container that has started.
pub(super) struct Watched {
    pub(super) folder: PathBuf,
    /// What it knows as its folder, which lies in that one if it has a root.
    pub(super) home: PathBuf,
    /// Each volume's name, size and folder.
    pub(super) volumes: Vec<(String, Size, PathBuf)>,
    /// Its application's kept folder, if it may write there.
    pub(super) kept: Option<PathBuf>,
    pub(super) pid: u32,
    /// What the scheduler has set aside for it, with its volumes.
    pub(super) asked: Size,
    pub(super) shipped: Shipped,
    pub(super) started_at: Instant,
    /// What was free when it started.
    pub(super) free_before: Room,
}

impl Watched {
    /// What its folder holds beyond its shipped files, and the removed files that it holds open.
    pub(super) fn measure(&self, family: &Family) -> Total {
        let own_uid = geteuid().as_raw();
        let has_copies = fs::symlink_metadata(&self.home).is_ok_and(|it| it.uid() == own_uid);
        // In another account's folder, the node's files are links to the cache.
        let mut tally = Tally::of(&self.folder, |it| has_copies || it.uid() != own_uid);
        let processes = family.with_descendants(vec![Pid::from_raw(self.pid as i32)]);
        processes.iter().flat_map(|pid| self.nameless_files(*pid)).for_each(|it| tally.add(&it));
        if self.home != self.folder {
            processes
                .iter()
                .flat_map(|pid| nameless_in_root(*pid))
                .for_each(|it| tally.add_anywhere(&it));
        }
        let (total, copies) = (tally.total, has_copies.then(|| self.shipped.room()));
        let Room { bytes, inodes } = copies.unwrap_or_default();
        Total {
            bytes: total.bytes.saturating_sub(bytes),
            files: total.files.saturating_sub(inodes),
            ..total
        }
    }

    pub(super) fn measure_volumes(&self) -> Total {
        let mut total = Total::default();
        self.volumes.iter().for_each(|(_, _, path)| total += Tally::of(path, |_| true).total);
        total
    }

    /// What the scheduler has set aside for its folder alone.
    pub(super) fn asked_for_folder(&self) -> Size {
        let of_volumes = self.volumes.iter().map(|it| it.1.bytes()).fold(0, u64::saturating_add);
        Size::from_bytes(self.asked.bytes().saturating_sub(of_volumes))
    }

    fn nameless_files(&self, pid: Pid) -> impl Iterator<Item = Metadata> {
        let is_inside = |path: &Path| {
            [&self.folder].into_iter().chain(&self.kept).any(|it| path.starts_with(it))
                || path.starts_with(jail::NODE)
        };
        nameless(pid, is_inside)
    }
}

/// The removed files that a process holds open in its overlay, which counts as a disk of its own.
fn nameless_in_root(pid: Pid) -> impl Iterator<Item = Metadata> {
    let overlay = fs::metadata(format!("/proc/{pid}/root")).ok().map(|it| it.dev());
    let removed = nameless(pid, |it| it.to_string_lossy().ends_with(" (deleted)"));
    removed.filter(move |it| Some(it.dev()) == overlay)
}

/// The removed files that a process holds open. The path is checked first, because asking about a
/// file elsewhere could wait for a server.
fn nameless(pid: Pid, is_wanted: impl Fn(&Path) -> bool) -> impl Iterator<Item = Metadata> {
    let open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    open.filter(move |it| fs::read_link(it.path()).is_ok_and(|target| is_wanted(&target)))
        .filter_map(|it| fs::metadata(it.path()).ok())
        .filter(|it| it.nlink() == 0)
}

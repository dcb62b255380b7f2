//! What the keeper has its disk thread do. Each job has a place for its outcome.
//!
//! Invariant: `perform` neither allocates nor frees. `disk_thread` says why.

use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, open};
use nix::sys::stat::{Mode, fstatat};
use nix::unistd::{self, UnlinkatFlags};

use crate::collect::SegmentWrite;
use crate::files::c_path;
use crate::keeper::core::{FolderFacts, FolderId};
use crate::layout::{Folder, Layout};

pub(super) enum DiskJob {
    /// Makes a container's folder, unless its preparation has.
    MakeFolder {
        folder: Folder,
        path: CString,
        /// With shipped files: the folder above, and where the program is if it is one of them.
        shipped: Option<(CString, CString)>,
        outcome: nix::Result<FolderFacts>,
    },
    /// Removes a folder if it is empty.
    RemoveFolder(CString),
    /// Finds which folder is now above that of a container.
    FindParent { folder: Folder, path: CString, found: Option<FolderId> },
    /// Writes to an output, which has this index in `STREAMS`.
    Write { folder: Folder, index: usize, write: SegmentWrite },
    /// Adds a line to the keeper's log.
    Complain { path: CString, line: String },
}

impl DiskJob {
    /// `program` is set for a container with shipped files.
    pub(super) fn make_folder(folder: Folder, program: Option<&str>, layout: &Layout) -> Self {
        let path = layout.folder(folder);
        let shipped = program.map(|it| (c_path(layout.run()), c_path(path.join(it))));
        Self::MakeFolder { folder, path: c_path(path), shipped, outcome: Err(Errno::ECANCELED) }
    }

    pub(super) fn perform(&mut self) {
        match self {
            Self::MakeFolder { path, shipped, outcome, .. } => {
                let look = |(parent, program): &(CString, CString)| FolderFacts {
                    parent: identify(parent),
                    has_program: fstatat(AT_FDCWD, &**program, AtFlags::AT_SYMLINK_NOFOLLOW)
                        .is_ok(),
                };
                *outcome = match unistd::mkdir(&**path, Mode::S_IRWXU) {
                    Ok(()) | Err(Errno::EEXIST) => {
                        Ok(shipped.as_ref().map(look).unwrap_or_default())
                    }
                    Err(errno) => Err(errno),
                };
            }
            Self::RemoveFolder(path) => {
                let _ = unistd::unlinkat(AT_FDCWD, &**path, UnlinkatFlags::RemoveDir);
            }
            Self::FindParent { path, found, .. } => *found = identify(path),
            Self::Write { write, .. } => write.perform(),
            Self::Complain { path, line } => {
                let flags = OFlag::O_WRONLY | OFlag::O_APPEND | OFlag::O_CLOEXEC;
                let log = open(&**path, flags, Mode::empty());
                let _ = log.and_then(|it| unistd::write(it, line.as_bytes()));
            }
        }
    }
}

fn identify(folder: &CStr) -> Option<FolderId> {
    let opened = open(folder, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok()?;
    File::from(opened).metadata().ok().map(|it| (it.ino(), it.created().ok()))
}

#[cfg(test)]
mod tests {
    use std::alloc::{self, GlobalAlloc, System};
    use std::cell::Cell;
    use std::fs;

    use ryarn_common::protocol::LogStream;
    use ryarn_common::{ContainerId, Size};

    use super::*;
    use crate::collect::LogWriter;

    thread_local!(static HEAP_CALLS: Cell<u64> = const { Cell::new(0) });

    struct Counting;

    // SAFETY: the system's allocator does all the work.
    unsafe impl GlobalAlloc for Counting {
        unsafe fn alloc(&self, layout: alloc::Layout) -> *mut u8 {
            HEAP_CALLS.set(HEAP_CALLS.get() + 1);
            // SAFETY: the caller's promises are passed on.
            unsafe { System.alloc(layout) }
        }

        unsafe fn dealloc(&self, block: *mut u8, layout: alloc::Layout) {
            HEAP_CALLS.set(HEAP_CALLS.get() + 1);
            // SAFETY: likewise.
            unsafe { System.dealloc(block, layout) }
        }
    }

    #[global_allocator]
    static ALLOCATOR: Counting = Counting;

    fn performed(mut job: DiskJob) -> DiskJob {
        let before = HEAP_CALLS.get();
        job.perform();
        assert_eq!(HEAP_CALLS.get(), before);
        job
    }

    #[test]
    fn no_job_uses_the_heap_whether_it_succeeds_or_fails() {
        let root = tempfile::tempdir().unwrap();
        // The libraries copy a path as long as this to the heap.
        let deep = root.path().join(vec!["d".repeat(200); 6].join("/"));
        let layout = Layout::create(&deep, false).unwrap();
        let (folder, cap) = (Folder(1), Size::from_bytes(16 << 10));
        let mut log =
            LogWriter::new(layout.clone(), ContainerId::default(), LogStream::Stdout, cap);
        let mut do_all = || {
            let made = performed(DiskJob::make_folder(folder, Some("sh"), &layout));
            performed(DiskJob::RemoveFolder(c_path(layout.folder(folder))));
            performed(DiskJob::FindParent { folder, path: c_path(layout.run()), found: None });
            performed(DiskJob::Complain { path: c_path(layout.format_file()), line: "\n".into() });
            log.push(&[0; 30_000]);
            while let Some(write) = log.begin_write() {
                match performed(DiskJob::Write { folder, index: 0, write }) {
                    DiskJob::Write { write, .. } => log.end_write(write, false),
                    _ => unreachable!(),
                }
            }
            (matches!(made, DiskJob::MakeFolder { outcome: Ok(_), .. }), log.loss().is_none())
        };
        assert_eq!(do_all(), (true, true));
        fs::remove_dir_all(&deep).unwrap();
        assert_eq!(do_all(), (false, true));
        fs::remove_dir_all(&deep).unwrap();
        fs::write(&deep, "in the way").unwrap();
        assert_eq!(do_all(), (false, false));
    }
}

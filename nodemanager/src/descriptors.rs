//! Keeps the keeper's descriptors from its children, at a cost that does not grow with their number.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};

use nix::fcntl::FcntlArg;
use nix::libc;
use nix::sched::CloneFlags;

use crate::files::names_in;

/// What a launch needs has a lower number than this, and what a running container holds a higher
/// one. A child that shares the keeper's table copies only the low ones.
pub(crate) const LOW_DESCRIPTORS: c_int = 64;

/// Leaves only that and the standard three. The caller must never use or drop another that it had.
pub(crate) fn close_all_but(kept: Option<c_int>) {
    // SAFETY: see above.
    let close = |first: c_int, last: c_int| unsafe {
        first > last || libc::syscall(libc::SYS_close_range, first, last, 0) == 0
    };
    let kept = kept.unwrap_or(2);
    if !(close(3, kept - 1) && close(kept + 1, c_int::MAX)) {
        let open = names_in::<c_int>("/proc/self/fd".as_ref()).into_iter();
        // SAFETY: likewise.
        open.filter(|it| *it > 2 && *it != kept).for_each(|it| _ = unsafe { libc::close(it) });
    }
}

/// Gives this process a table of its own, with only the descriptors below `first_dropped`. It fails
/// before Linux 5.9.
pub(crate) fn unshare_below(first_dropped: c_int) -> bool {
    let flags = libc::CLOSE_RANGE_UNSHARE;
    // SAFETY: the keeper calls it above any descriptor that it has, and a child uses none of those.
    unsafe { libc::syscall(libc::SYS_close_range, first_dropped, u32::MAX, flags) == 0 }
}

/// Gives this thread a table of its own, with only `kept` and the standard three. If the kernel
/// allows neither way, the thread goes on sharing the process's.
pub(crate) fn leave_table(kept: c_int) {
    if unshare_below(c_int::MAX) || nix::sched::unshare(CloneFlags::CLONE_FILES).is_ok() {
        close_all_but(Some(kept));
    }
}

/// Moves a descriptor that will be held for long out of the range that children copy.
pub(crate) fn park(descriptor: OwnedFd) -> io::Result<File> {
    let parked = nix::fcntl::fcntl(descriptor, FcntlArg::F_DUPFD_CLOEXEC(LOW_DESCRIPTORS))?;
    // SAFETY: the call has just made it, and nothing else knows of it.
    Ok(unsafe { File::from_raw_fd(parked) })
}

/// Takes what the keeper was given as its stdin, and puts `/dev/null` there for the containers.
pub(crate) fn take_stdin() -> io::Result<OwnedFd> {
    let given = io::stdin().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    Ok(given)
}

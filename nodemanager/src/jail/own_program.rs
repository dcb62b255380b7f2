//! Brings the node's own binary into a jail, with the host's loader and libraries, since the image's
//! may be of another kind or missing.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;

use super::mounts::Tree;
use crate::files::fd_path;
use crate::layout::jail;

/// A path in the jail, while that is only the current folder.
pub(super) fn staged(path: &(impl AsRef<Path> + ?Sized)) -> &Path {
    path.as_ref().strip_prefix("/").unwrap_or(path.as_ref())
}

/// Returns the words that start it. It is `open` if the container's first program is this one.
pub(super) fn bring(path: &Path, open: Option<&File>) -> io::Result<Vec<PathBuf>> {
    let (folder, inside) = (staged(jail::LIBRARIES), Path::new(jail::LIBRARIES));
    fs::create_dir(folder)?;
    let attach =
        |from: &Path, name: &OsStr| Tree::of(from)?.read_only()?.attach_anew(&folder.join(name));
    let mut program = inside.join("ryarn");
    if attach(path, "ryarn".as_ref()).is_err() {
        // It has been replaced since the node started, so only what is open still leads to it.
        let Some(file) = open else { return Ok(Vec::new()) };
        fcntl(file, FcntlArg::F_SETFD(FdFlag::empty()))?;
        program = fd_path(file);
    }
    let mut words = Vec::new();
    for (library, is_loader) in loaded_libraries() {
        let name = library.file_name().unwrap_or_default();
        attach(&library, name)?;
        if is_loader {
            words = vec![inside.join(name), "--library-path".into(), inside.into()];
        }
    }
    words.push(program);
    let line: Vec<_> = words.iter().map(|it| it.to_string_lossy()).collect();
    fs::create_dir(staged(jail::PROGRAMS))?;
    let script = staged(jail::PROGRAMS).join("ryarn");
    let mut script = File::options().write(true).create_new(true).mode(0o755).open(script)?;
    script.write_all(format!("#!/bin/sh\nexec {} \"$@\"\n", line.join(" ")).as_bytes())?;
    Ok(words)
}

/// Those of this process, each with whether it is the loader.
fn loaded_libraries() -> Vec<(PathBuf, bool)> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid `info`, and `all` is the list below.
        unsafe {
            let path = Path::new(OsStr::from_bytes(CStr::from_ptr((*info).dlpi_name).to_bytes()));
            let is_loader = (*info).dlpi_addr == libc::getauxval(libc::AT_BASE);
            let library = path.is_absolute().then(|| (path.to_owned(), is_loader));
            (*all.cast::<Vec<(PathBuf, bool)>>()).extend(library);
        }
        0
    }
    let mut all: Vec<(PathBuf, bool)> = Vec::new();
    // SAFETY: `note` is called only during this call.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut all).cast()) };
    all
}

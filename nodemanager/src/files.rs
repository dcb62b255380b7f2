//! Small operations on files and folders, for all parts of the node.

use std::ffi::CString;
use std::fs::{self, DirBuilder, File, Metadata};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::libc;
use ryarn_common::Digest;
use serde::Serialize;

/// A file or a folder that is held without being read, whatever its path leads to by now.
pub(crate) struct Handle(File);

impl Handle {
    fn with_flags(path: &Path, flags: i32) -> io::Result<Self> {
        File::options().read(true).custom_flags(libc::O_PATH | flags).open(path).map(Self)
    }

    /// Of what the path leads to, through any links.
    pub(crate) fn of_target(path: &Path) -> io::Result<Self> {
        Self::with_flags(path, 0)
    }

    /// Of the path's last part itself, even if that is a link.
    pub(crate) fn of_entry(path: &Path) -> io::Result<Self> {
        Self::with_flags(path, libc::O_NOFOLLOW)
    }

    /// It fails for anything else, and for a link to a folder too.
    pub(crate) fn of_folder(path: &Path) -> io::Result<Self> {
        Self::with_flags(path, libc::O_NOFOLLOW | libc::O_DIRECTORY)
    }

    pub(crate) fn metadata(&self) -> io::Result<Metadata> {
        self.0.metadata()
    }

    /// Where it points, if it is a link.
    pub(crate) fn read_link(&self) -> io::Result<PathBuf> {
        Ok(nix::fcntl::readlinkat(&self.0, "")?.into())
    }

    pub(crate) fn path(&self) -> PathBuf {
        fd_path(&self.0)
    }
}

/// A path that leads to an open file for as long as this process has that.
pub(crate) fn fd_path(file: &impl AsFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_fd().as_raw_fd()).into()
}

/// So many hexadecimal digits that stand for `text` in a name.
pub(crate) fn short_digest(text: &str, digits: usize) -> String {
    Digest::of(text.as_bytes()).to_string()[..digits].into()
}

pub(crate) fn make_private_dir(path: &Path) -> io::Result<()> {
    if let Some(parent) = path.parent().filter(|it| !it.exists()) {
        fs::create_dir_all(parent)?;
    }
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes a folder if it is missing, and gives it this mode whatever the umask.
pub(crate) fn make_dir(path: &Path, mode: u32) -> io::Result<()> {
    make_private_dir(path)?;
    fs::set_permissions(path, fs::Permissions::from_mode(mode))
}

/// Replaces a file in one step that a crash of the machine does not undo.
pub(crate) fn write_durably(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension("draft");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    io::Write::write_all(&mut file, &serde_json::to_vec(value)?)?;
    file.sync_data()?;
    fs::rename(draft, path)?;
    path.parent().map_or(Ok(()), |it| File::open(it)?.sync_all())
}

pub(crate) fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

/// A path as the kernel takes it. One that holds a NUL byte becomes empty, and so names no file.
pub(crate) fn c_path(path: PathBuf) -> CString {
    CString::new(path.into_os_string().into_vec()).unwrap_or_default()
}

/// The entries of a folder whose names read as a `T`.
pub(crate) fn names_in<T: std::str::FromStr>(folder: &Path) -> Vec<T> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

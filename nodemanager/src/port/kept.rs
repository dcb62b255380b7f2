//! Reaches into an application's kept files, along paths that a caller has named.
//!
//! Invariant: every step starts from a folder that is held open, follows no link, and ends at
//! something that the application's account owns. So a node that runs as root reads, writes and
//! removes nothing that the application could not.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use nix::fcntl::{OFlag, open, openat, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, unlinkat};

use crate::files::fd_path;
use crate::tree::remove_tree;

const FOLDER: OFlag =
    OFlag::O_PATH.union(OFlag::O_DIRECTORY).union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);

/// An application's kept folder, or a folder inside it.
pub struct KeptFolder {
    folder: File,
    owner: u32,
    group: u32,
}

fn not_its_own(name: &str) -> io::Error {
    let name = name.escape_debug();
    let message = format!("`{name}` is not a plain file or folder of the application's own");
    io::Error::new(ErrorKind::InvalidInput, message)
}

fn plain(name: &str) -> io::Result<&str> {
    let is_plain = !matches!(name, "" | "." | "..") && !name.contains(['/', '\0']);
    if is_plain { Ok(name) } else { Err(not_its_own(name)) }
}

impl KeptFolder {
    /// `path` is the node's own, and its owner is the application's account.
    pub fn open(path: &Path) -> io::Result<Self> {
        let folder = File::from(open(path, FOLDER, Mode::empty())?);
        let metadata = folder.metadata()?;
        Ok(Self { folder, owner: metadata.uid(), group: metadata.gid() })
    }

    fn step(&self, name: &str, flags: OFlag) -> io::Result<(File, Metadata)> {
        let opened = match openat(&self.folder, plain(name)?, flags, Mode::empty()) {
            Err(nix::Error::ELOOP | nix::Error::ENOTDIR) => return Err(not_its_own(name)),
            opened => File::from(opened?),
        };
        let metadata = opened.metadata()?;
        // Another's file can be here as a hard link.
        if metadata.uid() == self.owner { Ok((opened, metadata)) } else { Err(not_its_own(name)) }
    }

    /// The folder at a relative path.
    pub fn folder(&self, path: &str) -> io::Result<Self> {
        let inside = |outer: &Self, name| {
            outer.step(name, FOLDER).map(|(folder, _)| Self { folder, ..*self })
        };
        let mut names = path.split('/');
        let first = inside(self, names.next().unwrap_or_default())?;
        names.try_fold(first, |outer, name| inside(&outer, name))
    }

    /// Opens one of its plain files for reading, and gives the length.
    pub fn file(&self, name: &str) -> io::Result<(File, u64)> {
        // Without O_NONBLOCK, opening a pipe would wait for a writer.
        let flags = OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        let (file, metadata) = self.step(name, flags)?;
        if metadata.is_file() { Ok((file, metadata.len())) } else { Err(not_its_own(name)) }
    }

    /// The whole of one of its files, which may have `limit` bytes.
    pub fn read(&self, name: &str, limit: u64) -> io::Result<Vec<u8>> {
        let (mut file, length) = self.file(name)?;
        if length > limit {
            let message = format!("`{}` has more than {limit} bytes", name.escape_debug());
            return Err(io::Error::new(ErrorKind::FileTooLarge, message));
        }
        let mut bytes = vec![0; length as usize];
        file.read_exact(&mut bytes).map(|()| bytes)
    }

    /// Makes or replaces one of its files, all at once.
    pub fn write(&self, name: &str, content: &[u8]) -> io::Result<()> {
        let (name, draft) = (plain(name)?, format!(".draft-{:x}", fastrand::u64(..)));
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mode = Mode::S_IRUSR | Mode::S_IWUSR;
        let mut file = File::from(openat(&self.folder, &*draft, flags, mode)?);
        let mut fill = || {
            if file.metadata()?.uid() != self.owner {
                fchown(&file, Some(self.owner), Some(self.group))?;
            }
            file.write_all(content)?;
            Ok(renameat(&self.folder, &*draft, &self.folder, name)?)
        };
        fill().inspect_err(|_| _ = self.remove_file(&draft))
    }

    /// Removes one of its names, unless that is a folder's.
    pub fn remove_file(&self, name: &str) -> io::Result<()> {
        Ok(unlinkat(&self.folder, plain(name)?, UnlinkatFlags::NoRemoveDir)?)
    }

    /// Removes one of its folders, with all that is in it.
    pub fn remove_folder(&self, name: &str) -> io::Result<()> {
        self.step(name, FOLDER)?;
        remove_tree(&fd_path(&self.folder).join(name))
    }

    /// The names of what it holds.
    pub fn names(&self) -> io::Result<impl Iterator<Item = String>> {
        Ok(fs::read_dir(fd_path(&self.folder))?
            .filter_map(|it| it.ok()?.file_name().into_string().ok()))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_path_leads_out_of_the_folder() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        ["kept/a/b", "outside/inner"].iter().for_each(|it| fs::create_dir_all(path(it)).unwrap());
        fs::write(path("outside/file"), "outside").unwrap();
        symlink(path("outside"), path("kept/link")).unwrap();
        symlink(path("outside/file"), path("kept/file")).unwrap();
        nix::unistd::mkfifo(&path("kept/pipe"), Mode::S_IRWXU).unwrap();
        let kept = KeptFolder::open(&path("kept")).unwrap();

        let refused = Some(ErrorKind::InvalidInput);
        let absolute = path("outside").to_str().unwrap().to_owned();
        for name in ["", "..", "../outside", "a/../..", "link", "link/inner", "a\0", &absolute] {
            assert_eq!(kept.folder(name).err().map(|it| it.kind()), refused, "{name}");
            assert_eq!(kept.remove_folder(name).err().map(|it| it.kind()), refused, "{name}");
        }
        for name in ["file", "pipe", "a", "link/file", "../outside/file"] {
            assert_eq!(kept.file(name).err().map(|it| it.kind()), refused, "{name}");
        }
        assert!(kept.remove_file("link/file").is_err() && kept.write("link/file", b"").is_err());
        kept.write("file", b"inside").unwrap();
        assert_eq!(kept.read("file", 6).unwrap(), b"inside");
        assert_eq!(kept.read("file", 5).unwrap_err().kind(), ErrorKind::FileTooLarge);
        kept.folder("a").unwrap().remove_folder("b").unwrap();
        assert_eq!(kept.folder("a/b").err().map(|it| it.kind()), Some(ErrorKind::NotFound));
        assert_eq!(fs::read(path("outside/file")).unwrap(), b"outside");
    }

    #[test]
    fn what_another_account_owns_is_not_reached() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("folder")).unwrap();
        fs::write(root.path().join("hard link"), "secret").unwrap();
        let own = KeptFolder::open(root.path()).unwrap();
        assert!(own.file("hard link").is_ok() && own.folder("folder").is_ok());
        let another = KeptFolder { owner: own.owner + 1, ..own };
        assert!(another.file("hard link").is_err() && another.folder("folder").is_err());
        assert!(another.remove_folder("folder").is_err());
    }
}

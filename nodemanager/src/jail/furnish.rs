//! Writes in a jail's root before its program begins: mount points, `/etc`, and new volumes.
//!
//! Invariant: this runs with the node's rights, but only once the image is the root, so no link in it
//! leads out. Nothing is made in a folder of the host's that has been mounted there.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, lchown, symlink};
use std::path::Path;

use nix::fcntl::{AtFlags, OFlag, openat};
use nix::sys::stat::{Mode, mkdirat};
use nix::unistd::{fchdir, fchownat};

use super::mounts::Tree;
use crate::files::names_in;

/// Is in a volume while that is being filled, so that a crash leaves no half of that for the whole.
const FILLING: &str = ".ryarn-filling";

pub(super) struct Furnisher {
    /// The host's ids for the container's root, unless all ids are the node's own.
    pub(super) root: Option<(u32, u32)>,
    /// The file systems that are the jail's own.
    pub(super) devices: [u64; 2],
}

impl Furnisher {
    fn own(&self, path: &Path) -> io::Result<()> {
        self.root.map_or(Ok(()), |(uid, gid)| lchown(path, Some(uid), Some(gid)))
    }

    /// Makes a real folder at the top, in place of whatever else the image has there.
    pub(super) fn make_top(&self, path: &Path) -> io::Result<()> {
        if fs::symlink_metadata(path).is_ok_and(|it| !it.is_dir()) {
            fs::remove_file(path)?;
        }
        self.make(path, true)
    }

    /// Makes a folder or a file, and the folders above it, unless it is there.
    pub(super) fn make(&self, path: &Path, is_folder: bool) -> io::Result<()> {
        let Some((parent, name)) = path.parent().zip(path.file_name()).filter(|_| !path.exists())
        else {
            return Ok(());
        };
        if let Ok(target) = fs::read_link(path) {
            // A link that leads nowhere is followed once, as `/var/run` often must be.
            let target = parent.join(target);
            return if target.is_symlink() {
                Err(nix::Error::ELOOP.into())
            } else {
                self.make(&target, is_folder)
            };
        }
        self.make(parent, true)?;
        let parent = nix::fcntl::open(
            parent,
            OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC,
            Mode::empty(),
        )?;
        if !self.devices.contains(&nix::sys::stat::fstat(&parent)?.st_dev) {
            return Err(io::Error::new(
                ErrorKind::NotFound,
                "it lies in another mount, which lacks it",
            ));
        }
        let flags = OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        match is_folder {
            true => mkdirat(&parent, name, Mode::from_bits_truncate(0o755))?,
            false => drop(openat(&parent, name, flags, Mode::from_bits_truncate(0o644))?),
        }
        let Some((uid, gid)) = self.root else { return Ok(()) };
        Ok(fchownat(
            &parent,
            name,
            Some(uid.into()),
            Some(gid.into()),
            AtFlags::AT_SYMLINK_NOFOLLOW,
        )?)
    }

    /// Puts a file with this content in the place of the image's.
    pub(super) fn write(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        self.vacate(path)?;
        fs::write(path, content).and_then(|()| self.own(path))
    }

    pub(super) fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        self.vacate(path)?;
        symlink(target, path).and_then(|()| self.own(path))
    }

    fn vacate(&self, path: &Path) -> io::Result<()> {
        path.parent().map_or(Ok(()), |it| self.make(it, true))?;
        fs::remove_file(path)
            .or_else(|it| if it.kind() == ErrorKind::NotFound { Ok(()) } else { Err(it) })
    }

    /// Gives an empty volume what the image has at `path`, as Docker does. The volume stays the
    /// container's user's, unless the image gives that folder to another than root.
    pub(super) fn fill_volume(&self, volume: &Tree, path: &Path) -> io::Result<()> {
        let Ok(top) = fs::metadata(path) else { return Ok(()) };
        fchdir(volume)?;
        let here = Path::new(".");
        if Path::new(FILLING).exists() {
            for name in names_in::<String>(here).into_iter().filter(|it| it != FILLING) {
                fs::remove_dir_all(&name).or_else(|_| fs::remove_file(&name))?;
            }
        } else if fs::read_dir(here)?.next().is_some() {
            return Ok(());
        }
        File::create(FILLING)?;
        self.copy_entries(path, here)?;
        if self.root.is_some_and(|(uid, _)| uid != top.uid()) {
            lchown(here, Some(top.uid()), Some(top.gid()))?;
        }
        fs::set_permissions(here, top.permissions())?;
        fs::remove_file(FILLING)
    }

    fn copy_entries(&self, from: &Path, to: &Path) -> io::Result<()> {
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            let (source, target, metadata) =
                (entry.path(), to.join(entry.file_name()), entry.metadata()?);
            if metadata.is_dir() {
                fs::create_dir(&target).and_then(|()| self.copy_entries(&source, &target))?;
            } else if metadata.is_symlink() {
                symlink(fs::read_link(source)?, &target)?;
            } else if metadata.is_file() {
                let mut file = File::create_new(&target)?;
                io::copy(&mut File::open(source)?, &mut file)?;
                file.set_modified(metadata.modified()?).and_then(|()| file.sync_data())?;
            } else {
                continue;
            }
            if self.root.is_some() {
                lchown(&target, Some(metadata.uid()), Some(metadata.gid()))?;
            }
            if !metadata.is_symlink() {
                fs::set_permissions(&target, metadata.permissions())?;
            }
        }
        Ok(())
    }
}

//! Removes and measures trees that a container has made, and may still be changing.
//!
//! Invariant: no link is followed and no mount is entered. Every step starts from a folder that is
//! held open, so nothing that is swapped meanwhile leads elsewhere, and no depth runs out of stack
//! or descriptors.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::files::Handle;

/// What lies deeper is moved to the top before it is removed.
const DEEPEST_REMOVED: usize = 16;
pub(crate) const DEEPEST_MEASURED: usize = 128;
/// A file that was written within this time is taken to be growing still.
const FRESH: Duration = Duration::from_secs(10);

/// Also gives its owner every right to it. What fails here fails the removal too.
fn open_up(path: &Path) -> io::Result<Handle> {
    let folder = Handle::of_folder(path)?;
    if folder.metadata()?.mode() & 0o700 != 0o700 {
        let _ = fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o700));
    }
    Ok(folder)
}

/// Removes a file or a whole tree, read-only folders included.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    // Most containers leave their folder empty.
    if fs::remove_dir(path).is_ok() || remove_leaf(path)? {
        return Ok(());
    }
    let top = open_up(path)?;
    while empty(&top, &top, 0)? {}
    fs::remove_dir(path)
}

/// Returns false for a folder that holds something. A mount point is an error.
fn remove_leaf(path: &Path) -> io::Result<bool> {
    let removed = fs::remove_file(path).or_else(|error| match error.kind() {
        ErrorKind::IsADirectory => fs::remove_dir(path),
        _ => Err(error),
    });
    match removed {
        Err(error) if error.kind() == ErrorKind::DirectoryNotEmpty => Ok(false),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(true),
    }
}

/// Removes all that it can, and returns whether it has moved something to `top`.
fn empty(folder: &Handle, top: &Handle, depth: usize) -> io::Result<bool> {
    let remove = |path: &Path| {
        if remove_leaf(path)? {
            return Ok(false);
        }
        let inner = open_up(path)?;
        if depth == DEEPEST_REMOVED {
            let name = format!("deep-{:x}", fastrand::u64(..));
            return fs::rename(path, top.path().join(name)).map(|()| true);
        }
        let has_moved = empty(&inner, top, depth + 1)?;
        fs::remove_dir(path).map(|()| has_moved)
    };
    let mut outcome = Ok(false);
    for entry in fs::read_dir(folder.path())? {
        let removed: io::Result<bool> = remove(&entry?.path());
        outcome = outcome.and_then(|has_moved: bool| Ok(removed? || has_moved));
    }
    outcome
}

/// Calls `visit` for all that is beneath a folder, a folder after what it holds. It gets a path to
/// the entry, and then its name within the tree. That path holds whatever is swapped above the entry,
/// but the entry itself may have become a link.
pub(crate) fn visit_tree(path: &Path, visit: &mut impl FnMut(&Path, &Path, &Metadata)) {
    fn descend(
        path: &Path,
        name: &Path,
        device: u64,
        visit: &mut impl FnMut(&Path, &Path, &Metadata),
    ) {
        let Ok(folder) = Handle::of_folder(path) else { return };
        let may_descend = name.components().count() < DEEPEST_MEASURED;
        for entry in fs::read_dir(folder.path()).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            let name = name.join(entry.file_name());
            if metadata.is_dir() && metadata.dev() == device && may_descend {
                descend(&entry.path(), &name, device, visit);
            }
            visit(&entry.path(), &name, &metadata);
        }
    }
    fs::symlink_metadata(path)
        .into_iter()
        .for_each(|it| descend(path, Path::new(""), it.dev(), visit));
}

/// Moves what is in `from` into `to`. Where both have a name that is not a folder in both, `clash` is
/// given both paths, and must remove or move one of them.
pub(crate) fn merge_tree(
    from: &Path,
    to: &Path,
    clash: &impl Fn(&Path, &Path) -> io::Result<()>,
) -> io::Result<()> {
    let (from, to) = (Handle::of_folder(from)?, open_up(to)?);
    for entry in fs::read_dir(from.path())?.collect::<io::Result<Vec<_>>>()? {
        let (source, target) = (entry.path(), to.path().join(entry.file_name()));
        match fs::symlink_metadata(&target) {
            Ok(it) if it.is_dir() && entry.file_type()?.is_dir() => {
                merge_tree(&source, &target, clash)?;
                continue;
            }
            Ok(_) => clash(&source, &target)?,
            Err(_) => {}
        }
        if fs::symlink_metadata(&source).is_ok() {
            fs::rename(source, target)?;
        }
    }
    Ok(())
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Total {
    pub(crate) bytes: u64,
    pub(crate) fresh_bytes: u64,
    pub(crate) files: u64,
    /// Whether folders were nested deeper than is measured.
    pub(crate) is_too_deep: bool,
}

impl Total {
    pub(crate) fn of_file(file: &Metadata) -> Self {
        let bytes = file.blocks() * 512;
        let is_fresh = file.modified().is_ok_and(|it| it >= SystemTime::now() - FRESH);
        Self { bytes, fresh_bytes: if is_fresh { bytes } else { 0 }, files: 1, is_too_deep: false }
    }
}

impl std::ops::AddAssign for Total {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.fresh_bytes += other.fresh_bytes;
        self.files += other.files;
        self.is_too_deep |= other.is_too_deep;
    }
}

/// Adds up the room that files take on one disk, each once however many names it has.
pub(crate) struct Tally<F> {
    pub(crate) total: Total,
    device: Option<u64>,
    seen: HashSet<u64>,
    counts: F,
}

impl<F: Fn(&Metadata) -> bool> Tally<F> {
    /// Of the files in a tree for which `counts` holds. What cannot be read is left out.
    pub(crate) fn of(path: &Path, counts: F) -> Self {
        let device = fs::symlink_metadata(path).ok().map(|it| it.dev());
        let mut tally = Self { total: Total::default(), device, seen: HashSet::new(), counts };
        tally.add_tree(path, 0);
        tally
    }

    pub(crate) fn add(&mut self, file: &Metadata) {
        let has_one_name = file.is_dir() || file.nlink() == 1;
        if self.device == Some(file.dev())
            && (self.counts)(file)
            && (has_one_name || self.seen.insert(file.ino()))
        {
            self.total += Total::of_file(file);
        }
    }

    /// For a file that is on this disk, though it says otherwise.
    pub(crate) fn add_anywhere(&mut self, file: &Metadata) {
        if self.seen.insert(file.ino()) {
            self.total += Total::of_file(file);
        }
    }

    fn add_tree(&mut self, path: &Path, depth: usize) {
        let Ok(folder) = Handle::of_folder(path) else { return };
        for entry in fs::read_dir(folder.path()).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            self.add(&metadata);
            if metadata.is_dir() && self.device == Some(metadata.dev()) {
                match depth {
                    DEEPEST_MEASURED => self.total.is_too_deep = true,
                    _ => self.add_tree(&entry.path(), depth + 1),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_tree_of_any_depth_and_rights_goes_and_what_it_links_to_stays() {
        let root = tempfile::tempdir().unwrap();
        let (outside, tree) = (root.path().join("outside"), root.path().join("tree"));
        fs::create_dir(&outside).unwrap();
        fs::write(outside.join("file"), vec![1; 1 << 20]).unwrap();
        fs::set_permissions(&outside, fs::Permissions::from_mode(0o555)).unwrap();
        fs::create_dir(&tree).unwrap();
        let mut folder = Handle::of_folder(&tree).unwrap();
        for _ in 0..3000 {
            symlink(&outside, folder.path().join("link")).unwrap();
            fs::create_dir(folder.path().join("inner")).unwrap();
            fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o500)).unwrap();
            folder = Handle::of_folder(&folder.path().join("inner")).unwrap();
        }
        assert!(Tally::of(&tree, |_| true).total.is_too_deep);
        remove_tree(&tree).unwrap();
        remove_tree(&tree).unwrap();
        assert!(!tree.exists() && outside.join("file").exists());
        assert_eq!(outside.metadata().unwrap().mode() & 0o777, 0o555);
        remove_tree(&outside).unwrap();
    }

    #[test]
    fn a_file_counts_once_and_neither_its_holes_nor_links_do() {
        let root = tempfile::tempdir().unwrap();
        let path = |name| root.path().join(name);
        fs::create_dir_all(path("tree/inner")).unwrap();
        let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20).collect();
        ["outside", "tree/inner/file"].iter().for_each(|it| fs::write(path(it), &noise).unwrap());
        fs::hard_link(path("tree/inner/file"), path("tree/again")).unwrap();
        symlink(root.path(), path("tree/link")).unwrap();
        fs::File::create(path("tree/hollow")).unwrap().set_len(1 << 30).unwrap();
        assert_eq!(Tally::of(&path("tree"), |_| true).total.bytes >> 20, 1);
    }
}

//! Packs a folder as a tar, in a fixed order, so that the same tree is uploaded once.
//!
//! Invariant: each file in the tar is as it was at one moment, or the packing fails.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

const BLOCK_BYTES: u64 = 512;
pub(crate) const CHANGED: &str = "it changed while it was read; try again once it is complete";

pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    /// A root is packed without its devices, other mounts, and what this user may not read.
    pub(crate) is_root: bool,
}

impl Folder {
    /// About the size of its tar, and never more. No file is read for it.
    pub(crate) fn packed_size(&self) -> io::Result<u64> {
        let mut bytes = 0u64;
        self.walk(|_, metadata, first_name| {
            let data = if metadata.is_file() && first_name.is_none() { metadata.len() } else { 0 };
            bytes = bytes.saturating_add(BLOCK_BYTES + data.next_multiple_of(BLOCK_BYTES));
            Ok(())
        })?;
        Ok(bytes)
    }

    pub(crate) fn pack(&self, to: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(io::BufWriter::new(to));
        archive.follow_symlinks(false);
        self.walk(|inside, metadata, first_name| match first_name {
            Some(first_name) => {
                let mut header = tar::Header::new_gnu();
                header.set_entry_type(tar::EntryType::Link);
                header.set_size(0);
                archive.append_link(&mut header, inside, first_name)
            }
            None if metadata.is_file() => {
                append_file(&mut archive, inside, &File::open(self.path.join(inside))?)
            }
            None => archive.append_path_with_name(self.path.join(inside), inside),
        })?;
        archive.into_inner()?.flush()
    }

    /// A relative link that climbs out of the folder would lead nowhere on a node, so its file is
    /// shipped in its place.
    fn shipped_as(&self, inside: &Path) -> io::Result<Metadata> {
        let path = self.path.join(inside);
        let own = path.symlink_metadata()?;
        if self.is_root || !own.is_symlink() || !climbs_out(inside, &path.read_link()?) {
            return Ok(own);
        }
        match path.metadata() {
            Ok(target) if target.is_dir() => Err(io::Error::other(
                "it links to a folder outside; ship a folder that holds both, or make the link \
                 absolute if the nodes have that path",
            )),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(own),
            target => target,
        }
    }

    /// Visits each file, folder and link, with the name under which a file was met before.
    fn walk(
        &self,
        mut visit: impl FnMut(&Path, &Metadata, Option<&PathBuf>) -> io::Result<()>,
    ) -> io::Result<()> {
        let device = self.path.metadata()?.dev();
        let list = |inside: &Path| -> io::Result<Vec<PathBuf>> {
            let entries = self.path.join(inside).read_dir()?;
            let names = entries.map(|entry| Ok(inside.join(entry?.file_name())));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.sort_by(|one, other| other.cmp(one));
            Ok(names)
        };
        let (mut pending, mut first_names) = (list("".as_ref())?, HashMap::new());
        while let Some(inside) = pending.pop() {
            let mut add = || {
                let metadata = self.shipped_as(&inside)?;
                let file = (metadata.dev(), metadata.ino());
                if metadata.is_file() || metadata.is_dir() || metadata.is_symlink() {
                    visit(&inside, &metadata, first_names.get(&file))?;
                } else if !self.is_root {
                    let why = "it is a device, a pipe or a socket; ship a folder without it";
                    return Err(io::Error::other(why));
                }
                if metadata.is_file() && metadata.nlink() > 1 {
                    first_names.entry(file).or_insert_with(|| inside.clone());
                } else if metadata.is_dir() && (!self.is_root || metadata.dev() == device) {
                    pending.extend(list(&inside)?);
                }
                Ok(())
            };
            match add() {
                Err(error) if self.is_root && error.kind() == ErrorKind::PermissionDenied => {}
                Err(error) => {
                    let message = format!("at `{}`: {error}", inside.display());
                    return Err(io::Error::new(error.kind(), message));
                }
                Ok(()) => {}
            }
        }
        Ok(())
    }
}

fn climbs_out(link: &Path, target: &Path) -> bool {
    let step = |depth: usize, part| match part {
        Component::ParentDir => depth.checked_sub(1),
        Component::Normal(_) => Some(depth + 1),
        _ => Some(depth),
    };
    target.is_relative()
        && target.components().try_fold(link.components().count() - 1, step).is_none()
}

fn append_file(archive: &mut tar::Builder<impl Write>, name: &Path, file: &File) -> io::Result<()> {
    let (before, mut header) = (file.metadata()?, tar::Header::new_gnu());
    header.set_metadata(&before);
    // With more or fewer bytes than the header says, all that follows would be misread.
    let mut content = file.take(before.len());
    // A root goes on after a file that cannot be opened, but must not after half of one.
    archive.append_data(&mut header, name, &mut content).map_err(io::Error::other)?;
    let version = |it: &Metadata| (it.len(), it.mtime(), it.mtime_nsec());
    if content.limit() > 0 || version(&file.metadata()?) != version(&before) {
        return Err(io::Error::other(CHANGED));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Changes a file each time that it is given bytes.
    struct Meddler<F>(F);

    impl<F: FnMut()> Write for Meddler<F> {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            (self.0)();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn a_link_that_climbs_out_ships_its_file_and_no_folder() {
        let top = tempfile::tempdir().unwrap();
        let folder = Folder { path: top.path().join("snapshot"), is_root: false };
        std::fs::create_dir_all(folder.path.join("in")).unwrap();
        std::fs::write(top.path().join("blob"), "weights").unwrap();
        let link = |to, name| std::os::unix::fs::symlink(to, folder.path.join(name)).unwrap();
        link("../../blob", "in/far");
        link("../in/far", "in/near");
        link("/bin/sh", "shell");
        let mut packed = Vec::new();
        folder.pack(&mut packed).unwrap();
        let mut archive = tar::Archive::new(&packed[..]);
        let content = |it: io::Result<tar::Entry<'_, _>>| io::read_to_string(it.unwrap()).unwrap();
        assert_eq!(
            Vec::from_iter(archive.entries().unwrap().map(content)),
            ["", "weights", "", ""]
        );
        link("..", "up");
        let error = folder.pack(io::sink()).unwrap_err().to_string();
        assert!(error.starts_with("at `up`: it links to a folder outside"), "{error}");
    }

    #[test]
    fn a_file_that_grows_or_shrinks_while_it_is_packed_is_named() {
        let top = tempfile::tempdir().unwrap();
        let file = File::create(top.path().join("log")).unwrap();
        for new_size in [100_000, 300_000] {
            file.set_len(200_000).unwrap();
            let folder = Folder { path: top.path().into(), is_root: false };
            let error = folder.pack(Meddler(|| file.set_len(new_size).unwrap())).unwrap_err();
            assert_eq!(error.to_string(), format!("at `log`: {CHANGED}"));
        }
    }
}

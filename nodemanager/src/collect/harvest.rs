//! Packs the outputs that a container has left in its folder.
//!
//! Invariant: nothing outside the container's folder is read. The node may be root, and the user's
//! other containers may still change the folder, so each file is checked once it is held open.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::write::GzEncoder;

use crate::files::Handle;
use crate::layout::{Layout, jail};
use crate::sandbox::Sandbox;

const DEEPEST: usize = 64;

/// The tree on the host that holds what the container wrote, and the way from there to its start.
pub(super) fn written(layout: &Layout, sandbox: &Sandbox) -> (PathBuf, PathBuf) {
    let start = sandbox.harvest.as_ref().and_then(|it| it.start.clone()).unwrap_or_default();
    match (start.strip_prefix(jail::FOLDER), start.strip_prefix("/")) {
        (Ok(inside), _) if sandbox.has_root() => (sandbox.home(layout), inside.into()),
        (_, Ok(inside)) if sandbox.has_root() => {
            (layout.overlay(sandbox.folder).join("upper"), inside.into())
        }
        _ => (sandbox.home(layout), start),
    }
}

/// Follows links, but holds only what lies beneath `tree`.
pub(super) fn hold_beneath(tree: &Path, path: &Path) -> Option<Handle> {
    let held = Handle::of_target(&tree.join(path)).ok()?;
    fs::read_link(held.path()).ok()?.starts_with(tree.canonicalize().ok()?).then_some(held)
}

/// Writes the outputs as a gzipped tar.
pub(super) fn pack(layout: &Layout, sandbox: &Sandbox, to: impl Write) -> io::Result<()> {
    let (tree, start) = written(layout, sandbox);
    // Models do not compress, so gzip is here for its checksum.
    let archive = tar::Builder::new(GzEncoder::new(to, Compression::none()));
    let outputs = sandbox.harvest.as_ref().map_or(&[][..], |it| &it.outputs);
    // In a jail, the container's links name the tree by another path.
    let seen_as = match sandbox.has_root() {
        true if tree == sandbox.home(layout) => jail::FOLDER.into(),
        true => "/".into(),
        false => tree.canonicalize()?,
    };
    let owner = fs::metadata(&tree)?.uid();
    let mut packer = Packer { archive, owner, tree: &tree, seen_as, start: &start, outputs };
    for path in outputs {
        let held = hold_beneath(&tree, &start.join(path));
        let has_content = |it: &Handle| it.metadata().is_ok_and(|it| it.is_file() || it.is_dir());
        let held = held.filter(has_content).ok_or_else(|| {
            io::Error::other(format!(
                "it left no file or folder `{path}` in the folder where it started, and a link \
                 out of that does not count; write it there, or correct --output"
            ))
        })?;
        packer.add(&held, path.as_ref(), 0)?;
    }
    packer.archive.into_inner()?.finish()?.flush()
}

struct Packer<'a, W: Write> {
    archive: tar::Builder<W>,
    owner: u32,
    tree: &'a Path,
    seen_as: PathBuf,
    start: &'a Path,
    outputs: &'a [String],
}

/// The shortest target that leads from a link to a path. Both are relative to one folder.
fn way_between(link: &Path, to: &Path) -> PathBuf {
    let from = link.parent().unwrap_or(link);
    let common = from.iter().zip(to).take_while(|(one, other)| one == other).count();
    let way = from.iter().skip(common).map(|_| "..".as_ref()).chain(to.iter().skip(common));
    Some(PathBuf::from_iter(way)).filter(|it| it != Path::new("")).unwrap_or(".".into())
}

fn header(metadata: &Metadata) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_metadata(metadata);
    header.set_mode(metadata.mode() & 0o777 | if metadata.is_dir() { 0o700 } else { 0o400 });
    header
}

impl<W: Write> Packer<'_, W> {
    fn add(&mut self, held: &Handle, name: &Path, depth: usize) -> io::Result<()> {
        let at = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot keep `{}`: {error}", name.display()))
        };
        let entries = self.add_one(held, name, depth).map_err(at)?;
        for entry in entries {
            let inner = Handle::of_entry(&held.path().join(&entry)).map_err(at)?;
            match inner.read_link() {
                Ok(target) => self.add_link(held, &inner, target, &name.join(entry), depth + 1)?,
                Err(_) => self.add(&inner, &name.join(entry), depth + 1)?,
            }
        }
        Ok(())
    }

    /// The tree is about to go. So a link into the outputs is made relative, and one to anything
    /// else in the tree gives way to that thing.
    fn add_link(
        &mut self,
        folder: &Handle,
        link: &Handle,
        mut target: PathBuf,
        name: &Path,
        depth: usize,
    ) -> io::Result<()> {
        let (top, folder) = (self.tree.canonicalize()?, fs::read_link(folder.path())?);
        let way = match target.strip_prefix(&self.seen_as) {
            Ok(inside) => Some(top.join(inside)),
            Err(_) => target.is_relative().then(|| folder.join(&target)),
        };
        if let Some(held) = way.and_then(|it| hold_beneath(&top, &it)) {
            let found = fs::read_link(held.path())?;
            let is_output = |it: &&Path| self.outputs.iter().any(|output| it.starts_with(output));
            match found.strip_prefix(top.join(self.start)).ok().filter(is_output) {
                Some(output) => target = way_between(name, output),
                // A folder that holds the link would never end.
                None if folder.starts_with(&found) => {}
                None => return self.add(&held, name, depth),
            }
        }
        self.archive.append_link(&mut header(&link.metadata()?), name, target)
    }

    /// Returns the names that a folder holds. Sockets and pipes hold nothing, and are left out.
    fn add_one(&mut self, held: &Handle, name: &Path, depth: usize) -> io::Result<Vec<PathBuf>> {
        let metadata = held.metadata()?;
        let mut header = header(&metadata);
        if metadata.is_dir() {
            if depth == DEEPEST {
                return Err(io::Error::other(format!("it lies {DEEPEST} folders deep; tar it")));
            }
            self.archive.append_data(&mut header, name, io::empty())?;
            return fs::read_dir(held.path())?.map(|it| Ok(it?.file_name().into())).collect();
        }
        if metadata.is_file() {
            if metadata.nlink() > 1 && metadata.uid() != self.owner && metadata.mode() & 0o004 == 0
            {
                let cause = "it is a hard link to another account's private file; copy it instead";
                return Err(io::Error::new(ErrorKind::PermissionDenied, cause));
            }
            let mut content = File::open(held.path())?.take(metadata.len());
            self.archive.append_data(&mut header, name, &mut content)?;
            if content.limit() > 0 || held.metadata()?.len() != metadata.len() {
                return Err(io::Error::other("it changed after the task had ended"));
            }
        }
        Ok(Vec::new())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::sandbox::Harvest;

    #[test]
    fn links_are_followed_only_inside_the_folder() {
        let root = tempfile::tempdir().unwrap();
        let layout = Layout::create(root.path(), false).unwrap();
        let home = Sandbox::default().home(&layout);
        fs::create_dir_all(home.join("out")).unwrap();
        for name in ["out/model", "other"] {
            fs::write(home.join(name), name).unwrap();
        }
        fs::write(root.path().join("secret"), "secret").unwrap();
        symlink(root.path(), home.join("out/up")).unwrap();
        symlink("out/model", home.join("best")).unwrap();
        symlink(home.canonicalize().unwrap().join("out/model"), home.join("out/latest")).unwrap();
        symlink("../other", home.join("out/other")).unwrap();
        symlink("..", home.join("out/home")).unwrap();
        let with = |outputs: &[&str]| {
            let outputs = outputs.iter().map(|it| it.to_string()).collect();
            let harvest = Some(Harvest { outputs, shipped: None, start: None });
            Sandbox { harvest, ..Sandbox::default() }
        };
        let mut packed = Vec::new();
        pack(&layout, &with(&["out", "best"]), &mut packed).unwrap();
        let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(&packed[..]));
        let outside = root.path().display().to_string();
        let describe = |it: io::Result<tar::Entry<'_, _>>| {
            let mut entry = it.unwrap();
            let name = entry.path().unwrap().display().to_string();
            match entry.link_name().unwrap().map(|it| it.display().to_string()) {
                Some(target) => format!("{name}>{}", target.replace(&outside, "OUTSIDE")),
                None => format!("{name}={}", io::read_to_string(&mut entry).unwrap()),
            }
        };
        let mut entries = Vec::from_iter(archive.entries().unwrap().map(describe));
        entries.sort();
        assert_eq!(
            entries.join(" "),
            "best=out/model out/home>.. out/latest>model out/model=out/model out/other=other \
             out/up>OUTSIDE out="
        );
        for outside in ["out/up/secret", "out/up", "missing"] {
            let error = pack(&layout, &with(&[outside]), io::sink()).unwrap_err();
            assert!(error.to_string().contains(outside), "{error}");
        }
    }
}

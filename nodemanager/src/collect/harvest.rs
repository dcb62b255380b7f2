//! Reads what a container has left in its folder: its outputs, and files that nobody asked for.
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
/// How the names begin of what programs leave without being asked to. `TMPDIR` is the task's folder.
const UNASKED: [&str; 4] = [".", "tmp", "__pycache__", "hsperfdata_"];

/// The tree on the host that holds what the container wrote, and the way from there to its start.
fn written(layout: &Layout, sandbox: &Sandbox) -> (PathBuf, PathBuf) {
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
fn hold_beneath(tree: &Path, path: &Path) -> Option<Handle> {
    let held = Handle::of_target(&tree.join(path)).ok()?;
    fs::read_link(held.path()).ok()?.starts_with(tree.canonicalize().ok()?).then_some(held)
}

/// Something that the task made, and that is neither an output nor what programs leave unasked.
pub(crate) fn find_leftover(layout: &Layout, sandbox: &Sandbox) -> Option<Box<str>> {
    let harvest = sandbox.harvest.as_ref()?;
    let (shipped, (tree, start)) = (harvest.shipped.as_ref()?, written(layout, sandbox));
    // The top of an image also holds the node's mount points, and a shipped folder holds its own.
    let is_own_folder = tree == sandbox.home(layout);
    if is_own_folder != (start == Path::new("")) {
        return None;
    }
    let held = if is_own_folder { None } else { Some(hold_beneath(&tree, &start)?) };
    let expected = Vec::from_iter(shipped.iter().chain(&harvest.outputs).map(Path::new));
    let found = find_unexpected(&held.as_ref().map_or(tree, Handle::path), "".as_ref(), &expected);
    found.map(|it| it.to_string_lossy().into())
}

/// Looks into the folder that has this name in the tree, and into those on the way to what is expected.
fn find_unexpected(folder: &Path, name: &Path, expected: &[&Path]) -> Option<PathBuf> {
    fs::read_dir(folder).ok()?.flatten().find_map(|entry| {
        let (own, kind) = (entry.file_name(), entry.file_type().ok()?);
        let is_unasked = |it: &&str| own.as_encoded_bytes().starts_with(it.as_bytes());
        let name = name.join(&own);
        if expected.contains(&&*name) || UNASKED.iter().any(is_unasked) {
            return None;
        } else if !kind.is_dir() {
            return kind.is_file().then_some(name);
        }
        let held = Handle::of_entry(&entry.path()).ok()?;
        match expected.iter().any(|it| it.starts_with(&name)) {
            true => find_unexpected(&held.path(), &name, expected),
            false => fs::read_dir(held.path()).ok()?.next().map(|_| name),
        }
    })
}

/// Writes the outputs as a gzipped tar.
pub(super) fn pack(layout: &Layout, sandbox: &Sandbox, to: impl Write) -> io::Result<()> {
    let (tree, start) = written(layout, sandbox);
    // Models do not compress, so gzip is here for its checksum.
    let archive = tar::Builder::new(GzEncoder::new(to, Compression::none()));
    let mut packer = Packer { archive, owner: fs::metadata(&tree)?.uid() };
    for path in sandbox.harvest.iter().flat_map(|it| &it.outputs) {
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

struct Packer<W: Write> {
    archive: tar::Builder<W>,
    owner: u32,
}

fn header(metadata: &Metadata) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_metadata(metadata);
    header.set_mode(metadata.mode() & 0o777 | if metadata.is_dir() { 0o700 } else { 0o400 });
    header
}

impl<W: Write> Packer<W> {
    fn add(&mut self, held: &Handle, name: &Path, depth: usize) -> io::Result<()> {
        let at = |error: io::Error| {
            io::Error::new(error.kind(), format!("cannot keep `{}`: {error}", name.display()))
        };
        let entries = self.add_one(held, name, depth).map_err(at)?;
        for entry in entries {
            let inner = Handle::of_entry(&held.path().join(&entry)).map_err(at)?;
            self.add(&inner, &name.join(entry), depth + 1)?;
        }
        Ok(())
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
        if metadata.is_symlink() {
            self.archive.append_link(&mut header, name, held.read_link()?)?;
        } else if metadata.is_file() {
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
    fn links_are_followed_only_inside_the_folder_and_only_unclaimed_files_are_leftovers() {
        let root = tempfile::tempdir().unwrap();
        let layout = Layout::create(root.path(), false).unwrap();
        let home = Sandbox::default().home(&layout);
        fs::create_dir_all(home.join("out")).unwrap();
        for name in ["out/model", "given", ".cache", "tmp1"] {
            fs::write(home.join(name), name).unwrap();
        }
        fs::write(root.path().join("secret"), "secret").unwrap();
        symlink(root.path(), home.join("out/up")).unwrap();
        symlink("out/model", home.join("best")).unwrap();
        let with = |outputs: &[&str]| {
            let outputs = outputs.iter().map(|it| it.to_string()).collect();
            let harvest =
                Some(Harvest { outputs, shipped: Some(vec!["given".into()]), start: None });
            Sandbox { harvest, ..Sandbox::default() }
        };
        let mut packed = Vec::new();
        pack(&layout, &with(&["out", "best"]), &mut packed).unwrap();
        let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(&packed[..]));
        let describe = |it: io::Result<tar::Entry<'_, _>>| {
            let mut entry = it.unwrap();
            let name = entry.path().unwrap().display().to_string();
            format!("{name}={}", io::read_to_string(&mut entry).unwrap())
        };
        let mut entries = Vec::from_iter(archive.entries().unwrap().map(describe));
        entries.sort();
        assert_eq!(entries, ["best=out/model", "out/model=out/model", "out/up=", "out="]);
        for outside in ["out/up/secret", "out/up", "missing"] {
            let error = pack(&layout, &with(&[outside]), io::sink()).unwrap_err();
            assert!(error.to_string().contains(outside), "{error}");
        }
        assert_eq!(find_leftover(&layout, &with(&[])).as_deref(), Some("out"));
        assert_eq!(find_leftover(&layout, &with(&["out/model"])), None);
        fs::write(home.join("out/other"), "").unwrap();
        assert_eq!(find_leftover(&layout, &with(&["out/model"])).as_deref(), Some("out/other"));
    }
}

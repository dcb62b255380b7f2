//! Finds a file that a task has made and that nobody asked for, so that its user hears of the loss.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::harvest::{hold_beneath, written};
use crate::files::Handle;
use crate::layout::Layout;
use crate::sandbox::Sandbox;

/// How the names begin of what programs leave without being asked to. `TMPDIR` is the task's folder.
const UNASKED: [&str; 4] = [".", "tmp", "__pycache__", "hsperfdata_"];
/// The event loop waits for the search, so it looks at no more entries than this.
const MAX_ENTRIES: usize = 1000;
/// It enters no folder that lies deeper in a shipped one, since each holds a descriptor.
const MAX_DEPTH: usize = 8;

/// Something that the task made, and that is neither an output nor what programs leave unasked.
pub(crate) fn find_leftover(layout: &Layout, sandbox: &Sandbox) -> Option<Box<str>> {
    let harvest = sandbox.harvest.as_ref()?;
    let (shipped, (tree, start)) = (harvest.shipped.as_ref()?, written(layout, sandbox));
    let (is_own_folder, is_top) = (tree == sandbox.home(layout), start == Path::new(""));
    // The top of an image also holds the node's mount points.
    if !is_own_folder && is_top {
        return None;
    }
    let held = if is_top { None } else { Some(hold_beneath(&tree, &start)?) };
    let mut search = Search { outputs: &harvest.outputs, shipped, entries_left: MAX_ENTRIES };
    let folder = held.as_ref().map_or(tree, Handle::path);
    let found = search.look_into(&folder, "".as_ref(), is_own_folder && !is_top);
    found.map(|it| it.to_string_lossy().into())
}

struct Search<'a> {
    outputs: &'a [String],
    shipped: &'a [String],
    entries_left: usize,
}

impl Search<'_> {
    /// Searches the folder that has this name, and that `is_shipped` or lies in one that is.
    fn look_into(&mut self, folder: &Path, name: &Path, is_shipped: bool) -> Option<PathBuf> {
        let mut folders = Vec::new();
        for entry in fs::read_dir(folder).ok()?.flatten() {
            self.entries_left = self.entries_left.checked_sub(1)?;
            let own = entry.file_name();
            let (name, Ok(kind)) = (name.join(&own), entry.file_type()) else { continue };
            let is_named = |it: &String| name == Path::new(it);
            if self.outputs.iter().any(is_named)
                || UNASKED.iter().any(|it| own.as_encoded_bytes().starts_with(it.as_bytes()))
            {
                continue;
            }
            let is_given = self.shipped.iter().any(is_named);
            // A shipped file's time of writing always lies before its arrival.
            let is_new = || entry.metadata().is_ok_and(|it| it.mtime() == it.ctime());
            if kind.is_file() && !is_given && (!is_shipped || is_new()) {
                return Some(name);
            }
            folders.extend(kind.is_dir().then(|| (entry.path(), name, is_shipped || is_given)));
        }
        folders.into_iter().find_map(|(path, name, is_shipped)| {
            let held = Handle::of_folder(&path).ok()?;
            let mut expected = self.outputs.iter().chain(self.shipped);
            let is_on_the_way = expected.any(|it| Path::new(it).starts_with(&name));
            if !is_shipped && !is_on_the_way {
                return fs::read_dir(held.path()).ok()?.next().map(|_| name);
            }
            let may_enter = is_on_the_way || name.iter().count() <= MAX_DEPTH;
            may_enter.then(|| self.look_into(&held.path(), &name, is_shipped))?
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sandbox::Harvest;

    #[test]
    fn only_what_the_task_made_and_nobody_claims_is_left_over() {
        let root = tempfile::tempdir().unwrap();
        let layout = Layout::create(root.path(), false).unwrap();
        let home = Sandbox::default().home(&layout);
        let make = |name: &str| {
            fs::create_dir_all(home.join(name).parent().unwrap()).unwrap();
            fs::File::create(home.join(name)).unwrap()
        };
        ["out/model", "given", ".cache", "tmp1"].into_iter().for_each(|it| drop(make(it)));
        make("code/src/main.py").set_modified(std::time::UNIX_EPOCH).unwrap();
        let find = |outputs: &[&str], start: Option<&str>| {
            let harvest = Some(Harvest {
                outputs: outputs.iter().map(|it| it.to_string()).collect(),
                shipped: Some(vec!["given".into(), "code".into()]),
                start: start.map(PathBuf::from),
            });
            find_leftover(&layout, &Sandbox { harvest, ..Sandbox::default() }).map(String::from)
        };
        assert_eq!(find(&[], None).as_deref(), Some("out"));
        assert_eq!((find(&["out/model"], None), find(&[], Some("code"))), (None, None));
        make("out/other");
        assert_eq!(find(&["out/model"], None).as_deref(), Some("out/other"));
        make("code/src/result");
        assert_eq!(find(&["out"], None).as_deref(), Some("code/src/result"));
        assert_eq!(find(&[], Some("code")).as_deref(), Some("src/result"));
        assert_eq!(find(&["src/result"], Some("code")), None);
    }
}

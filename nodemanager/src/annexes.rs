//! The node's folders outside its work folder: in memory, or in the host's `/tmp`.
//!
//! Invariant: a link in the work folder leads to each from before it is made until it is removed, so a
//! crash leaks none. Its name is random, so nobody else can have made it first.

use std::collections::{HashMap, HashSet};
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use nix::unistd::geteuid;
use ryarn_common::token::random_text;
use ryarn_process::sync::lock;

use crate::files::{make_private_dir, names_in, short_digest};
use crate::layout::{Folder, Layout};
use crate::tree::remove_tree;

/// Its methods block.
#[derive(Clone)]
pub(crate) struct Annexes {
    layout: Layout,
    /// By key, which has no dot.
    held: Arc<Mutex<HashMap<String, Annex>>>,
}

struct Annex {
    /// `KEY.RANDOM`.
    link: PathBuf,
    path: PathBuf,
    users: HashSet<Folder>,
}

fn remove(link: &Path) {
    let removed =
        fs::read_link(link).and_then(|it| remove_tree(&it)).and_then(|()| fs::remove_file(link));
    if let Err(error) = removed.or_else(|it| if link.is_symlink() { Err(it) } else { Ok(()) }) {
        tracing::warn!(
            "cannot remove what {} leads to: {error}; remove it by hand",
            link.display()
        );
    }
}

impl Annexes {
    pub(crate) fn new(layout: Layout) -> Self {
        Self { layout, held: Arc::default() }
    }

    /// The folder with this key, which lasts until its last user has released it. A new one is made in
    /// `base`, closed to all but the node, and given to `fill`.
    pub(crate) fn acquire(
        &self,
        key: &str,
        base: &Path,
        user: Folder,
        fill: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<PathBuf> {
        let mut held = lock(&self.held);
        // A cleaner may have removed it, and anybody may then have made another.
        let is_own =
            |it: &Path| fs::symlink_metadata(it).is_ok_and(|it| it.uid() == geteuid().as_raw());
        if let Some(annex) = held.get_mut(key).filter(|it| is_own(&it.path)) {
            annex.users.insert(user);
            return Ok(annex.path.clone());
        }
        let random = short_digest(&random_text(), 16);
        let (link, path) = (
            self.layout.annexes().join(format!("{key}.{random}")),
            base.join(format!("ryarn-{random}")),
        );
        make_private_dir(&self.layout.annexes())?;
        symlink(&path, &link)?;
        DirBuilder::new()
            .mode(0o700)
            .create(&path)
            .and_then(|()| fill(&path))
            .inspect_err(|_| remove(&link))?;
        let mut users =
            held.remove(key).inspect(|it| remove(&it.link)).map(|it| it.users).unwrap_or_default();
        users.insert(user);
        held.insert(key.into(), Annex { link, path: path.clone(), users });
        Ok(path)
    }

    pub(crate) fn release(&self, key: &str, user: Folder) {
        let mut held = lock(&self.held);
        let is_last =
            held.get_mut(key).is_some_and(|it| it.users.remove(&user) && it.users.is_empty());
        let annex = is_last.then(|| held.remove(key)).flatten();
        drop(held);
        annex.inspect(|it| remove(&it.link));
    }

    /// Takes up what an earlier NodeManager made under this key, if anything.
    pub(crate) fn adopt(&self, key: &str, user: Folder) {
        let (mut held, folder) = (lock(&self.held), self.layout.annexes());
        if !held.contains_key(key) {
            let name = names_in::<String>(&folder)
                .into_iter()
                .find(|it| it.split('.').next() == Some(key));
            let Some((link, Ok(path))) =
                name.map(|it| (folder.join(&it), fs::read_link(folder.join(it))))
            else {
                return;
            };
            held.insert(key.into(), Annex { link, path, users: HashSet::new() });
        }
        held.get_mut(key).map(|it| it.users.insert(user));
    }

    /// Removes those that nobody has acquired or adopted.
    pub(crate) fn sweep(&self) {
        let (held, folder) = (lock(&self.held), self.layout.annexes());
        let links = names_in::<String>(&folder).into_iter().map(|it| folder.join(it));
        links.filter(|link| held.values().all(|it| it.link != *link)).for_each(|it| remove(&it));
    }
}

//! Makes a container's folder. That of a plain command is made by the keeper's disk thread,
//! and removed here.

use std::collections::HashSet;
use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use ryarn_common::Exit;

use super::preparer::{Draft, Preparer};
use crate::files::{make_dir, names_in};
use crate::layout::{Folder, Layout};
use crate::release::Janitor;
use crate::sandbox::Sandbox;

pub(super) struct FolderPreparer {
    pub(super) layout: Layout,
    pub(super) janitor: Janitor,
}

pub(super) fn make(path: &Path) -> io::Result<()> {
    DirBuilder::new().mode(0o700).create(path)
}

#[async_trait::async_trait]
impl Preparer for FolderPreparer {
    async fn prepare(&self, draft: &mut Draft) -> Result<(), Exit> {
        let home = draft.sandbox.home(&self.layout);
        let is_as_on_host = draft.provisions.root.as_ref().map(|it| it.is_as_on_host);
        let make_both = move |folder: &Path, _: Option<&_>| {
            make(folder)?;
            match is_as_on_host {
                None => Ok(()),
                Some(true) => make(&home).and_then(|()| make_dir(folder, 0o711)),
                // An image's other users may read it, and the closed folder above keeps the host's out.
                Some(false) => make_dir(&home, 0o755),
            }
        };
        draft.write_in(self.layout.folder(draft.sandbox.folder), make_both).await
    }

    fn release(&self, sandbox: &Sandbox) {
        self.janitor.remove(self.layout.folder(sandbox.folder));
        if sandbox.has_launch_record() {
            self.janitor.remove(self.layout.launch_of(sandbox.folder));
        }
    }

    fn sweep(&self, recorded: &HashSet<Folder>) {
        let folders = names_in(&self.layout.run()).into_iter().map(Folder);
        for folder in folders.filter(|it| !recorded.contains(it)) {
            self.janitor.remove(self.layout.folder(folder));
        }
        let launches = names_in(&self.layout.launches()).into_iter().map(Folder);
        launches
            .filter(|it| !recorded.contains(it))
            .for_each(|it| self.janitor.remove(self.layout.launch_of(it)));
    }
}

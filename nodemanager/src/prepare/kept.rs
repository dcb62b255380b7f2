//! Makes the folders that an application's containers on this node share until it ends.

use std::io;
use std::path::Path;

use ryarn_common::protocol::{Allocation, StartRequest};
use ryarn_common::{ApplicationId, Exit};
use tokio::time::timeout;

use super::preparer::{Draft, Preparer};
use crate::accounts::{Account, hand_over};
use crate::disk::{DISK_TIMEOUT, SpillDisks};
use crate::files::make_private_dir;
use crate::layout::Layout;
use crate::release::Janitor;

pub(super) struct KeptPreparer {
    pub(super) layout: Layout,
    pub(super) janitor: Janitor,
    pub(super) spill: SpillDisks,
}

fn make(folder: &Path, owner: Option<&Account>) -> io::Result<()> {
    make_private_dir(folder).and_then(|()| hand_over(folder, owner))
}

#[async_trait::async_trait]
impl Preparer for KeptPreparer {
    fn is_needed(&self, _: &Allocation, request: &StartRequest) -> bool {
        request.launch.keeps_files
    }

    async fn prepare(&self, draft: &mut Draft) -> Result<(), Exit> {
        if !draft.sandbox.keeps_files {
            return Ok(());
        }
        let application = draft.sandbox.application();
        draft.write_in(self.layout.kept_by(application), make).await?;
        // A jail has a place only for the first.
        if draft.provisions.root.as_ref().is_some_and(|it| !it.is_as_on_host) {
            return Ok(());
        }
        for disk in self.spill.sound() {
            let folder = disk.layout.kept_by(application);
            // The container does without a disk that has failed since its last check.
            if let Ok(Ok(())) = timeout(DISK_TIMEOUT, draft.write_in(folder.clone(), make)).await {
                draft.provisions.spill_dirs.push(folder);
            }
        }
        Ok(())
    }

    fn close(&self, application: ApplicationId) {
        self.janitor.remove(self.layout.kept_by(application));
        self.spill.readable().for_each(|it| it.janitor.remove(it.layout.kept_by(application)));
    }
}

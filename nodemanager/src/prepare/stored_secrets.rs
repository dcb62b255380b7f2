//! Fetches the stored secrets that a launch names, and puts them in files that are only in memory.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Mutex;

use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use nix::unistd::geteuid;
use ryarn_common::protocol::{Allocation, StartRequest};
use ryarn_common::{Exit, ExitStatus, check_secret_name};
use ryarn_process::sync::lock;
use ryarn_proto::v1::SecretValue;

use super::preparer::{Draft, Preparer};
use crate::accounts::{Account, hand_over};
use crate::annexes::Annexes;
use crate::fault::{blocking, node_fault};
use crate::files::make_dir;
use crate::layout::Folder;
use crate::provisioning::Provisioning;
use crate::release::Janitor;
use crate::sandbox::Sandbox;

pub(super) struct StoredSecretsPreparer {
    pub(super) provisioning: Provisioning,
    pub(super) annexes: Annexes,
    pub(super) janitor: Janitor,
    /// The containers that may have some. The end of any other costs nothing.
    pub(super) holders: Mutex<HashSet<Folder>>,
}

fn key(folder: Folder) -> String {
    format!("secrets-{}", folder.0)
}

/// systemd empties `/dev/shm` of a user's files when that user logs out, so root prefers `/run`.
fn memory() -> Option<&'static Path> {
    let places = geteuid().is_root().then_some("/run").into_iter().chain(["/dev/shm"]);
    places.map(Path::new).find(|it| statfs(*it).is_ok_and(|it| it.filesystem_type() == TMPFS_MAGIC))
}

fn write(folder: &Path, secrets: &[SecretValue], owner: Option<&Account>) -> io::Result<()> {
    for SecretValue { name, value } in secrets {
        check_secret_name(name).map_err(io::Error::other)?;
        let path = folder.join(name);
        File::options().write(true).create_new(true).mode(0o400).open(&path)?.write_all(value)?;
        hand_over(&path, owner)?;
    }
    make_dir(folder, 0o500).and_then(|()| hand_over(folder, owner))
}

#[async_trait::async_trait]
impl Preparer for StoredSecretsPreparer {
    fn is_needed(&self, _: &Allocation, request: &StartRequest) -> bool {
        !request.launch.secrets.is_empty()
    }

    async fn prepare(&self, draft: &mut Draft) -> Result<(), Exit> {
        let (wanted, folder) =
            (std::mem::take(&mut draft.needs.stored_secrets), draft.sandbox.folder);
        if wanted.is_empty() {
            return Ok(());
        }
        let secrets = draft
            .unless_cancelled(self.provisioning.secrets(draft.sandbox.container(), wanted))
            .await?;
        let (annexes, owner) = (self.annexes.clone(), draft.provisions.account.clone());
        lock(&self.holders).insert(folder);
        let make = move || {
            let cause =
                "its node has no tmpfs at /dev/shm for its secrets; have an operator mount one";
            let base = memory().ok_or_else(|| Exit::new(ExitStatus::CANNOT_RUN, cause))?;
            let fill = |annex: &Path| {
                make_dir(&annex.join("files"), 0o700)?;
                write(&annex.join("files"), &secrets, owner.as_ref())?;
                make_dir(annex, 0o711)
            };
            let annex = annexes.acquire(&key(folder), base, folder, fill);
            annex.map(|it| it.join("files")).map_err(|it| node_fault("write its secrets", &it))
        };
        draft.provisions.secrets = Some(blocking(make).await?);
        Ok(())
    }

    fn adopt(&self, sandbox: &Sandbox) {
        lock(&self.holders).insert(sandbox.folder);
        self.annexes.adopt(&key(sandbox.folder), sandbox.folder);
    }

    fn release(&self, sandbox: &Sandbox) {
        let (annexes, folder) = (self.annexes.clone(), sandbox.folder);
        if lock(&self.holders).remove(&folder) {
            self.janitor.run(move || annexes.release(&key(folder), folder));
        }
    }
}

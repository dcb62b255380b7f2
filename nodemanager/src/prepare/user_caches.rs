//! Gives each user a folder in which Hadoop's launcher keeps files for later applications.
//!
//! Invariant: the node never reads what is in there, and may remove any of it at any time. The
//! launcher proves that what it has copied was whole.

use std::collections::HashSet;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use nix::unistd::geteuid;
use ryarn_common::{ApplicationId, Exit, Size};
use ryarn_process::sync::lock;
use tokio::sync::Semaphore;

use super::preparer::{Draft, Preparer};
use crate::accounts::{Account, hand_over};
use crate::files::{make_private_dir, names_in, short_digest};
use crate::layout::Layout;
use crate::space::Space;
use crate::tree::{Tally, remove_tree};

const FOLDER: &str = "user-caches";

pub(super) struct UserCachePreparer {
    root: PathBuf,
    limit: Size,
    /// The applications that may have added something. The end of any other costs nothing.
    writers: Mutex<HashSet<ApplicationId>>,
    /// One trimming runs at a time.
    turn: Arc<Semaphore>,
}

/// The account is part of the name, since the node's rules may come to choose another.
fn name_of(user: &str, uid: u32) -> String {
    format!("{uid}-{}", short_digest(user, 32))
}

/// In a container: its user's cache, which lies beside the application's `kept` folder.
pub fn user_cache(kept: &Path, user: &str) -> Option<PathBuf> {
    let work_dir = kept.parent()?.parent()?;
    Some(work_dir.join(FOLDER).join(name_of(user, geteuid().as_raw()))).filter(|it| it.is_dir())
}

fn make(root: &Path, user: &str, account: Option<&Account>) -> io::Result<()> {
    let folder = root.join(name_of(user, account.map_or(geteuid().as_raw(), |it| it.uid)));
    DirBuilder::new().recursive(true).create(root)?;
    fs::set_permissions(root, fs::Permissions::from_mode(0o711))?;
    make_private_dir(&folder).and_then(|()| hand_over(&folder, account))
}

/// Removes what has not been used for longest, until all users together have `limit` bytes.
fn trim(root: &Path, limit: u64) {
    let mut entries = Vec::new();
    for user in names_in::<String>(root).into_iter().map(|it| root.join(it)) {
        for path in names_in::<String>(&user).into_iter().map(|it| user.join(it)) {
            let used =
                fs::symlink_metadata(path.with_extension("lock")).and_then(|it| it.modified());
            let own = fs::symlink_metadata(&path).map_or(0, |it| it.blocks() * 512);
            let bytes = own + Tally::of(&path, |_| true).total.bytes;
            entries.push((used.unwrap_or(SystemTime::UNIX_EPOCH), path, bytes));
        }
    }
    entries.sort();
    let mut total = 0u64;
    for (_, path, bytes) in entries.iter().rev() {
        // Even an empty file takes an inode.
        total = total.saturating_add((*bytes).max(4096));
        if total > limit {
            let _ = remove_tree(path);
        }
    }
}

impl UserCachePreparer {
    pub(super) fn new(layout: &Layout, limit: Size) -> Self {
        Self {
            root: layout.root().join(FOLDER),
            limit,
            writers: Mutex::default(),
            turn: Arc::new(Semaphore::new(1)),
        }
    }
}

#[async_trait::async_trait]
impl Preparer for UserCachePreparer {
    async fn prepare(&self, draft: &mut Draft) -> Result<(), Exit> {
        if !draft.sandbox.keeps_files {
            return Ok(());
        }
        lock(&self.writers).insert(draft.sandbox.application());
        let user = draft.sandbox.allocation.user.clone();
        draft.write_in(self.root.clone(), move |root, account| make(root, &user, account)).await
    }

    fn close(&self, application: ApplicationId) {
        if !lock(&self.writers).remove(&application) {
            return;
        }
        let Ok(turn) = self.turn.clone().try_acquire_owned() else { return };
        let (root, limit) = (self.root.clone(), self.limit.bytes());
        tokio::task::spawn_blocking(move || {
            if let Ok(space) = Space::measure(&root, None) {
                // On a disk that is filling up, the caches shrink with the room that is left.
                trim(&root, limit.min(space.free.bytes / 4));
            }
            drop(turn);
        });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn each_user_has_a_cache_and_what_was_used_last_stays() {
        let work = tempfile::tempdir().unwrap();
        let (root, kept) = (work.path().join(FOLDER), work.path().join("kept/application_1_0001"));
        assert_eq!(user_cache(&kept, "ada"), None);
        let noise: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(1 << 20).collect();
        let entries =
            [("ada", "old", 1), ("ada", "new", 3), ("bob", "newer", 4), ("bob", "older", 0)];
        let entries = entries.map(|(user, name, used)| {
            make(&root, user, None).unwrap();
            let entry = user_cache(&kept, user).unwrap().join(name);
            fs::create_dir(&entry).unwrap();
            fs::write(entry.join("file"), &noise).unwrap();
            let lock = fs::File::create(entry.with_extension("lock")).unwrap();
            lock.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(used)).unwrap();
            entry
        });
        assert_ne!(entries[0].parent(), entries[2].parent());
        trim(&root, 5 << 19);
        assert_eq!(entries.map(|it| it.exists()), [false, true, true, false]);
    }
}

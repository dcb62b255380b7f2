//! Keeps what a replica has written in its folder, for its next container or else for its user.
//!
//! Invariant: a replica's folder has a record from before its container starts, so it is set aside
//! after any crash too. A replica gets back only the folder that it last had, and never an older one.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ryarn_common::{
    ContainerId, Digest, FileKind, Holdings, LeftFolder, NodeId, ReplicaSpec, Time,
};
use ryarn_process::sync::lock;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::files::{make_dir, names_in, read_json, short_digest, write_durably};
use crate::layout::{Folder, Layout};
use crate::sandbox::Sandbox;
use crate::tree::{merge_tree, remove_tree, visit_tree};

const FORMAT: u32 = 1;

/// Its methods block, and are meant to take their turns on the janitor's thread.
#[derive(Clone)]
pub(crate) struct LeftFolders(Arc<Shared>);

struct Shared {
    layout: Layout,
    node: NodeId,
    retention: Duration,
    holdings: watch::Sender<Holdings>,
    /// Those that are set aside, each with when it was, by a clock that nobody can set.
    left: Mutex<BTreeMap<ContainerId, (Record, Aging)>>,
}

struct Aging {
    age: Duration,
    at: Instant,
}

#[derive(Clone, Serialize, Deserialize)]
struct Record {
    version: u32,
    container: ContainerId,
    user: String,
    /// Its `last_node` and `moves` are those that the replica's next container must come with. The
    /// node is unset once a later container has started without this folder.
    replica: ReplicaSpec,
    folder: Folder,
    /// Where the container had it, within the work folder.
    home: PathBuf,
    files: Vec<(Digest, FileKind)>,
    /// The marks of the entries that the node put there.
    shipped: HashSet<String>,
    left_at: Option<Time>,
}

/// It differs once a file has been written or moved.
fn mark(name: &Path, it: &Metadata) -> String {
    let content = (!it.is_dir()).then(|| (it.len(), it.mtime(), it.mtime_nsec()));
    short_digest(&format!("{:?}", (name, it.ino(), content)), 16)
}

impl Record {
    fn is_of(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.replica, &other.replica);
        (&self.user, &own.service, &own.component, own.index)
            == (&other.user, &theirs.service, &theirs.component, theirs.index)
    }
}

impl LeftFolders {
    pub(crate) fn new(
        layout: Layout,
        node: NodeId,
        retention: Duration,
        holdings: watch::Sender<Holdings>,
    ) -> Self {
        Self(Arc::new(Shared { layout, node, retention, holdings, left: Mutex::default() }))
    }

    fn record(&self, container: ContainerId) -> PathBuf {
        self.0.layout.left_by(container).with_extension("json")
    }

    /// Takes up the records, and sets aside the folders whose containers the keeper no longer has.
    pub(crate) fn recover(&self, recorded: &HashSet<Folder>) {
        let names = names_in::<String>(&self.0.layout.left());
        let containers = names.iter().filter_map(|it| it.strip_suffix(".json")?.parse().ok());
        for record in containers.filter_map(|it| read_json::<Record>(&self.record(it))) {
            match record.left_at {
                Some(_) => self.list(record),
                None if recorded.contains(&record.folder) => {}
                None => self.set_aside(record.container),
            }
        }
        self.tidy();
    }

    /// Gives a new container the folder that its replica last had here, with the new shipped files in it.
    pub(crate) fn resume(&self, sandbox: &Sandbox, asked: &ReplicaSpec) -> io::Result<()> {
        let (Shared { layout, node, .. }, mut shipped) = (&*self.0, HashSet::new());
        let home = sandbox.home(layout);
        visit_tree(&home, &mut |_, name, it| _ = shipped.insert(mark(name, it)));
        let moves = asked.moves + u64::from(asked.last_node.as_ref() != Some(node));
        let own = Record {
            version: FORMAT,
            container: sandbox.container(),
            user: sandbox.allocation.user.clone(),
            replica: ReplicaSpec { last_node: Some(node.clone()), moves, ..asked.clone() },
            folder: sandbox.folder,
            home: home.strip_prefix(layout.root()).unwrap_or(&home).into(),
            files: sandbox.shipped_files().collect(),
            shipped,
            left_at: None,
        };
        make_dir(&layout.left(), 0o711)?;
        write_durably(&self.record(own.container), &own)?;
        // To take the place of this, the folder will need no room on a disk that may be full by then.
        make_dir(&layout.left_by(own.container), 0o700)?;
        let is_earlier = |it: &&Record| it.is_of(&own) && it.replica.last_node.is_some();
        let mut earlier: Vec<_> =
            lock(&self.0.left).values().map(|it| &it.0).filter(is_earlier).cloned().collect();
        earlier.sort_by_key(|it| (it.left_at, it.container));
        let is_current = |it: &mut Record| {
            (&it.replica.last_node, it.replica.moves) == (&asked.last_node, asked.moves)
                && layout.left_by(it.container).is_dir()
        };
        if let Some(last) = earlier.pop_if(is_current) {
            self.move_back(&last, &home, last.files == own.files)?;
            self.forget(last.container);
        }
        for mut outdated in earlier {
            outdated.replica.last_node = None;
            write_durably(&self.record(outdated.container), &outdated)?;
            lock(&self.0.left).entry(outdated.container).and_modify(|it| it.0 = outdated);
        }
        self.tidy();
        Ok(())
    }

    /// A shipped file that the replica has changed stays so, until a version ships other files.
    fn move_back(&self, last: &Record, home: &Path, has_same_files: bool) -> io::Result<()> {
        let clash = |shipped: &Path, written: &Path| match has_same_files {
            true => remove_tree(shipped),
            false => fs::rename(written, written.with_added_extension(last.container.to_string())),
        };
        let left = self.0.layout.left_by(last.container);
        let mode = fs::symlink_metadata(home)?.permissions();
        merge_tree(home, &left, &clash)?;
        remove_tree(home)?;
        fs::rename(left, home)?;
        fs::set_permissions(home, mode)
    }

    /// Moves the folder of a container that has ended out of the way, without what was shipped.
    pub(crate) fn set_aside(&self, container: ContainerId) {
        let Some(mut record) =
            read_json::<Record>(&self.record(container)).filter(|it| it.left_at.is_none())
        else {
            return;
        };
        let (home, left) =
            (self.0.layout.root().join(&record.home), self.0.layout.left_by(container));
        // These fail if an earlier NodeManager has done them.
        let _ = fs::set_permissions(&home, fs::Permissions::from_mode(0o700));
        let _ = fs::rename(home, &left);
        let shipped = std::mem::take(&mut record.shipped);
        visit_tree(&left, &mut |path, name, it| {
            if shipped.contains(&mark(name, it)) {
                let _ = if it.is_dir() { fs::remove_dir(path) } else { fs::remove_file(path) };
            }
        });
        if fs::remove_dir(&left).is_ok() || !left.exists() {
            return self.forget(container);
        }
        record.left_at = Some(Time::wall());
        // On a full disk the earlier record stays, with which the next NodeManager does this again.
        let _ = write_durably(&self.record(container), &record);
        self.list(record);
        self.tidy();
    }

    fn list(&self, record: Record) {
        let aging = Aging {
            age: Time::wall().since(record.left_at.unwrap_or_default()),
            at: Instant::now(),
        };
        lock(&self.0.left).insert(record.container, (record, aging));
    }

    fn forget(&self, container: ContainerId) {
        lock(&self.0.left).remove(&container);
        let _ = fs::remove_file(self.record(container));
    }

    /// This does not block.
    pub(crate) fn are_any(&self) -> bool {
        !self.0.holdings.borrow().folders.is_empty()
    }

    /// Removes those whose time is up, forgets those that have gone, and reports the rest.
    pub(crate) fn tidy(&self) {
        let Shared { layout, node, retention, holdings, left } = &*self.0;
        let is_due = |it: &Aging| it.age + it.at.elapsed() >= *retention;
        let all: Vec<_> =
            lock(left).iter().map(|(container, it)| (*container, is_due(&it.1))).collect();
        for (container, is_due) in all {
            if is_due && remove_tree(&layout.left_by(container)).is_ok()
                || !layout.left_by(container).exists()
            {
                self.forget(container);
            }
        }
        let report =
            |(Record { container, user, replica, left_at, .. }, _): &(Record, _)| LeftFolder {
                user: user.clone(),
                service: replica.service.clone(),
                component: replica.component.clone(),
                index: replica.index,
                container: *container,
                node: node.clone(),
                path: layout.left_by(*container).to_string_lossy().into_owned(),
                until: left_at.unwrap_or_default() + *retention,
            };
        let folders: Vec<_> = lock(left).values().map(report).collect();
        holdings
            .send_if_modified(|it| std::mem::replace(&mut it.folders, folders.clone()) != folders);
    }
}

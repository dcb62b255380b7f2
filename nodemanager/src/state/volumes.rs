//! The volumes on this node. Each is a folder with its files in `data`, and its record beside that.
//!
//! Invariant: a volume is removed only on the ResourceManager's word, and one container has it at a time.
//! It gets its record once the ResourceManager has accepted it, and is reported from then on.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use ryarn_common::{Holdings, NodeId, ReplicaSpec, Size, Volume, VolumeSpec};
use ryarn_process::sync::lock;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::accounts::{Account, hand_over};
use crate::files::{make_dir, names_in, read_json, short_digest, write_durably};
use crate::layout::{Folder, Layout};
use crate::release::Janitor;
use crate::tree::{Tally, visit_tree};

const FORMAT: u32 = 1;
/// How the name of a volume begins while it is being removed.
const REMOVED: &str = ".removed-";

#[derive(Clone)]
pub(crate) struct Volumes(Arc<Shared>);

struct Shared {
    layout: Layout,
    node: NodeId,
    janitor: Janitor,
    holdings: watch::Sender<Holdings>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By id. One that has no record is unset.
    all: BTreeMap<String, Option<Record>>,
    users: HashMap<String, Folder>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Record {
    version: u32,
    #[serde(flatten)]
    volume: Volume,
    /// The ids that the files of its last container's user would have had, were that not the account.
    stand_ins: Option<(u32, u32)>,
    /// Set while some of that user's files may have those ids, and others the account's.
    #[serde(default)]
    is_unsettled: bool,
}

/// Gives the files of one user or group to another, durably.
fn change_owners(folder: &Path, from: (u32, u32), to: (u32, u32)) -> io::Result<()> {
    let mut change = |path: &Path, _: &Path, it: &fs::Metadata| {
        let (user, group) =
            ((it.uid() == from.0).then_some(to.0), (it.gid() == from.1).then_some(to.1));
        let _ = user.or(group).map(|_| lchown(path, user, group));
    };
    visit_tree(folder, &mut change);
    change(folder, folder, &fs::symlink_metadata(folder)?);
    Ok(nix::unistd::syncfs(File::open(folder)?)?)
}

impl Volumes {
    /// It blocks, as do all methods that touch a volume.
    pub(crate) fn open(
        layout: Layout,
        node: NodeId,
        janitor: Janitor,
        holdings: watch::Sender<Holdings>,
    ) -> Self {
        let this =
            Self(Arc::new(Shared { layout, node, janitor, holdings, state: Mutex::default() }));
        let (removed, ids): (Vec<_>, Vec<_>) = names_in::<String>(&this.0.layout.volumes())
            .into_iter()
            .partition(|it| it.starts_with(REMOVED));
        removed.iter().for_each(|it| this.0.janitor.remove(this.folder(it)));
        let read = |id: String| (id.clone(), read_json(&this.record(&id)));
        this.change(|state| state.all = ids.into_iter().map(read).collect());
        this
    }

    fn folder(&self, id: &str) -> PathBuf {
        self.0.layout.volumes().join(id)
    }

    fn record(&self, id: &str) -> PathBuf {
        self.folder(id).join("volume.json")
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        let mut state = lock(&self.0.state);
        change(&mut state);
        let recorded = state
            .all
            .iter()
            .filter_map(|(id, it)| Some(self.here(id, it.as_ref()?.volume.clone())));
        let volumes = recorded.collect();
        self.0.holdings.send_modify(|it| it.volumes = volumes);
    }

    fn here(&self, id: &str, volume: Volume) -> Volume {
        let path = self.0.layout.volume(id).to_string_lossy().into_owned();
        Volume { id: id.into(), node: self.0.node.clone(), path, ..volume }
    }

    /// What they take of the disk, each up to the size that the scheduler sets aside for it.
    pub(crate) fn used(&self) -> Size {
        let volumes = self.0.holdings.borrow().volumes.clone();
        let used =
            |it: &Volume| Tally::of(it.path.as_ref(), |_| true).total.bytes.min(it.size.bytes());
        Size::from_bytes(volumes.iter().filter(|it| it.size > Size::ZERO).map(used).sum())
    }

    /// The replica's volume of this name, which is made if the node has none.
    pub(crate) fn find_or_make(
        &self,
        user: &str,
        replica: &ReplicaSpec,
        spec: &VolumeSpec,
    ) -> io::Result<Volume> {
        let (ReplicaSpec { service, component, index, .. }, VolumeSpec { name, size, .. }) =
            (replica.clone(), spec.clone());
        let prefix = format!("{service}.{component}.{index}.{name}.{}.", short_digest(user, 16));
        let mut known: Vec<_> =
            lock(&self.0.state).all.iter().map(|(id, it)| (it.is_none(), id.clone())).collect();
        known.sort();
        // One that was tidied away is no longer the node's, and must not be made again under its id.
        let found = known
            .into_iter()
            .map(|it| it.1)
            .find(|id| id.starts_with(&prefix) && self.0.layout.volume(id).is_dir());
        let id =
            found.map_or_else(|| self.make(format!("{prefix}{:016x}", fastrand::u64(..))), Ok)?;
        Ok(self.here(
            &id,
            Volume {
                user: user.into(),
                service,
                component,
                index,
                name,
                size,
                ..Volume::default()
            },
        ))
    }

    fn make(&self, id: String) -> io::Result<String> {
        let (volumes, folder, data) =
            (self.0.layout.volumes(), self.folder(&id), self.0.layout.volume(&id));
        make_dir(&volumes, 0o711)?;
        [&folder, &data].into_iter().try_for_each(|it| make_dir(it, 0o700))?;
        [&data, &folder, &volumes, &self.0.layout.root().into()]
            .iter()
            .try_for_each(|it| File::open(it)?.sync_all())?;
        lock(&self.0.state).all.insert(id.clone(), None);
        Ok(id)
    }

    /// Forgets one that has just been made, and that the ResourceManager has refused for good.
    pub(crate) fn take_back(&self, id: &str) {
        let mut state = lock(&self.0.state);
        if state.all.get(id).is_some_and(Option::is_none)
            && fs::remove_dir(self.0.layout.volume(id)).is_ok()
        {
            let _ = fs::remove_dir(self.folder(id));
            state.all.remove(id);
        }
    }

    /// Returns false while another container has one of them.
    pub(crate) fn try_to_hold(&self, ids: &[String], user: Folder) -> bool {
        let users = &mut lock(&self.0.state).users;
        let is_free = ids.iter().all(|it| !users.contains_key(it));
        users.extend(ids.iter().filter(|_| is_free).map(|it| (it.clone(), user)));
        is_free
    }

    pub(crate) fn release(&self, user: Folder) {
        lock(&self.0.state).users.retain(|_, it| *it != user);
    }

    /// Records a volume that the ResourceManager has accepted, and gives it to the container's user.
    /// A container with a root reaches it by a mount, so the way there stays closed.
    pub(crate) fn hand_over(
        &self,
        volume: Volume,
        account: Option<&Account>,
        stand_ins: Option<(u32, u32)>,
    ) -> io::Result<()> {
        let (id, data) = (volume.id.clone(), self.0.layout.volume(&volume.id));
        let before = lock(&self.0.state).all.get(&id).cloned().flatten();
        if fs::symlink_metadata(&data)?.uid() == 0 || stand_ins.is_none() {
            hand_over(&data, account)?;
        }
        // The account stands for the container's user, so for another user the owners on the disk must
        // change in order to stay the same in the container. Each of the two steps can be repeated.
        if let Some((record, (new, account))) = before.zip(stand_ins.zip(account))
            && (record.stand_ins != stand_ins || record.is_unsettled)
            && (account.uid, account.gid) != new
        {
            if let Some(old) = record.stand_ins.filter(|it| *it != new) {
                self.keep(Record { is_unsettled: true, ..record.clone() })?;
                change_owners(&data, (account.uid, account.gid), old)?;
            }
            self.keep(Record { stand_ins, is_unsettled: true, ..record })?;
            change_owners(&data, new, (account.uid, account.gid))?;
        }
        if stand_ins.is_none() {
            make_dir(&data, 0o700)?;
        }
        make_dir(&self.folder(&id), if stand_ins.is_none() { 0o711 } else { 0o700 })?;
        self.keep(Record { version: FORMAT, volume, stand_ins, is_unsettled: false })
    }

    fn keep(&self, record: Record) -> io::Result<()> {
        let id = &record.volume.id;
        if lock(&self.0.state).all.get(id).is_none_or(|it| it.as_ref() != Some(&record)) {
            write_durably(&self.record(id), &record)?;
            self.change(|state| {
                state.all.get_mut(id).into_iter().for_each(|it| *it = Some(record.clone()))
            });
        }
        Ok(())
    }

    /// It is reported as gone only once no restart could bring it back. This does not block.
    pub(crate) fn remove(&self, id: String) {
        let this = self.clone();
        self.0.janitor.run(move || {
            let doomed = this.folder(&format!("{REMOVED}{:016x}", fastrand::u64(..)));
            let is_known = lock(&this.0.state).all.contains_key(&id);
            let moved = if is_known { fs::rename(this.folder(&id), &doomed) } else { Ok(()) };
            match moved.and_then(|()| File::open(this.0.layout.volumes())?.sync_all()) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    tracing::warn!("cannot remove the volume {id}: {error}");
                }
                Ok(()) | Err(_) => this.change(|state| _ = state.all.remove(&id)),
            }
            this.0.janitor.remove(doomed);
        });
    }
}

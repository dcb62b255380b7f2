//! The node's disks besides that of its work folder. Applications keep files on all of them.
//!
//! Invariant: the node touches such a disk only while it can be read, and only off the event loop.
//! An application's folder there is made after the one in the work folder, and never outlives it
//! for long.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, ensure};
use ryarn_common::{ApplicationId, Size};
use ryarn_process::sync::lock;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::condition::{Condition, DISK_TIMEOUT, keep_checking};
use crate::files::names_in;
use crate::layout::Layout;
use crate::release::Janitor;

pub(crate) struct SpillDisk {
    pub(crate) layout: Layout,
    /// Each disk has its own, so that one which hangs holds up no other's removals.
    pub(crate) janitor: Janitor,
    /// It is unset until the first check has answered.
    condition: watch::Sender<Option<Condition>>,
    /// The folder's lock. A disk that has failed is let go, so that it can be unmounted.
    held: Mutex<Option<File>>,
}

/// What each check needs to know of the node.
#[derive(Clone)]
struct Rules {
    work: Layout,
    is_shared: bool,
    min_free: Option<Size>,
}

#[derive(Clone)]
pub(crate) struct SpillDisks {
    all: Arc<[Arc<SpillDisk>]>,
    _checks: Arc<JoinSet<()>>,
}

impl SpillDisks {
    /// `is_shared` is what the layout of the `work` folder was created with.
    pub(crate) async fn open(
        layouts: Vec<Layout>,
        work: &Layout,
        is_shared: bool,
        min_free: Option<Size>,
    ) -> std::io::Result<Self> {
        let rules = Rules { work: work.clone(), is_shared, min_free };
        let (mut all, mut checks) = (Vec::new(), JoinSet::new());
        for layout in layouts {
            let janitor = Janitor::without_logs(&layout)?;
            let (condition, held) = (watch::Sender::new(None), Mutex::default());
            let disk = Arc::new(SpillDisk { layout, janitor, condition, held });
            let (checked, told, rules) = (disk.clone(), disk.clone(), rules.clone());
            let check = move |before: &Condition| checked.check(&rules, before);
            checks.spawn(keep_checking(check, |_| (), move |it| told.note(it)));
            all.push(disk);
        }
        // After a restart, the shuffles must find the files that are there at once.
        let first_answers = async {
            for disk in &all {
                let _ = disk.condition.subscribe().wait_for(Option::is_some).await;
            }
        };
        let _ = timeout(DISK_TIMEOUT, first_answers).await;
        Ok(Self { all: all.into(), _checks: Arc::new(checks) })
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<SpillDisk>> {
        self.all.iter()
    }

    pub(crate) fn readable(&self) -> impl Iterator<Item = &Arc<SpillDisk>> {
        self.all().filter(|it| it.is_readable())
    }

    /// Those on which new containers may write.
    pub(crate) fn sound(&self) -> impl Iterator<Item = &Arc<SpillDisk>> {
        self.all().filter(|it| *it.condition.borrow() == Some(Condition::Sound))
    }

    /// What is wrong with each of the others.
    pub(crate) fn dropped(&self) -> Vec<String> {
        let fault =
            |it: &Arc<SpillDisk>| it.condition.borrow().as_ref()?.describe(it.layout.root());
        self.all().filter_map(fault).collect()
    }
}

impl SpillDisk {
    pub(crate) fn is_readable(&self) -> bool {
        self.condition.borrow().as_ref().is_some_and(Condition::is_readable)
    }

    fn note(&self, condition: &Condition) {
        let before = self.condition.send_replace(Some(condition.clone()));
        let root = self.layout.root();
        match (before.and_then(|it| it.describe(root)), condition.describe(root)) {
            (None, Some(fault)) => tracing::warn!("dropping a disk: {fault}"),
            (Some(_), None) => tracing::info!("using the disk of {} again", root.display()),
            _ => {}
        }
    }

    fn check(&self, rules: &Rules, before: &Condition) -> Condition {
        let held = &mut *lock(&self.held);
        if !self.is_readable() || !self.layout.kept().is_dir() {
            *held = None;
            if let Some(fault) = self.layout.mount_fault() {
                return Condition::Failed(fault);
            }
            match self.take_up(rules) {
                Ok(folder) => *held = Some(folder),
                Err(error) => {
                    return Condition::Failed(format!("cannot be used: {}", error.root_cause()));
                }
            }
        }
        let condition = Condition::of(&self.layout, rules.min_free, before);
        held.take_if(|_| !condition.is_readable());
        condition
    }

    /// Makes and locks the folder, and removes what has lost its use while the disk was away.
    fn take_up(&self, rules: &Rules) -> anyhow::Result<File> {
        let (layout, root) = (&self.layout, self.layout.root());
        let real = Layout::create(root, rules.is_shared)?;
        ensure!(
            real.root() == root,
            "it now leads to {}; restart the NodeManager",
            real.root().display()
        );
        if let Some(closed) = closed_part(root).filter(|_| rules.is_shared) {
            anyhow::bail!("users cannot pass through {0}; run `chmod o+x {0}`", closed.display());
        }
        let folder = File::open(root)?;
        folder.try_lock().ok().context("another NodeManager is using it")?;
        let applications = names_in::<ApplicationId>(&layout.kept()).into_iter();
        let ended = applications.filter(|it| !rules.work.kept_by(*it).exists());
        ended.for_each(|it| self.janitor.remove(layout.kept_by(it)));
        // These hold something only if this has once been the work folder.
        for folder in [layout.run(), layout.cache(), layout.spares()] {
            names_in::<PathBuf>(&folder).iter().for_each(|it| self.janitor.remove(folder.join(it)));
        }
        Ok(folder)
    }
}

fn closed_part(path: &Path) -> Option<&Path> {
    path.ancestors().find(|it| fs::metadata(it).is_ok_and(|it| it.mode() & 0o001 == 0))
}

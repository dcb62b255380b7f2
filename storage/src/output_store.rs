//! Tasks' outputs, where they outlast their nodes: `<application>/<task>@<container>.tar.gz`.
//!
//! Invariant: an archive is whole or absent.

use std::collections::HashMap;
use std::io::{Read, Write};

use anyhow::{Context, Result};
use ryarn_common::token::random_text;
use ryarn_common::{ApplicationId, ContainerId, Size, TaskOutputs};

use crate::{Entry, Location, NewFile, Storage};

const SUFFIX: &str = ".tar.gz";

#[derive(Clone)]
pub struct OutputStore {
    storage: Storage,
    root: Location,
}

/// An archive that is being written. It must be finished or abandoned.
pub struct NewArchive {
    storage: Storage,
    staging: Location,
    target: Location,
    file: Box<dyn NewFile>,
}

impl OutputStore {
    /// It contacts nothing yet.
    pub fn new(storage: Storage, root: Location) -> Self {
        Self { storage, root }
    }

    pub fn location(&self) -> &Location {
        &self.root
    }

    fn folder(&self, application: ApplicationId) -> Location {
        self.root.join(&application.to_string())
    }

    fn archive(&self, task: &str, container: ContainerId) -> Location {
        self.folder(container.application()).join(&format!("{task}@{container}{SUFFIX}"))
    }

    pub fn create(&self, task: &str, container: ContainerId) -> Result<NewArchive> {
        let (system, target) = (self.storage.system(&self.root)?, self.archive(task, container));
        let staging = target.parent().join(&format!("_{}", random_text()));
        let stage = || {
            system.make_private_folders(&staging)?;
            system.stage(&staging.join(target.name()), &target)
        };
        let file = stage().with_context(|| format!("cannot write in {}", self.root))?;
        Ok(NewArchive { storage: self.storage.clone(), staging, target, file })
    }

    pub fn open(&self, task: &str, container: ContainerId) -> Result<Option<Box<dyn Read + Send>>> {
        let at = self.archive(task, container);
        self.storage.stat(&at)?.map(|it| self.storage.open(&at, 0..it.size)).transpose()
    }

    /// Each task's latest run, in the order of the tasks. An earlier one is there if its node was
    /// lost before it could report the success.
    pub fn list(&self, application: ApplicationId) -> Result<Vec<TaskOutputs>> {
        let read = |entry: &Entry| {
            let (task, container) = entry.location.name().strip_suffix(SUFFIX)?.split_once('@')?;
            Some(TaskOutputs::new(
                task.into(),
                container.parse().ok()?,
                Size::from_bytes(entry.size),
            ))
        };
        let mut runs = Vec::from_iter(
            self.storage.list_if_present(&self.folder(application))?.iter().flat_map(read),
        );
        runs.sort_by_key(|it| it.container);
        let latest = HashMap::<_, _>::from_iter(runs.into_iter().map(|it| (it.task.clone(), it)));
        let mut tasks = Vec::from_iter(latest.into_values());
        tasks.sort_by(|a, b| (a.task.len(), &a.task).cmp(&(b.task.len(), &b.task)));
        Ok(tasks)
    }

    pub fn applications(&self) -> Result<Vec<ApplicationId>> {
        Ok(self
            .storage
            .list_if_present(&self.root)?
            .iter()
            .flat_map(|it| it.location.name().parse())
            .collect())
    }

    pub fn remove(&self, application: ApplicationId) -> Result<()> {
        let folder = self.folder(application);
        let removed = self.storage.system(&folder)?.discard(&folder);
        removed.with_context(|| format!("cannot remove {folder}"))
    }
}

impl NewArchive {
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_all(bytes).with_context(|| format!("cannot write {}", self.target))
    }

    /// Returns once the archive is durable.
    pub fn finish(self) -> Result<()> {
        let Self { storage, staging, target, file } = self;
        let system = storage.system(&target)?;
        let promoted =
            file.finish().and_then(|()| system.promote(&staging.join(target.name()), &target));
        let _ = system.discard(&staging);
        let synced = promoted.and_then(|()| system.sync_folder(&target.parent()));
        synced.with_context(|| format!("cannot write {target}"))
    }

    /// What this fails to remove goes with the application's folder.
    pub fn abandon(self) {
        drop(self.file);
        let _ = self.storage.system(&self.staging).and_then(|it| it.discard(&self.staging));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_whole_run_of_each_task_is_listed() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().join("outputs").to_str().unwrap().parse().unwrap();
        let store = OutputStore::new(Storage::default(), root);
        let run = |serial| ContainerId { serial, ..ContainerId::default() };
        let application = run(0).application();
        assert_eq!(store.list(application).unwrap(), []);
        for (task, serial) in [("10", 12), ("10", 9), ("2", 3)] {
            store.create(task, run(serial)).unwrap().finish().unwrap();
        }
        store.create("2", run(20)).unwrap().abandon();
        let _unfinished = store.create("2", run(21)).unwrap();
        let listed = store.list(application).unwrap();
        let listed = Vec::from_iter(listed.iter().map(|it| (&*it.task, it.container.serial)));
        assert_eq!(listed, [("2", 3), ("10", 12)]);
        store.remove(application).unwrap();
        assert_eq!(store.applications().unwrap(), []);
    }
}

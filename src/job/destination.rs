//! Where tasks' outputs go: a folder here, on S3 or on HDFS, with one folder for each task.

use std::collections::HashSet;
use std::str::FromStr;

use anyhow::{Context, Result, bail};
use ryarn_client::{AppReport, Client, TaskOutputs};
use ryarn_shell::Counts;
use ryarn_storage::{Access, Location, Storage};
use tokio::task::{JoinSet, spawn_blocking};

const MOST_AT_ONCE: usize = 4;

#[derive(Clone)]
pub(crate) struct Destination {
    folder: Location,
    storage: Storage,
}

impl FromStr for Destination {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let storage = Storage::new(Access::from_env(&Default::default()));
        Ok(Self { folder: text.parse()?, storage })
    }
}

impl std::fmt::Display for Destination {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.folder.fmt(f)
    }
}

impl Destination {
    pub(super) fn inside(&self, name: &str) -> Self {
        Self { folder: self.folder.join(name), storage: self.storage.clone() }
    }

    /// Makes the folder. A job is not begun if one of these tasks' outputs could not be delivered.
    pub(crate) async fn prepare(&self, indexes: impl Iterator<Item = u64>) -> Result<()> {
        let Self { folder, storage } = self.clone();
        let list =
            move || storage.require_writable(&folder).and_then(|()| storage.names_in(&folder));
        let present: HashSet<_> = spawn_blocking(list).await??.into_iter().collect();
        let mut names = indexes.take_while(|_| !present.is_empty()).map(|it| it.to_string());
        match names.find(|it| present.contains(it)) {
            None => Ok(()),
            Some(name) => {
                bail!(
                    "{} exists already; remove it, or give --to another folder",
                    self.folder.join(&name)
                )
            }
        }
    }

    /// Delivers all that the cluster has, even if some fails. Returns how many tasks' outputs that is.
    pub(crate) async fn deliver(&self, client: &Client, report: &AppReport) -> Result<usize> {
        let kept = client.outputs(report.id).await?.tasks;
        let (count, mut waiting, mut under_way) = (kept.len(), kept.into_iter(), JoinSet::new());
        let (mut first_failure, mut failures) = (None, 0);
        loop {
            for outputs in waiting.by_ref().take(MOST_AT_ONCE - under_way.len()) {
                under_way.spawn(self.clone().deliver_one(client.clone(), outputs));
            }
            let Some(outcome) = under_way.join_next().await else { break };
            if let Err(error) = outcome? {
                first_failure.get_or_insert(error);
                failures += 1;
            }
        }
        if let Some(error) = first_failure {
            return Err(error
                .context(format!("the outputs of {failures} of {count} task(s) did not arrive")));
        }
        let succeeded = Counts::of(report).map_or(0, |it| it.succeeded);
        if (count as u64) < succeeded {
            bail!(
                "{succeeded} task(s) succeeded, but the cluster has the outputs of {count}; the job had \
                 no --output, or they were removed, as after resourcemanager.output_retention"
            );
        }
        Ok(count)
    }

    async fn deliver_one(self, client: Client, outputs: TaskOutputs) -> Result<()> {
        if let Some(path) = self.folder.local_path() {
            return Ok(client.fetch_outputs(&outputs, path).await?);
        }
        let copy = tempfile::tempdir().context("TMPDIR cannot take a copy")?;
        client.fetch_outputs(&outputs, copy.path()).await?;
        let (from, to) = (copy.path().join(&outputs.task), self.folder.join(&outputs.task));
        spawn_blocking(move || self.storage.publish(&from, &to)).await?
    }
}

//! What becomes of a job's outputs, and what keeps them from the cluster.
//!
//! Invariant: what the cluster has is delivered, or the user is told where it is. A private cluster
//! takes none of it along when it goes.

use std::time::Duration;

use anyhow::{Result, anyhow};
use ryarn_client::{AppReport, ApplicationId, Client, FinalStatus};

use super::{Destination, Submitted};
use crate::output::note;
use crate::signals::Interrupts;

/// How often a waiting submitter asks whether the cluster can take the outputs.
const OBSTACLE_INTERVAL: Duration = Duration::from_secs(3);

pub(super) struct Collector<'a> {
    pub(super) job: &'a Submitted<'a>,
    pub(super) to: Destination,
    pub(super) is_gang: bool,
}

impl Collector<'_> {
    /// Returns an exit status if something has not arrived.
    pub(super) async fn collect(
        &self,
        ended: &AppReport,
        interrupts: &mut Interrupts,
    ) -> Option<u8> {
        let (error, status) = tokio::select! {
            delivered = self.deliver(ended) => (delivered.err()?, 1),
            status = interrupts.next() => (anyhow!("it was interrupted"), status),
        };
        note(format!("error: {error:#}"));
        self.leave();
        Some(status)
    }

    async fn deliver(&self, ended: &AppReport) -> Result<()> {
        if !self.is_gang || ended.final_status == FinalStatus::Succeeded {
            return self.to.deliver(self.job.client, ended).await.map(drop);
        }
        // A gang runs again whole, and a part of its outputs would be in the way of that.
        let count = self.job.client.outputs(self.job.id).await?.tasks.len();
        let some = format!("the outputs of the {count} rank(s) that had finished");
        if count > 0 && self.job.is_private() {
            let apart = self.to.inside(&format!("unfinished-{}", self.job.id));
            apart.prepare(std::iter::empty()).await?;
            apart.deliver(self.job.client, ended).await?;
            note(format!("{some} are in {apart}"));
        } else if count > 0 {
            note(format!("{some} wait for `ryarn fetch {} --to DIR`", self.job.id));
        }
        Ok(())
    }

    /// For a job that could not be followed to its end. On a private cluster it cannot go on.
    pub(super) async fn collect_early(&self, interrupts: &mut Interrupts) {
        if self.job.is_private()
            && let Ok(ended) = self.job.client.kill(self.job.id).await
        {
            self.collect(&ended, interrupts).await;
        } else {
            self.leave();
        }
    }

    /// Says where the outputs are. A private cluster's are moved out of it, which takes no room.
    pub(super) fn leave(&self) {
        let id = self.job.id;
        let Some(folder) = self.job.private_outputs.as_ref().map(|it| it.join(id.to_string()))
        else {
            return note(format!("the cluster keeps the outputs for `ryarn fetch {id} --to DIR`"));
        };
        let kept = std::env::temp_dir().join(format!("ryarn-outputs-{id}"));
        match std::fs::rename(&folder, &kept) {
            Ok(()) => note(format!("each task's outputs are kept as a tar in {}", kept.display())),
            Err(_) if !folder.exists() => {}
            Err(error) => {
                note(format!("the outputs cannot be kept in {}: {error}", kept.display()))
            }
        }
    }
}

/// Does `work`, and meanwhile says why the job's finished tasks cannot deliver their outputs.
pub(crate) async fn mentioning_obstacles<T>(
    client: &Client,
    id: ApplicationId,
    work: impl Future<Output = T>,
) -> T {
    let mention = async {
        let mut told = None;
        loop {
            tokio::time::sleep(OBSTACLE_INTERVAL).await;
            let obstacle = client.obstacle_to_outputs(id).await.ok().flatten();
            if obstacle.is_some() && obstacle != told {
                told = obstacle.inspect(|it| note(format!("waiting: {it}")));
            }
        }
    };
    tokio::select! {
        done = work => done,
        never = mention => never,
    }
}

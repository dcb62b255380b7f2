//! `ryarn application rerun`: an ended job again, or only what is left of it.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use ryarn_client::{ApplicationId, Client};
use ryarn_shell::{Job, KIND, describe_rerun};

use super::progress::Progress;
use crate::Global;
use crate::commands::submit::Plain;
use crate::job::{self, Destination};
use crate::output::{WrongUsage, note};

#[derive(clap::Args)]
pub(crate) struct Args {
    id: ApplicationId,
    /// Only the tasks that did not succeed: those that failed, and those that never finished
    #[arg(long)]
    failed: bool,
    /// Wait for this application, in place of those that the job was still waiting for
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    after: Vec<ApplicationId>,
    /// Print the new application's id and return, instead of following it
    #[arg(long)]
    detach: bool,
    /// Take stdout for a log: pass it on at once and from every run, not one whole run of each task
    #[arg(long)]
    live: bool,
    /// Where the outputs arrive, as DIR/<index>/PATH: local, s3:// or hdfs://
    #[arg(long, value_name = "DIR")]
    to: Option<Destination>,
}

pub(crate) async fn run(args: Args, client: &Client, global: &Global) -> Result<ExitCode> {
    let Args { id, failed, after, detach, live: is_live, to: destination } = args;
    let (mut spec, report) = (client.description(id).await?, client.application(id).await?);
    let successes = if failed { Some(client.successes(id).await?) } else { None };
    let remark = describe_rerun(&report, &mut spec, successes.as_deref());
    remark.map_err(anyhow::Error::msg)?.into_iter().for_each(note);
    if !after.is_empty() {
        spec.after = after;
    }
    if detach && destination.is_some() {
        bail!(WrongUsage("a detached job has no --to; its outputs wait for `ryarn fetch`".into()));
    }
    spec.attached = !detach;
    if spec.kind != KIND {
        let mut plain = Plain { is_live, destination };
        return job::execute(global, detach, &mut plain, async |_| Ok(spec)).await;
    }
    let job = Job::from_config(&spec.config).context("cannot read the job's description")?;
    if destination.is_some() && job.launch.outputs.is_empty() {
        bail!(WrongUsage("that job has no --output, so leave out --to".into()));
    } else if let Some(to) = &destination {
        to.prepare(job.indexes()).await?;
    } else if !detach && !job.launch.outputs.is_empty() {
        note("without --to, the outputs wait for `ryarn fetch`");
    }
    let mut progress = Progress {
        count: job.size(),
        retries: job.retries,
        is_gang: job.gang,
        keeps_going: job.keep_going,
        is_live,
        destination,
        ..Progress::default()
    };
    job::execute(global, detach, &mut progress, async |_| Ok(spec)).await
}

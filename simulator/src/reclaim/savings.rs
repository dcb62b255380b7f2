//! How many nodes reclamation saves when services and batch jobs share a cluster.
//!
//! This is the model that `docs/design/measurements.md` states. Change the two together.

use std::time::Duration;

use ryarn_common::{Reservation, Resources, Vcores, gib};
use ryarn_config::{Config, ReclamationConfig};

pub use super::cluster::Outcome;
use super::cluster::{self, Batch, Phase, Service, Workload};
use super::recurring::Model;
use super::usual_gap;
use crate::Error;
use crate::trace::{Job, Series};

const START_SECONDS: f64 = 5.0;
/// With reclamation off, batch is given room for this many times its mean demand.
const BATCH_ROOM: f64 = 1.5;
/// Bounds on what is simulated, so that a run ends within minutes.
const MAX_TASKS: u64 = 20_000_000;
const MAX_NODES: usize = 2000;
const MAX_SPAN: Duration = Duration::from_secs(31 * 86_400);

/// The fewest nodes that meet one target of delay.
#[derive(Clone, Copy, Debug)]
pub struct Savings {
    /// How many series were too large for any node.
    pub left_out: usize,
    pub tasks: u64,
    pub off: Outcome,
    pub on: Outcome,
}

fn service(series: &Series) -> Service<'_> {
    let most = |a: Reservation, b: Reservation| {
        Reservation::new(a.memory.max(b.memory), a.vcores.max(b.vcores))
    };
    let limit = series.samples.iter().map(|it| it.limit).fold(Reservation::default(), most);
    Service { limit: Resources::new(limit.memory, limit.vcores), samples: &series.samples }
}

/// `ratio` is that of the services' vcores to the mean that the jobs need.
pub fn measure(
    all: &[Series],
    jobs: &[Job],
    ratio: f64,
    config: &Config,
    seed: u64,
) -> Result<Savings, Error> {
    let (learns, config) = (config.resourcemanager.learn_sizes, &config.reclamation);
    let node = Resources::new(gib(128), Vcores::cores(32));
    let mut services: Vec<_> = all.iter().map(service).collect();
    services.retain(|it| it.limit.fits_in(&node));
    services.sort_by_key(|it| std::cmp::Reverse((it.limit.vcores, it.limit.memory)));
    let times = all.iter().flat_map(|it| &it.samples).map(|it| it.at);
    let (first, gap) = (times.clone().min().unwrap_or_default(), usual_gap(all));
    let day = times.max().unwrap_or_default() - first + gap;

    let cores: f64 = services.iter().map(|it| it.limit.vcores.as_f64()).sum();
    let span = jobs.last().map_or(day, |last| day.max(last.submitted));
    let (tasks, bytes) = Job::totals(jobs);
    let work = cores / ratio * span.as_secs_f64() - tasks * START_SECONDS;
    let roomy = (cores * (1.0 + BATCH_ROOM / ratio) / node.vcores.as_f64()).ceil() as usize;
    if tasks > MAX_TASKS as f64 || roomy > MAX_NODES || span > MAX_SPAN {
        return Err(Error(format!(
            "that is {tasks} tasks on {roomy} nodes for {} days, and the most is {MAX_TASKS} on \
             {MAX_NODES} for 31; use a part of the traces",
            span.as_secs() / 86_400
        )));
    }
    if work <= 0.0 || bytes == 0.0 {
        return Err(Error(format!(
            "no time for a byte gives a ratio of {ratio} to {cores} vcores of services; use a \
             lower ratio, or jobs that read something"
        )));
    }
    let (task, mut model) = (Resources::new(gib(4), Vcores::cores(1)), Model::new(seed));
    let batch = |job: &Job| {
        let kind = model.kind_of(job).filter(|_| learns);
        let phase = |(tasks, own): (u64, u64)| {
            let seconds = START_SECONDS + work * own as f64 / bytes / tasks.max(1) as f64;
            let (seconds, usage) = (if tasks > 0 { seconds } else { 0.0 }, model.usage_of(&task));
            Phase { tasks: tasks as u32, seconds, usage }
        };
        Batch { submitted: job.submitted, kind, phases: job.phases().map(phase) }
    };
    let (left_out, jobs) = (all.len() - services.len(), jobs.iter().map(batch).collect());
    let workload =
        Workload { node, task, services, first, gap, day, jobs, time_limit: 4 * span, seed };

    let mut off = config.clone();
    off.enabled = false;
    let stuck = || {
        Error(format!(
            "{roomy} nodes have the vcores for this work, but do not get it done, as the services' \
             memory fills them; use a lower ratio"
        ))
    };
    let target = cluster::run(&workload, roomy, &off)?.ok_or_else(stuck)?;
    let off = fewest_nodes(&workload, &off, target.delay, roomy)?.unwrap_or(target);
    let on = match fewest_nodes(&workload, config, target.delay, off.nodes)? {
        Some(smaller) => smaller,
        None => cluster::run(&workload, off.nodes, config)?.ok_or_else(stuck)?,
    };
    Ok(Savings { left_out, tasks: tasks as u64, off, on })
}

/// The smallest cluster of fewer nodes than `enough` that has at most this delay.
fn fewest_nodes(
    workload: &Workload,
    config: &ReclamationConfig,
    delay: Duration,
    mut enough: usize,
) -> Result<Option<Outcome>, Error> {
    // With reclamation off, the first smaller cluster is likely to be too small already.
    let mut next = (!config.enabled).then(|| enough - 1);
    let (mut too_few, mut best) = (0, None);
    while too_few + 1 < enough {
        let nodes = next.take().unwrap_or(too_few.midpoint(enough));
        match cluster::run(workload, nodes, config)?.filter(|it| it.delay <= delay) {
            Some(outcome) => (enough, best) = (nodes, Some(outcome)),
            None => too_few = nodes,
        }
    }
    Ok(best)
}

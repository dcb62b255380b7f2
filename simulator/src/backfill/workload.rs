//! The jobs of a trace, and the gangs that are mixed in.
//!
//! This is the model that `docs/design/measurements.md` states. Change the two together.

use std::time::Duration;

use fastrand::Rng;

use crate::Error;
use crate::trace::Job;

pub(super) const NODE_CORES: u64 = 32;
const RANK_CORES: u64 = 8;
const START_SECONDS: f64 = 5.0;
/// The least and the most of the cluster that a gang needs.
const GANG_PART: (f64, f64) = (0.1, 0.75);
/// The least and the most seconds that a gang runs, spread evenly over their logarithms.
const GANG_SECONDS: (f64, f64) = (600.0, 7200.0);
/// Bounds on what is simulated, so that a run ends within minutes.
const MAX_TASKS: f64 = 5e6;
const MAX_SPAN: Duration = Duration::from_secs(31 * 86_400);

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub nodes: usize,
    /// The work that arrives, as a part of the cluster's CPU. Half of it is gangs.
    pub demand: f64,
    pub seed: u64,
}

/// Like tasks, which start when those of the phase before have ended.
#[derive(Clone, Copy)]
pub(super) struct Phase {
    pub(super) tasks: u32,
    pub(super) cores: u64,
    pub(super) takes: Duration,
}

pub(super) struct Submission {
    pub(super) at: Duration,
    pub(super) is_gang: bool,
    pub(super) phases: Vec<Phase>,
}

pub struct Workload {
    pub(super) options: Options,
    /// From the start of the trace to its last job.
    pub(super) span: Duration,
    /// In the order of their times.
    pub(super) submissions: Vec<Submission>,
}

fn whole_seconds(seconds: f64) -> Duration {
    Duration::from_secs(seconds.round() as u64)
}

impl Workload {
    pub fn new(jobs: &[Job], options: Options) -> Result<Self, Error> {
        let span = jobs.last().map_or(Duration::ZERO, |last| last.submitted);
        let cores = options.nodes as u64 * NODE_CORES;
        let half = options.demand * cores as f64 * span.as_secs_f64() / 2.0;
        let (tasks, bytes) = Job::totals(jobs);
        if tasks > MAX_TASKS || span > MAX_SPAN {
            return Err(Error(format!(
                "that is {tasks} tasks in {} days, and the most is {MAX_TASKS} in 31; use a part of \
                 the trace",
                span.as_secs() / 86_400
            )));
        }
        let seconds_per_byte = (half - tasks * START_SECONDS) / bytes;
        if !(seconds_per_byte.is_finite() && seconds_per_byte > 0.0) {
            return Err(Error(
                "no time for a byte gives that demand; use more nodes, or jobs that read something \
                 and arrive over a longer time"
                    .into(),
            ));
        }
        let phase = |(tasks, bytes): (u64, u64)| {
            let takes =
                whole_seconds(START_SECONDS + seconds_per_byte * bytes as f64 / tasks as f64);
            Phase { tasks: tasks as u32, cores: 1, takes }
        };
        let batch = jobs.iter().map(|job| {
            let phases = job.phases().into_iter().filter(|(tasks, _)| *tasks > 0).map(phase);
            Submission { at: job.submitted, is_gang: false, phases: phases.collect() }
        });
        let mut submissions: Vec<_> = batch.chain(gangs(cores, half, span, options.seed)).collect();
        submissions.sort_by_key(|it| it.at);
        Ok(Self { options, span, submissions })
    }
}

/// Gangs at random times, until they add up to `work` seconds of a core.
fn gangs(cores: u64, mut work: f64, span: Duration, seed: u64) -> Vec<Submission> {
    let (mut rng, mut gangs) = (Rng::with_seed(seed), Vec::new());
    while work > 0.0 {
        let part = GANG_PART.0 + rng.f64() * (GANG_PART.1 - GANG_PART.0);
        let ranks = ((part * (cores / RANK_CORES) as f64) as u32).max(2);
        let takes =
            whole_seconds(GANG_SECONDS.0 * (GANG_SECONDS.1 / GANG_SECONDS.0).powf(rng.f64()));
        work -= f64::from(ranks) * RANK_CORES as f64 * takes.as_secs_f64();
        let phases = vec![Phase { tasks: ranks, cores: RANK_CORES, takes }];
        let at = Duration::from_secs(rng.u64(..=span.as_secs()));
        gangs.push(Submission { at, is_gang: true, phases });
    }
    gangs
}

//! How fast the real scheduler fills a large cluster whose tasks end as fast as it replaces them.
//!
//! Nodes report in turn, and each report ends one task, for which its job asks for another. After
//! each batch of reports the scheduler runs, as it does in the ResourceManager. Jobs end, and new
//! ones are admitted and get masters. One thread does it all, and its clock is the wall clock.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustc_hash::{FxHashMap, FxHashSet};
use ryarn_common::protocol::NodeInfo;
use ryarn_common::{
    AppSpec, ApplicationId, Ask, Band, Constraint, ContainerId, Resources, Time, Vcores, gib, mib,
};
use ryarn_config::{QueueConfig, SchedulerConfig};
use ryarn_scheduler::cell::{Availability, Caller, Cell, Decision};

use crate::{Error, node_id, node_index};

/// Gibibytes and cores.
const NODE_SIZES: [(u64, u64); 3] = [(128, 32), (256, 64), (256, 32)];
const NODES_PER_RACK: usize = 40;
const TASK_CORES: [u64; 4] = [1, 2, 3, 4];
const TASK_GIB_PER_CORE: [u64; 4] = [1, 2, 4, 8];
const QUEUES_PER_PARENT: usize = 10;
const USERS: usize = 300;
/// A job runs this many times as many tasks as it runs at once.
const WAVES: u64 = 20;
const REPORTS_PER_TURN: usize = 256;
const DECISIONS_PER_TURN: usize = 1024;

#[derive(Clone, Debug)]
pub struct Options {
    pub nodes: usize,
    pub applications: usize,
    pub queues: usize,
    /// What the jobs want at once, as a part of the cluster's CPU. Above 1 they always wait.
    pub demand: f64,
    pub duration: Duration,
    pub seed: u64,
}

/// What happened after the cluster had first been filled.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub elapsed: Duration,
    pub granted: u64,
    pub preempted: u64,
    pub heartbeats: u64,
    pub finished_applications: u64,
    /// The containers that ran at the end, and the cluster's use in percent.
    pub running: usize,
    pub used_percent: f64,
    /// From ask to grant, for a sample of the tasks. Sorted.
    delays: Vec<Duration>,
}

impl Report {
    /// The delay that this part of the tasks stayed within.
    pub fn delay(&self, part: f64) -> Duration {
        let at = (part * self.delays.len().saturating_sub(1) as f64).round() as usize;
        self.delays.get(at).copied().unwrap_or_default()
    }
}

/// A steady demand, which one job after another makes.
struct Stream {
    user: String,
    spec: AppSpec,
    /// How many tasks it wants at once.
    width: u64,
    job: ApplicationId,
    has_master: bool,
    /// How many more tasks this job will be granted.
    left: u64,
    /// Since when each task that it wants has waited.
    waiting: VecDeque<Duration>,
    /// Whether its ask is out of date.
    stale: bool,
}

struct Job {
    stream: usize,
    tasks: u64,
    master: Option<ContainerId>,
}

struct Cluster {
    cell: Cell,
    rng: Rng,
    nodes: Vec<(NodeInfo, Vec<ContainerId>)>,
    next_node: usize,
    streams: Vec<Stream>,
    stale: Vec<usize>,
    jobs: FxHashMap<ApplicationId, Job>,
    submitted: u32,
    /// Preempted containers. They stay in their nodes' lists, and are skipped there.
    preempted: FxHashSet<ContainerId>,
    decisions: Vec<Decision>,
    started: Instant,
    report: Report,
}

pub fn run(options: &Options) -> Result<Report, Error> {
    let mut cluster = Cluster::new(options)?;
    while cluster.turn()? > 0 {}
    cluster.report = Report::default();
    let filled = cluster.started.elapsed();
    cluster.streams.iter_mut().flat_map(|it| &mut it.waiting).for_each(|since| *since = filled);
    while cluster.started.elapsed() - filled < options.duration {
        cluster.hear_reports();
        cluster.turn()?;
    }
    let mut report = cluster.report;
    report.elapsed = cluster.started.elapsed() - filled;
    report.running = cluster.nodes.iter().map(|(_, tasks)| tasks.len()).sum();
    report.running -= cluster.preempted.len();
    report.used_percent = cluster.cell.queues()[0].used_percent;
    report.delays.sort_unstable();
    Ok(report)
}

/// Equal leaves, ten to a parent, and their paths.
fn queue_tree(leaves: usize) -> (SchedulerConfig, Vec<String>) {
    let mut config = SchedulerConfig::default();
    let path = |leaf| format!("root.p{}.q{leaf}", leaf / QUEUES_PER_PARENT);
    let paths: Vec<String> = (0..leaves).map(path).collect();
    let parents = paths.chunks(QUEUES_PER_PARENT).enumerate().map(|(index, paths)| {
        let mut parent = QueueConfig::new(&format!("root.p{index}"));
        parent.children = paths.iter().map(|path| QueueConfig::new(path)).collect();
        parent
    });
    config.root.children = parents.collect();
    (config, paths)
}

fn node(index: usize) -> NodeInfo {
    let (memory, cores) = NODE_SIZES[index % NODE_SIZES.len()];
    NodeInfo {
        id: node_id(index),
        rack: format!("/rack{}", index / NODES_PER_RACK),
        capacity: Resources::new(gib(memory), Vcores::cores(cores)),
        labels: index
            .is_multiple_of(2)
            .then(|| ("ssd".into(), String::new()))
            .into_iter()
            .collect(),
        ..NodeInfo::default()
    }
}

impl Stream {
    /// One in five is best-effort, and one in ten needs a label that half the nodes have.
    fn new(rng: &mut Rng, queue: &str, cores: f64) -> Self {
        let task_cores = TASK_CORES[rng.usize(..TASK_CORES.len())];
        let memory = gib(task_cores * TASK_GIB_PER_CORE[rng.usize(..TASK_GIB_PER_CORE.len())]);
        let mut ask = Ask::new(0, Resources::new(memory, Vcores::cores(task_cores)), 1);
        if rng.u8(..10) == 0 {
            let label = Constraint::Label { key: "ssd".into(), values: Vec::new(), negated: false };
            ask.placement.constraints.push(label);
        }
        let master = Resources::new(mib(256), Vcores::ZERO);
        let mut spec = AppSpec::new("load", Default::default(), master);
        spec.queue = Some(queue.into());
        spec.priority = if rng.u8(..5) == 0 { Band::BestEffort } else { Band::Batch }.into();
        spec.expected_asks = vec![ask];
        let width = ((cores / task_cores as f64 + rng.f64()) as u64).max(1);
        Self {
            user: format!("user{}", rng.usize(..USERS)),
            spec,
            width,
            job: ApplicationId::default(),
            has_master: false,
            left: 0,
            waiting: (0..width).map(|_| Duration::ZERO).collect(),
            stale: false,
        }
    }
}

impl Cluster {
    fn new(options: &Options) -> Result<Self, Error> {
        let (config, queues) = queue_tree(options.queues);
        let mut cell = Cell::new(&config, None, 1, options.seed).map_err(Error)?;
        let nodes: Vec<_> = (0..options.nodes).map(|index| (node(index), Vec::new())).collect();
        nodes.iter().for_each(|(node, _)| cell.set_node(node, Availability::Open));
        let cores: f64 = nodes.iter().map(|(node, _)| node.capacity.vcores.as_f64()).sum();
        let each = options.demand * cores / options.applications as f64;
        let mut rng = Rng::with_seed(options.seed);
        let queues = queues.iter().cycle().take(options.applications);
        let streams = queues.map(|queue| Stream::new(&mut rng, queue, each)).collect();
        let mut cluster = Self {
            cell,
            rng,
            nodes,
            next_node: 0,
            streams,
            stale: Vec::new(),
            jobs: FxHashMap::default(),
            submitted: 0,
            preempted: FxHashSet::default(),
            decisions: Vec::new(),
            started: Instant::now(),
            report: Report::default(),
        };
        (0..options.applications).try_for_each(|stream| cluster.submit(stream))?;
        Ok(cluster)
    }

    /// Starts a stream's next job. The one before it ends with its last task.
    fn submit(&mut self, index: usize) -> Result<(), Error> {
        let stream = &mut self.streams[index];
        self.submitted += 1;
        stream.job = ApplicationId { cluster_timestamp: 1, number: self.submitted };
        stream.has_master = false;
        stream.left = self.rng.u64(stream.width..=2 * WAVES * stream.width);
        let caller = Caller { user: &stream.user, groups: &[], admin: false };
        self.cell.admit(stream.job, caller, &stream.spec).map_err(|it| Error(it.to_string()))?;
        self.cell.ask_master(stream.job, &[]);
        self.jobs.insert(stream.job, Job { stream: index, tasks: 0, master: None });
        Ok(())
    }

    fn mark_stale(&mut self, stream: usize) {
        if !std::mem::replace(&mut self.streams[stream].stale, true) {
            self.stale.push(stream);
        }
    }

    fn hear_reports(&mut self) {
        let now = self.started.elapsed();
        for _ in 0..REPORTS_PER_TURN.min(self.nodes.len()) {
            self.next_node = (self.next_node + 1) % self.nodes.len();
            let (node, tasks) = &mut self.nodes[self.next_node];
            self.cell.set_node(node, Availability::Open);
            self.report.heartbeats += 1;
            let ended =
                (!tasks.is_empty()).then(|| tasks.swap_remove(self.rng.usize(..tasks.len())));
            if let Some(task) = ended.filter(|task| !self.preempted.remove(task)) {
                self.end(task, now);
            }
        }
    }

    fn end(&mut self, container: ContainerId, now: Duration) {
        let id = container.application();
        self.cell.release(container);
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let (index, stream) = (job.stream, &mut self.streams[job.stream]);
        if job.master.take_if(|master| *master == container).is_none() {
            job.tasks -= 1;
            stream.waiting.push_back(now);
        } else if stream.job == id {
            stream.has_master = false;
            self.cell.clear_asks(id);
            self.cell.ask_master(id, &[]);
        }
        if stream.job != id && job.tasks == 0 {
            job.master.into_iter().for_each(|master| self.cell.release(master));
            self.cell.remove_application(id);
            self.jobs.remove(&id);
            self.report.finished_applications += 1;
        }
        self.mark_stale(index);
    }

    /// Sends the asks that have changed, schedules, and says how many decisions that made.
    fn turn(&mut self) -> Result<usize, Error> {
        for index in self.stale.drain(..) {
            let stream = &mut self.streams[index];
            stream.stale = false;
            if stream.has_master {
                let mut ask = stream.spec.expected_asks[0].clone();
                ask.count = stream.left.min(stream.waiting.len() as u64) as u32;
                self.cell.set_ask(stream.job, ask).map_err(|it| Error(it.to_string()))?;
            }
        }
        let mut decisions = std::mem::take(&mut self.decisions);
        let now = Time::default() + self.started.elapsed();
        self.cell.schedule(now, DECISIONS_PER_TURN, &mut decisions);
        let (count, now) = (decisions.len(), self.started.elapsed());
        for decision in decisions.drain(..) {
            match decision {
                Decision::Grant { container, node, master, .. } => {
                    self.start(container, node_index(&node), master, now)?;
                }
                Decision::Tenant { .. }
                | Decision::Kill { .. }
                | Decision::Offer { .. }
                | Decision::Rescind { .. }
                | Decision::Lapse { .. } => {}
                Decision::Preempt { container, .. } => {
                    let job = self.jobs.get(&container.application());
                    if job.is_some_and(|job| job.master != Some(container)) {
                        self.preempted.insert(container);
                    }
                    self.report.preempted += 1;
                    self.end(container, now);
                }
            }
        }
        self.decisions = decisions;
        Ok(count)
    }

    fn start(
        &mut self,
        id: ContainerId,
        node: usize,
        master: bool,
        now: Duration,
    ) -> Result<(), Error> {
        /// One delay in this many is kept.
        const SAMPLED: u64 = 16;
        self.report.granted += 1;
        let Some(job) = self.jobs.get_mut(&id.application()) else { return Ok(()) };
        let (index, stream) = (job.stream, &mut self.streams[job.stream]);
        if master {
            (job.master, stream.has_master) = (Some(id), true);
            self.mark_stale(index);
            return Ok(());
        }
        job.tasks += 1;
        stream.left -= 1;
        self.nodes[node].1.push(id);
        let since =
            stream.waiting.pop_front().filter(|_| self.report.granted.is_multiple_of(SAMPLED));
        self.report.delays.extend(since.map(|since| now - since));
        if stream.left == 0 { self.submit(index) } else { Ok(()) }
    }
}

//! Which containers' output `ryarn logs` shows, and whether it has had all of that.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ryarn_client::news::{ContainerEnd, Gap, Unreadable};
use ryarn_client::{
    AppReport, ContainerId, ContainerReport, ExitStatus, FinalStatus, LogStream, NodeId, TaskKey,
    TaskTag,
};
use ryarn_shell::Counts;

use crate::target::ReplicaPath;

const STREAMS: [LogStream; 2] = [LogStream::Stdout, LogStream::Stderr];

pub(super) struct Filter {
    pub(super) container: Option<ContainerId>,
    pub(super) stream: Option<LogStream>,
    pub(super) all_runs: bool,
    /// Set if the application was named as a service.
    pub(super) replicas: Option<ReplicaPath>,
}

struct Run {
    node: NodeId,
    task: Option<TaskTag>,
    status: Option<ExitStatus>,
    /// The lengths of its stdout and stderr, where they are known.
    lengths: [Option<u64>; 2],
}

/// What becomes of the stdout of containers that neither their node nor the ResourceManager names.
/// Each is a run that died with its keeper, or else one that ended before its node kept ends.
enum Unnamed {
    Shown,
    /// The job has succeeded, so they count only if some task is left without a run.
    PutOff(BTreeSet<ContainerId>),
    Only(BTreeSet<ContainerId>),
}

pub(super) struct Selection {
    filter: Filter,
    /// Whether `ryarn run` made the job, so that each task succeeds once and the master is silent.
    is_of_run: bool,
    /// How many tasks such a job had, if it succeeded.
    succeeded_tasks: Option<u64>,
    unnamed: Unnamed,
    runs: BTreeMap<ContainerId, Run>,
    /// Each task's successful run, or else its latest.
    counted: HashMap<TaskKey, ContainerId>,
    /// How far each output has come, with its gaps.
    seen: HashMap<(ContainerId, LogStream), u64>,
    /// The containers of a service that the ResourceManager has been asked about.
    asked_after: BTreeSet<ContainerId>,
    has_gap: bool,
    unreadable: BTreeMap<NodeId, Unreadable>,
}

impl Selection {
    pub(super) fn new(filter: Filter) -> Self {
        Self {
            filter,
            is_of_run: false,
            succeeded_tasks: None,
            unnamed: Unnamed::Shown,
            runs: BTreeMap::new(),
            counted: HashMap::new(),
            seen: HashMap::new(),
            asked_after: BTreeSet::new(),
            has_gap: false,
            unreadable: BTreeMap::new(),
        }
    }

    pub(super) fn on_report(&mut self, report: &AppReport) {
        // No run of a replica is its result, and the one that crashed is the one to read.
        self.filter.all_runs |= report.kind == ryarn_service::KIND;
        self.is_of_run = report.kind == ryarn_shell::KIND;
        let has_succeeded = report.final_status == FinalStatus::Succeeded;
        self.succeeded_tasks = Counts::of(report).filter(|_| has_succeeded).map(|it| it.tasks);
    }

    /// Call it before any output is taken, and after the first report.
    pub(super) fn put_off_unnamed(&mut self) {
        let Filter { container, all_runs, .. } = self.filter;
        if self.succeeded_tasks.is_some() && container.is_none() && !all_runs {
            self.unnamed = Unnamed::PutOff(BTreeSet::new());
        }
    }

    /// Returns whether the logs must be read once more, for what was put off.
    pub(super) fn turn_to_unnamed(&mut self) -> bool {
        match &self.unnamed {
            Unnamed::PutOff(runs) if !runs.is_empty() && self.unknown_tasks() > 0 => {
                self.unnamed = Unnamed::Only(runs.clone());
                true
            }
            Unnamed::Shown | Unnamed::PutOff(_) | Unnamed::Only(_) => false,
        }
    }

    pub(super) fn on_containers(&mut self, containers: Vec<ContainerReport>) {
        for ContainerReport { id, node, master, task, exit, .. } in containers {
            let mut lengths =
                exit.as_ref().map_or([None; 2], |it| [it.stdout_bytes, it.stderr_bytes]);
            if master && self.is_of_run {
                lengths[0].get_or_insert(0);
            }
            self.add(id, Run { node, task, status: exit.map(|it| it.status), lengths });
        }
    }

    /// The ResourceManager's word stands, because it may have written off a run that succeeded.
    pub(super) fn on_end(&mut self, end: ContainerEnd, node: NodeId) {
        let known = self.runs.get(&end.container).and_then(|it| it.status);
        let (status, lengths) =
            (known.or(Some(end.status)), [end.stdout_bytes, end.stderr_bytes].map(Some));
        self.add(end.container, Run { node, task: end.task, status, lengths });
    }

    fn add(&mut self, id: ContainerId, run: Run) {
        let key = run.task.as_ref().map(|it| it.key.clone());
        self.runs.insert(id, run);
        let Some(key) = key else { return };
        let rank = |id: &ContainerId| {
            let is_success = self.runs[id].status == Some(ExitStatus::SUCCESS);
            (is_success, is_success && self.seen.contains_key(&(*id, LogStream::Stdout)), *id)
        };
        let best = self.counted.get(&key).copied().into_iter().chain([id]).max_by_key(rank);
        self.counted.extend(best.map(|best| (key, best)));
    }

    fn counts(&self, id: ContainerId) -> bool {
        let Some(Run { task, status, lengths, .. }) = self.runs.get(&id) else { return true };
        // Its node was lost before it had said which task this was.
        let Some(task) = task else {
            return self.succeeded_tasks.is_none() || lengths[0] == Some(0);
        };
        // A master of the user's own may run a task several times on purpose.
        self.counted[&task.key] == id || !self.is_of_run && *status == Some(ExitStatus::SUCCESS)
    }

    fn task_of(&self, id: ContainerId) -> Option<&TaskKey> {
        Some(&self.runs.get(&id)?.task.as_ref()?.key)
    }

    fn is_named(&self, id: ContainerId) -> bool {
        let path = self.filter.replicas.as_ref().filter(|it| it.component.is_some());
        path.is_none_or(|path| self.task_of(id).is_some_and(|it| path.has(it)))
    }

    /// The replicas that were asked for, if none of them has run.
    pub(super) fn lacks_replicas(&self) -> Option<&ReplicaPath> {
        let path = self.filter.replicas.as_ref().filter(|it| it.component.is_some());
        path.filter(|_| !self.runs.keys().any(|it| self.is_named(*it)))
    }

    /// Whether this is the first output of a container that may be a new replica.
    pub(super) fn must_ask_after(&mut self, id: ContainerId) -> bool {
        self.filter.replicas.is_some() && self.task_of(id).is_none() && self.asked_after.insert(id)
    }

    pub(super) fn title(&self, id: ContainerId) -> Option<String> {
        self.filter.replicas.as_ref()?.title(self.task_of(id)?)
    }

    fn wants(&self, id: ContainerId, stream: LogStream) -> bool {
        let Filter { container, stream: only, all_runs, .. } = self.filter;
        only.is_none_or(|it| it == stream)
            && self.is_named(id)
            && container.map_or_else(|| all_runs || self.counts(id), |it| it == id)
    }

    /// Returns whether these bytes are to be shown.
    pub(super) fn take(&mut self, id: ContainerId, stream: LogStream, bytes: u64) -> bool {
        let is_stdout = stream == LogStream::Stdout;
        let is_wanted = self.wants(id, stream)
            && match &mut self.unnamed {
                Unnamed::PutOff(runs) if is_stdout && !self.runs.contains_key(&id) => {
                    runs.insert(id);
                    false
                }
                Unnamed::Only(runs) => is_stdout && runs.contains(&id),
                Unnamed::Shown | Unnamed::PutOff(_) => true,
            };
        if is_wanted {
            *self.seen.entry((id, stream)).or_default() += bytes;
        }
        is_wanted
    }

    /// Returns whether the gap is in what is shown.
    pub(super) fn on_gap(&mut self, gap: Gap) -> bool {
        let is_wanted = self.take(gap.container, gap.stream, gap.bytes);
        self.has_gap |= is_wanted;
        is_wanted
    }

    pub(super) fn on_unreadable(&mut self, unreadable: Unreadable) {
        self.unreadable.insert(unreadable.node.clone(), unreadable);
    }

    pub(super) fn on_node_read(&mut self, node: &NodeId) {
        self.unreadable.remove(node);
    }

    pub(super) fn has_gap(&self) -> bool {
        self.has_gap
    }

    /// What else is missing of the output that was asked for, a sentence for each cause.
    pub(super) fn missing(&self) -> Vec<String> {
        let (mut gone, mut needed_nodes) = (Vec::new(), BTreeSet::new());
        for (id, run) in &self.runs {
            for (stream, length) in STREAMS.into_iter().zip(run.lengths) {
                let seen = self.seen.get(&(*id, stream)).copied().unwrap_or(0);
                if !self.wants(*id, stream) || length.is_some_and(|it| seen >= it) {
                    continue;
                }
                if self.unreadable.contains_key(&run.node) {
                    needed_nodes.insert(&run.node);
                } else if length.is_some() {
                    gone.push(format!("the {stream} of {id} is missing from node {}", run.node));
                }
            }
        }
        let unknown_tasks = self.unknown_tasks();
        let is_known = |node| match self.filter.container {
            Some(container) => self.runs.contains_key(&container),
            None => unknown_tasks == 0 && self.runs.values().any(|it| it.node == node),
        };
        let matters = |node: &NodeId| needed_nodes.contains(node) || !is_known(node.clone());
        let mut causes: Vec<_> = self
            .unreadable
            .values()
            .filter(|it| matters(&it.node))
            .map(|it| it.to_string())
            .collect();
        let others = gone.len().saturating_sub(1);
        causes.extend(gone.into_iter().next().map(|first| match others {
            0 => first,
            _ => format!("{first}, and so are {others} other outputs"),
        }));
        // Nodes that count no bytes keep no ends either, so their tasks may just be unlisted.
        let keeps_ends = self.runs.values().any(|it| it.lengths[1].is_some());
        // So may a task that ended before its node was upgraded, and its output has come unnamed.
        let is_unnamed =
            |(id, stream): &&_| *stream == LogStream::Stdout && !self.runs.contains_key(id);
        let unnamed = self.seen.keys().filter(is_unnamed).count() as u64;
        let is_choosy = !self.filter.all_runs && self.filter.container.is_none();
        if self.succeeded_tasks.is_some() && is_choosy && unnamed > unknown_tasks {
            causes.push(format!(
                "{unnamed} run(s) were shown of which nobody knows any more whether they counted"
            ));
        }
        let has_stdout = self.filter.stream != Some(LogStream::Stderr);
        let lost_tasks = if has_stdout { unknown_tasks.saturating_sub(unnamed) } else { 0 };
        if causes.is_empty() && lost_tasks > 0 && keeps_ends {
            causes.push(format!("no node has the logs of {lost_tasks} task(s)"));
        }
        causes
    }

    /// How many tasks have succeeded in a run that nobody has named.
    fn unknown_tasks(&self) -> u64 {
        let is_success = |id: &&ContainerId| self.runs[*id].status == Some(ExitStatus::SUCCESS);
        let tasks = self.succeeded_tasks.filter(|_| self.filter.container.is_none()).unwrap_or(0);
        tasks.saturating_sub(self.counted.values().filter(is_success).count() as u64)
    }

    /// The runs that do not count and have output: how many were left out, and how many were shown
    /// before that was known.
    pub(super) fn superseded(&self) -> (usize, usize) {
        if self.filter.all_runs || self.filter.container.is_some() {
            return (0, 0);
        }
        let streams =
            || STREAMS.into_iter().filter(|it| self.filter.stream.is_none_or(|only| only == *it));
        let superseded = self.runs.iter().filter(|(id, _)| !self.counts(**id));
        let (shown, others): (Vec<_>, Vec<_>) =
            superseded.partition(|(id, _)| streams().any(|it| self.seen.contains_key(&(**id, it))));
        let has_output = |run: &Run| streams().any(|it| run.lengths[it as usize] != Some(0));
        (others.iter().filter(|(_, run)| has_output(run)).count(), shown.len())
    }
}

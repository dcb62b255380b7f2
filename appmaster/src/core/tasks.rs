//! Keyed tasks: turns `start` into asks and launches, and exits into verdicts.
//!
//! Invariant: a key has at most one container at a time, across attempts of the master too.

mod claims;
mod gangs;
mod inheritance;
mod pool;
mod ranks;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::mem::take;
use std::ops::Range;

use pool::{Gang, Pool};
use ryarn_common::{ContainerId, Exit, ExitStatus, NodeId, TaskKey, TaskTag, vars};

use super::history::History;
use super::session::Session;
use crate::task::Shape;
use crate::{ContainerExit, Error, Event, Grant, Mode, Running, Task};

/// Asks with keys from here up belong to keyed tasks.
pub(crate) const FIRST_POOL_KEY: u64 = 1 << 63;
/// A task that nodes failed to start this often is reported as failed, or it would loop for ever.
const MAX_NODE_FAULTS: u32 = 5;

#[derive(Default)]
pub(super) struct Tasks {
    pub(super) history: History,
    /// Tasks that wait, run, or have failed and may be retried.
    /// They are boxed, because a table whose keys keep changing grows to four slots for each.
    entries: HashMap<TaskKey, Box<Entry>>,
    /// Containers of an earlier attempt that no `start` has claimed yet.
    adoptable: HashMap<TaskKey, Running>,
    /// Containers that run beside a later copy of their task, because they were once written off.
    outdated: Vec<(TaskKey, ContainerId)>,
    /// The containers of inherited failures that no attempt may have judged.
    unjudged: HashMap<TaskKey, ContainerId>,
    /// The pools with failures that are held back, and the containers to ask nodes about.
    gangs_in_doubt: BTreeSet<u64>,
    probes: Vec<ContainerId>,
    pools: BTreeMap<u64, Pool>,
    pool_of_shape: BTreeMap<(Mode, Shape), u64>,
    changed_pools: BTreeSet<u64>,
    /// Counts the keys of asks, which pools and claims share.
    keys_made: u64,
    /// The mode of the tasks that are started from now on.
    pub(super) mode: Mode,
    /// The pools that make no ask.
    placed_by_master: BTreeSet<u64>,
    /// Whether a task has joined one of them, other than after a conflict.
    pub(super) has_new_for_master: bool,
    claims: BTreeMap<u64, TaskKey>,
    started_in_group: HashMap<String, u64>,
    succeeded: u64,
    pub(super) events: Vec<Event>,
}

struct Entry {
    task: Task,
    mode: Mode,
    state: State,
    node_faults: u32,
    /// Where it last went wrong, so that it runs elsewhere next.
    avoid: Vec<NodeId>,
}

impl Entry {
    fn new(task: Task, mode: Mode, state: State) -> Box<Self> {
        Box::new(Self { task, mode, state, node_faults: 0, avoid: Vec::new() })
    }
}

#[derive(Clone, Copy)]
enum State {
    Waiting { pool: u64 },
    Claimed { pool: u64, claim: u64 },
    Running { pool: u64, container: ContainerId, stopped: bool },
    Failed { retriable: bool },
}

/// The status that stands as a task's own, or `None` if the task is due to run again.
fn verdict(status: ExitStatus) -> Option<ExitStatus> {
    (!status.is_blameless() && status != ExitStatus::KILLED_BY_MASTER).then_some(status)
}

impl Tasks {
    pub(super) fn is_used(&self) -> bool {
        !self.started_in_group.is_empty()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.pools.is_empty()
    }

    pub(super) fn progress(&self) -> f32 {
        self.succeeded as f32 / self.started_in_group.values().sum::<u64>().max(1) as f32
    }

    pub(super) fn start(&mut self, key: TaskKey, task: Task) {
        if self.entries.contains_key(&key) || self.history.is_forgotten(&key) {
            return;
        }
        let unjudged = self.unjudged.remove(&key).filter(|_| task.shape.gang.is_some());
        *self.started_in_group.entry(key.group.clone()).or_default() += 1;
        let state = State::Failed { retriable: true };
        let mode = match self.mode {
            // It has no node to choose.
            _ if task.shape.placement.inside.is_some() => Mode::Asks,
            // Only the cluster knows its size.
            _ if !task.shape.auto.is_off() => Mode::Asks,
            // An offer is of one node, which need not hold it.
            Mode::Offers if task.shape.gang.is_some() => Mode::Asks,
            mode => mode,
        };
        self.entries.insert(key.clone(), Entry::new(task, mode, state));
        if let Some(running) = self.adoptable.remove(&key) {
            self.set_running(key, running);
        } else if let Some(status) = self.history.get(&key).verdict {
            let exit =
                Exit::new(status, "that was under an earlier master; `ryarn logs` has its output");
            let exit = ContainerExit { ran: None, exit };
            match unjudged.filter(|_| !exit.is_success()) {
                Some(container) => {
                    let pool = self.count_as_running(&key, container);
                    self.hold_back(pool, container, key, exit);
                }
                None => self.conclude(key, exit, true),
            }
        } else {
            self.enqueue(key);
        }
    }

    pub(super) fn restart(&mut self, key: TaskKey, task: Task) {
        match self.entries.get(&key).map(|entry| entry.state) {
            Some(State::Waiting { .. } | State::Claimed { .. } | State::Running { .. }) => return,
            Some(State::Failed { .. }) => _ = self.entries.remove(&key),
            None => {}
        }
        self.history.reopen(&key);
        self.start(key, task);
    }

    pub(super) fn retry(&mut self, key: &TaskKey) -> Result<(), Error> {
        let Some(entry) = self.entries.get(key) else {
            return Err(Error::Invalid(format!("task {key} has not failed, so cannot be retried")));
        };
        match entry.state {
            State::Waiting { .. } | State::Claimed { .. } | State::Running { .. } => Ok(()),
            State::Failed { retriable: true }
                if self.history.get(key).failures <= entry.task.retries =>
            {
                self.history.reopen(key);
                self.enqueue(key.clone());
                Ok(())
            }
            State::Failed { .. } => Err(Error::TooManyFailures(key.clone())),
        }
    }

    pub(super) fn stop(&mut self, key: &TaskKey, session: &mut Session) {
        match self.entries.get_mut(key).map(|entry| &mut entry.state) {
            Some(State::Running { container, stopped, .. }) => {
                *stopped = true;
                session.release(*container);
            }
            Some(&mut State::Waiting { pool }) => {
                self.pool_mut(pool).waiting.remove(key);
                self.stop_unstarted(key);
            }
            Some(&mut State::Claimed { claim, .. }) => {
                self.end_claim(claim);
                self.stop_unstarted(key);
            }
            Some(State::Failed { .. }) => {}
            None => {
                self.adoptable.get(key).into_iter().for_each(|it| session.release(it.container))
            }
        }
    }

    fn stop_unstarted(&mut self, key: &TaskKey) {
        let exit = Exit::new(ExitStatus::KILLED_BY_MASTER, "it had not started");
        self.conclude(key.clone(), ContainerExit { ran: None, exit }, true);
    }

    pub(super) fn forget_groups(&mut self, unwanted: impl Fn(&str) -> bool) {
        let live = self.entries.iter().filter(|(_, it)| !matches!(it.state, State::Failed { .. }));
        let live = live.map(|(key, _)| key).chain(self.adoptable.keys());
        let busy: BTreeSet<_> = live.map(|key| key.group.clone()).collect();
        let is_kept = |group: &String| busy.contains(group) || !unwanted(group);
        self.entries.retain(|key, _| is_kept(&key.group));
        self.started_in_group.retain(|group, _| is_kept(group));
        self.history.retain_groups(is_kept);
    }

    /// Tasks that wait or run are kept.
    pub(super) fn forget(&mut self, group: &str, indexes: impl IntoIterator<Item = Range<u64>>) {
        let own = self.entries.iter().filter(|(key, _)| key.group == group);
        let own: BTreeMap<u64, bool> =
            own.map(|(key, it)| (key.index, matches!(it.state, State::Failed { .. }))).collect();
        for mut range in indexes.into_iter().filter(|it| !it.is_empty()) {
            for (&index, &has_ended) in own.range(range.clone()) {
                if has_ended {
                    self.entries.remove(&(group, index).into());
                    continue;
                }
                if range.start < index {
                    self.history.forget(group, range.start..=index - 1);
                }
                range.start = index + 1;
            }
            if !range.is_empty() {
                self.history.forget(group, range.start..=range.end - 1);
            }
        }
    }

    pub(super) fn granted(&mut self, grant: Grant, session: &mut Session) {
        let next = self.pools.get_mut(&grant.key).and_then(|pool| pool.waiting.pop_first());
        let next = next.or_else(|| Some(self.end_claim(grant.key)?.0));
        let Some(key) = next else { return session.release(grant.container) };
        let mut task = self.entries[&key].task.clone();
        let count = self.started_in_group[&key.group];
        if !task.launch.env.contains_key(vars::TASK_COUNT) {
            task.env.entry(vars::TASK_COUNT.into()).or_insert_with(|| count.to_string());
        }
        let tag = TaskTag { attempt: self.history.get(&key).next_attempt, key: key.clone() };
        let running = Running::new(grant.container, grant.node.clone(), Some(tag.clone()));
        if task.shape.has_ranks {
            self.set_running(key, running);
            return self.gather_rank(grant, tag, task, session);
        }
        session.launch(grant, Some(tag), task);
        self.set_running(key, running);
    }

    /// Takes in that a container has been given its ports.
    pub(super) fn listening(&mut self, running: Running, session: &mut Session) {
        self.launch_other_ranks(&running, session);
        let key = running.task.as_ref().map(|it| it.key.clone()).unwrap_or_default();
        match self.pool_of_run(&key, running.container) {
            Some(_) if self.entries[&key].task.launch.ports.is_empty() => {}
            Some(_) => self.events.push(Event::Started { key, running }),
            None => {
                let adoptable = self.adoptable.get_mut(&key);
                if let Some(it) = adoptable.filter(|it| it.container == running.container) {
                    it.clone_from(&running);
                }
                self.events.push(Event::Listening(running));
            }
        }
    }

    pub(super) fn refused(&mut self, pool: u64, message: &str) {
        if self.pools.contains_key(&pool) {
            for key in take(&mut self.pool_mut(pool).waiting) {
                let exit = Exit::new(ExitStatus::NEVER_RAN, message);
                self.conclude(key, ContainerExit { ran: None, exit }, false);
            }
        }
    }

    /// Takes in an exit. Returns it if no keyed task has claimed its container.
    pub(super) fn exited(&mut self, exit: ContainerExit) -> Option<ContainerExit> {
        let Some(Running { container: ended, task: Some(tag), .. }) = exit.ran.clone() else {
            return Some(exit);
        };
        let (key, verdict) = (tag.key.clone(), verdict(exit.status));
        let (pool, stopped) = match self.entries.get(&key).map(|entry| entry.state) {
            Some(State::Running { pool, container, stopped }) if container == ended => {
                (pool, stopped)
            }
            Some(
                State::Running { .. }
                | State::Waiting { .. }
                | State::Claimed { .. }
                | State::Failed { .. },
            ) => return Some(exit),
            None => {
                self.note_unclaimed(&tag, ended, verdict);
                return Some(exit);
            }
        };
        self.history.record(&tag, verdict);
        let has_failed = verdict.is_some() && !exit.is_success();
        // All of a gang reach their time limit together, so none may be excused by another's stop.
        if has_failed
            && !stopped
            && exit.status != ExitStatus::OVER_TIME
            && self.pools[&pool].gang.is_some()
        {
            self.hold_back(pool, ended, key, exit);
        } else {
            self.settle(key, exit, verdict);
        }
        None
    }

    /// Reports the end of a task's run, which the history has, and has it run again if that is due.
    fn settle(&mut self, key: TaskKey, mut exit: ContainerExit, verdict: Option<ExitStatus>) {
        let entry = self.entries.get_mut(&key).expect("the caller has the entry");
        let State::Running { pool, container, stopped } = entry.state else { return };
        let node = exit.ran.as_ref().map(|it| it.node.clone());
        if exit.status == ExitStatus::NODE_FAULT {
            entry.node_faults += 1;
            entry.avoid.extend(node);
        } else if verdict.is_some() {
            (entry.node_faults, entry.avoid) = (0, node.into_iter().collect());
        }
        let hopeless = entry.node_faults >= MAX_NODE_FAULTS;
        self.pool_mut(pool).note_exit(container, &key, &exit);
        if verdict.is_some() || stopped || hopeless {
            self.conclude(key, exit, !hopeless);
        } else {
            self.pools[&pool].explain(&mut exit.exit);
            self.enqueue(key.clone());
            self.events.push(Event::Interrupted { key, exit });
        }
    }

    /// Brings the asks in line with the tasks that wait.
    pub(super) fn sync_asks(&mut self, session: &mut Session) {
        for key in take(&mut self.changed_pools) {
            let pool = &self.pools[&key];
            let mut count = u32::try_from(pool.waiting.len()).unwrap_or(u32::MAX);
            if pool.shape.gang.is_some() && count > 0 && !pool.running.is_empty() {
                // Half a gang must not hold room while the other half waits for it.
                pool.running.iter().for_each(|container| session.release(*container));
                count = 0;
            }
            if pool.mode == Mode::Asks && session.wanted(key) != count {
                session.ask(pool.shape.ask(key, count));
            }
            if pool.waiting.is_empty() && pool.running.is_empty() && pool.claimed == 0 {
                self.pool_of_shape.remove(&(pool.mode, pool.shape.clone()));
                self.placed_by_master.remove(&key);
                self.pools.remove(&key);
            }
        }
    }

    fn enqueue(&mut self, key: TaskKey) {
        let pool = self.pool_for(&key);
        self.has_new_for_master |= self.placed_by_master.contains(&pool);
        self.set_state(&key, State::Waiting { pool });
        self.pool_mut(pool).waiting.insert(key);
        self.recall_finished_ranks(pool);
    }

    /// Returns the task's pool.
    fn count_as_running(&mut self, key: &TaskKey, container: ContainerId) -> u64 {
        let pool = self.pool_for(key);
        self.set_state(key, State::Running { pool, container, stopped: false });
        self.pool_mut(pool).running.insert(container);
        pool
    }

    fn set_running(&mut self, key: TaskKey, running: Running) {
        self.count_as_running(&key, running.container);
        let task = &self.entries[&key].task;
        if task.launch.ports.is_empty()
            || task.shape.placement.alloc.is_some()
            || !running.ports.is_empty()
        {
            self.events.push(Event::Started { key, running });
        }
    }

    fn conclude(&mut self, key: TaskKey, exit: ContainerExit, retriable: bool) {
        if !exit.is_success() {
            self.set_state(&key, State::Failed { retriable });
            return self.events.push(Event::Exited { key, exit });
        }
        self.succeeded += 1;
        let pool = self.entries[&key].task.shape.has_ranks.then(|| self.pool_for(&key));
        let entry = self.entries.remove(&key);
        self.events.push(Event::Exited { key: key.clone(), exit });
        if let Some((pool, entry)) = pool.zip(entry) {
            self.gang_mut(pool).finished.insert(key, entry.task);
            self.recall_finished_ranks(pool);
        }
    }

    /// The task's pool, if the task runs in this container.
    fn pool_of_run(&self, key: &TaskKey, run: ContainerId) -> Option<u64> {
        let State::Running { pool, container, .. } = self.entries.get(key)?.state else {
            return None;
        };
        (container == run).then_some(pool)
    }

    fn set_state(&mut self, key: &TaskKey, state: State) {
        self.entries.get_mut(key).expect("the caller has the entry").state = state;
    }

    fn pool_for(&mut self, key: &TaskKey) -> u64 {
        let entry = &self.entries[key];
        let mut shape = entry.task.shape.clone();
        let fixed = entry.task.launch.fixed_ports();
        let unlisted: Vec<_> = fixed.filter(|it| !shape.placement.ports.contains(it)).collect();
        shape.placement.ports.extend(unlisted);
        if shape.gang.is_none() {
            shape.placement.avoid.extend(entry.avoid.iter().map(NodeId::to_string));
            if !shape.auto.is_off() {
                shape.group.clone_from(&key.group);
            }
        }
        *self.pool_of_shape.entry((entry.mode, shape)).or_insert_with_key(|(mode, shape)| {
            let key = FIRST_POOL_KEY + self.keys_made;
            self.keys_made += 1;
            let (waiting, claimed, running) = Default::default();
            let (shape, gang) = (shape.clone(), shape.gang.is_some().then(Gang::default));
            self.pools.insert(key, Pool { mode: *mode, shape, waiting, claimed, running, gang });
            self.placed_by_master.extend((*mode != Mode::Asks).then_some(key));
            key
        })
    }

    fn pool_mut(&mut self, key: u64) -> &mut Pool {
        self.changed_pools.insert(key);
        self.pools.get_mut(&key).expect("a pool lives as long as its tasks")
    }
}

//! The promises: those that hold at every step, and those that hold once the storm is over.

use std::collections::{BTreeMap, BTreeSet};

use ryarn_appmaster::Event as News;
use ryarn_common::{ApplicationId, ContainerId, FinalStatus, NodeId, NodeState, Resources};
use ryarn_resourcemanager::simulation::Request;

use super::client::{ClientCall, Purpose};
use super::job::{Job, Kind};
use super::managers::Term;
use super::masters::Memory;
use super::{Event, FOR_EVER, Millis, World};
use crate::{node_id, node_index};

/// How long after the last fault everything must have come right.
const RECOVERY: Millis = 600_000;

/// Remembers all that has happened, as no process can.
#[derive(Default)]
pub(super) struct Oracle {
    /// The labels that admins were told that machines have.
    pub(super) labels: BTreeSet<(usize, String)>,
    /// The machines that were said to be in a partition, and until when nobody may undo that.
    pub(super) set_aside: BTreeMap<usize, Millis>,
    /// The newest key that was said to sign.
    pub(super) key_id: u32,
    /// The files whose staging was acknowledged.
    pub(super) staged: BTreeSet<String>,
    /// The uploads that the admin was told that they have a right to.
    pub(super) uploads: BTreeSet<String>,
    /// The users who were said to be revoked, each with a key whose retirement may undo that.
    pub(super) revoked: BTreeMap<String, u32>,
    pub(super) secrets: BTreeSet<String>,
    pub(super) delegations: BTreeSet<String>,
    /// The nonces of the links that have logged somebody in.
    pub(super) links: BTreeSet<String>,
    /// The ids under which nodes were told that they have the one volume.
    pub(super) volumes: BTreeSet<String>,
    granted: BTreeSet<ContainerId>,
    /// On which machine, and when.
    pub(super) launched: BTreeMap<ContainerId, (usize, Millis)>,
    latest_epoch: u32,
    /// The newest epoch that each machine has met.
    met: BTreeMap<usize, u32>,
}

/// Nothing is booked twice.
impl World {
    pub(super) fn check_grant(&mut self, id: ContainerId, node: &NodeId) {
        if !self.oracle.granted.insert(id) {
            self.fail(format!("booked twice: {id} was granted again, on node{}", node_index(node)));
        }
    }

    pub(super) fn check_launch(&mut self, at: usize, id: ContainerId) {
        self.totals.containers += 1;
        // A start that is repeated to a node which has lost the first is a first start.
        let earlier = self.oracle.launched.insert(id, (at, self.now));
        if earlier.is_some_and(|(_, when)| self.machines[at].wiped_at < when) {
            return self.fail(format!("booked twice: {id} was launched again"));
        }
        // Room that is not used may be lent, but never to prod.
        let (machine, mut used, mut prod) =
            (&self.machines[at], Resources::default(), Resources::default());
        for process in machine.running() {
            let (allocation, usage) = (process.kept.allocation(), process.usage);
            // A learnt reservation is a guess, and a task that passes it is the node's to deal with.
            used += &match allocation.sizing.expected {
                Some(guess) => {
                    Resources::new(usage.memory.min(guess.memory), usage.vcores.min(guess.vcores))
                }
                None => Resources::new(usage.memory, usage.vcores),
            };
            if allocation.band.is_prod() {
                prod += &allocation.resources;
            }
        }
        let room = &machine.info.capacity;
        if let Some(taken) = [used, prod].iter().find(|it| !it.fits_in(room)) {
            self.fail(format!("booked twice: with {id}, node{at} runs {taken} in {room}"));
        }
    }
}

/// There is one writer.
impl World {
    pub(super) fn check_successor(&mut self, epoch: u32) {
        self.totals.epochs += 1;
        if epoch <= std::mem::replace(&mut self.oracle.latest_epoch, epoch) {
            self.fail(format!("two writers: epoch {epoch} was begun again"));
        }
        self.check_acknowledged_changes();
    }

    pub(super) fn check_writer(&mut self, epoch: u32) {
        if epoch != self.oracle.latest_epoch {
            self.fail(format!("two writers: epoch {epoch} wrote after it had been replaced"));
        }
    }

    pub(super) fn check_obedience(&mut self, at: usize, epoch: u32) {
        if let Some(met) = self.oracle.met.insert(at, epoch).filter(|met| *met > epoch) {
            self.fail(format!("two writers: node{at} obeys epoch {epoch} after it has met {met}"));
        }
    }
}

/// Nothing that was acknowledged is lost, or applied twice.
impl World {
    pub(super) fn check_id(&mut self, job: usize, id: ApplicationId) {
        let first = *self.jobs[job].known.id.get_or_insert(id);
        if first != id {
            self.fail(format!("applied twice: job {job} is both {first} and {id}"));
        }
    }

    /// One that has been replaced may not know the latest, but must say nothing false.
    pub(super) fn check_applications(&mut self, manager: usize) {
        let Some(term) = &self.managers[manager].term else { return };
        let is_leader = term.epoch == self.store.epoch;
        // Each job comes after those that it waits for, so their outcomes are known by its turn.
        let broken = (0..self.jobs.len()).find_map(|at| {
            let is_let_down = self.is_let_down(at);
            let (job, term) = (&mut self.jobs[at], self.managers[manager].term.as_ref()?);
            let id = job.known.id?;
            let said = term.core.final_status(id);
            let ended = said.filter(|it| *it != FinalStatus::Undefined);
            let outcome = job.known.outcome.or(ended);
            job.known.outcome = outcome;
            let is_fair = |it| match it {
                FinalStatus::Killed => job.may_be_killed,
                FinalStatus::Failed => is_let_down,
                _ => true,
            };
            match (said, ended) {
                (_, Some(_)) if ended != outcome => {
                    Some(format!("lost: {id} was {outcome:?}, and is {ended:?}"))
                }
                (_, Some(ended)) if !is_fair(ended) => {
                    let why = term.core.application(id).unwrap_or_default().diagnostics;
                    Some(format!("{id} ended as {ended} through no fault of its own: {why}"))
                }
                (None, _) if is_leader => Some(format!("lost: the submission of {id}")),
                (Some(_), _) if term.core.has_forgotten(id) => {
                    Some(format!("lost: the index of the archive lacks {id}"))
                }
                (_, None) if is_leader && outcome.is_some() => {
                    Some(format!("lost: the end of {id}"))
                }
                (_, None) if is_leader && job.known.is_killed => {
                    Some(format!("lost: the kill of {id}"))
                }
                _ => None,
            }
        });
        broken.into_iter().for_each(|promise| self.fail(promise));
    }

    pub(super) fn check_acknowledged_changes(&mut self) {
        self.check_labels();
        self.check_partitions();
        if self.leader().is_some_and(|(_, term)| term.core.key_id() < self.oracle.key_id) {
            self.fail(format!("lost: the roll to key {}", self.oracle.key_id));
        }
        self.check_rights();
        self.check_state();
        self.check_workflows();
        if self.jobs[0].known.is_destroyed
            && self.leader().is_some_and(|it| it.1.core.has_services())
        {
            self.fail("lost: the destruction of the service".into());
        }
        let is_kept = self.config.resourcemanager.staging_retention == FOR_EVER;
        if let Some((_, term)) = self.leader().filter(|_| is_kept)
            && let Some(path) = self.oracle.staged.iter().find(|it| !term.core.keeps_staged(it))
        {
            self.fail(format!("lost: the staged file {path}"));
        }
    }

    fn check_rights(&mut self) {
        let Some((_, Term { core, .. })) = self.leader() else { return };
        let is_due = |key_id: u32| key_id == core.key_id();
        let Oracle { uploads, revoked, .. } = &self.oracle;
        if let Some(content) = uploads.iter().find(|it| !core.may_use_upload(it)) {
            self.fail(format!("lost: the right to {content}"));
        } else if let Some((user, _)) =
            revoked.iter().find(|(user, key_id)| is_due(**key_id) && !core.is_revoked(user))
        {
            self.fail(format!("lost: the revocation of {user}"));
        }
    }

    fn check_state(&mut self) {
        let Oracle { secrets, delegations, links, volumes, .. } = &self.oracle;
        if volumes.len() > 1 {
            return self.fail(format!("twice: one replica has the volumes {volumes:?}"));
        }
        let Some((_, Term { core, .. })) = self.leader() else { return };
        if let Some(name) = secrets.iter().find(|it| !core.has_secret(it)) {
            self.fail(format!("lost: the secret {name}"));
        } else if let Some(id) = delegations.iter().find(|it| !core.has_delegation(it)) {
            self.fail(format!("lost: the delegation token {id}"));
        } else if let Some(nonce) = links.iter().find(|it| !core.is_link_spent(it)) {
            self.fail(format!("lost: the use of the link {nonce}"));
        } else if let Some(id) = volumes.iter().find(|it| !core.has_volume(it)) {
            self.fail(format!("lost: the volume {id}"));
        }
    }

    fn check_partitions(&mut self) {
        self.oracle.set_aside.retain(|_, until| self.now < *until);
        let Some((_, term)) = self.leader().filter(|_| !self.oracle.set_aside.is_empty()) else {
            return;
        };
        let (nodes, partitions) = (term.core.nodes(), term.core.partitions());
        let is_kept = |at: usize| {
            let (name, node) = (format!("p{at}"), nodes.iter().find(|it| it.id == node_id(at)));
            partitions.iter().any(|it| it.name == name)
                && node.is_none_or(|it| it.partition == name)
        };
        if let Some(at) = self.oracle.set_aside.keys().find(|at| !is_kept(**at)) {
            self.fail(format!("lost: the partition of node{at}"));
        }
    }

    fn check_labels(&mut self) {
        let Some((_, term)) = self.leader().filter(|_| !self.oracle.labels.is_empty()) else {
            return;
        };
        let nodes = term.core.nodes();
        let has = |at, label| {
            nodes.iter().any(|it| it.id == node_id(at) && it.labels.contains_key(label))
        };
        if let Some((at, label)) = self.oracle.labels.iter().find(|(at, label)| !has(*at, label)) {
            self.fail(format!("lost: the label {label} of node{at}"));
        }
    }

    pub(super) fn check_new_master(&mut self, job: usize, id: ContainerId, restored: &Memory) {
        self.check_id(job, id.application());
        self.check_dependencies(job);
        let (known, attempt) = (&mut self.jobs[job].known, id.attempt.number);
        known.latest_attempt = known.latest_attempt.max(attempt);
        let is_behind =
            restored.version < known.checkpoint || !restored.messages.is_superset(&known.answered);
        if is_behind && attempt == known.latest_attempt && known.checkpoint.0 < attempt {
            let promised =
                format!("checkpoint {:?}, messages {:?}", known.checkpoint, known.answered);
            self.fail(format!("lost: {} was given {restored:?}, not {promised}", id.attempt));
        }
    }

    pub(super) fn check_news(&mut self, job: usize, master: ContainerId, news: &News) {
        let (attempt, kind, known) =
            (master.attempt.number, self.jobs[job].kind, &mut self.jobs[job].known);
        match news {
            News::CheckpointSaved(number) => {
                known.checkpoint = known.checkpoint.max((attempt, *number))
            }
            News::Exited { key, exit } if exit.is_success() && kind == Kind::Batch => {
                known
                    .succeeded
                    .extend(exit.ran.iter().map(|it| (key.index, (it.container, attempt))));
            }
            News::Started { key, running } if running.container.attempt == master.attempt => {
                let Some(&(first, heard_by)) = known.succeeded.get(&key.index) else { return };
                // Until a checkpoint covers it, only its node may know of an exit.
                let (machine, began) = self.oracle.launched[&first];
                let is_lost = self.leader().is_some_and(|(_, term)| term.absent.contains(&machine));
                if heard_by <= attempt && self.machines[machine].doubted_at < began && !is_lost {
                    self.fail(format!("lost: task {key} succeeded in {first}, but runs again"));
                }
            }
            _ => {}
        }
    }
}

/// In the end every job has finished, and all room is free.
impl World {
    pub(super) fn audit(&mut self) {
        self.after(2000, Event::Audit);
        if self.now < self.storm.calm_at {
            return;
        }
        match self.what_is_left() {
            None => _ = self.verdict.get_or_insert(Ok(())),
            Some(left) if self.now > self.storm.calm_at + RECOVERY => {
                self.fail(format!("long after the last fault, {left}"));
            }
            Some(_) => {}
        }
    }

    /// Also does what an admin would: it resumes nodes, and kills a service that has proved itself.
    fn what_is_left(&mut self) -> Option<String> {
        // A message needs a master, which may need a node to be resumed first.
        let is_message = |it: &ClientCall| matches!(it.purpose, Purpose::Send(..));
        let undone =
            self.client_calls.iter().filter(|it| !it.is_done).min_by_key(|it| is_message(it));
        let undone = undone.map(|it| (is_message(it), format!("{it} has not been acknowledged")));
        if let Some((false, left)) = undone {
            return Some(left);
        }
        let Some((_, term)) = self.leader() else { return Some("nobody leads".into()) };
        // A late copy of its addition may have come after its removal.
        if let Some(partition) = term.core.partitions().pop() {
            self.remove_partition(0, partition.name.clone());
            return Some(format!("there is a partition {}", partition.name));
        }
        let nodes = term.core.nodes();
        for at in 0..self.cloud.fixed {
            match nodes.iter().find(|it| it.id == node_id(at)).map(|it| (it.state, it.connected)) {
                Some((NodeState::Running, true)) => {}
                Some((NodeState::Decommissioning | NodeState::Decommissioned, _)) => {
                    // One that was replaced may have answered the last refresh.
                    self.refresh_nodes(None);
                    self.call(Request::Resume(node_id(at)), Purpose::Resume(at));
                    return Some(format!("node{at} is drained"));
                }
                state => return Some(format!("node{at} is {state:?}")),
            }
        }
        if let Some((_, left)) = undone {
            return Some(left);
        }
        if let Some(left) = self.wind_up_schedule() {
            return Some(left);
        }
        let (_, term) = self.leader().expect("it led a moment ago");
        // The service comes first in the list, and must see the others out. But it never yields, so
        // where it and a job's own master leave that job's tasks no room, it is ended first.
        let lacks_room = |job: &Job| {
            let report = job.known.id.and_then(|id| term.core.application(id));
            self.now > self.storm.calm_at + RECOVERY / 2
                && report.is_some_and(|it| it.diagnostics.contains("too little free memory"))
        };
        let unfinished =
            || self.jobs.iter().enumerate().filter(|(_, it)| it.known.outcome.is_none());
        let is_held = |job: &Job| job.after.iter().any(|at| self.jobs[*at].known.outcome.is_none());
        let awaited = unfinished()
            .rfind(|(_, job)| !lacks_room(job) && !is_held(job))
            .or(unfinished().next());
        if let Some((at, _)) = awaited {
            let (job, id) = (&self.jobs[at], self.jobs[at].known.id.unwrap_or_default());
            let running = self.machines.iter().flat_map(|it| it.running()).map(|it| &it.kept);
            let own = running.filter(|it| it.allocation().container.application() == id);
            let own: Vec<_> = own.collect();
            let replicas =
                own.iter().filter_map(|it| Some((it.task()?.key.index, it.allocation().container)));
            let names: BTreeSet<_> =
                term.core.names().iter().map(|it| (it.index, it.container)).collect();
            let is_published = names == replicas.collect();
            let mut tasks: Vec<_> = own.iter().map(|it| it.task().map(|it| it.key.index)).collect();
            tasks.sort();
            let report = term.core.application(id).unwrap_or_default();
            let left = format!(
                "{id} is {}, runs {tasks:?}, and has {} names: {}",
                report.state,
                names.len(),
                report.diagnostics
            );
            let whole = [None].into_iter().chain((0..job.tasks).map(Some));
            if job.kind == Kind::Service && whole.eq(tasks) && is_published {
                self.kill_job(at);
            }
            return Some(left);
        }
        let queues = term.core.queues();
        let booked =
            nodes.iter().map(|it| &it.allocated).chain(queues.iter().map(|it| &it.reserved));
        if !term.core.is_idle() || booked.into_iter().any(|it| *it != Resources::default()) {
            return Some(
                "the ResourceManager still has an application or room on its books".into(),
            );
        }
        let scheduled = self.scheduled.iter().flat_map(|it| it.ids());
        let submitted: BTreeSet<_> =
            self.jobs.iter().filter_map(|job| job.known.id).chain(scheduled).collect();
        match term.core.listed() {
            Some(listed) if listed.iter().eq(&submitted) => {}
            listed => return Some(format!("the list of all applications is {listed:?}")),
        }
        self.totals.archived = term.core.archived() as u64;
        let kept = self.machines.iter().flat_map(|it| it.keeper.keys()).next();
        kept.map(|id| format!("a keeper still has {id}")).or_else(|| self.machine_left())
    }
}

//! One live application: its record, and the states that it and its attempts pass through.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ryarn_common::{AppSpec, AppState, AttemptId, ContainerId, NodeId, Resources, Time};

use super::ended::EndedContainers;
use crate::core::context::Context;
use crate::records::{AppRecord, ServiceName, Write};

pub(crate) struct App {
    pub(super) record: AppRecord,
    pub(super) spec: Arc<AppSpec>,
    pub(super) kind: Kind,
    pub(super) supervision: Supervision,
    pub(super) phase: Phase,
    /// The present attempt's container, once it is known.
    pub(super) master: Option<ContainerId>,
    pub(super) containers: BTreeSet<ContainerId>,
    pub(super) containers_by_node: BTreeMap<NodeId, u32>,
    pub(super) allocated: Resources,
    /// The part of that which is not reserved.
    pub(super) lent: Resources,
    pub(super) ended_containers: EndedContainers,
    /// The containers of earlier epochs that are accounted for. This epoch's always are.
    pub(super) recovered: BTreeSet<ContainerId>,
    /// The nodes that failed to start a master, once for each time.
    pub(super) faulty_nodes: Vec<NodeId>,
    /// Why the attempt before this one ended.
    pub(super) last_failure: String,
    /// When the application was last granted something, or else submitted.
    pub(super) served_at: Time,
    /// When the application's wait was last explained, and the codes of the reasons, if it had any.
    pub(super) last_explained: (Time, Option<String>),
    /// The record holds what the application had consumed by this time.
    pub(super) counted_until: Time,
    pub(super) master_granted_at: Time,
    /// How many masters in a row have ended soon after their grant.
    pub(super) brief_attempts: u32,
}

pub(super) enum Kind {
    Job,
    Service(ServiceName),
}

/// Who starts an application's master, and how often.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Supervision {
    /// The submitter runs the master, once.
    Unmanaged,
    /// The cluster starts masters until this many have failed.
    Limited(u32),
    /// The cluster starts masters without end, and pauses when they keep failing.
    Endless,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Phase {
    /// The submission is being stored, and nobody can see the application yet.
    Submitting,
    Active(Attempt),
    /// The outcome is being stored, and nobody can see it yet.
    Ending,
    /// The application waits only for its containers to go.
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Attempt {
    /// The attempt may not start yet. Its number is being stored, so that no number is used twice,
    /// or it waits for a pause or for other applications.
    Storing,
    /// The master waits for room.
    Waiting,
    /// The master's container is starting or, after a restart, has yet to be reported.
    Launching,
    Registered,
    /// The master was silent for too long, and its container is being stopped.
    Expired,
}

impl App {
    pub(super) fn new(cx: &Context, record: AppRecord, spec: Arc<AppSpec>, phase: Phase) -> Self {
        let kind = match spec.service.clone() {
            Some(name) => Kind::Service(ServiceName { name, user: record.user.clone() }),
            None => Kind::Job,
        };
        let supervision = match (&kind, spec.max_attempts) {
            _ if record.unmanaged => Supervision::Unmanaged,
            (_, Some(attempts)) => Supervision::Limited(attempts),
            (Kind::Job, None) => Supervision::Limited(cx.config.max_attempts),
            (Kind::Service(_), None) => Supervision::Endless,
        };
        Self {
            served_at: record.submitted_at,
            counted_until: cx.now,
            containers_by_node: record.nodes.iter().map(|node| (node.clone(), 0)).collect(),
            record,
            spec,
            kind,
            supervision,
            phase,
            last_explained: Default::default(),
            master: None,
            containers: BTreeSet::new(),
            allocated: Resources::default(),
            lent: Resources::default(),
            ended_containers: EndedContainers::default(),
            recovered: BTreeSet::new(),
            faulty_nodes: Vec::new(),
            last_failure: String::new(),
            master_granted_at: Time::default(),
            brief_attempts: 0,
        }
    }

    pub(crate) fn record(&self) -> &AppRecord {
        &self.record
    }

    pub(crate) fn spec(&self) -> &AppSpec {
        &self.spec
    }

    pub(crate) fn shared_spec(&self) -> Arc<AppSpec> {
        self.spec.clone()
    }

    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    pub(crate) fn supervision(&self) -> Supervision {
        self.supervision
    }

    pub(crate) fn master(&self) -> Option<ContainerId> {
        self.master
    }

    pub(crate) fn containers(&self) -> &BTreeSet<ContainerId> {
        &self.containers
    }

    /// The limits of its containers, added up.
    pub(crate) fn allocated(&self) -> &Resources {
        &self.allocated
    }

    /// The containers that have ended, the oldest first.
    pub(crate) fn ended(&self) -> &EndedContainers {
        &self.ended_containers
    }

    pub(crate) fn service(&self) -> Option<&ServiceName> {
        match &self.kind {
            Kind::Service(name) => Some(name),
            Kind::Job => None,
        }
    }

    pub(crate) fn attempt_id(&self) -> AttemptId {
        AttemptId { application: self.record.id, number: self.record.attempt }
    }

    /// The state of the present attempt, if the application is active.
    pub(crate) fn attempt(&self) -> Option<Attempt> {
        match self.phase {
            Phase::Active(attempt) => Some(attempt),
            Phase::Submitting | Phase::Ending | Phase::Ended => None,
        }
    }

    /// Whether the present attempt's master has been started, and is not given up.
    pub(crate) fn expects_master(&self) -> bool {
        match self.attempt() {
            Some(Attempt::Launching | Attempt::Registered) => true,
            Some(Attempt::Storing | Attempt::Waiting | Attempt::Expired) | None => false,
        }
    }

    /// Whether it was the master that ended the application.
    pub(crate) fn has_unregistered(&self) -> bool {
        self.record.outcome.as_ref().is_some_and(|it| it.state == AppState::Finished)
    }

    pub(crate) fn containers_on(&self, node: &NodeId) -> u32 {
        self.containers_by_node.get(node).copied().unwrap_or(0)
    }

    pub(crate) fn has_used(&self, node: &NodeId) -> bool {
        self.containers_by_node.contains_key(node)
    }

    /// How long ago the application was last granted something, or else submitted.
    pub(crate) fn unserved_for(&self, cx: &Context) -> std::time::Duration {
        cx.now.since(self.served_at)
    }

    pub(super) fn store(&self, cx: &mut Context) {
        cx.write(Write::App(self.record.id, Some(Box::new(self.record.clone()))));
    }

    /// Brings the record's consumption up to date. Call this before `allocated` or `lent` changes.
    pub(super) fn count_consumption(&mut self, now: Time) {
        self.record.consumed.add(&self.allocated, now.since(self.counted_until));
        self.record.saved.add(&self.lent, now.since(self.counted_until));
        self.record.gpu_seconds += self.uncounted_gpu_seconds(now);
        self.counted_until = now;
    }

    pub(super) fn uncounted_gpu_seconds(&self, now: Time) -> f64 {
        self.allocated.milli_gpus() as f64 / 1000.0 * now.since(self.counted_until).as_secs_f64()
    }
}

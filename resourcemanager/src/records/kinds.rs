//! Each kind of record on its way to the store, and back from it at a start.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use ryarn_common::token::Key;
use ryarn_common::{AppSpec, ApplicationId, ContainerReport, Digest, NodeId, Time};
use ryarn_scheduler::cell::RecentUse;

use super::keys::{ended_key, live_key};
use super::{
    AppRecord, CLUSTER, CLUSTER_COPY, ClusterRecord, DelegationRecord, ENDED, HISTORY, JobName,
    KeyDigest, LIVE, MachineRecord, NetworkRecord, NodeRecord, PartitionsRecord, Pieces,
    ProgressRecord, PublishedName, RerunRecord, Revocations, ScheduleName, ScheduleRecord,
    SecretRecord, ServiceName, ServiceRecord, SizesRecord, SpentLink, StagedRecord, TaskPage,
    TaskVerdicts, UploadRightsRecord, VolumeRecord, archived_key, containers_key, decode,
    description_key, encode, first_tasks_key, verdicts_key,
};
use crate::clock::ClockRecord;

/// One change to the store. `None` deletes.
#[derive(Clone, Debug)]
pub(crate) enum Write {
    Cluster(ClusterRecord),
    App(ApplicationId, Option<Box<AppRecord>>),
    /// The application as it was submitted, in case its record is damaged before it ends.
    Origin(ApplicationId, Option<Box<AppRecord>>),
    Archived(ApplicationId, Option<Box<AppRecord>>),
    /// The idempotency key of an application that has ended.
    Key(KeyDigest, Option<ApplicationId>),
    Spec(ApplicationId, Option<Arc<AppSpec>>),
    Checkpoint(ApplicationId, Option<Arc<str>>),
    Containers(ApplicationId, Option<Vec<ContainerReport>>),
    /// One of the [`Pieces`] of an application that has not been retired.
    Ended(ApplicationId, u64, Option<Vec<ContainerReport>>),
    Node(NodeId, Option<Box<NodeRecord>>),
    Partitions(Option<PartitionsRecord>),
    Service(ServiceName, Option<Box<ServiceRecord>>),
    Names(ApplicationId, Option<Vec<PublishedName>>),
    /// Named by the digest of its user and path, since a key must be plain.
    Staged(Digest, Option<Box<StagedRecord>>),
    /// Named by the digest of its user and of the digit that its uploads begin with.
    UploadRights(Digest, Box<UploadRightsRecord>),
    /// Named by the digest of its user and name.
    Secret(Digest, Option<Box<SecretRecord>>),
    /// Named by the digest of its id.
    Volume(Digest, Option<Box<VolumeRecord>>),
    Network(NetworkRecord),
    Delegation(String, Option<Box<DelegationRecord>>),
    /// The description of an ended application whose tokens have yet to be cancelled.
    EndedHolder(ApplicationId, Option<Arc<AppSpec>>),
    Machine(String, Option<Box<MachineRecord>>),
    /// The applications that one is to run after, and that have yet to succeed.
    Awaited(ApplicationId, Option<BTreeSet<ApplicationId>>),
    /// What the containers that a live application's list has dropped say of its tasks.
    Verdicts(ApplicationId, Option<TaskVerdicts>),
    /// The same, beside [`Self::Containers`].
    RetiredVerdicts(ApplicationId, Option<TaskVerdicts>),
    /// The first page of a large application's tasks, beside [`Self::Containers`].
    FirstTasks(ApplicationId, Option<Box<TaskPage>>),
    /// Named by the digest of its nonce.
    SpentLink(Digest, Option<SpentLink>),
    Rerun(ApplicationId, Option<Box<RerunRecord>>),
    /// The description of a job that has ended.
    Description(ApplicationId, Option<Arc<AppSpec>>),
    Schedule(ScheduleName, Option<Box<ScheduleRecord>>),
    Progress(ScheduleName, Option<Box<ProgressRecord>>),
    RecentUse(RecentUse),
    Sizes(JobName, Option<Box<SizesRecord>>),
}

impl Write {
    pub(crate) fn encode(&self) -> (String, Option<Vec<u8>>) {
        match self {
            Self::Cluster(it) => (CLUSTER.into(), Some(encode(it))),
            Self::App(id, it) => (live_key("app", id), it.as_ref().map(encode)),
            Self::Origin(id, it) => (live_key("origin", id), it.as_ref().map(encode)),
            Self::Archived(id, it) => (archived_key(*id), it.as_ref().map(encode)),
            Self::Key(digest, it) => (digest.key(), it.as_ref().map(encode)),
            Self::Spec(id, it) => (live_key("spec", id), it.as_ref().map(encode)),
            Self::Checkpoint(id, it) => (live_key("checkpoint", id), it.as_ref().map(encode)),
            Self::Containers(id, it) => (containers_key(*id), it.as_ref().map(encode)),
            Self::Ended(id, first, it) => (ended_key(*id, *first), it.as_ref().map(encode)),
            Self::Service(ServiceName { name, user }, it) => {
                // A user's name can hold anything, and a key cannot.
                let name = format!("{name}.{}", Digest::of(user.as_bytes()));
                (live_key("service", name), it.as_ref().map(encode))
            }
            Self::Names(id, it) => (live_key("names", id), it.as_ref().map(encode)),
            Self::Staged(name, it) => (live_key("staged", name), it.as_ref().map(encode)),
            Self::UploadRights(name, it) => (live_key("shown", name), Some(encode(it))),
            Self::Secret(name, it) => (live_key("secret", name), it.as_ref().map(encode)),
            Self::Volume(name, it) => (live_key("volume", name), it.as_ref().map(encode)),
            Self::Delegation(id, it) => (live_key("delegation", id), it.as_ref().map(encode)),
            Self::EndedHolder(id, it) => (live_key("holder", id), it.as_ref().map(encode)),
            Self::Machine(name, it) => (live_key("machine", name), it.as_ref().map(encode)),
            Self::Awaited(id, it) => (live_key("after", id), it.as_ref().map(encode)),
            Self::Verdicts(id, it) => (live_key("verdicts", id), it.as_ref().map(encode)),
            Self::RetiredVerdicts(id, it) => (verdicts_key(*id), it.as_ref().map(encode)),
            Self::FirstTasks(id, it) => (first_tasks_key(*id), it.as_ref().map(encode)),
            Self::SpentLink(name, it) => (live_key("link", name), it.as_ref().map(encode)),
            Self::Rerun(id, it) => (live_key("rerun", id), it.as_ref().map(encode)),
            Self::Description(id, it) => (description_key(*id), it.as_ref().map(encode)),
            Self::Schedule(name, it) => {
                (live_key("schedule", name.digest()), it.as_ref().map(encode))
            }
            Self::Progress(name, it) => {
                (live_key("progress", name.digest()), it.as_ref().map(encode))
            }
            Self::Sizes(job, it) => (live_key("sizes", job.digest()), it.as_ref().map(encode)),
            Self::RecentUse(it) => (live_key("use", "all"), Some(encode(it))),
            Self::Network(it) => (live_key("network", "all"), Some(encode(it))),
            Self::Partitions(it) => (live_key("partitions", "all"), it.as_ref().map(encode)),
            Self::Node(id, it) => (live_key("node", id), it.as_ref().map(encode)),
        }
    }
}

/// What a start reads.
#[derive(Debug, Default)]
pub(crate) struct Stored {
    pub(crate) cluster: Option<ClusterRecord>,
    pub(crate) apps: Vec<AppRecord>,
    pub(crate) origins: BTreeMap<ApplicationId, AppRecord>,
    pub(crate) specs: BTreeMap<ApplicationId, AppSpec>,
    pub(crate) checkpoints: BTreeMap<ApplicationId, String>,
    pub(crate) nodes: Vec<NodeRecord>,
    pub(crate) partitions: PartitionsRecord,
    pub(crate) services: Vec<ServiceRecord>,
    pub(crate) names: BTreeMap<ApplicationId, Vec<PublishedName>>,
    pub(crate) staged: Vec<StagedRecord>,
    pub(crate) ended: BTreeMap<ApplicationId, Pieces>,
    /// Those of `ended`, at least, whose containers are in the history already.
    pub(crate) retired: BTreeSet<ApplicationId>,
    pub(crate) upload_rights: Vec<UploadRightsRecord>,
    pub(crate) secrets: Vec<SecretRecord>,
    pub(crate) volumes: Vec<VolumeRecord>,
    pub(crate) network: NetworkRecord,
    pub(crate) delegations: Vec<DelegationRecord>,
    pub(crate) ended_holders: BTreeMap<ApplicationId, AppSpec>,
    pub(crate) machines: Vec<MachineRecord>,
    pub(crate) awaited: BTreeMap<ApplicationId, BTreeSet<ApplicationId>>,
    pub(crate) verdicts: BTreeMap<ApplicationId, TaskVerdicts>,
    pub(crate) spent_links: Vec<SpentLink>,
    pub(crate) reruns: Vec<RerunRecord>,
    pub(crate) schedules: Vec<ScheduleRecord>,
    pub(crate) progress: Vec<ProgressRecord>,
    pub(crate) recent_use: Option<RecentUse>,
    pub(crate) sizes: Vec<SizesRecord>,
}

impl Stored {
    /// Takes in a record, unless it is one that is read on demand.
    pub(crate) fn add(&mut self, key: &str, bytes: &[u8]) -> Result<()> {
        let kind_and_name = match key.split('/').collect::<Vec<_>>()[..] {
            [CLUSTER | CLUSTER_COPY] => (CLUSTER, ""),
            [LIVE, kind, .., name] | [kind @ ENDED, _, name] => (kind, name),
            [HISTORY, "containers", _, name] => (HISTORY, name),
            _ => return Ok(()),
        };
        match kind_and_name {
            (CLUSTER, _) => self.cluster = Some(decode(bytes)?),
            ("app", _) => self.apps.push(decode(bytes)?),
            ("origin", id) => _ = self.origins.insert(id.parse()?, decode(bytes)?),
            ("spec", id) => _ = self.specs.insert(id.parse()?, decode(bytes)?),
            ("checkpoint", id) => _ = self.checkpoints.insert(id.parse()?, decode(bytes)?),
            ("service", _) => self.services.push(decode(bytes)?),
            ("names", id) => _ = self.names.insert(id.parse()?, decode(bytes)?),
            ("staged", _) => self.staged.push(decode(bytes)?),
            ("shown", _) => self.upload_rights.push(decode(bytes)?),
            ("secret", _) => self.secrets.push(decode(bytes)?),
            ("volume", _) => self.volumes.push(decode(bytes)?),
            ("delegation", _) => self.delegations.push(decode(bytes)?),
            ("holder", id) => _ = self.ended_holders.insert(id.parse()?, decode(bytes)?),
            ("machine", _) => self.machines.push(decode(bytes)?),
            ("after", id) => _ = self.awaited.insert(id.parse()?, decode(bytes)?),
            ("verdicts", id) => _ = self.verdicts.insert(id.parse()?, decode(bytes)?),
            ("link", _) => self.spent_links.push(decode(bytes)?),
            ("rerun", _) => self.reruns.push(decode(bytes)?),
            ("schedule", _) => self.schedules.push(decode(bytes)?),
            ("progress", _) => self.progress.push(decode(bytes)?),
            ("sizes", _) => self.sizes.push(decode(bytes)?),
            ("use", _) => self.recent_use = Some(decode(bytes)?),
            ("network", _) => self.network = decode(bytes)?,
            (ENDED, name) => {
                let (id, first) = name.split_once('.').unwrap_or_default();
                let (first, piece) = (first.parse()?, decode(bytes)?);
                self.ended.entry(id.parse()?).or_default().insert(first, piece);
            }
            (HISTORY, id) => _ = self.retired.insert(id.parse()?),
            ("partitions", _) => self.partitions = decode(bytes)?,
            ("node", _) => self.nodes.push(decode(bytes)?),
            _ => {
                decode::<serde::de::IgnoredAny>(bytes).and_then(|_| bail!("its kind is unknown"))?
            }
        }
        Ok(())
    }

    /// The uploads that are in use, each with a name for people.
    pub(crate) fn needed_files(&self) -> impl Iterator<Item = (Digest, String)> {
        let specs = self.specs.values().chain(self.services.iter().map(|it| &*it.spec));
        let specs = specs.chain(self.schedules.iter().map(|it| &it.schedule.job));
        let kept = self.services.iter().flat_map(|service| {
            service
                .uploads
                .iter()
                .map(|it| (*it, format!("a file of service {}", service.name.name)))
        });
        let kept = kept.chain(self.staged.iter().filter_map(StagedRecord::upload));
        specs.flat_map(AppSpec::files).map(|file| (file.digest, file.name.clone())).chain(kept)
    }

    /// The record that begins the next epoch.
    pub(crate) fn next_epoch(&self, now: Time, first_key: Key) -> ClusterRecord {
        match &self.cluster {
            Some(last) => ClusterRecord {
                epoch: last.epoch + 1,
                timestamp: now.millis().max(last.timestamp + 1),
                ..last.clone()
            },
            None => ClusterRecord {
                epoch: 1,
                timestamp: now.millis(),
                key: first_key,
                founded: now.millis(),
                authorities: Vec::new(),
                revoked: Revocations::default(),
                clock: ClockRecord::default(),
            },
        }
    }
}

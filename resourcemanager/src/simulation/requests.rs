//! The simulated admin's requests, and what each is to the core.

use std::time::Duration;

use ryarn_common::protocol::{Letter, NodeChange};
use ryarn_common::token::{LONG_LIFETIME, Secret};
use ryarn_common::{
    AppSpec, ApplicationId, Digest, NodeId, PartitionChange, Schedule, ServiceReport, Time, Volume,
    VolumeQuery,
};
use ryarn_config::{AccessConfig, SchedulerConfig, SystemGroups};
use ryarn_net::tls::Authority;

use super::{Manager, admin, excluding, standing};
use crate::core::requests::{
    AddSchedule, Administer, CancelDelegation, CheckAsks, ClaimVolumes, DestroyService,
    GrantDelegation, JoinNetwork, Kill, LookUpStaged, Move, NewApplication, PauseSchedule,
    PutSecret, RecordUpload, RemoveSchedule, RemoveSecret, RemoveVolumes, RenewDelegation,
    ResumeSchedule, SendMessage, SetDeadline, SetPriority, SpendLink, Stage, StartService, Submit,
    SubmitAs, TakeForgotten, UseUploads,
};
use crate::core::{Addition, AdminChange, CallId, Input, StagingChange};
use crate::records::{
    DelegationRecord, Holder, KeyDigest, ScheduleName, Sealed, ServiceName, SpentLink, StagedPath,
};

/// What an admin can ask for.
#[derive(Clone, Debug)]
pub enum Request {
    Submit {
        idempotency_key: String,
        spec: Box<AppSpec>,
    },
    /// The two steps in which Hadoop's clients submit.
    NewApplication,
    SubmitAs(ApplicationId, Box<AppSpec>),
    /// Tries a spec's expected asks on a running application, or else on a trial one.
    CheckAsks(Option<ApplicationId>, Box<AppSpec>),
    StartService(String),
    DestroyService(String),
    /// Each names an upload by its content.
    RecordUpload(String),
    UseUpload(String),
    TakeForgotten,
    Kill(ApplicationId),
    Move(ApplicationId, String),
    SetPriority(ApplicationId, i32),
    /// Gives an application this much more time.
    SetDeadline(ApplicationId, Duration),
    SetQueues(Box<SchedulerConfig>),
    SetAcls(Box<AccessConfig>),
    /// Makes these the admin's groups.
    SetGroups(Vec<String>),
    /// Puts an exclude list in force, and gives the nodes in it this long to drain.
    Exclude(Vec<NodeId>, Option<Duration>),
    /// Revokes this user's tokens.
    Revoke(String),
    /// Stores the key that is to follow the one with this id.
    AddKey(u32),
    /// Makes that key sign.
    UseKey(u32),
    RetireKeys,
    ChangeNode(NodeId, NodeChange),
    ChangePartitions(PartitionChange),
    Drain(NodeId, Duration),
    Resume(NodeId),
    Send(ApplicationId, Letter),
    /// Stages a file at this path, or replaces the one that is there.
    Stage(String),
    LookUpStaged(String),
    PutSecret(String),
    /// It is renewed by the admin, and lasts for ever.
    GrantDelegation(String),
    RenewDelegation(String),
    CancelDelegation(String),
    RemoveSecret(String),
    /// Uses the link with this nonce, which never expires.
    SpendLink(String),
    /// As this node would for one of the service's containers: a volume's name, and its id.
    ClaimVolume(NodeId, String, String),
    RemoveVolume(String),
    JoinNetwork(NodeId),
    AddSchedule(Box<Schedule>),
    PauseSchedule(String),
    ResumeSchedule(String),
    RemoveSchedule(String),
}

fn staged_path(path: &str) -> StagedPath {
    StagedPath::new(path).expect("the simulation's paths are plain")
}

fn service_name(name: String) -> ServiceName {
    ServiceName { name, user: admin().user }
}

impl Manager {
    pub fn on_request(&mut self, now: Time, call: u64, request: Request) {
        let admin_change = |change| Administer { change }.into();
        let schedule = |name: String| ScheduleName::new(&admin().user, &name);
        let request = match request {
            Request::Submit { idempotency_key, spec } => {
                let key = KeyDigest::of(&admin().user, &idempotency_key).key();
                if let Some(id) = self.ended_keys.get(&key) {
                    return self.repeats.push((call, *id));
                }
                Submit { idempotency_key, spec }.into()
            }
            Request::Stage(path) => {
                let digest = Digest::of(path.as_bytes());
                let change =
                    StagingChange::Write { digest, length: 1, permission: 0o644, overwrite: true };
                Stage { path: staged_path(&path), change }.into()
            }
            Request::LookUpStaged(path) => LookUpStaged { path: staged_path(&path) }.into(),
            Request::PutSecret(name) => PutSecret { value: Sealed(name.clone()), name }.into(),
            Request::GrantDelegation(id) => {
                let record = Box::new(DelegationRecord {
                    id,
                    owner: admin().user,
                    renewer: admin().user,
                    renew_interval: LONG_LIFETIME,
                    lifetime: LONG_LIFETIME,
                    ..Default::default()
                });
                GrantDelegation { record }.into()
            }
            Request::RenewDelegation(id) => RenewDelegation { id }.into(),
            Request::CancelDelegation(id) => CancelDelegation { id }.into(),
            Request::SpendLink(nonce) => {
                let expires = now + LONG_LIFETIME;
                SpendLink { link: SpentLink { nonce, user: admin().user, expires } }.into()
            }
            Request::RemoveSecret(name) => RemoveSecret { name }.into(),
            Request::ClaimVolume(node, name, id) => self.claim(node, name, id).into(),
            Request::RemoveVolume(name) => {
                let service = self.service().map(|it| it.name).unwrap_or_default();
                let query = VolumeQuery { service, name: Some(name), ..VolumeQuery::default() };
                RemoveVolumes { query }.into()
            }
            Request::JoinNetwork(node) => JoinNetwork { node, container: None }.into(),
            Request::AddSchedule(it) => {
                let addition =
                    Addition::new(*it, true, None).expect("the simulation's schedules are valid");
                AddSchedule { addition: Box::new(addition), standing: standing() }.into()
            }
            Request::PauseSchedule(name) => PauseSchedule { name: schedule(name) }.into(),
            Request::ResumeSchedule(name) => {
                ResumeSchedule { name: schedule(name), standing: standing() }.into()
            }
            Request::RemoveSchedule(name) => RemoveSchedule { name: schedule(name) }.into(),
            Request::Send(id, letter) => SendMessage { id, letter }.into(),
            Request::Kill(id) | Request::SubmitAs(id, _) if self.is_archived(id) => {
                return self.repeats.push((call, id));
            }
            Request::NewApplication => NewApplication {}.into(),
            Request::SubmitAs(id, spec) => SubmitAs { id, spec }.into(),
            Request::CheckAsks(running, spec) => CheckAsks { running, spec }.into(),
            Request::StartService(name) => StartService { name: service_name(name) }.into(),
            Request::DestroyService(name) => DestroyService { name: service_name(name) }.into(),
            Request::RecordUpload(it) => RecordUpload { digest: Digest::of(it.as_bytes()) }.into(),
            Request::UseUpload(it) => {
                UseUploads { digests: [Digest::of(it.as_bytes())].into() }.into()
            }
            Request::TakeForgotten => TakeForgotten {}.into(),
            Request::Kill(id) => Kill { id }.into(),
            Request::Move(id, queue) => Move { id, queue }.into(),
            Request::SetPriority(id, number) => SetPriority { id, number }.into(),
            Request::SetDeadline(id, left) => SetDeadline { id, deadline: now + left }.into(),
            Request::SetQueues(queues) => admin_change(AdminChange::SetQueues(queues)),
            Request::SetAcls(acls) => admin_change(AdminChange::SetAcls(acls)),
            Request::SetGroups(groups) => admin_change(AdminChange::SetGroups(
                [(admin().user, groups)].into(),
                SystemGroups::None,
            )),
            Request::Exclude(nodes, timeout) => admin_change(AdminChange::SetNodeLists {
                lists: excluding(&nodes),
                pools: self.pools.clone(),
                graceful: timeout.is_some(),
                timeout,
            }),
            Request::Revoke(user) => admin_change(AdminChange::Revoke(Holder::User(user))),
            Request::AddKey(after) => {
                // The simulated cluster has no TLS, so the core drops this unseeded authority.
                let authority = Authority::generate(after + 1).expect("there is randomness");
                let secret = Secret::new(format!("the key after {after}"));
                admin_change(AdminChange::AddKey(after, secret, authority))
            }
            Request::UseKey(after) => admin_change(AdminChange::UseKey(after)),
            Request::RetireKeys => admin_change(AdminChange::RetireKeys),
            Request::ChangeNode(node, change) => {
                admin_change(AdminChange::ChangeNode(node.to_string(), change))
            }
            Request::ChangePartitions(change) => {
                admin_change(AdminChange::ChangePartitions(change))
            }
            Request::Drain(node, timeout) => {
                admin_change(AdminChange::Drain(node.to_string(), Some(timeout)))
            }
            Request::Resume(node) => admin_change(AdminChange::Resume(node.to_string())),
        };
        self.core.handle(now, Input::Request { call: CallId(call), caller: admin(), request });
    }

    fn service(&self) -> Option<ServiceReport> {
        self.view().services().pop()
    }

    fn claim(&self, node: NodeId, name: String, id: String) -> ClaimVolumes {
        let ServiceReport { name: service, application, .. } = self.service().unwrap_or_default();
        let container = self.view().container_on(application, &node).unwrap_or_default();
        let volume = Volume {
            id,
            name,
            service,
            user: admin().user,
            node: node.clone(),
            ..Volume::default()
        };
        ClaimVolumes { node, container, volumes: vec![volume] }
    }
}

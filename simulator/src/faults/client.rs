//! The cluster's user and admin, who repeats each request until it is acknowledged.

use std::fmt;

use ryarn_common::ApplicationId;
use ryarn_resourcemanager::simulation::Request;

use super::job::{Kind, SERVICE};
use super::network::Host;
use super::{Event, ManagerEvent, Millis, World};

pub(super) struct ClientCall {
    pub(super) request: Request,
    pub(super) is_done: bool,
    pub(super) purpose: Purpose,
}

/// What an acknowledgement promises, of which job or machine.
#[derive(Clone, Debug)]
pub(super) enum Purpose {
    /// The id that a job is then submitted with.
    NewId(usize),
    Submit(usize),
    Kill(usize),
    Destroy(usize),
    Send(usize, u64),
    Label(usize, String),
    /// A partition for one machine, which is removed no sooner than this.
    SetAside(usize, Millis),
    Drain(usize),
    Resume(usize),
    Stage(String),
    Upload(String),
    Secret(String),
    Delegation(String),
    Link(String),
    /// The id of a volume that is never removed.
    Volume(String),
    /// Of a user, when the key that signed had at least this id.
    Revoke(String, u32),
    /// The second step of the roll of the key with this id.
    UseKey(u32),
    AddKey(u32),
    Schedule,
    /// A change that a late copy of another may undo.
    Adjust(&'static str),
}

impl Purpose {
    /// Whether a refusal ends the call. A roll is refused while too many earlier keys are in use,
    /// and a resumption while the node is excluded.
    pub(super) fn may_be_refused(&self) -> bool {
        matches!(
            self,
            Self::Adjust(_)
                | Self::AddKey(_)
                | Self::UseKey(_)
                | Self::Resume(_)
                | Self::Volume(_)
                | Self::Link(_)
        )
    }
}

impl fmt::Display for ClientCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.purpose {
            Purpose::Submit(job) => write!(f, "the submission of job {job}"),
            Purpose::NewId(job) => write!(f, "the request for an id for job {job}"),
            Purpose::Destroy(job) => write!(f, "the destruction of job {job}'s service"),
            Purpose::Upload(content) => write!(f, "the record of {content}"),
            Purpose::Secret(name) => write!(f, "the storing of the secret {name}"),
            Purpose::Delegation(id) => write!(f, "the grant of the delegation token {id}"),
            Purpose::Link(nonce) => write!(f, "the use of the link {nonce}"),
            Purpose::Volume(id) => write!(f, "the claim of the volume {id}"),
            Purpose::Revoke(user, _) => write!(f, "the revocation of {user}"),
            Purpose::Kill(job) => write!(f, "the kill of job {job}"),
            Purpose::Send(job, number) => write!(f, "message {number} to job {job}"),
            Purpose::Label(at, label) => write!(f, "the label {label} for node{at}"),
            Purpose::SetAside(at, _) => write!(f, "the partition for node{at}"),
            Purpose::Stage(path) => write!(f, "the staging of {path}"),
            Purpose::AddKey(after) => write!(f, "the addition of the key after {after}"),
            Purpose::UseKey(after) => write!(f, "the use of the key after {after}"),
            Purpose::Schedule => write!(f, "the addition of the schedule"),
            Purpose::Adjust(what) => write!(f, "the change of {what}"),
            Purpose::Drain(at) => write!(f, "the drain of node{at}"),
            Purpose::Resume(at) => write!(f, "the resumption of node{at}"),
        }
    }
}

impl World {
    pub(super) fn call(&mut self, request: Request, purpose: Purpose) {
        self.call_after(0, request, purpose);
    }

    /// The call is repeated until it is acknowledged.
    pub(super) fn call_after(&mut self, delay: Millis, request: Request, purpose: Purpose) {
        self.client_calls.push(ClientCall { request, is_done: false, purpose });
        self.after(delay, Event::TryCall(self.client_calls.len() - 1));
    }

    pub(super) fn kill_job(&mut self, at: usize) {
        if let Some(id) = self.jobs[at].known.id {
            self.jobs[at].may_be_killed = true;
            if self.jobs[at].kind == Kind::Service && self.random.bool() {
                let request = Request::DestroyService(SERVICE.into());
                return self.call(request, Purpose::Destroy(at));
            }
            self.call(Request::Kill(id), Purpose::Kill(at));
        }
    }

    pub(super) fn try_call(&mut self, client_call: usize) {
        if let Purpose::Send(job, _) = self.client_calls[client_call].purpose {
            self.client_calls[client_call].is_done |= self.jobs[job].known.outcome.is_some();
        }
        if !self.client_calls[client_call].is_done {
            if self.name_dependencies(client_call) {
                let at = self.random.usize(..self.managers.len());
                let call = Event::Manager(at, ManagerEvent::Call(client_call));
                self.post(Host::Client, Host::Manager(at), call);
            }
            self.within(100..=1500, Event::TryCall(client_call));
        }
    }

    /// Holds the cluster to its word from now on, even if the answer is lost on its way.
    pub(super) fn on_acknowledged(
        &mut self,
        client_call: usize,
        application: Option<ApplicationId>,
    ) {
        match self.client_calls[client_call].purpose.clone() {
            Purpose::Submit(job) => application.into_iter().for_each(|id| self.check_id(job, id)),
            Purpose::NewId(job) => {
                if let Some(id) = application.filter(|_| !self.jobs[job].known.has_id) {
                    self.jobs[job].known.has_id = true;
                    let request = Request::SubmitAs(id, self.jobs[job].spec.clone());
                    self.call(request, Purpose::Submit(job));
                }
            }
            Purpose::Destroy(job) => {
                let known = &mut self.jobs[job].known;
                (known.is_killed, known.is_destroyed) = (true, true);
            }
            Purpose::Upload(content) => _ = self.oracle.uploads.insert(content),
            Purpose::Secret(name) => _ = self.oracle.secrets.insert(name),
            Purpose::Delegation(id) => _ = self.oracle.delegations.insert(id),
            Purpose::Link(nonce) => _ = self.oracle.links.insert(nonce),
            Purpose::Volume(id) => _ = self.oracle.volumes.insert(id),
            Purpose::Revoke(user, key_id) => _ = self.oracle.revoked.insert(user, key_id),
            Purpose::Kill(job) => self.jobs[job].known.is_killed = true,
            Purpose::Send(job, number) => _ = self.jobs[job].known.answered.insert(number),
            Purpose::Label(at, label) => _ = self.oracle.labels.insert((at, label)),
            Purpose::Stage(path) => {
                self.totals.staged += u64::from(self.oracle.staged.insert(path))
            }
            Purpose::AddKey(after) => {
                self.call(Request::UseKey(after), Purpose::UseKey(after));
            }
            Purpose::SetAside(at, until) => _ = self.oracle.set_aside.insert(at, until),
            Purpose::UseKey(after) => self.oracle.key_id = self.oracle.key_id.max(after + 1),
            Purpose::Schedule => {
                self.scheduled.iter_mut().for_each(|it| it.is_promised = !it.has_gone_on)
            }
            // Late copies of these may undo each other, so no state is promised.
            Purpose::Drain(_) | Purpose::Resume(_) | Purpose::Adjust(_) => {}
        }
        self.check_acknowledged_changes();
    }
}

//! What users and admins ask of the cluster in the midst of the faults.

use std::time::Duration;

use ryarn_common::PartitionChange;
use ryarn_common::protocol::{Letter, NodeChange};
use ryarn_config::{Amount, Portion, QueueConfig};
use ryarn_resourcemanager::simulation::Request;

use super::client::Purpose;
use super::job::{Kind, SERVICE};
use super::{Event, Millis, World};
use crate::node_id;

#[derive(Clone, Copy, Debug)]
pub(super) enum Change {
    KillJob,
    Label,
    Drain,
    Message,
    Stage,
    AdjustJob,
    AddQueue,
    RollKeys,
    SetAside,
    Upload,
    Access,
    Revoke,
    Exclude,
    Secret,
    Volume,
    Delegation,
}

pub(super) const CHANGES: [Change; 16] = {
    use Change::*;
    [
        KillJob, Label, Drain, Message, Stage, AdjustJob, AddQueue, RollKeys, SetAside, Upload,
        Access, Revoke, Exclude, Secret, Volume, Delegation,
    ]
};

impl World {
    /// A change that is undone again lasts this long.
    pub(super) fn ask_for(&mut self, change: Change, machine: usize, lasts: Millis) {
        match change {
            Change::KillJob => {
                let job = self.random.usize(..self.jobs.len());
                self.kill_job(job);
            }
            Change::Label => {
                let (label, mut change) = (format!("l{}", self.now), NodeChange::default());
                change.set_labels.insert(label.clone(), String::new());
                let request = Request::ChangeNode(node_id(machine), change);
                self.call(request, Purpose::Label(machine, label));
            }
            Change::Message => {
                let job = &mut self.jobs[0];
                if let Some(id) = job.known.id.filter(|_| job.saves_by_itself && job.messages < 20)
                {
                    job.messages += 1;
                    let (number, text) = (job.messages, job.messages.to_string());
                    let letter = Letter { id: text.clone(), text, ..Letter::default() };
                    self.call(Request::Send(id, letter), Purpose::Send(0, number));
                }
            }
            Change::Stage => {
                let path = format!("/application_1_000{}/file{}", machine + 1, self.now);
                self.call(Request::Stage(path.clone()), Purpose::Stage(path));
            }
            Change::SetAside => self.set_aside(machine, lasts),
            Change::AdjustJob => self.adjust_job(Duration::from_millis(lasts)),
            Change::AddQueue => {
                // The file changes first, so that every later term has the queue too.
                let queues = &mut self.config.scheduler.root.children;
                let mut queue = QueueConfig::new(&format!("root.q{}", queues.len()));
                // The service needs the guarantee of the queue that it is in.
                queue.guarantee.value = Portion::all(Amount::Percent(0.0));
                queues.push(queue);
                let request = Request::SetQueues(self.config.scheduler.clone().into());
                self.call(request, Purpose::Adjust("the queues"));
            }
            Change::RollKeys => {
                if let Some(id) = self.leader().map(|(_, term)| term.core.key_id()) {
                    self.call(Request::AddKey(id), Purpose::AddKey(id));
                    let purpose = Purpose::Adjust("the earlier keys");
                    self.call_after(lasts, Request::RetireKeys, purpose);
                }
            }
            Change::Drain => {
                let request = Request::Drain(node_id(machine), Duration::from_millis(lasts / 2));
                self.call(request, Purpose::Drain(machine));
                self.call_after(lasts, Request::Resume(node_id(machine)), Purpose::Resume(machine));
            }
            Change::Upload => {
                let content = format!("upload {}", self.now);
                let request = Request::RecordUpload(content.clone());
                self.call(request, Purpose::Upload(content));
            }
            Change::Access => {
                let request = match self.random.bool() {
                    true => Request::SetAcls(self.config.access.clone().into()),
                    false => Request::SetGroups(vec![format!("g{}", self.now)]),
                };
                self.call(request, Purpose::Adjust("the access rules"));
            }
            Change::Revoke => {
                let user = format!("u{}", self.now);
                let purpose = Purpose::Revoke(user.clone(), self.oracle.key_id);
                self.call(Request::Revoke(user), purpose);
            }
            Change::Secret => {
                let name = format!("s{}", self.now);
                self.call(Request::PutSecret(name.clone()), Purpose::Secret(name));
                for request in
                    [Request::PutSecret("spare".into()), Request::RemoveSecret("spare".into())]
                {
                    self.call(request, Purpose::Adjust("a secret"));
                }
            }
            Change::Delegation => {
                let id = format!("d{}", self.now);
                self.call(Request::GrantDelegation(id.clone()), Purpose::Delegation(id));
                let nonce = format!("n{}", self.now);
                self.call(Request::SpendLink(nonce.clone()), Purpose::Link(nonce));
                let spare =
                    [Request::GrantDelegation, Request::RenewDelegation, Request::CancelDelegation];
                for request in spare.map(|it| it("spare".into())) {
                    self.call(request, Purpose::Adjust("a delegation token"));
                }
            }
            Change::Volume => self.claim_volumes(lasts),
            Change::Exclude => {
                say!(self, "node{machine} is in the exclude file, for {lasts} ms");
                self.excluded.push(node_id(machine));
                let timeout = self.random.bool().then(|| Duration::from_millis(lasts / 2));
                self.refresh_nodes(timeout);
                self.after(lasts, Event::Readmit(machine));
            }
        }
    }

    /// Every node claims the same volume at once, which only one may get. Another is removed again.
    fn claim_volumes(&mut self, lasts: Millis) {
        for machine in 0..self.machines.len() {
            let (node, id) = (node_id(machine), format!("{machine}.{}", self.now));
            let kept = Request::ClaimVolume(node.clone(), "data".into(), id.clone());
            self.call(kept, Purpose::Volume(id.clone()));
            let spare = Request::ClaimVolume(node.clone(), "spare".into(), id + ".spare");
            self.call(spare, Purpose::Adjust("a volume"));
            self.call(Request::JoinNetwork(node), Purpose::Adjust("the subnets"));
        }
        self.call_after(lasts, Request::RemoveVolume("spare".into()), Purpose::Adjust("a volume"));
    }

    /// The list is filled in when the call arrives, as a ResourceManager reads the file then.
    pub(super) fn refresh_nodes(&mut self, timeout: Option<Duration>) {
        let request = Request::Exclude(Vec::new(), timeout);
        self.call(request, Purpose::Adjust("the exclude list"));
    }

    pub(super) fn readmit(&mut self, machine: usize) {
        self.excluded.retain(|it| *it != node_id(machine));
        self.refresh_nodes(None);
    }

    /// What clients, nodes and the log store's sweeper ask in passing. Nobody waits for the answer.
    pub(super) fn passing_request(&mut self) -> Option<Request> {
        let job = &self.jobs[self.random.usize(..self.jobs.len())];
        Some(match self.random.u8(..6) {
            0 => Request::UseUpload(self.random.choice(&self.oracle.uploads)?.clone()),
            1 => Request::CheckAsks(job.known.id, job.spec.clone()),
            2 => Request::TakeForgotten,
            // The service runs or has been destroyed, so this must start no second application.
            // A submission that the store failed may have left a stopped service, which would start.
            3 if job.kind == Kind::Service
                && job.known.id.is_some()
                && (!job.may_be_killed || job.known.is_destroyed) =>
            {
                Request::StartService(SERVICE.into())
            }
            _ => Request::LookUpStaged(self.random.choice(&self.oracle.staged)?.clone()),
        })
    }

    /// Puts a machine in a partition of its own for a while, once in a run.
    fn set_aside(&mut self, machine: usize, lasts: Millis) {
        if self
            .client_calls
            .iter()
            .any(|it| matches!(it.purpose, Purpose::SetAside(at, _) if at == machine))
        {
            return;
        }
        let (name, mut change) = (format!("p{machine}"), PartitionChange::default());
        let added =
            if self.chance(70) { &mut change.add_shared } else { &mut change.add_exclusive };
        added.push(name.clone());
        change.assign.insert(node_id(machine).to_string(), name.clone());
        let purpose = Purpose::SetAside(machine, self.now + lasts);
        self.call(Request::ChangePartitions(change), purpose);
        self.remove_partition(lasts, name);
    }

    pub(super) fn remove_partition(&mut self, delay: Millis, name: String) {
        let mut change = PartitionChange::default();
        change.remove.push(name);
        self.call_after(
            delay,
            Request::ChangePartitions(change),
            Purpose::Adjust("the partitions"),
        );
    }

    fn adjust_job(&mut self, left: Duration) {
        let job = self.random.usize(..self.jobs.len());
        let Some(id) = self.jobs[job].known.id else { return };
        let (request, what) = match self.random.u8(..4) {
            0 => {
                self.jobs[job].may_be_killed = true;
                (Request::SetDeadline(id, left), "a deadline")
            }
            1 | 2 if self.jobs[job].kind != Kind::Service => {
                let queues = &self.config.scheduler.root.children;
                let queue = queues[self.random.usize(..queues.len())].path.clone();
                (Request::Move(id, queue), "a job's queue")
            }
            _ => (Request::SetPriority(id, self.random.i32(0..10)), "a priority"),
        };
        self.call(request, Purpose::Adjust(what));
    }
}

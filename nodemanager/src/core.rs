//! What a node knows of its containers and applications, with no I/O, clock or lock.
//!
//! Invariant: a container is started at most once, and never after it was stopped or its
//! application finished. Its exit is reported until the ResourceManager says that it has it.

mod resizes;
mod samples;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use ryarn_common::protocol::{
    Allocation, ContainerStatus, NodeApplication, NodeRegistered, NodeUpdate, Role, StartRequest,
    StopRequest,
};
use ryarn_common::{
    ApplicationId, AttemptId, ContainerId, ContainerState, Exit, ExitStatus, Growth, LaunchSpec,
    Ports, Reservation, Resized, Size, Time,
};

use self::samples::Samples;
use crate::cores::CoreBook;
use crate::figures::{Counts, Figures, sum};
use crate::gpus::{Gpu, GpuBook};
use crate::keeper::protocol::{Record, Request, Sample};
use crate::layout::Folder;
use crate::prepare::{Needs, Provisions};
use crate::sandbox::{Harvest, Sandbox};

/// Older ones are known by their logs, or else by asking the ResourceManager.
const REMEMBERED_FINISHES: usize = 10_000;

/// What the event loop is to do.
#[expect(clippy::large_enum_variant, reason = "a box would cost each container an allocation")]
pub(crate) enum Action {
    /// Make the container's sandbox, and then call [`Core::prepared`].
    Prepare(Arc<Sandbox>, Needs),
    /// Give up the preparation of a container that has ended.
    Cancel(ContainerId),
    Launch {
        sandbox: Arc<Sandbox>,
        spec: LaunchSpec,
        provisions: Provisions,
    },
    Keeper(Request),
    /// End a delivery with this exit, unless it is over within the grace.
    CutDelivery(ContainerId, Exit, Duration),
    /// The container has ended, so its output is whole.
    Collect(ContainerId),
    Release(Arc<Sandbox>),
    /// The application has finished here, and its last container has ended.
    Close {
        application: ApplicationId,
        has_run: bool,
    },
}

/// How soon the ResourceManager must hear of what has changed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    #[default]
    Never,
    /// Nothing waits for it, so it may wait a moment for company.
    Soon,
    Now,
}

enum State {
    /// Its sandbox is being made.
    Preparing(Box<LaunchSpec>),
    /// The keeper has been told to start it.
    Launching,
    Running {
        pid: u32,
        ports: Ports,
    },
    /// It has succeeded, and its outputs are on their way to the ResourceManager.
    Delivering,
    Complete(Exit),
}

struct Container {
    /// Unset if it was stopped before anyone started it.
    sandbox: Option<Arc<Sandbox>>,
    state: State,
}

#[derive(Default)]
struct Application {
    /// Every container that was started here, forgotten ones too.
    started: HashSet<ContainerId>,
    /// Those that were stopped first.
    barred: HashSet<ContainerId>,
    live: usize,
    has_run: bool,
    keeps_files: bool,
    is_finished: bool,
}

#[derive(Default)]
pub(crate) struct Core {
    containers: BTreeMap<ContainerId, Container>,
    applications: HashMap<ApplicationId, Application>,
    finished: HashSet<ApplicationId>,
    finished_order: VecDeque<ApplicationId>,
    live: usize,
    /// The live containers that are being stopped.
    stopping: HashSet<ContainerId>,
    gpus: GpuBook,
    pub(crate) cores: CoreBook,
    /// Whether the keeper is from before an upgrade, and so may know no time limits and no slots.
    pub(crate) has_old_keeper: bool,
    next_folder: u64,
    epoch: u32,
    /// Grants from before this time are void, except for those that the registration named.
    registered_at: Time,
    still_granted: BTreeSet<ContainerId>,
    owes_confirmation: bool,
    grace: Duration,
    /// How its containers end, once the node is leaving.
    leaving: Option<Exit>,
    /// What the ResourceManager has yet to hear.
    changed: BTreeSet<ContainerId>,
    unannounced: BTreeSet<ApplicationId>,
    samples: Samples,
    resized: Vec<Resized>,
    growing: Vec<Growth>,
    counts: Counts,
    urgency: Urgency,
    pub(crate) actions: Vec<Action>,
}

impl Core {
    /// `grace` holds until a ResourceManager names its own.
    pub(crate) fn new(gpus: Vec<Gpu>, first_folder: Folder, grace: Duration) -> Self {
        Self { gpus: GpuBook::new(gpus), next_folder: first_folder.0, grace, ..Self::default() }
    }

    /// Takes up a container that the keeper had before this NodeManager started.
    pub(crate) fn adopt(&mut self, record: Record) {
        let Record { sandbox, reservation, pid, exit, stopping, ports, .. } = record;
        self.stopping.extend(stopping.then_some(sandbox.allocation.container));
        self.next_folder = self.next_folder.max(sandbox.folder.0 + 1);
        if exit.is_none() {
            self.samples.adopt(sandbox.allocation.container, reservation);
        }
        self.admit(sandbox, exit.map_or(State::Running { pid, ports }, State::Complete));
    }

    /// Takes up an application that an earlier NodeManager left files of.
    pub(crate) fn adopt_application(&mut self, id: ApplicationId, keeps_files: bool) {
        let application = self.applications.entry(id).or_default();
        application.has_run = true;
        application.keeps_files |= keeps_files;
    }

    pub(crate) fn registered(&mut self, registered: &NodeRegistered) {
        (self.epoch, self.grace) = (registered.epoch, registered.grace);
        self.registered_at = registered.since;
        self.still_granted = registered.unstarted.iter().copied().collect();
        (self.owes_confirmation, self.urgency) = (true, Urgency::Now);
    }

    /// Whether the keeper runs the container, or is about to.
    pub(crate) fn is_kept(&self, id: ContainerId) -> bool {
        let state = self.containers.get(&id).map(|it| &it.state);
        matches!(state, Some(State::Launching | State::Running { .. }))
    }

    pub(crate) fn sandbox(&self, id: ContainerId) -> Option<&Sandbox> {
        self.containers.get(&id)?.sandbox.as_deref()
    }

    /// The alloc that a container is to run in, unless that has gone.
    pub(crate) fn alloc_of(&self, tenant: &Sandbox) -> Option<&Sandbox> {
        self.sandbox(tenant.alloc()?)
    }

    pub(crate) fn live(&self) -> usize {
        self.live
    }

    /// Whether the application is here and has not been closed.
    pub(crate) fn is_open(&self, application: ApplicationId) -> bool {
        self.applications.contains_key(&application)
    }

    pub(crate) fn has_finished(&self, application: ApplicationId) -> bool {
        self.finished.contains(&application)
    }

    pub(crate) fn remember_finished(&mut self, application: ApplicationId) {
        if self.finished.insert(application) {
            self.finished_order.push_back(application);
        }
        if self.finished_order.len() > REMEMBERED_FINISHES {
            self.finished_order.pop_front().inspect(|oldest| _ = self.finished.remove(oldest));
        }
    }

    /// Opens an application that has no container here, and asks to be told when it finishes.
    pub(crate) fn expect(&mut self, id: ApplicationId) {
        if !self.is_open(id) && !self.has_finished(id) {
            self.applications.insert(id, Application::default());
            self.unannounced.insert(id);
            self.urgency = Urgency::Now;
        }
    }

    /// Takes on a start whose token has been verified, or says why not. One that `is_plain` needs
    /// no preparation.
    pub(crate) fn start(
        &mut self,
        allocation: Allocation,
        request: StartRequest,
        is_plain: bool,
    ) -> Result<(), String> {
        let (id, StartRequest { launch: mut spec, task, secret, .. }) =
            (allocation.container, request);
        let application = self.applications.get(&id.application());
        if self.has_finished(id.application()) || application.is_some_and(|it| it.is_finished) {
            return Err(format!("{} has ended, so nothing more of it can start", id.application()));
        }
        match application {
            Some(it) if it.started.contains(&id) => return Ok(()),
            Some(it) if it.barred.contains(&id) => {
                return Err(format!(
                    "{id} was stopped before it started; ask for another container"
                ));
            }
            _ if id.epoch < self.epoch => {
                return Err(format!(
                    "{id} was granted before the ResourceManager restarted; ask for another container"
                ));
            }
            _ if allocation.granted_at < self.registered_at
                && !self.still_granted.contains(&id) =>
            {
                return Err(format!(
                    "{id} was taken back while its node was away; ask for another container"
                ));
            }
            _ => {}
        }

        let gpus = self.gpus.choose(&allocation);
        let whole_cores = allocation.resources.whole_cores() as usize;
        let cpus = (whole_cores > 0).then(|| self.cores.choose(whole_cores));
        let needs_new_keeper = allocation.time_limit.is_some() || allocation.gpu_slot.is_some();
        let failure = if self.leaving.is_some() {
            self.leaving.clone()
        } else if gpus.is_none() {
            let message = "the node has too few free GPUs; see `ryarn node list`";
            Some(Exit::new(ExitStatus::NODE_FAULT, message))
        } else if cpus == Some(None) {
            let message = "the node has too few free whole cores; see `ryarn node list`";
            Some(Exit::new(ExitStatus::NODE_FAULT, message))
        } else if needs_new_keeper && self.has_old_keeper {
            let message = "its node's keeper is from before an upgrade, and would ignore its time \
                           limit or its part of a GPU; have an operator restart the node";
            Some(Exit::new(ExitStatus::NODE_FAULT, message))
        } else {
            spec.check().err().map(|why| Exit::new(ExitStatus::CANNOT_RUN, why))
        };
        let gpus = gpus.filter(|_| failure.is_none()).unwrap_or_default();
        let sandbox = Arc::new(Sandbox {
            allocation,
            task,
            keeps_files: spec.keeps_files,
            folder: Folder(self.next_folder),
            gpus: gpus.iter().map(|it| it.index).collect(),
            gpu_names: gpus.into_iter().map(|it| it.name).collect(),
            cpus: cpus.flatten().filter(|_| failure.is_none()),
            usual_grace: Some(self.grace),
            files: spec.files.iter().map(|it| (it.digest, it.kind)).collect(),
            own_address: None,
            replica: spec.replica.take(),
            volumes: Vec::new(),
            harvest: Harvest::of(&spec),
        });
        self.next_folder += 1;
        let (state, urgency) = if let Some(exit) = failure {
            (State::Complete(exit), Urgency::Now)
        } else if is_plain {
            let (sandbox, provisions) = (sandbox.clone(), Provisions::default());
            self.actions.push(Action::Launch { sandbox, spec, provisions });
            (State::Launching, Urgency::Soon)
        } else {
            let needs = Needs::new(&mut spec, secret);
            self.actions.push(Action::Prepare(sandbox.clone(), needs));
            (State::Preparing(Box::new(spec)), Urgency::Soon)
        };
        // If its grant has been written off, nothing else would make the ResourceManager finish it here.
        self.unannounced.extend((!self.is_open(id.application())).then_some(id.application()));
        self.admit(sandbox, state);
        self.report(id, urgency);
        Ok(())
    }

    fn admit(&mut self, sandbox: Arc<Sandbox>, state: State) {
        let (id, is_live) = (sandbox.allocation.container, !matches!(state, State::Complete(_)));
        let application = self.applications.entry(id.application()).or_default();
        application.started.insert(id);
        application.has_run = true;
        application.keeps_files |= sandbox.keeps_files;

        application.live += usize::from(is_live);
        self.live += usize::from(is_live);
        if is_live {
            self.gpus.hold(&sandbox);
            sandbox.cpus.iter().for_each(|it| self.cores.hold(id, it));
        }
        self.containers.insert(id, Container { sandbox: Some(sandbox), state });
    }

    /// Takes in what the preparers or the launch have filled in.
    pub(crate) fn settle(&mut self, filled: &Arc<Sandbox>) {
        let container = self.containers.get_mut(&filled.container());
        container
            .filter(|it| matches!(it.state, State::Preparing(_) | State::Launching))
            .map(|it| it.sandbox.replace(filled.clone()));
    }

    /// Returns whether the container still wants the sandbox. If not, the caller releases it.
    pub(crate) fn prepared(&mut self, id: ContainerId, outcome: Result<Provisions, Exit>) -> bool {
        let Some(Container { sandbox: Some(sandbox), state }) = self.containers.get_mut(&id) else {
            return false;
        };
        let State::Preparing(spec) = state else { return false };
        let provisions = match outcome {
            Ok(provisions) => provisions,
            Err(exit) => {
                self.exited(id, exit);
                return false;
            }
        };
        let (sandbox, spec) = (sandbox.clone(), std::mem::take(&mut **spec));
        self.actions.push(Action::Launch { sandbox, spec, provisions });
        *state = State::Launching;
        true
    }

    pub(crate) fn started(&mut self, id: ContainerId, pid: u32, ports: Ports) {
        if let Some(Container { state: state @ State::Launching, sandbox: Some(sandbox) }) =
            self.containers.get_mut(&id)
        {
            // Its master waits for the ports, and tenants for their alloc.
            let is_awaited =
                !ports.is_empty() || matches!(sandbox.allocation.role(), Role::Alloc(_));
            *state = State::Running { pid, ports };
            self.counts.started += 1;
            self.report(id, if is_awaited { Urgency::Now } else { Urgency::Soon });
        }
    }

    /// Holds back the exit of a container whose processes have gone, until [`Self::exited`].
    pub(crate) fn delivering(&mut self, id: ContainerId) {
        self.containers.entry(id).and_modify(|it| it.state = State::Delivering);
        self.samples.forget(id);
    }

    pub(crate) fn exited(&mut self, id: ContainerId, exit: Exit) {
        let Some(Container { sandbox: Some(sandbox), state }) = self.containers.get_mut(&id) else {
            return;
        };
        if matches!(state, State::Complete(_)) {
            return;
        }
        self.actions.push(Action::Collect(id));
        self.actions.push(match state {
            State::Preparing(_) => Action::Cancel(id),
            _ => Action::Release(sandbox.clone()),
        });
        self.counts.note(&exit);
        *state = State::Complete(exit);
        self.gpus.release(id);
        self.cores.release(id);
        self.samples.forget(id);
        self.stopping.remove(&id);
        self.live -= 1;
        self.applications.entry(id.application()).and_modify(|it| it.live -= 1);
        self.report(id, Urgency::Now);
        self.close_if_done(id.application());
    }

    pub(crate) fn stop(&mut self, request: StopRequest) {
        let StopRequest { container, status, diagnostics, grace, only_unstarted } = request;
        let (exit, grace) =
            (Exit::new(status, diagnostics), grace.unwrap_or(self.grace_of(container)));
        match self.containers.get(&container).map(|it| &it.state) {
            Some(_) if only_unstarted => self.report(container, Urgency::Now),
            Some(State::Preparing(_)) => self.exited(container, exit),
            Some(State::Launching | State::Running { .. }) => {
                self.stopping.insert(container);
                self.actions.push(Action::Keeper(Request::Stop { container, exit, grace }));
            }
            Some(State::Delivering) => {
                self.actions.push(Action::CutDelivery(container, exit, grace))
            }
            Some(State::Complete(_)) => self.report(container, Urgency::Now),
            None => {
                self.expect(container.application());
                self.applications
                    .entry(container.application())
                    .and_modify(|it| _ = it.barred.insert(container));
                self.containers
                    .insert(container, Container { sandbox: None, state: State::Complete(exit) });
                self.report(container, Urgency::Now);
            }
        }
    }

    pub(crate) fn gpus(&self) -> &GpuBook {
        &self.gpus
    }

    /// Takes a GPU out, and stops those that run on it. Returns the fault in words, if it is news.
    pub(crate) fn fail_gpu(&mut self, name: &str, cause: &str) -> Option<String> {
        let (fault, holders) = self.gpus.fail(name, cause)?;
        for id in holders {
            // One that is delivering its outputs had finished while the GPU was sound.
            if !matches!(self.containers.get(&id).map(|it| &it.state), Some(State::Delivering)) {
                self.note_stopping(id);
                self.abort(id, &Exit::new(ExitStatus::ABORTED, &fault));
            }
        }
        Some(fault)
    }

    fn grace_of(&self, id: ContainerId) -> Duration {
        self.sandbox(id).and_then(|it| it.allocation.grace).unwrap_or(self.grace)
    }

    /// Takes in a stop that may have been the node's own. The rest of a gang waits to hear of that.
    pub(crate) fn note_stopping(&mut self, id: ContainerId) {
        if self.is_kept(id) && self.stopping.insert(id) {
            self.report(id, Urgency::Now);
        }
    }

    pub(crate) fn forget(&mut self, id: ContainerId) {
        if let Some(Container { state: State::Complete(_), .. }) = self.containers.get(&id) {
            self.containers.remove(&id);
            self.changed.remove(&id);
            self.actions.push(Action::Keeper(Request::Forget(id)));
        }
    }

    pub(crate) fn finish(&mut self, application: ApplicationId) {
        self.applications.entry(application).and_modify(|it| it.is_finished = true);
        self.remember_finished(application);
        let first =
            ContainerId { attempt: AttemptId { application, number: 0 }, ..Default::default() };
        let own =
            self.containers.range(first..).take_while(|(id, _)| id.application() == application);
        let own: Vec<_> =
            own.map(|(id, it)| (*id, matches!(it.state, State::Complete(_)))).collect();
        for (id, is_complete) in own {
            if !is_complete {
                self.abort(id, &Exit::new(ExitStatus::KILLED_AFTER_END, ""));
            } else if !self.changed.contains(&id) {
                // The others are forgotten as they are reported: their room is still booked.
                self.forget(id);
            }
        }
        self.close_if_done(application);
    }

    fn abort(&mut self, container: ContainerId, exit: &Exit) {
        let (status, diagnostics) = (exit.status, exit.diagnostics.clone());
        self.stop(StopRequest { container, status, diagnostics, ..StopRequest::default() });
    }

    fn close_if_done(&mut self, application: ApplicationId) {
        if let Some(&Application { is_finished: true, live: 0, has_run, .. }) =
            self.applications.get(&application)
        {
            self.applications.remove(&application);
            self.actions.push(Action::Close { application, has_run });
        }
    }

    /// Stops every container. Returns the cluster's grace, and the longest that any of them has.
    pub(crate) fn leave(&mut self, cause: &str) -> (Duration, Duration) {
        let exit = self.leaving.insert(Exit::new(ExitStatus::ABORTED, cause)).clone();
        let live = self.containers.iter().filter(|(_, it)| !matches!(it.state, State::Complete(_)));
        let live: Vec<_> = live.map(|(id, _)| *id).collect();
        for id in &live {
            self.note_stopping(*id);
            self.abort(*id, &exit);
        }
        (self.grace, live.iter().map(|id| self.grace_of(*id)).fold(self.grace, Duration::max))
    }

    /// Each running container, with its first process.
    pub(crate) fn running(&self) -> impl Iterator<Item = (&Sandbox, u32)> {
        self.containers.values().filter_map(|it| match it.state {
            State::Running { pid, .. } => Some((it.sandbox.as_deref()?, pid)),
            State::Preparing(_) | State::Launching | State::Delivering | State::Complete(_) => None,
        })
    }

    /// Each container that is the keeper's, with its reserved memory and whether it is stopping.
    pub(crate) fn reservations(&self) -> impl Iterator<Item = (&Allocation, Size, bool)> {
        let kept = self.containers.iter().filter(|(id, _)| self.is_kept(**id));
        kept.filter_map(|(id, container)| {
            let allocation = &container.sandbox.as_ref()?.allocation;
            let reserved = self.samples.reservation(*id).map(|it| it.memory);
            let reserved = reserved.unwrap_or(allocation.resources.memory);
            Some((allocation, reserved, self.stopping.contains(id)))
        })
    }

    /// Those that the core knows.
    pub(crate) fn figures(&self) -> Figures {
        let live = self.containers.values().filter(|it| !matches!(it.state, State::Complete(_)));
        let limits =
            live.flat_map(|it| it.sandbox.as_deref()).map(|Sandbox { allocation, .. }| {
                (allocation.container, Reservation::from(&allocation.resources))
            });
        let reserved = |(id, limit)| self.samples.reservation(id).unwrap_or(limit);
        Figures {
            containers: self.live as u32,
            limits: sum(limits.clone().map(|(_, limit)| limit)),
            reservations: sum(limits.map(reserved)),
            used: sum(self.samples.used()),
            counts: self.counts,
            ..Figures::default()
        }
    }

    /// Ends every container that was the keeper's, now that it and they are gone.
    pub(crate) fn keeper_lost(&mut self, exit: &Exit) {
        self.has_old_keeper = false;
        let kept = self.containers.keys().copied().filter(|id| self.is_kept(*id));
        for id in kept.collect::<Vec<_>>() {
            self.exited(id, exit.clone());
        }
    }

    pub(crate) fn measured(&mut self, mut samples: Vec<Sample>) {
        samples.retain(|it| self.is_kept(it.container));
        self.samples.note(&samples);
        self.urgency = Urgency::Now;
    }

    pub(crate) fn status(&self, id: ContainerId) -> Option<ContainerStatus> {
        let Container { sandbox, state } = self.containers.get(&id)?;
        let ports =
            if let State::Running { ports, .. } = state { ports.clone() } else { Ports::new() };
        let (state, pid, exit) = match state {
            State::Preparing(_) | State::Launching => (ContainerState::Starting, None, None),
            State::Running { pid, .. } => (ContainerState::Running, Some(*pid), None),
            State::Delivering => (ContainerState::Running, None, None),
            State::Complete(exit) => (ContainerState::Complete, None, Some(exit.clone())),
        };
        Some(ContainerStatus {
            container: id,
            allocation: sandbox.as_ref().map(|it| it.allocation.clone()),
            task: sandbox.as_ref().and_then(|it| it.task.clone()),
            keeps_files: sandbox.as_ref().is_some_and(|it| it.keeps_files),
            state,
            pid,
            exit,
            ports,
            stopping: self.stopping.contains(&id),
            address: sandbox.as_ref().and_then(|it| it.own_address.clone()),
            cores: sandbox.as_ref().and_then(|it| Some(it.cpus.as_ref()?.to_string())),
        })
    }

    fn report(&mut self, id: ContainerId, urgency: Urgency) {
        self.changed.insert(id);
        self.urgency = self.urgency.max(urgency);
    }

    /// A node that is leaving keeps its exits for its last update, so that their room is not
    /// given out again.
    pub(crate) fn urgency(&self) -> Urgency {
        let has_only_exits = || self.stopping.iter().all(|it| !self.changed.contains(it));
        if self.leaving.is_some() && has_only_exits() { Urgency::Never } else { self.urgency }
    }

    /// The update of a node that is leaving, whose live containers are all being stopped.
    pub(crate) fn take_live_update(&mut self) -> NodeUpdate {
        let live: Vec<_> = self.changed.extract_if(.., |it| self.stopping.contains(it)).collect();
        let containers = live.into_iter().filter_map(|id| self.status(id)).collect();
        NodeUpdate { containers, ..NodeUpdate::default() }
    }

    /// Makes the next update hold everything, as the first on a stream must.
    pub(crate) fn report_all(&mut self) {
        self.owes_confirmation = false;
        self.changed = self.containers.keys().copied().collect();
        self.samples.report_all();
        self.unannounced = self.applications.keys().copied().collect();
    }

    /// What has changed since the last update.
    pub(crate) fn take_update(&mut self) -> NodeUpdate {
        let changed = std::mem::take(&mut self.changed);
        let containers = changed.iter().filter_map(|id| self.status(*id)).collect();
        for id in changed {
            if self.has_finished(id.application()) {
                self.forget(id);
            }
        }
        let open = |id| {
            let application = self.applications.get(&id).filter(|it| !it.is_finished)?;
            Some(NodeApplication { id, keeps_files: application.keeps_files })
        };
        self.urgency = Urgency::Never;
        NodeUpdate {
            applications: std::mem::take(&mut self.unannounced)
                .into_iter()
                .filter_map(open)
                .collect(),
            containers,
            confirms: std::mem::take(&mut self.owes_confirmation),
            resized: std::mem::take(&mut self.resized),
            growing: std::mem::take(&mut self.growing),
            ..self.samples.take_update()
        }
    }
}

#[cfg(test)]
mod tests;

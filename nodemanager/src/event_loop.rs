//! The NodeManager's event loop: feeds the core, and carries out what it decides.
//!
//! Invariant: it waits for nothing but its next input, and for the few small writes of a `LogStep`.
//! Those are put off once the work disk is seen to stall. All that has arrived is handled before
//! anything is sent, so under load messages travel in batches.

mod gpu_faults;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use ryarn_common::protocol::{
    ContainerStatus, LogCursor, NodeCommands, NodeInfo, NodeUpdate, StartRequest,
};
use ryarn_common::token::{Key, Subject};
use ryarn_common::{ApplicationId, ContainerId, Exit, ExitStatus, Holdings, Time};
use ryarn_process::supervisor::Stop;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until, timeout};

use crate::cache::Cache;
use crate::collect::{Deliveries, Destination, LogCopier, OpenLogs, find_leftover};
use crate::core::{Action, Core, Urgency};
use crate::disk::{DiskWatch, Finding, SpillDisks};
use crate::figures::{Figures, SHUTTING_DOWN};
use crate::files::make_private_dir;
use crate::gpus::GpuWatch;
use crate::health::Health;
use crate::inbox::{Input, Logs};
use crate::jail::Entry;
use crate::keeper::protocol::{Event, Launch, Request, Setup};
use crate::layout::Layout;
use crate::names::Names;
use crate::networks::Networks;
use crate::prepare::{Prepared, Preparers};
use crate::release::Janitor;
use crate::run::{BACKSTOP_INTERVAL, Backstop, Environment, Link, log_path};
use crate::sandbox::Sandbox;
use crate::state::{LeftFolders, Volumes};
use crate::upkeep::Upkeep;

/// How long news that nothing waits for may wait for an update that goes anyway.
const REPORT_DELAY: Duration = Duration::from_millis(10);
/// How long a stopping node waits for processes that outlive KILL.
const KILL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stopping node waits for the ResourceManager to take its last update.
const LAST_UPDATE_TIMEOUT: Duration = Duration::from_secs(1);
/// How often the folders that replicas have left are looked at.
const TIDY_INTERVAL: Duration = Duration::from_secs(10);
/// A node that is leaving says so once the cluster's grace is over, and at the latest after this.
const SLOW_SHUTDOWN: Duration = Duration::from_secs(10);
/// The longest wait that is added to an `Instant`.
const A_DAY: Duration = Duration::from_secs(86_400);

/// What the event loop is made from.
pub(crate) struct Parts {
    pub(crate) info: NodeInfo,
    pub(crate) layout: Layout,
    pub(crate) private_dir: Option<PathBuf>,
    pub(crate) setup: Setup,
    pub(crate) environment: Environment,
    pub(crate) cache: Cache,
    pub(crate) logs: OpenLogs,
    pub(crate) copier: LogCopier,
    pub(crate) deliveries: Deliveries,
    pub(crate) health: Health,
    pub(crate) gpus: GpuWatch,
    pub(crate) disk: DiskWatch,
    pub(crate) spill: SpillDisks,
    pub(crate) upkeep: Upkeep,
    pub(crate) preparers: Preparers,
    pub(crate) janitor: Janitor,
    pub(crate) key: watch::Sender<Option<Key>>,
    pub(crate) names: Names,
    pub(crate) networks: Networks,
    pub(crate) volumes: Volumes,
    pub(crate) left_folders: LeftFolders,
    pub(crate) holdings: watch::Receiver<Holdings>,
}

/// What writes to an application's logs, and what must not overtake that.
#[expect(clippy::large_enum_variant, reason = "a box would cost each container an allocation")]
enum LogStep {
    End(ContainerStatus),
    /// The keeper holds an exit until its end has been written.
    Forget(ContainerId),
    Close {
        application: ApplicationId,
        has_run: bool,
    },
    Find {
        application: ApplicationId,
        follow: bool,
        reply: oneshot::Sender<Logs>,
    },
}

pub(crate) struct EventLoop {
    parts: Parts,
    core: Core,
    keeper: Link,
    backstop: Backstop,
    /// The steps that wait, in order, for a stalled disk.
    postponed: Vec<LogStep>,
    updates: Option<mpsc::Sender<NodeUpdate>>,
    /// Whether a ResourceManager has answered on the present stream.
    is_registered: bool,
    heartbeat: Duration,
    tidied_at: Instant,
    /// From then on, a node that is still leaving says so, or new work would wait for it to go.
    lingers_from: Option<Instant>,
}

impl EventLoop {
    pub(crate) fn new(parts: Parts, core: Core, keeper: Link, heartbeat: Duration) -> Self {
        let (backstop, postponed) = Default::default();
        Self {
            parts,
            core,
            keeper,
            backstop,
            postponed,
            updates: None,
            is_registered: false,
            heartbeat,
            tidied_at: Instant::now(),
            lingers_from: None,
        }
    }

    pub(crate) fn info(&self) -> &NodeInfo {
        &self.parts.info
    }

    /// The tasks that the loop's preparers count on. They end when this is dropped.
    pub(crate) fn start_helpers(&self) -> tokio::task::JoinSet<()> {
        let mut helpers = tokio::task::JoinSet::new();
        helpers.spawn(self.parts.names.clone().keep_written());
        helpers.spawn(self.parts.networks.clone().maintain());
        helpers
    }

    /// Runs until `stop` has been cancelled and every container has ended. It cancels `stop` itself
    /// if the work disk has failed and another could take its place.
    pub(crate) async fn run(
        &mut self,
        inbox: &mut mpsc::Receiver<Input>,
        stop: &Stop,
    ) -> anyhow::Result<()> {
        let beat = sleep_until(Instant::now() + self.heartbeat);
        let (report, give_up) = (sleep_until(Instant::now()), sleep_until(Instant::now()));
        let (check, stopped) = (sleep_until(Instant::now()), stop.cancelled());
        tokio::pin!(beat, check, report, give_up, stopped);
        let mut holdings = self.parts.holdings.clone();
        let (mut is_leaving, mut is_report_timed, mut is_report_due) = (false, false, false);
        loop {
            self.carry_out();
            if is_leaving && self.core.live() == 0 {
                return Ok(());
            }
            match self.core.urgency() {
                Urgency::Now => is_report_due = true,
                // The timer is left running when an update goes early, which saves setting it
                // for every container.
                Urgency::Soon if !is_report_timed && !is_report_due => {
                    report.as_mut().reset(Instant::now() + REPORT_DELAY);
                    is_report_timed = true;
                }
                Urgency::Soon | Urgency::Never => {}
            }
            let updates = self.updates.clone().filter(|_| is_report_due);
            tokio::select! {
                event = self.keeper.next() => self.on_keeper(event).await?,
                Some(input) = inbox.recv() => {
                    self.handle(input);
                    (0..inbox.len()).map_while(|_| inbox.try_recv().ok()).for_each(|it| self.handle(it));
                }
                Some(Ok(room)) = async { Some(updates?.reserve_owned().await) } => {
                    room.send(if is_leaving && !self.lingers() { self.core.take_live_update() } else { self.update(false) });
                    is_report_due = false;
                }
                Some(prepared) = self.parts.preparers.next() => self.on_prepared(prepared?),
                Some((container, exit)) = self.parts.deliveries.next() => self.core.exited(container, exit),
                Some(finding) = self.parts.disk.next() => self.on_disk(finding),
                screened = self.parts.gpus.next() => {
                    self.take_out_failed_gpus();
                    screened.into_iter().for_each(|(container, exit)| self.on_gpus_checked(container, exit));
                }
                Ok(()) = holdings.changed() => is_report_due = true,
                () = self.parts.health.changed() => {
                    is_report_due = true;
                    if !self.parts.health.is_disk_stalled() {
                        self.catch_up();
                    }
                }
                () = &mut report, if is_report_timed => {
                    is_report_timed = false;
                    is_report_due |= self.core.urgency() > Urgency::Never;
                }
                () = &mut beat => {
                    beat.as_mut().reset(Instant::now() + self.heartbeat);
                    is_report_due = true;
                    self.parts.logs.close_files();
                    self.tidy_left_folders();
                    if self.parts.health.has_disk_failed() && self.parts.spill.sound().next().is_some() {
                        stop.cancel();
                    }
                    let is_busy = self.core.running().next().is_some();
                    self.keeper.measure(&self.parts.layout, self.heartbeat, is_busy);
                    if self.core.live() > 0 {
                        self.parts.disk.look();
                    }
                    let is_oversold = self.core.figures().limits.memory > self.parts.info.capacity.memory;
                    self.backstop.arm(&self.parts.layout, is_oversold);
                }
                () = &mut check, if self.backstop.is_armed() => {
                    check.as_mut().reset(Instant::now() + BACKSTOP_INTERVAL);
                    let capacity = self.parts.info.capacity.memory;
                    self.backstop.check(&mut self.keeper, capacity, self.core.reservations());
                }
                () = &mut stopped, if !is_leaving => {
                    is_leaving = true;
                    self.keeper.wake();
                    let cause = match self.parts.health.has_disk_failed() {
                        true => "the disk of its node's work folder has failed",
                        false => "its node was shut down",
                    };
                    let (usual, longest) = self.core.leave(cause);
                    self.lingers_from = Some(Instant::now() + (usual.min(A_DAY) + LAST_UPDATE_TIMEOUT).min(SLOW_SHUTDOWN));
                    give_up.as_mut().reset(Instant::now() + longest.min(A_DAY) + KILL_TIMEOUT);
                }
                () = &mut give_up, if is_leaving => return Ok(()),
            }
            if beat.deadline() > Instant::now() + self.heartbeat {
                beat.as_mut().reset(Instant::now() + self.heartbeat);
            }
        }
    }

    /// Says goodbye to the ResourceManager and the keeper, and waits for the last removals.
    pub(crate) async fn shut_down(&mut self, inbox: &mut mpsc::Receiver<Input>) {
        self.catch_up();
        let (last, updates) =
            (NodeUpdate { leaving: true, ..self.update(false) }, self.updates.take());
        let farewell = async {
            if let Some(updates) = updates
                && updates.send(last).await.is_ok()
            {
                drop(updates);
                while !matches!(inbox.recv().await, None | Some(Input::Disconnected)) {}
            }
            inbox.close();
        };
        let _ = tokio::join!(timeout(LAST_UPDATE_TIMEOUT, farewell), self.keeper.quit());
        while let Some(prepared) = self.parts.preparers.next().await {
            prepared.into_iter().for_each(|it| self.on_prepared(it));
        }
        self.parts.networks.finish().await;
        self.parts.copier.finish().await;
        self.parts.disk.finish().await;
        self.parts.janitor.finish().await;
    }

    fn update(&mut self, is_first: bool) -> NodeUpdate {
        if is_first {
            self.core.report_all();
        }
        let (cached, evicted) = self.parts.cache.take_changes(is_first);
        let register = is_first.then(|| self.parts.info.clone());
        let (problems, mut warnings) = (self.problems(), self.parts.spill.dropped());
        let (first_uncopied, of_logs) = self.parts.copier.fault().unzip();
        warnings.extend(of_logs.into_iter().chain(self.gpu_faults()));
        let holdings = self.parts.holdings.borrow_and_update();
        let holdings =
            Some(holdings).filter(|it| is_first || it.has_changed()).map(|it| it.clone());
        NodeUpdate {
            holdings,
            register,
            cached,
            evicted,
            problems,
            warnings,
            first_uncopied,
            handed_in: Some(self.parts.copier.handed_in()),
            ..self.core.take_update()
        }
    }

    fn handle(&mut self, input: Input) {
        match input {
            Input::Connecting(updates) => {
                self.updates = updates.try_send(self.update(true)).ok().map(|()| updates);
            }
            Input::Commands(commands) => self.obey(commands),
            Input::Disconnected => (self.updates, self.is_registered) = (None, false),
            Input::Start { application, starts, reply } => {
                let outcomes = starts.into_iter().map(|it| self.start(Some(application), it));
                let _ = reply.send(outcomes.collect());
            }
            Input::Stop(request) => self.core.stop(request),
            Input::Status { container, reply } => _ = reply.send(self.core.status(container)),
            Input::Sandbox { container, reply } => {
                _ = reply.send(self.core.sandbox(container).cloned())
            }
            Input::Logs { application, follow, reply } => {
                self.take_or_postpone(LogStep::Find { application, follow, reply });
            }
            Input::Reader { application, connected } => {
                let connected = self.parts.logs.count_reader(application, connected);
                if self.core.is_open(application) {
                    self.keeper.send(&Request::Reader { application, connected });
                }
            }
            Input::Acks(cursors) => {
                for cursor @ LogCursor { container, stream, offset } in cursors {
                    self.parts.logs.acknowledge(cursor);
                    if self.core.is_kept(container) {
                        self.keeper.send(&Request::Ack { container, stream, offset });
                    }
                }
            }
            Input::Keeper(request) => self.keeper.send(&request),
            Input::Figures(reply) => _ = reply.send(self.figures()),
        }
        self.carry_out();
    }

    fn lingers(&self) -> bool {
        self.lingers_from.is_some_and(|it| it <= Instant::now())
    }

    fn problems(&self) -> Vec<String> {
        let leaving = (self.lingers() && self.core.live() > 0).then(|| SHUTTING_DOWN.into());
        self.keeper
            .problem()
            .into_iter()
            .chain(self.parts.health.problems())
            .chain(leaving)
            .collect()
    }

    fn figures(&self) -> Figures {
        Figures {
            capacity: self.parts.info.capacity.clone(),
            isolation: self.parts.info.isolation,
            problems: self.problems(),
            dropped_disks: self.parts.spill.dropped().len() as u32,
            is_connected: self.is_registered,
            ..self.core.figures()
        }
    }

    fn obey(&mut self, commands: NodeCommands) {
        let NodeCommands {
            registered,
            start,
            stop,
            resize,
            forget,
            finish,
            remove_volumes,
            names,
            subnets,
            hand_in,
        } = commands;
        if let Some(registered) = registered {
            self.core.registered(&registered);
            self.is_registered = true;
            self.heartbeat = registered.heartbeat.clamp(Duration::from_millis(10), A_DAY);
            self.parts.copier.set_destination(match registered.is_of_pool {
                true => Some(Destination::ResourceManager),
                false => registered.log_store.map(Destination::Store),
            });
            self.parts.key.send_replace(Some(registered.key));
        }
        names.into_iter().for_each(|changes| self.parts.names.apply(changes));
        subnets.into_iter().for_each(|subnets| self.parts.networks.hear(subnets));
        remove_volumes.into_iter().for_each(|id| self.parts.volumes.remove(id));
        for request in start {
            if let Err(why) = self.start(None, request) {
                tracing::warn!("refused to start a master: {why}");
            }
        }
        stop.into_iter().for_each(|request| self.core.stop(request));
        resize.into_iter().for_each(|request| self.core.resize(request));
        forget.into_iter().for_each(|container| self.core.forget(container));
        finish.into_iter().for_each(|application| self.core.finish(application));
        if let Some(number) = hand_in.filter(|_| !self.parts.health.is_disk_stalled()) {
            self.catch_up();
            self.parts.copier.hand_in(number);
        }
    }

    /// `caller` is unset for the ResourceManager.
    fn start(
        &mut self,
        caller: Option<ApplicationId>,
        request: StartRequest,
    ) -> Result<(), String> {
        let verified =
            self.parts.key.borrow().as_ref().map(|it| it.verify(&request.token, Time::wall()));
        let allocation = match verified {
            Some(Ok(Subject::Container(allocation))) if allocation.node == self.parts.info.id => {
                allocation
            }
            _ => {
                return Err("the container token has expired, or is not for this node; ask for \
                            another container"
                    .into());
            }
        };
        let application = allocation.container.application();
        if let Some(caller) = caller.filter(|it| *it != application) {
            return Err(format!("{} was not granted to {caller}", allocation.container));
        }
        self.recall(application);
        let is_attached = allocation.attached;
        let is_plain = !self.parts.preparers.are_needed(&allocation, &request);
        self.core.start(allocation, request, is_plain)?;
        if is_attached {
            self.parts.logs.expect_reader(application);
        }
        Ok(())
    }

    /// Learns from the history whether an application finished before the core's memory begins.
    fn recall(&mut self, application: ApplicationId) {
        if !self.core.is_open(application) && self.parts.layout.history_of(application).exists() {
            self.core.remember_finished(application);
        }
    }

    fn find_logs(&mut self, application: ApplicationId, follow: bool) -> Logs {
        self.recall(application);
        if follow {
            self.core.expect(application);
        }
        if self.core.is_open(application) {
            Logs::Open(self.parts.logs.index(application).clone())
        } else if self.core.has_finished(application) {
            Logs::Finished
        } else {
            Logs::Unknown
        }
    }

    async fn on_keeper(&mut self, first: io::Result<Event>) -> anyhow::Result<()> {
        let mut next = first.map(Some);
        while let Ok(Some(event)) = next {
            match event {
                Event::Started { container, pid, ports } => {
                    self.core.started(container, pid, ports);
                    if let Some(sandbox) = self.core.sandbox(container) {
                        self.parts.disk.started(sandbox, pid);
                    }
                }
                Event::Wrote { container, stream, extent } => {
                    let index = self.parts.logs.index(container.application());
                    index.wrote((container, stream), extent);
                }
                Event::Stopping(container) => self.core.note_stopping(container),
                Event::Exited { container, mut exit } => {
                    if let Some(sandbox) = self.core.sandbox(container) {
                        exit = self.backstop.explain(&sandbox.allocation, exit);
                    }
                    if let Some(exit) = self.parts.disk.screen(container, exit) {
                        self.screen_gpus(container, exit);
                    }
                }
                Event::Measured(usage) if usage.is_empty() => {}
                Event::Measured(usage) => self.core.measured(usage),
                Event::Resized(resized) => self.core.resized(resized),
                Event::Growing(growth) => self.core.growing(growth),
                Event::Attached(_) | Event::Refused(_) => {}
            }
            next = self.keeper.try_event();
        }
        if next.is_ok() { Ok(()) } else { self.replace_keeper().await }
    }

    fn on_exit(&mut self, id: ContainerId, mut exit: Exit) {
        let sandbox = self.core.sandbox(id).filter(|_| exit.is_success() && self.core.is_kept(id));
        let Some(sandbox) = sandbox else { return self.core.exited(id, exit) };
        if !self.parts.health.is_disk_stalled() {
            exit.leftover = find_leftover(&self.parts.layout, sandbox);
        }
        if sandbox.has_outputs() {
            self.parts.deliveries.begin(sandbox.clone(), exit);
            self.core.delivering(id);
        } else {
            self.core.exited(id, exit);
        }
    }

    /// The new keeper answers only when it has killed what the old one left.
    async fn replace_keeper(&mut self) -> anyhow::Result<()> {
        let Parts { layout, private_dir, setup, .. } = &self.parts;
        let log = log_path(layout);
        tracing::error!("the keeper has gone, and its containers end with it; see {log}");
        let setup =
            Setup { orphans: self.core.running().map(|(_, pid)| pid).collect(), ..setup.clone() };
        self.keeper.abandon().await;
        let attached = Link::attach(layout, private_dir.as_deref(), &setup).await;
        (self.keeper, _) = attached.context("the keeper died, and no other could be started")?;
        self.backstop = Backstop::default();
        for application in self.parts.logs.with_reader() {
            self.keeper.send(&Request::Reader { application, connected: true });
        }
        let message = format!("its node's keeper died; see {log} on the node");
        self.core.keeper_lost(&Exit::new(ExitStatus::ABORTED, message));
        Ok(())
    }

    fn on_disk(&mut self, finding: Finding) {
        match finding {
            Finding::Stops(mut stops) => {
                stops.retain(|it| self.core.is_kept(it.container));
                stops.into_iter().for_each(|it| self.core.stop(it));
            }
            Finding::Exited(container, exit) => self.screen_gpus(container, exit),
        }
    }

    fn on_prepared(&mut self, (sandbox, outcome): Prepared) {
        self.core.settle(&sandbox);
        if !self.core.prepared(sandbox.container(), outcome) {
            self.release(&sandbox);
            if !self.core.is_open(sandbox.application()) {
                self.parts.preparers.close(sandbox.application());
            }
        }
    }

    fn carry_out(&mut self) {
        let needs_folders = |it: &Action| {
            matches!(it, Action::Prepare(..) | Action::Launch { .. } | Action::Close { .. })
        };
        if self.core.actions.iter().any(needs_folders) && !self.parts.health.is_disk_stalled() {
            self.parts.upkeep.mend();
        }
        for action in std::mem::take(&mut self.core.actions) {
            match action {
                Action::Prepare(sandbox, needs) => self.parts.preparers.begin(sandbox, needs),
                Action::Cancel(container) => self.parts.preparers.cancel(container),
                Action::Launch { sandbox, spec, provisions } => {
                    let alloc = self.core.alloc_of(&sandbox);
                    let launch = self.parts.environment.launch(sandbox, alloc, spec, provisions);
                    self.core.settle(&launch.sandbox);
                    self.record(&launch);
                    self.keeper.send(&Request::Launch(Box::new(launch)));
                }
                Action::Keeper(Request::Forget(id)) => self.take_or_postpone(LogStep::Forget(id)),
                Action::Keeper(request) => self.keeper.send(&request),
                Action::CutDelivery(container, exit, grace) => {
                    self.parts.deliveries.cut(container, exit, grace);
                }
                Action::Collect(container) => {
                    if let Some(status) = self.core.status(container) {
                        self.take_or_postpone(LogStep::End(status));
                    }
                }
                Action::Release(sandbox) => self.release(&sandbox),
                Action::Close { application, has_run } => {
                    self.take_or_postpone(LogStep::Close { application, has_run });
                }
            }
        }
    }

    /// Writes down what `ryarn exec` must repeat. A container runs on if that fails.
    fn record(&self, launch: &Launch) {
        if !launch.sandbox.has_launch_record() {
            return;
        }
        let (layout, own) = (self.parts.layout.clone(), launch.sandbox.folder);
        let home = launch.folder.clone().unwrap_or_else(|| launch.sandbox.home(&layout));
        let entry = Entry {
            env: launch.env.clone(),
            folder: home.join(launch.chdir.clone().unwrap_or_default()),
            user: launch.confinement.as_ref().and_then(|it| Some(it.root.as_ref()?.user.clone())),
        };
        self.parts.janitor.run(move || {
            let text = serde_json::to_vec(&entry).unwrap_or_default();
            let _ = make_private_dir(&layout.launches())
                .and_then(|()| std::fs::write(layout.launch_of(own), text));
        });
    }

    fn tidy_left_folders(&mut self) {
        if self.parts.left_folders.are_any() && self.tidied_at.elapsed() >= TIDY_INTERVAL {
            let folders = self.parts.left_folders.clone();
            self.parts.janitor.run(move || folders.tidy());
            self.tidied_at = Instant::now();
        }
    }

    fn take_or_postpone(&mut self, step: LogStep) {
        if self.postponed.is_empty() && !self.parts.health.is_disk_stalled() {
            self.take(step);
        } else {
            self.postponed.push(step);
        }
    }

    fn catch_up(&mut self) {
        std::mem::take(&mut self.postponed).into_iter().for_each(|step| self.take(step));
    }

    fn take(&mut self, step: LogStep) {
        match step {
            LogStep::End(status) => self.parts.logs.ended(status),
            LogStep::Forget(container) => self.keeper.send(&Request::Forget(container)),
            LogStep::Close { application, has_run } => {
                let Parts { logs, copier, .. } = &mut self.parts;
                copier.close(application, has_run, || logs.close(application, has_run));
                self.parts.preparers.close(application);
                self.parts.disk.closed(application);
                self.keeper.send(&Request::Finish(application));
            }
            LogStep::Find { application, follow, reply } => {
                let _ = reply.send(self.find_logs(application, follow));
            }
        }
    }

    fn release(&self, sandbox: &Sandbox) {
        self.parts.preparers.release(sandbox);
        self.parts.disk.ended(sandbox.container());
    }
}

//! Performs the core's operations, and tells it what comes of them and what the kernel reports.

use std::collections::HashMap;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::epoll::Epoll;
use nix::unistd::Pid;
use ryarn_common::{ApplicationId, ContainerId, Exit, ExitStatus, Isolation, Ports, Size};

use super::disk_job::DiskJob;
use super::disk_thread::DiskThread;
use super::group::{FirstProcess, ProcessGroup, signal_all};
use super::outputs::Outputs;
use super::token::{self, Source, interest};
use crate::collect::STREAMS;
use crate::cores::Cpu;
use crate::fault::node_fault;
use crate::files::c_path;
use crate::hierarchy::{OwnCgroups, machine_size};
use crate::keeper::cgroups::{Cpusets, Leases, Parent, fence};
use crate::keeper::core::{Core, FolderFacts, FolderId, Input, Machine, Operation, Remains};
use crate::keeper::launch::{self, Entrance, PortLease, Spawner};
use crate::keeper::leftovers;
use crate::keeper::log;
use crate::keeper::processes::{self, Family, Strays};
use crate::keeper::protocol::{Event, Launch, Record, Setup, Succession};
use crate::layout::{Folder, KEEPER_LOG, Layout};
use crate::sandbox::Sandbox;

/// A line for the keeper's log is dropped while this many jobs wait for the disk.
const LONGEST_DISK_QUEUE: usize = 1024;

pub(crate) struct Runtime {
    layout: Layout,
    epoll: Rc<Epoll>,
    spawner: Spawner,
    /// It is unset on a node without cgroups.
    leases: Option<Leases>,
    /// It is set once the node has offered whole cores, or has a container with some.
    cpusets: Option<Result<Cpusets, String>>,
    log_size: Size,
    max_processes: u32,
    groups: HashMap<Folder, ProcessGroup>,
    first_processes: HashMap<Pid, Folder>,
    /// How many first processes have yet to reach their programs.
    starting: usize,
    strays: Strays,
    outputs: Outputs,
    disk: DiskThread,
    /// The empty containers whose exits wait for the disk, oldest first, and whether each has failed.
    collecting: Vec<(Folder, bool)>,
    cap_error: Option<io::Error>,
}

fn tell(core: &mut Core, input: Input) {
    core.handle(Instant::now(), input);
}

impl Runtime {
    pub(crate) fn new(layout: Layout, epoll: Rc<Epoll>) -> io::Result<Self> {
        Ok(Self {
            outputs: Outputs::new(layout.clone(), epoll.clone()),
            disk: DiskThread::start(&epoll)?,
            collecting: Vec::new(),
            layout,
            epoll,
            spawner: Spawner::new()?,
            leases: None,
            cpusets: None,
            log_size: Size::ZERO,
            max_processes: 0,
            groups: HashMap::new(),
            first_processes: HashMap::new(),
            starting: 0,
            strays: Strays::default(),
            cap_error: None,
        })
    }

    /// Makes the containers' parent if the keeper may, and returns what will not be enforced.
    pub(crate) fn isolate(&mut self, wanted: Option<Isolation>) -> Vec<String> {
        let why = match wanted {
            Some(Isolation::None) => "cgroups are off, as `isolation` is set to none".to_owned(),
            _ => match self.create_parent() {
                Ok(warnings) => return warnings,
                Err(why) => format!(
                    "no cgroups: {why}; to get them, start ryarn in a cgroup of its own that it \
                     may write to, as `systemd-run --user --scope -p Delegate=yes ryarn …` does"
                ),
            },
        };
        leftovers::stamp_descendants(self.layout.root());
        let gaps = "CPU shares and the process limit are not enforced, and the memory limit only \
                    by polling, which a fast allocation can overshoot; so no memory is lent";
        vec![why, gaps.to_owned()]
    }

    /// Moves into the cgroups of an earlier keeper, and uses the parent that it has made there.
    /// Under systemd that also keeps its scope alive once it has gone.
    pub(crate) fn isolate_as(&mut self, keeper: Pid) -> Result<Vec<String>, String> {
        let joined = OwnCgroups::of(keeper).join();
        joined.map_err(|error| format!("cannot join its cgroups: {error}"))?;
        Parent::find(&leftovers::parent_name(self.layout.root()))
            .ok_or("its containers' cgroups cannot be found")?;
        self.create_parent()
    }

    fn create_parent(&mut self) -> Result<Vec<String>, String> {
        let parent = Parent::create(&leftovers::parent_name(self.layout.root()))?;
        Ok(self.leases.insert(Leases::new(parent)).parent.warnings.clone())
    }

    /// It fails if the containers together cannot be weighed by the node's size.
    pub(crate) fn configure(&mut self, setup: &Setup) -> io::Result<()> {
        (self.log_size, self.max_processes) = (setup.log_size, setup.max_processes);
        self.cap_error = None;
        self.configure_cpusets(setup);
        self.parent().map_or(Ok(()), |parent| parent.weigh(setup.capacity.vcores))
    }

    fn configure_cpusets(&mut self, setup: &Setup) {
        let is_succeeded = setup.succession == Succession::HandOver;
        let running = Vec::from_iter(self.groups.values().map(|it| &*it.sandbox));
        let is_needed =
            setup.capacity.whole_cores() > 0 || running.iter().any(|it| it.cpus.is_some());
        if let Some(Ok(sets)) = &mut self.cpusets {
            sets.is_succeeded = is_succeeded;
        } else if is_needed && !is_succeeded {
            self.cpusets = Some(Cpusets::open(self.parent().map(Parent::cgroup), &running));
        }
    }

    /// The CPUs that it can share out, or why it cannot.
    pub(crate) fn cpus(&self) -> Option<Result<Vec<Cpu>, String>> {
        Some(self.cpusets.as_ref()?.as_ref().map(|it| it.cpus.clone()).map_err(String::clone))
    }

    fn release_cpus(&mut self, container: ContainerId) {
        if let Some(Ok(sets)) = &mut self.cpusets
            && let Err(error) = sets.release(container)
        {
            self.complain(format!("cannot give the cores of {container} to the others: {error}"));
        }
    }

    pub(crate) fn take_cap_error(&mut self) -> Option<io::Error> {
        self.cap_error.take()
    }

    pub(crate) fn parent(&self) -> Option<&Parent> {
        self.leases.as_ref().map(|it| &it.parent)
    }

    pub(crate) fn isolation(&self) -> Isolation {
        self.parent().map_or(Isolation::None, Parent::isolation)
    }

    pub(crate) fn machine(&self) -> Machine {
        let ((memory, cores), descriptors) = (machine_size(), self.spawner.parking_places());
        Machine { isolation: self.isolation(), memory, cores, descriptors }
    }

    pub(crate) fn spare_descriptors(&self) -> u64 {
        self.leases.as_ref().map_or(0, Leases::spares)
    }

    pub(crate) fn outputs(&mut self) -> &mut Outputs {
        &mut self.outputs
    }

    /// Takes up the running containers of the predecessor.
    pub(crate) fn inherit(&mut self, records: &[Record]) {
        for Record { sandbox, pid, extents, .. } in records.iter().filter(|it| it.exit.is_none()) {
            let lease = self.leases.as_ref().map(|it| it.inherit(&sandbox.allocation));
            let first = FirstProcess::Inherited(Pid::from_raw(*pid as i32));
            let ports = PortLease::default();
            let group = ProcessGroup::new(sandbox.clone(), first, lease, ports);
            self.groups.insert(sandbox.folder, group);
            let _ = self.outputs.open(sandbox, [None, None], self.log_size);
            for (stream, extent) in STREAMS.into_iter().zip(extents).filter(|it| it.1.end > 0) {
                self.outputs.follow(sandbox.folder, stream, extent.clone());
            }
        }
    }

    /// The predecessor signals its own containers.
    pub(crate) fn signal(&self, folder: Folder, signal: i32) {
        if let Some(group) = self.groups.get(&folder).filter(|it| !it.is_inherited()) {
            signal_all(&group.processes(&self.strays), signal);
        }
    }

    /// No container of this application will follow.
    pub(crate) fn finish(&mut self, application: ApplicationId) {
        self.outputs.holds().remove(application);
        self.leases.iter_mut().for_each(|it| it.finish(application));
    }

    /// Removes unwanted cgroups and resumes paused pipes. Returns when to be called again.
    pub(crate) fn tidy(&mut self, now: Instant) -> Option<Instant> {
        let cgroups = self.leases.as_mut().and_then(|it| it.tidy(now)).map(|it| now + it);
        cgroups.into_iter().chain(self.outputs.resume(now)).min()
    }

    /// Adds a line to the keeper's log without waiting for the disk.
    pub(crate) fn complain(&mut self, message: impl std::fmt::Display) {
        if self.disk.queue_length() < LONGEST_DISK_QUEUE {
            let path = c_path(self.layout.root().join(KEEPER_LOG));
            self.disk.queue(DiskJob::Complain { path, line: log::line(message) });
        }
    }

    /// Hands the disk thread all that has gathered for it, if it is free. Call it before sleeping.
    pub(crate) fn submit_to_disk(&mut self) {
        if !self.disk.is_busy() {
            self.outputs.begin_writes().for_each(|job| self.disk.queue(job));
            self.disk.submit();
        }
    }

    /// Waits until the disk thread has done what it was asked to. It is for a keeper that exits.
    pub(crate) fn wait_for_disk(&mut self) {
        self.disk.finish();
    }

    /// Takes in what the disk thread has done. Returns the last output of the containers that end.
    pub(crate) fn on_disk(&mut self, core: &mut Core) -> Vec<Event> {
        for job in self.disk.take_done() {
            match job {
                DiskJob::MakeFolder { folder, path, outcome, .. } => {
                    let fault = |errno: nix::Error| {
                        node_fault(&format!("make {}", path.to_string_lossy()), &errno.into())
                    };
                    tell(core, Input::FolderMade(folder, outcome.map_err(fault)));
                }
                DiskJob::FindParent { folder, found, .. } => self.check_files(folder, found, core),
                DiskJob::Write { folder, index, write } => {
                    self.outputs.end_write(folder, index, write);
                    self.check_result(folder, core);
                }
                DiskJob::RemoveFolder(_) | DiskJob::Complain { .. } => {}
            }
        }
        let waiting = std::mem::take(&mut self.collecting).into_iter();
        let events = waiting.flat_map(|(it, failed)| self.collect(it, failed, core)).collect();
        self.outputs.unthrottle(self.starting > 0);
        events
    }

    /// Returns the output that the operation has brought to light, which is news for the NodeManager.
    pub(crate) fn execute(&mut self, operation: Operation, core: &mut Core) -> Vec<Event> {
        let Self { groups, strays, .. } = self;
        match operation {
            Operation::Collect { folder, has_failed } => {
                if groups.get(&folder).is_some_and(|it| it.run_folder.is_some()) {
                    let path = c_path(self.layout.run());
                    self.disk.queue(DiskJob::FindParent { folder, path, found: None });
                }
                self.hear_report(folder, core);
                return self.collect(folder, has_failed, core);
            }
            Operation::MakeFolder { folder, program } => {
                self.disk.queue(DiskJob::make_folder(folder, program.as_deref(), &self.layout));
            }
            Operation::RemoveFolder(folder) => {
                self.disk.queue(DiskJob::RemoveFolder(c_path(self.layout.folder(folder))));
            }
            Operation::Spawn(launch, facts) => self.spawn(&launch, facts, core),
            Operation::Terminate(folder) => {
                _ = groups.get_mut(&folder).map(|it| it.terminate(strays))
            }
            Operation::TerminateRest(folder) => self.terminate_rest(folder),
            Operation::Kill(folder) => _ = groups.get_mut(&folder).map(|it| it.kill(strays)),
            Operation::CheckOom(folder) => self.check_oom(folder, core),
            Operation::Inspect(folder) => {
                let is_empty = groups.get(&folder).is_none_or(|it| it.is_empty(strays));
                tell(core, Input::Inspected { folder, is_empty });
            }
            Operation::Release { folder, has_succeeded } => self.release(folder, has_succeeded),
            Operation::Measure(folders) => self.measure(&folders, core),
            Operation::Poll => {
                let family = Family::now();
                let read =
                    |it: &ProcessGroup| (it.sandbox.folder, it.polled_memory(&family, strays));
                tell(core, Input::Polled(groups.values().map(read).collect()));
            }
            Operation::Resize(sandbox) => self.resize(sandbox, core),
            Operation::Watch(folders) => {
                let read = |it: &Folder| Some((*it, groups.get(it)?.cgroup()?.memory(Size::ZERO)));
                tell(core, Input::Watched(folders.iter().filter_map(read).collect()));
            }
            Operation::ReadMemory => tell(core, Input::MemoryRead(self.held_memory())),
            Operation::Survey => self.survey(core),
            Operation::Cap(cap) => {
                self.cap_error = self.parent().and_then(|it| it.limit_memory(cap).err());
                if self.cap_error.is_some() {
                    tell(core, Input::CapRefused);
                }
            }
            Operation::GiveBatch(share) => {
                if let Some(Err(error)) = self.parent().map(|parent| parent.give_batch(share)) {
                    self.complain(format!("cannot set batch work's share of the CPU: {error}"));
                }
            }
        }
        Vec::new()
    }

    /// Acts on an epoll event of one of the containers.
    pub(crate) fn on_ready(&mut self, token: u64, core: &mut Core) {
        match token::parse(token) {
            (folder, Source::Report) => self.hear_report(folder, core),
            (folder, Source::OomAlarm) => {
                let Some(group) = self.groups.get(&folder) else { return };
                let alarm = group.lease.iter().flat_map(|it| &it.oom_alarm);
                alarm.for_each(|mut alarm| _ = alarm.read(&mut [0; 8]));
                tell(core, Input::OomAlarm(folder));
            }
            (folder, source @ (Source::Stdout | Source::Stderr)) => {
                self.outputs.pump(folder, source as usize, self.starting > 0);
            }
        }
    }

    /// Collects every child that has ended.
    pub(crate) fn reap(&mut self, core: &mut Core) {
        while let Some((pid, status, usage)) = wait_any() {
            let first_of = self.first_processes.remove(&pid);
            let folder = first_of.or_else(|| self.strays.reaped(pid));
            let Some(group) = folder.and_then(|it| self.groups.get_mut(&it)) else { continue };
            let time =
                |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
            let peak_memory = Size::from_bytes(usage.ru_maxrss as u64 * 1024);
            group.charge(time(usage.ru_utime) + time(usage.ru_stime), peak_memory);
            if let Some(folder) = first_of {
                group.first = FirstProcess::Reaped(pid);
                tell(core, Input::Reaped(folder, status));
            }
        }
        if self.leases.is_none() {
            self.round_up_strays();
        }
    }

    /// Sends TERM to a container's other processes, once, when those that had it first have gone.
    fn terminate_rest(&mut self, folder: Folder) {
        if !self.groups.get_mut(&folder).is_some_and(ProcessGroup::take_ended_notice) {
            return;
        }
        // The children of one that has only just gone are not known as the keeper's yet.
        if self.leases.is_none() {
            self.round_up_strays();
        }
        signal_all(&self.groups[&folder].processes(&self.strays), libc::SIGTERM);
    }

    fn round_up_strays(&mut self) {
        let family = Family::now();
        let children = family.children(Pid::this()).into_iter();
        let owner = |pid, session| {
            self.groups.iter().find(|(_, it)| it.owns_stray(pid, session)).map(|(it, _)| *it)
        };
        let strays = children.filter(|pid| !self.first_processes.contains_key(pid));
        self.strays.update(strays, Instant::now(), owner);
        signal_all(&family.with_descendants(self.strays.of(None)), libc::SIGKILL);
    }

    fn spawn(&mut self, launch: &Launch, facts: FolderFacts, core: &mut Core) {
        let folder = launch.sandbox.folder;
        let (spawned, pipes, ports) = match self.start_group(launch, facts) {
            Ok(started) => started,
            Err(exit) => return tell(core, Input::Spawned(folder, Err(exit))),
        };
        tell(core, Input::Spawned(folder, Ok((spawned.as_raw() as u32, ports))));
        let group = &self.groups[&folder];
        let alarm = group.lease.iter().flat_map(|it| &it.oom_alarm).map(AsFd::as_fd);
        let report = group.report.iter().filter(|it| !it.is_final()).map(AsFd::as_fd);
        let mut sources = alarm.zip([Source::OomAlarm]).chain(report.zip([Source::Report]));
        let watched = sources.try_for_each(|(it, kind)| self.epoll.add(it, interest(folder, kind)));
        let is_final = group.report.as_ref().is_some_and(|it| it.is_final());
        let opened = self.outputs.open(&launch.sandbox, pipes.map(Some), self.log_size);
        if let Err(errno) = watched.and(opened) {
            tell(core, Input::Failed(folder, node_fault("supervise it", &errno.into())));
        }
        if is_final {
            self.hear_report(folder, core);
        }
    }

    /// Returns the first process, the pipes of its outputs, and its ports.
    fn start_group(
        &mut self,
        launch: &Launch,
        facts: FolderFacts,
    ) -> Result<(Pid, [std::fs::File; 2], Ports), Exit> {
        let sandbox = &launch.sandbox;
        let port_lease = match sandbox.own_address {
            Some(_) => PortLease::private(&launch.ports),
            None => PortLease::take(&launch.ports, sandbox.address())?,
        };
        let fault = |error| node_fault("make a cgroup", &error);
        let lease =
            self.leases.as_mut().map(|it| it.grant(&sandbox.allocation, self.max_processes));
        let lease = lease.transpose().map_err(fault)?;
        let entrance = lease.as_ref().map_or(Ok(Entrance::Subreaper), |it| it.cgroup.entrance());
        let ports = port_lease.ports.clone();
        let started = entrance.map_err(fault).and_then(|mut entrance| {
            if !launch.closed_devices.is_empty() {
                let parent = self.leases.as_ref().map(|it| it.parent.cgroup());
                fence::close(parent, &mut entrance, &launch.closed_devices)
                    .map_err(|error| node_fault("keep it from other GPUs", &error))?;
            }
            match &mut self.cpusets {
                Some(Ok(sets)) => sets.admit(sandbox, &mut entrance),
                _ if sandbox.cpus.is_some() => Err(io::ErrorKind::Unsupported.into()),
                _ => Ok(()),
            }
            .map_err(|error| node_fault("give it its CPUs", &error))?;
            launch::start(
                launch,
                facts.has_program,
                &ports,
                &entrance,
                &self.layout,
                &mut self.spawner,
            )
        });
        let launch::Started { pid, pipes, report } = match started {
            Ok(started) => started,
            Err(exit) => {
                self.leases.iter_mut().zip(lease).for_each(|(all, it)| all.take_back(it, false));
                self.release_cpus(sandbox.container());
                return Err(exit);
            }
        };
        let first = FirstProcess::Child(pid);
        let mut group = ProcessGroup::new(sandbox.clone(), first, lease, port_lease);
        group.run_folder = facts.parent;
        group.report = Some(report);
        self.starting += 1;
        self.groups.insert(sandbox.folder, group);
        self.first_processes.insert(pid, sandbox.folder);
        Ok((pid, pipes, ports))
    }

    /// Hears whether a container has reached its program, if that was still open.
    fn hear_report(&mut self, folder: Folder, core: &mut Core) {
        let Some(group) = self.groups.get_mut(&folder) else { return };
        let Some(Poll::Ready(outcome)) = group.report.as_ref().map(|it| it.outcome()) else {
            return;
        };
        group.report.take().filter(|it| !it.is_final()).inspect(|it| _ = self.epoll.delete(it));
        self.starting -= 1;
        let mut leases = self.leases.iter().zip(&group.lease).filter(|_| outcome.is_ok());
        let weighed = leases.try_for_each(|(all, it)| all.started(it));
        tell(core, Input::Executed(folder, outcome));
        if let Err(error) = weighed {
            tell(core, Input::Failed(folder, node_fault("supervise it", &error)));
        }
    }

    fn resize(&mut self, sandbox: Arc<Sandbox>, core: &mut Core) {
        let Some(group) = self.groups.get_mut(&sandbox.folder) else { return };
        let outcome = match self.leases.as_ref().zip(group.lease.as_mut()) {
            Some((all, lease)) => {
                all.resize(lease, &sandbox.allocation).map_err(|it| it.to_string())
            }
            None => match group.polled_memory(&Family::now(), &self.strays) {
                used if used >= sandbox.allocation.limit().memory => Err(format!("it uses {used}")),
                _ => Ok(()),
            },
        };
        if outcome.is_ok() {
            group.sandbox = sandbox.clone();
        }
        tell(core, Input::Resized(sandbox, outcome));
    }

    fn check_oom(&self, folder: Folder, core: &mut Core) {
        if let Some(cause) = self.groups.get(&folder).and_then(ProcessGroup::oom_cause) {
            tell(core, Input::OomKilled(folder, cause));
        }
    }

    fn check_result(&self, folder: Folder, core: &mut Core) {
        if self.outputs.has_lost_result(folder) {
            tell(core, Input::Failed(folder, Exit::new(ExitStatus::NODE_FAULT, "")));
        }
    }

    /// Whatever a task made of files that were taken from under it is not its own result.
    fn check_files(&mut self, folder: Folder, run_folder: Option<FolderId>, core: &mut Core) {
        if self.groups.get_mut(&folder).is_some_and(|it| it.run_folder.take() != run_folder) {
            let cause = format!("{} was removed while it ran", self.layout.run().display());
            tell(core, Input::Failed(folder, Exit::new(ExitStatus::NODE_FAULT, cause)));
        }
    }

    /// A container that needs nothing more of the disk is collected at once, and any other later.
    fn collect(&mut self, folder: Folder, has_failed: bool, core: &mut Core) -> Vec<Event> {
        let is_whole = self.outputs.drain(folder, self.starting > 0);
        if !is_whole || self.groups.get(&folder).is_some_and(|it| it.run_folder.is_some()) {
            self.collecting.push((folder, has_failed));
            return Vec::new();
        }
        self.check_result(folder, core);
        let mut remains = Remains::default();
        if let Some(group) = self.groups.get(&folder).filter(|it| !it.is_inherited()) {
            self.check_oom(folder, core);
            (remains.peak_memory, remains.cpu) = group.totals();
            remains.hit_process_limit =
                has_failed && group.cgroup().is_some_and(|it| it.hit_process_limit());
        }
        let events = self.outputs.close(folder, &mut remains);
        tell(core, Input::Collected(folder, remains));
        events
    }

    fn release(&mut self, folder: Folder, has_succeeded: bool) {
        let Some(mut group) = self.groups.remove(&folder) else { return };
        self.release_cpus(group.sandbox.container());
        if let Some(report) = &group.report {
            let _ = self.epoll.delete(report);
            self.starting -= 1;
        }
        if let Some((leases, lease)) = self.leases.as_mut().zip(group.lease.take()) {
            lease.oom_alarm.iter().for_each(|alarm| _ = self.epoll.delete(alarm));
            leases.take_back(lease, has_succeeded && !group.was_killed && !group.is_inherited());
        }
    }

    fn measure(&self, folders: &[Folder], core: &mut Core) {
        let family = if self.leases.is_some() { Family::Listed } else { Family::now() };
        let (has_locks, mut readings) = (processes::machine_has_locks(), Vec::new());
        for group in folders.iter().filter_map(|it| self.groups.get(it)) {
            readings.push(group.read(&family, &self.strays, has_locks));
            if group.lease.as_ref().is_some_and(|it| it.oom_alarm.is_none()) {
                self.check_oom(group.sandbox.folder, core);
            }
        }
        tell(core, Input::Measured(readings));
    }

    fn held_memory(&self) -> Size {
        self.parent().map_or(Size::ZERO, |it| it.cgroup().held_memory())
    }

    fn survey(&self, core: &mut Core) {
        let (held_before, mut used) = (self.held_memory(), Vec::new());
        for (folder, group) in &self.groups {
            self.check_oom(*folder, core);
            used.extend(group.cgroup().map(|it| (*folder, it.memory(Size::ZERO))));
        }
        tell(core, Input::Surveyed { held: held_before.min(self.held_memory()), used });
    }
}

fn wait_any() -> Option<(Pid, ExitStatus, libc::rusage)> {
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`, and both places outlive the call.
    let (pid, usage) = unsafe {
        let mut usage = std::mem::zeroed();
        (libc::wait4(-1, &mut status, libc::WNOHANG, &mut usage), usage)
    };
    let code = if libc::WIFSIGNALED(status) {
        128 + libc::WTERMSIG(status)
    } else {
        libc::WEXITSTATUS(status)
    };
    (pid > 0).then_some((Pid::from_raw(pid), ExitStatus(code), usage))
}

//! The keeper's event loop: feeds the core, and has the runtime carry out what it decides.
//!
//! Invariant: between its first attachment and its exit, the loop waits for no other process, no
//! mount and no disk. The exception is the keeper's own few files, which it looks for, and makes
//! again, when a NodeManager that has just started in the work folder comes to attach. The keeper
//! exits when told to, or once it is empty, collected and unattended; a private cluster's exits as
//! soon as it is unattended. It leaves no process or cgroup behind.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Instant;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::socket::{getsockopt, sockopt};
use ryarn_common::Isolation;
use ryarn_common::protocol::ContainerLimit;

use super::cgroups::{Parent, fence};
use super::connection::Connection;
use super::core::{Action, Core, Input};
use super::launch::shed_inheritance;
use super::leftovers;
use super::log::complain;
use super::predecessor::Predecessor;
use super::presence::{self, Keepers};
use super::protocol::{Event, ProgramId, Request, Setup, Snapshot, Succession};
use super::runtime::{DISK, Runtime};
use crate::descriptors::take_stdin;
use crate::gpus::DeviceNumber;
use crate::layout::{KEEPER_LOCK, KEEPER_LOG, Layout};
use crate::tree::remove_tree;

// Epoll tokens. The disk thread's comes next, and the containers' count up from zero.
const LISTENER: u64 = u64::MAX;
const MANAGER: u64 = u64::MAX - 1;
const SIGNALS: u64 = u64::MAX - 2;
const PREDECESSOR: u64 = u64::MAX - 3;

/// Runs the keeper. `args` are the work folder and, for a private cluster, the folder to remove
/// if the NodeManager dies; stdin is the socket to listen on. Call it before any thread starts.
pub fn keeper_main(args: Vec<OsString>) -> ExitCode {
    let is_started_by_node = getsockopt(&io::stdin(), sockopt::AcceptConn) == Ok(true);
    let Some(work_dir) = args.first().filter(|_| is_started_by_node) else {
        complain("only a NodeManager starts the keeper; run `ryarn nodemanager`");
        return ExitCode::from(2);
    };
    shed_inheritance();
    match keep(work_dir.as_ref(), args.get(1).map(Path::new)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            complain(error);
            ExitCode::FAILURE
        }
    }
}

fn keep(work_dir: &Path, private_dir: Option<&Path>) -> io::Result<()> {
    let layout = Layout::existing(work_dir)?;
    let mut keeper = Keeper::new(layout.clone(), private_dir.is_some())?;
    let outcome = keeper.run();
    drop(keeper.listener);
    keeper.predecessor.into_iter().for_each(Predecessor::quit);
    if keeper.warnings.is_some() {
        leftovers::clear_own(&layout, keeper.runtime.parent().map(Parent::cgroup));
    }
    keeper.runtime.wait_for_disk();
    match (private_dir, keeper.manager) {
        (Some(folder), None) => outcome.and(remove_tree(folder)),
        (_, manager) => {
            // The exit closes it, since the NodeManager takes that to mean that the keeper has gone.
            std::mem::forget(manager);
            outcome
        }
    }
}

struct Keeper {
    layout: Layout,
    lock: File,
    is_private: bool,
    epoll: Rc<Epoll>,
    listener: UnixListener,
    signals: SignalFd,
    manager: Option<Manager>,
    predecessor: Option<Predecessor>,
    core: Core,
    runtime: Runtime,
    container_limit: Option<ContainerLimit>,
    /// What the keeper cannot enforce. It is set once the keeper is in charge of the node.
    warnings: Option<Vec<String>>,
    was_told_to_quit: bool,
}

/// The NodeManager, or the successor that has taken its place.
struct Manager {
    connection: Connection,
    is_attached: bool,
}

impl Keeper {
    fn new(layout: Layout, is_private: bool) -> io::Result<Self> {
        nix::sys::prctl::set_child_subreaper(true)?;
        // Signals are blocked and not ignored, so that a container need only clear its mask.
        SigSet::all().thread_set_mask()?;
        // The name comes after that, since a NodeManager may now find it and send it signals.
        nix::sys::prctl::set_name(presence::KEEPER)?;
        let wanted = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM, presence::COME_BACK]);
        let signals =
            SignalFd::with_flags(&wanted, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        let listener = UnixListener::from(take_stdin()?);
        listener.set_nonblocking(true)?;
        let epoll = Rc::new(Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?);
        epoll.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
        epoll.add(&signals, EpollEvent::new(EpollFlags::EPOLLIN, SIGNALS))?;
        let runtime = Runtime::new(layout.clone(), epoll.clone())?;
        Ok(Self {
            lock: layout.lock_file(KEEPER_LOCK)?,
            layout,
            is_private,
            epoll,
            listener,
            signals,
            manager: None,
            predecessor: None,
            core: Core::new(runtime.machine(), Instant::now()),
            runtime,
            container_limit: crate::container_limit::of_keeper(),
            warnings: None,
            was_told_to_quit: false,
        })
    }

    fn run(&mut self) -> io::Result<()> {
        // The NodeManager connects before it starts the keeper.
        self.accept();
        let mut ready = [EpollEvent::empty(); 256];
        loop {
            self.tell_core(Input::Tick { spare_descriptors: self.runtime.spare_descriptors() });
            let tidy_at = self.runtime.tidy(Instant::now());
            self.send();
            self.runtime.submit_to_disk();
            let is_attended = self.manager.is_some();
            if self.was_told_to_quit
                || self.is_private && !is_attended
                || self.core.is_done(is_attended)
            {
                return Ok(());
            }
            let now = Instant::now();
            let wake_at = self.core.wake_at(now).into_iter().chain(tidy_at).min();
            // It is rounded up, or the last fraction of a millisecond would be spent spinning.
            let timeout =
                wake_at.map(|it| (it - now).as_micros().div_ceil(1000).min(60_000) as u16);
            let count = match self.epoll.wait(&mut ready, EpollTimeout::from(timeout)) {
                Err(Errno::EINTR) => 0,
                result => result?,
            };
            for event in &ready[..count] {
                match event.data() {
                    LISTENER => self.accept(),
                    MANAGER => self.hear_manager(),
                    PREDECESSOR => self.hear_predecessor(true),
                    SIGNALS => self.on_signal(),
                    DISK => {
                        for event in self.runtime.on_disk(&mut self.core) {
                            self.tell_manager(&event);
                        }
                    }
                    token => self.runtime.on_ready(token, &mut self.core),
                }
                self.carry_out();
            }
        }
    }

    fn tell_core(&mut self, input: Input) {
        self.core.handle(Instant::now(), input);
        self.carry_out();
    }

    fn carry_out(&mut self) {
        while let Some(action) = self.core.next_action() {
            match action {
                Action::Tell(event) => self.tell_manager(&event),
                Action::TellPredecessor(request) => self.tell_predecessor(&request),
                Action::WakePredecessor => self.predecessor.iter().for_each(Predecessor::wake),
                Action::KillPredecessor => {
                    self.predecessor.take().into_iter().for_each(Predecessor::kill);
                }
                Action::Run(operation) => {
                    // A container's last output is announced before its exit.
                    for event in self.runtime.execute(operation, &mut self.core) {
                        self.tell_manager(&event);
                    }
                }
            }
        }
    }

    /// Without a NodeManager an event is dropped, since the next one's snapshot holds what it says.
    fn tell_manager(&mut self, event: &Event) {
        if let Some(manager) = self.manager.as_mut().filter(|it| it.is_attached) {
            manager.connection.push(event);
        }
    }

    fn tell_predecessor(&mut self, request: &Request) {
        self.predecessor.iter_mut().for_each(|it| it.connection().push(request));
    }

    fn send(&mut self) {
        // Output is announced only to a NodeManager that reads, so each write costs no memory.
        let is_clear = |it: &mut Manager| it.connection.flush().unwrap_or(false);
        if self.runtime.outputs().have_grown() && self.manager.as_mut().is_some_and(is_clear) {
            for event in self.runtime.outputs().announce() {
                self.tell_manager(&event);
            }
        }
        if self.manager.as_mut().is_some_and(|it| it.connection.flush().is_err()) {
            self.detach();
        }
        // If the predecessor has gone, reading from it will say so.
        self.predecessor.iter_mut().for_each(|it| _ = it.connection().flush());
    }

    fn on_signal(&mut self) {
        match self.signals.read_signal() {
            Ok(Some(signal)) if signal.ssi_signo == Signal::SIGTERM as u32 => {
                self.tell_core(Input::Terminated);
            }
            Ok(Some(signal)) if signal.ssi_signo == presence::COME_BACK as u32 => {
                if let Err(error) = self.come_back() {
                    self.runtime.complain(format!("cannot make its files again: {error}"));
                }
            }
            _ => self.runtime.reap(&mut self.core),
        }
    }

    /// Makes its files again, for a NodeManager that has found the work folder emptied. It never
    /// does so unasked, which would get in the way of whoever is removing the folder.
    fn come_back(&mut self) -> io::Result<()> {
        if self.core.has_successor() || self.layout.with_socket(|path| Ok(path.exists()))? {
            return Ok(());
        }
        let listener = self.layout.with_socket(|path| UnixListener::bind(path))?;
        listener.set_nonblocking(true)?;
        self.epoll.add(&listener, EpollEvent::new(EpollFlags::EPOLLIN, LISTENER))?;
        self.listener = listener;
        self.lock_anew()?;
        Ok(nix::unistd::dup2_stderr(self.layout.lock_file(KEEPER_LOG)?)?)
    }

    fn lock_anew(&mut self) -> io::Result<()> {
        let lock = self.layout.lock_file(KEEPER_LOCK)?;
        if lock.try_lock().is_ok() {
            self.lock = lock;
        }
        Ok(())
    }

    /// Only one NodeManager can hold the work folder's lock, so a newcomer replaces the last.
    fn accept(&mut self) {
        let Ok((socket, _)) = self.listener.accept() else { return };
        let peer = getsockopt(&socket, sockopt::PeerCredentials).map(|it| it.uid());
        if peer.is_ok_and(|uid| uid == 0 || uid == nix::unistd::geteuid().as_raw())
            && let Ok(connection) = Connection::new(socket, self.epoll.clone(), MANAGER)
        {
            self.detach();
            self.manager = Some(Manager { connection, is_attached: false });
        }
    }

    fn detach(&mut self) {
        if self.manager.take().is_some() {
            for application in self.runtime.outputs().holds().disconnect_all(Instant::now()) {
                self.tell_predecessor(&Request::Reader { application, connected: false });
            }
            self.tell_core(Input::Detached);
        }
    }

    fn hear_manager(&mut self) {
        if self.manager.as_mut().is_some_and(|it| it.connection.read().is_err()) {
            return self.detach();
        }
        while let Some(manager) = &mut self.manager {
            match manager.connection.pop() {
                Ok(None) => return,
                Ok(Some(request)) => self.handle(request),
                Err(error) => {
                    self.runtime.complain(format!("dropped a NodeManager: {error}"));
                    self.send();
                    self.detach();
                }
            }
        }
    }

    fn handle(&mut self, request: Request) {
        match request {
            Request::Attach(setup) => self.attach(setup),
            Request::Quit => self.was_told_to_quit = true,
            Request::Launch(launch) => self.tell_core(Input::Launch(launch)),
            Request::Stop { container, exit, grace } => {
                self.tell_core(Input::Stop { container, exit, grace });
            }
            Request::Measure => self.tell_core(Input::Measure),
            Request::Resize(resize) => self.tell_core(Input::Resize(resize)),
            // Both keepers hear the rest, and each passes over a container that is not its own.
            Request::Forget(container) => {
                self.tell_core(Input::Forget(container));
                self.tell_predecessor(&request);
            }
            Request::Signal { container, signal } => {
                self.core.folder_of(container).inspect(|it| self.runtime.signal(*it, signal));
                self.tell_predecessor(&request);
            }
            Request::Ack { container, stream, offset } => {
                if let Some(folder) = self.core.folder_of(container) {
                    self.runtime.outputs().acknowledge(folder, stream, offset);
                }
                self.tell_predecessor(&request);
            }
            Request::Reader { application, connected } => {
                self.runtime.outputs().holds().set_connected(
                    application,
                    connected,
                    Instant::now(),
                );
                self.tell_predecessor(&request);
            }
            Request::Finish(application) => {
                self.runtime.finish(application);
                self.tell_predecessor(&request);
            }
        }
    }

    /// Handles what has been read from the predecessor, and first reads if it `is_ready`.
    fn hear_predecessor(&mut self, is_ready: bool) {
        if is_ready && self.predecessor.as_mut().is_some_and(|it| it.connection().read().is_err()) {
            self.runtime.complain("the earlier keeper has gone, and its containers end with it");
            return self.tell_core(Input::PredecessorLost);
        }
        while let Some(predecessor) = &mut self.predecessor {
            match predecessor.connection().pop() {
                Ok(None) => return,
                Ok(Some(event)) => {
                    if let Event::Wrote { container, stream, extent } = &event
                        && let Some(folder) = self.core.folder_of(*container)
                    {
                        self.runtime.outputs().follow(folder, *stream, extent.clone());
                    }
                    self.tell_core(Input::FromPredecessor(event));
                }
                Err(error) => {
                    self.runtime.complain(format!("dropped the earlier keeper: {error}"));
                    return self.tell_core(Input::PredecessorLost);
                }
            }
        }
    }

    fn attach(&mut self, setup: Setup) {
        let devices = setup.gpu_devices.clone();
        let answer = match self.set_up(setup) {
            Ok(warnings) => Event::Attached(self.snapshot(warnings, &devices)),
            Err(why) => Event::Refused(why),
        };
        if let Some(manager) = &mut self.manager {
            manager.is_attached = matches!(answer, Event::Attached(_));
            manager.connection.push(&answer);
        }
    }

    fn snapshot(&mut self, warnings: Vec<String>, devices: &[DeviceNumber]) -> Snapshot {
        let mut containers = self.core.records();
        for record in containers.iter_mut().filter(|it| it.exit.is_none()) {
            record.extents = self.runtime.outputs().extents(record.sandbox.folder);
        }
        let parent = self.runtime.parent().map(Parent::cgroup);
        Snapshot {
            fence: (!devices.is_empty()).then(|| fence::probe(parent, devices)),
            cpus: self.runtime.cpus(),
            confines: true,
            lendable: Some(self.core.lendable()),
            program: ProgramId::own(),
            weighs_io: self.runtime.parent().is_some_and(Parent::weighs_io),
            container_limit: self.container_limit.clone(),
            isolation: self.runtime.isolation(),
            warnings,
            containers,
        }
    }

    /// Returns what will not be enforced.
    fn set_up(&mut self, setup: Setup) -> Result<Vec<String>, String> {
        match (&self.warnings, setup.succession) {
            (Some(_), _) if leftovers::is_recorded(self.layout.root()) => {}
            // A full disk must not keep the containers from being adopted.
            (Some(_), _) => _ = self.record(),
            (None, Succession::TakeOver) => self.take_over(&setup)?,
            (None, Succession::None | Succession::HandOver) => self.take_charge(&setup)?,
        }
        let mut warnings = self.warnings.clone().unwrap_or_default();
        let isolation = self.runtime.isolation();
        if let Some(wanted) = setup.isolation.filter(|it| *it != isolation) {
            let why = match warnings.first() {
                _ if self.core.has_running() => "its running containers were started so",
                Some(why) if isolation == Isolation::None => why,
                _ => "that is what this machine has",
            };
            return Err(format!(
                "`isolation` is set to {wanted}, but the node can only use {isolation} ({why}); \
                 remove the setting to use what is available"
            ));
        }
        let weighed = self.runtime.configure(&setup);
        self.tell_core(Input::Attached(setup, self.runtime.machine()));
        if let Some(error) = self.runtime.take_cap_error().or(weighed.err()) {
            warnings
                .push(format!("the containers together are not held to the node's size: {error}"));
        }
        self.hear_predecessor(false);
        Ok(warnings)
    }

    /// Becomes the only keeper of the work folder.
    fn take_charge(&mut self, setup: &Setup) -> Result<(), String> {
        let folder = self.layout.root().display().to_string();
        // An earlier keeper may still be cleaning up.
        self.lock.lock().map_err(|error| format!("cannot lock {folder}: {error}"))?;
        let is_new = self.is_private && setup.orphans.is_empty();
        leftovers::clear_earlier(&self.layout, &setup.orphans, is_new)?;
        self.warnings = Some(self.runtime.isolate(setup.isolation));
        self.record().map_err(|error| {
            format!("cannot write in {folder}: {error}; free some space, or use another --work-dir")
        })
    }

    /// Succeeds the keeper that listens at the work folder's socket. Until the last step, a failure
    /// leaves that keeper to be attached to again.
    fn take_over(&mut self, setup: &Setup) -> Result<(), String> {
        let earlier = Keepers::of(self.layout.root());
        let pid = earlier.any().ok_or("its process cannot be found")?;
        let warnings = match setup.isolation {
            Some(Isolation::None) | None => self.runtime.isolate(Some(Isolation::None)),
            Some(_) => self.runtime.isolate_as(pid)?,
        };
        let watch = (self.epoll.clone(), PREDECESSOR);
        let (predecessor, records) = Predecessor::attach(earlier, &self.layout, setup, watch)
            .map_err(|error| format!("it does not hand over: {error}"))?;
        self.layout
            .promote_successors_socket()
            .map_err(|error| format!("cannot take its socket: {error}"))?;

        // The predecessor holds its lock until it exits, so the lock gets a new file.
        let _ = fs::remove_file(self.layout.root().join(KEEPER_LOCK));
        let _ = (self.lock_anew(), self.record());
        (self.warnings, self.predecessor) = (Some(warnings), Some(predecessor));
        self.runtime.inherit(&records);
        self.tell_core(Input::Inherited(records));
        Ok(())
    }

    fn record(&self) -> io::Result<()> {
        leftovers::record(&self.layout, self.runtime.parent().map(|it| it.cgroup().clone()))
    }
}

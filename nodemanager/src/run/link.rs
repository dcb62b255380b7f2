//! The NodeManager's end of the keeper's socket: finds a running keeper or starts one.
//!
//! Invariant: the caller holds the work folder's lock, so nobody else starts a keeper there.

use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream as StdStream};
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use nix::sys::signal::Signal;
use nix::sys::socket::{Shutdown, shutdown};
use nix::unistd::Pid;
use ryarn_common::format_duration;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};

use crate::files::make_private_dir;
use crate::keeper::leftovers;
use crate::keeper::presence::{self, Keepers};
use crate::keeper::protocol::{
    Event, Greeting, Lines, ProgramId, Request, Setup, Snapshot, Succession, VERSION,
};
use crate::keeper::silence::{REPLACED_AFTER, Remedy, Silence, WOKEN_AFTER};
use crate::layout::{KEEPER_LOCK, KEEPER_LOG, Layout};

/// Longer than a keeper takes to give up on processes that outlive KILL.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a keeper has to make its socket again. That of release 78c9873 never does.
const SOCKET_TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(20);

/// Names a command that is given the keeper's own and becomes it, such as `systemd-run --scope`.
const WRAPPER: &str = "RYARN_KEEPER_WRAPPER";

pub(crate) struct Link {
    socket: UnixStream,
    lines: Lines,
    /// Unset if an earlier NodeManager started it.
    process: Option<Child>,
    keepers: Keepers,
    /// The keeper of release 78c9873 does not answer [`Request::Measure`] while it runs nothing.
    always_measures: bool,
    silence: Silence,
}

/// The work folder, if a keeper lives there or may have left something. It is made again if
/// somebody has removed it.
pub(crate) fn with_leftovers(work_dir: &Path) -> io::Result<Option<Layout>> {
    let beside = || Some(work_dir.parent()?.canonicalize().ok()?.join(work_dir.file_name()?));
    let Some(root) = work_dir.canonicalize().ok().or_else(beside) else { return Ok(None) };
    if !leftovers::may_exist(&root) && Keepers::of(&root).any().is_none() {
        return Ok(None);
    }
    make_private_dir(&root)?;
    Layout::existing(&root).map(Some)
}

impl Link {
    /// Attaches to a keeper of this very program. One that an earlier program started is succeeded,
    /// and finishes its own containers.
    pub(crate) async fn attach_to_own(
        layout: &Layout,
        private_dir: Option<&Path>,
        setup: &Setup,
    ) -> anyhow::Result<(Self, Snapshot)> {
        let (mut link, snapshot) = Self::attach(layout, private_dir, setup).await?;
        if link.process.is_some() || snapshot.program == ProgramId::own() {
            return Ok((link, snapshot));
        }
        if snapshot.containers.is_empty() {
            link.quit().await;
            return Self::attach(layout, None, setup).await;
        }
        let (isolation, succession) = (Some(snapshot.isolation), Succession::TakeOver);
        // The link stays open meanwhile, since a keeper that is empty and unattended would exit.
        let why =
            match Self::succeed(layout, &Setup { isolation, succession, ..setup.clone() }).await {
                Ok(successor) => {
                    tracing::info!("started a new keeper; the earlier one finishes its containers");
                    return Ok(successor);
                }
                Err(why) => why,
            };
        let _ = layout.with_successors_socket(|path| std::fs::remove_file(path));
        let (link, mut snapshot) = Self::attach(layout, None, setup).await?;
        let warning = format!(
            "its keeper is from before an upgrade, and no new one could succeed it: {why:#}; drain \
             the node, stop it and start it again"
        );
        tracing::warn!("{warning}");
        snapshot.warnings.push(warning);
        Ok((link, snapshot))
    }

    async fn succeed(layout: &Layout, setup: &Setup) -> anyhow::Result<(Self, Snapshot)> {
        let sockets = layout.with_successors_socket(listen_and_connect)?;
        let mut link = Self::spawn(sockets, layout, None, Keepers::of(layout.root()))?;
        let why = match timeout(ANSWER_TIMEOUT, link.greet(setup)).await {
            Ok(Ok(Some(snapshot))) => return Ok((link, snapshot)),
            Ok(Ok(None)) => anyhow!("it ended as it started; see {}", log_path(layout)),
            Ok(Err(error)) => error,
            Err(_) => anyhow!("it does not answer"),
        };
        if let Some(process) = &mut link.process {
            let _ = timeout(SOCKET_TIMEOUT, process.kill()).await;
        }
        Err(why)
    }

    /// Attaches to whichever keeper runs, or starts one.
    pub(crate) async fn attach(
        layout: &Layout,
        private_dir: Option<&Path>,
        setup: &Setup,
    ) -> anyhow::Result<(Self, Snapshot)> {
        // A private cluster's keeper never outlives its NodeManager.
        if private_dir.is_none()
            && let Some(adopted) = Self::adopt(layout, setup).await?
        {
            return Ok(adopted);
        }
        let folder = layout.root().display();
        let sockets = layout.with_socket(listen_and_connect);
        let mut link = sockets
            .and_then(|it| Self::spawn(it, layout, private_dir, Keepers::none(layout.root())))
            .with_context(|| format!("cannot start the keeper in {folder}"))?;
        match timeout(ANSWER_TIMEOUT, link.greet(setup)).await {
            Ok(Ok(Some(snapshot))) => Ok((link, snapshot)),
            Ok(Ok(None)) => bail!("the keeper ended as it started; see {}", log_path(layout)),
            Ok(Err(error)) => {
                link.quit().await;
                Err(error)
            }
            Err(_) => bail!(
                "the new keeper of {folder} does not answer: {}; end every process `ryarn keeper` \
                 for that folder, which ends its containers too",
                link.keepers.describe()
            ),
        }
    }

    /// Attaches to a keeper that runs already. One that cannot be reached is killed, so that the
    /// next ends its containers, and none of them runs twice.
    async fn adopt(layout: &Layout, setup: &Setup) -> anyhow::Result<Option<(Self, Snapshot)>> {
        let keepers = Keepers::of(layout.root());
        keepers.signal(Signal::SIGCONT);
        let deadline = Instant::now() + SOCKET_TIMEOUT;
        let socket = loop {
            match layout.with_socket(|path| StdStream::connect(path)) {
                Ok(socket) => break socket,
                Err(_) if keepers.any().is_none() => return Ok(None),
                Err(_) if Instant::now() > deadline => {
                    give_up_on(&keepers, layout, "has lost its socket");
                    return Ok(None);
                }
                Err(_) => keepers.signal(presence::COME_BACK),
            }
            sleep(RETRY_PAUSE).await;
        };
        let mut link = Self::new(socket, None, keepers)?;
        match timeout(ANSWER_TIMEOUT, link.greet(setup)).await {
            // No answer means that it was just leaving.
            Ok(answer) => Ok(answer?.map(|snapshot| (link, snapshot))),
            Err(_) => {
                give_up_on(&link.keepers, layout, "does not answer");
                Ok(None)
            }
        }
    }

    fn new(socket: StdStream, process: Option<Child>, keepers: Keepers) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let (socket, lines, silence) =
            (UnixStream::from_std(socket)?, Lines::default(), Silence::default());
        Ok(Self { socket, lines, process, keepers, always_measures: false, silence })
    }

    fn spawn(
        (listener, socket): (UnixListener, StdStream),
        layout: &Layout,
        private_dir: Option<&Path>,
        predecessors: Keepers,
    ) -> io::Result<Self> {
        let process = keeper_program()
            .arg("keeper")
            .arg(layout.root())
            .args(private_dir.map(std::path::absolute).transpose()?)
            .env_clear()
            .process_group(0)
            .stdin(OwnedFd::from(listener))
            .stdout(Stdio::null())
            .stderr(layout.lock_file(KEEPER_LOG)?)
            .spawn()?;
        let pid = process.id().ok_or(ErrorKind::NotFound)?;
        let keepers = predecessors.with_newest(Pid::from_raw(pid as i32));
        Self::new(socket, Some(process), keepers)
    }

    async fn greet(&mut self, setup: &Setup) -> anyhow::Result<Option<Snapshot>> {
        self.lines.push(&Greeting { version: VERSION });
        self.send(&Request::Attach(setup.clone()));
        match self.next().await {
            Err(_) => return Ok(None),
            Ok(Greeting { version: VERSION }) => {}
            Ok(Greeting { version }) => bail!(
                "the running keeper speaks version {version}, and this ryarn version {VERSION}; \
                 stop the node with the ryarn that started it, and then start this one"
            ),
        }
        match self.next().await {
            Ok(Event::Attached(snapshot)) => {
                self.always_measures = snapshot.program.is_some();
                Ok(Some(snapshot))
            }
            Ok(Event::Refused(why)) => bail!(why),
            Err(error) if error.kind() != ErrorKind::InvalidData => Ok(None),
            Ok(_) | Err(_) => bail!("the keeper's answer makes no sense; end it and start again"),
        }
    }

    /// Queues a request. It goes out, with all the others, when the next event is awaited.
    pub(crate) fn send(&mut self, request: &Request) {
        if matches!(request, Request::Launch(_)) && !self.always_measures {
            self.silence.ask(Duration::ZERO);
        }
        self.lines.push(request);
    }

    /// Asks for a measurement, once each heartbeat, and deals with a keeper that owes answers. One
    /// that is given up on then reads as one that has gone.
    pub(crate) fn measure(&mut self, layout: &Layout, heartbeat: Duration, has_containers: bool) {
        if !(self.always_measures || has_containers || self.silence.is_owed_an_answer()) {
            return;
        }
        let before = self.silence.remedy();
        if before == Remedy::None {
            self.send(&Request::Measure);
        }
        self.silence.ask(heartbeat);
        if let Some(problem) = self.problem().filter(|_| before == Remedy::None) {
            tracing::warn!("unhealthy: {problem}");
        }
        match self.silence.remedy() {
            Remedy::None | Remedy::Report => {}
            Remedy::Wake => self.wake(),
            Remedy::Replace => {
                let keepers = std::mem::replace(&mut self.keepers, Keepers::none(layout.root()));
                give_up_on(&keepers, layout, "does not answer");
                // It may never die, so nothing may wait for that.
                self.process = None;
                let _ = shutdown(self.socket.as_raw_fd(), Shutdown::Both);
            }
        }
    }

    /// Asks the keeper something between two heartbeats, unless it owes an answer already.
    pub(crate) fn ping(&mut self) {
        if !self.owes_an_answer() {
            self.send(&Request::Measure);
            self.silence.ask(Duration::ZERO);
        }
    }

    pub(crate) fn owes_an_answer(&self) -> bool {
        self.silence.is_owed_an_answer()
    }

    /// Lets a keeper that was stopped by a signal go on.
    pub(crate) fn wake(&self) {
        self.keepers.signal(Signal::SIGCONT);
    }

    /// Why the node is unhealthy, if its keeper is the cause.
    pub(crate) fn problem(&self) -> Option<String> {
        (self.silence.remedy() > Remedy::None).then(|| {
            format!(
                "its keeper does not answer, so no container starts or ends: {}; the node wakes it \
                 after {}, and after {} replaces it, which ends its containers",
                self.keepers.describe(),
                format_duration(WOKEN_AFTER),
                format_duration(REPLACED_AFTER)
            )
        })
    }

    /// An event that has arrived already.
    pub(crate) fn try_event(&mut self) -> io::Result<Option<Event>> {
        Ok(self.lines.pop()?)
    }

    /// Sends what is queued and waits for a message. It can be cancelled without loss.
    pub(crate) async fn next<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let (mut reader, mut writer) = self.socket.split();
        loop {
            if let Some(message) = self.lines.pop()? {
                self.silence.end();
                return Ok(message);
            }
            let Lines { incoming, outgoing, .. } = &mut self.lines;
            incoming.reserve(16 << 10);
            tokio::select! {
                biased;
                // A keeper that has gone may have said something first, so the read decides.
                written = writer.write(outgoing), if !outgoing.is_empty() => {
                    outgoing.drain(..written.unwrap_or(outgoing.len()));
                }
                length = reader.read_buf(incoming) => if length? == 0 {
                    return Err(ErrorKind::UnexpectedEof.into());
                }
            }
        }
    }

    /// Waits until a keeper that has hung up has gone, and kills its predecessors, which nobody can
    /// reach without it.
    pub(crate) async fn abandon(&mut self) {
        self.quit().await;
        self.keepers.signal(Signal::SIGKILL);
    }

    /// Has the keeper kill what is left, and waits until it has cleaned up and gone.
    pub(crate) async fn quit(&mut self) {
        self.wake();
        self.send(&Request::Quit);
        let gone = async {
            while self.next::<serde::de::IgnoredAny>().await.is_ok() {}
            if let Some(process) = &mut self.process {
                let _ = process.wait().await;
            }
        };
        if timeout(ANSWER_TIMEOUT, gone).await.is_err() {
            tracing::warn!("the keeper was told to quit, but is still there");
        }
    }
}

/// A keeper that is frozen or waits for a disk outlives KILL, with its socket and its lock. It never
/// runs again, so the next may have new ones.
fn give_up_on(keepers: &Keepers, layout: &Layout, why: &str) {
    tracing::error!("the keeper {why}, and is killed: {}", keepers.describe());
    let was_found = keepers.any().is_some();
    keepers.signal(Signal::SIGKILL);
    if was_found {
        let _ = layout.with_socket(|path| std::fs::remove_file(path));
        let _ = std::fs::remove_file(layout.root().join(KEEPER_LOCK));
    }
}

/// A keeper is handed a socket that listens already, so there is no moment to wait for.
fn listen_and_connect(path: &Path) -> io::Result<(UnixListener, StdStream)> {
    let _ = std::fs::remove_file(path);
    Ok((UnixListener::bind(path)?, StdStream::connect(path)?))
}

fn keeper_program() -> Command {
    let wrapper = ryarn_process::home::env_var(WRAPPER).unwrap_or_default();
    let mut words = wrapper.split_whitespace();
    let Some(program) = words.next() else {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("ryarn");
        return command;
    };
    let mut command = Command::new(program);
    command.args(words).arg(format!("/proc/{}/exe", std::process::id()));
    command
}

pub(crate) fn log_path(layout: &Layout) -> String {
    layout.root().join(KEEPER_LOG).display().to_string()
}

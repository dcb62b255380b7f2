//! One command that a visitor runs in a container: its terminal or pipes, and its status.

use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, pipe2};
use ryarn_common::ExitStatus;
use ryarn_proto::v1::{ExecInput, ExecOutput, WindowSize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::process::Child;
use tokio::sync::{mpsc, watch};
use tonic::{Status, Streaming};

use crate::jail::{Entry, Running};

const PIECE_BYTES: usize = 64 << 10;
/// What a command left in the background may hold its terminal for ever, so that is read only until it
/// has been silent for this long.
const LAST_SILENCE: Duration = Duration::from_millis(100);
/// What a terminal takes for the end of its input.
const END_OF_TEXT: &[u8] = b"\x04";

type Out = mpsc::Sender<Result<ExecOutput, Status>>;

#[expect(clippy::large_enum_variant, reason = "a visit has one")]
pub(super) enum Session {
    Running(Child, Streams),
    /// It is answered as a shell would answer it.
    Failed(ExecOutput),
}

/// The node's ends of a command's input and outputs.
pub(super) struct Streams {
    stdin: Sender,
    stdout: Receiver,
    /// A terminal has none.
    stderr: Option<Receiver>,
}

pub(super) fn cannot_enter(error: io::Error) -> Status {
    Status::failed_precondition(format!(
        "cannot enter the container: {error}; it may have just ended"
    ))
}

fn unblocked(end: OwnedFd) -> io::Result<OwnedFd> {
    fcntl(&end, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok(end)
}

fn resize(terminal: &impl AsRawFd, WindowSize { rows, columns }: WindowSize) {
    let size =
        libc::winsize { ws_row: rows as u16, ws_col: columns as u16, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: a plain system call, and the size outlives it.
    unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &size) };
}

impl Streams {
    /// A terminal if there is a `window`, and else pipes. It also returns the command's three ends.
    fn open(program: &Running, window: Option<WindowSize>) -> io::Result<(Self, [OwnedFd; 3])> {
        let (stdin, stdout, stderr, theirs) = match window {
            Some(size) => {
                let (master, slave) = program.open_terminal()?;
                resize(&master, size);
                (master.try_clone()?, master, None, [slave.try_clone()?, slave.try_clone()?, slave])
            }
            None => {
                let pipe = || pipe2(OFlag::O_CLOEXEC);
                let (stdin, stdout, stderr) = (pipe()?, pipe()?, pipe()?);
                (stdin.1, stdout.0, Some(stderr.0), [stdin.0, stdout.1, stderr.1])
            }
        };
        let read = |it| Receiver::from_owned_fd_unchecked(unblocked(it)?);
        let stdin = Sender::from_owned_fd_unchecked(unblocked(stdin)?)?;
        Ok((Self { stdin, stdout: read(stdout)?, stderr: stderr.map(read).transpose()? }, theirs))
    }
}

impl Session {
    /// It blocks.
    pub(super) fn start(
        program: Running,
        mut entry: Entry,
        first: ExecInput,
    ) -> Result<Self, Status> {
        let ExecInput { command: words, window, term, .. } = first;
        let name =
            words.first().ok_or_else(|| Status::invalid_argument("name a program to run"))?;
        entry.env.extend(window.map(|_| ("TERM".into(), term)));
        let open = || {
            let (own, theirs) = Streams::open(&program, window)?;
            theirs.iter().try_for_each(|it| program.hand_over(it))?;
            let mut command = program.command(&words, entry, window.is_some())?;
            let [stdin, stdout, stderr] = theirs;
            command.stdin(stdin).stdout(stdout).stderr(stderr);
            Ok((command, own))
        };
        let (mut command, streams) = open().map_err(cannot_enter)?;
        Ok(match command.spawn() {
            Ok(child) => Self::Running(child, streams),
            Err(error) => {
                let status = if error.kind() == ErrorKind::NotFound {
                    ExitStatus::NOT_FOUND
                } else {
                    ExitStatus::CANNOT_RUN
                };
                let said = format!(
                    "ryarn: cannot run `{}` in the container: {error}\n",
                    name.escape_debug()
                );
                Self::Failed(ExecOutput {
                    stderr: said.into(),
                    status: Some(status.0 as u32),
                    ..Default::default()
                })
            }
        })
    }

    /// The command gets HUP if the visitor hangs up, or once the container `has_ended`.
    pub(super) async fn serve(
        self,
        inputs: Streaming<ExecInput>,
        out: Out,
        has_ended: impl Future<Output = ()>,
    ) {
        let (mut child, Streams { stdin, stdout, stderr }) = match self {
            Self::Running(child, streams) => (child, streams),
            Self::Failed(output) => return drop(out.send(Ok(output)).await),
        };
        let (has_terminal, exited) = (stderr.is_none(), watch::Sender::new(false));
        let wait = async {
            let hung_up = async {
                tokio::select! { () = out.closed() => {}, () = has_ended => {} }
            };
            let status = tokio::select! {
                status = child.wait() => status,
                () = hung_up => {
                    child.id().map(|it| kill(Pid::from_raw(it as i32), Signal::SIGHUP));
                    child.wait().await
                }
            };
            exited.send_replace(has_terminal);
            status.ok().and_then(|it| it.code())
        };
        let errors = async {
            let Some(stderr) = stderr else { return };
            pass_on(stderr, &out, exited.subscribe(), |stderr| ExecOutput {
                stderr: stderr.into(),
                ..Default::default()
            })
            .await;
        };
        let output = pass_on(stdout, &out, exited.subscribe(), |stdout| ExecOutput {
            stdout: stdout.into(),
            ..Default::default()
        });
        let feed = async {
            feed(inputs, stdin, has_terminal).await;
            std::future::pending().await
        };
        let (status, (), ()) = tokio::select! {
            ended = async { tokio::join!(wait, output, errors) } => ended,
            never = feed => never,
        };
        let last = status.map(|it| ExecOutput { status: Some(it as u32), ..Default::default() });
        let _ =
            out.send(last.ok_or_else(|| Status::aborted("the command's status was lost"))).await;
    }
}

async fn feed(mut inputs: Streaming<ExecInput>, mut stdin: Sender, has_terminal: bool) {
    while let Ok(Some(ExecInput { stdin: data, window, ends_stdin, .. })) = inputs.message().await {
        window.into_iter().for_each(|size| resize(&stdin, size));
        let _ = stdin.write_all(if ends_stdin && has_terminal { END_OF_TEXT } else { &data }).await;
        if ends_stdin && !has_terminal {
            return;
        }
    }
}

/// Reads to the end, or until the output has fallen silent after `is_over`.
async fn pass_on(
    mut from: Receiver,
    out: &Out,
    mut is_over: watch::Receiver<bool>,
    wrap: fn(Vec<u8>) -> ExecOutput,
) {
    loop {
        let mut data = Vec::with_capacity(PIECE_BYTES);
        let silence = async {
            let _ = is_over.wait_for(|it| *it).await.map(drop);
            tokio::time::sleep(LAST_SILENCE).await;
        };
        let length = tokio::select! {
            biased;
            length = from.read_buf(&mut data) => length.unwrap_or(0),
            () = silence => 0,
            () = out.closed() => 0,
        };
        if length == 0 || out.send(Ok(wrap(data))).await.is_err() {
            return;
        }
    }
}

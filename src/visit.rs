//! Joins this command's stdin, stdout and terminal to a command in a container.

use std::io::{IsTerminal, Read, Write};

use anyhow::{Result, bail};
use ratatui::crossterm::terminal;
use ryarn_client::visits::{Exec, ExecInput, Window};
use ryarn_client::{Bytes, Client, ContainerId};
use ryarn_process::home::env_var;
use ryarn_process::stdio;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::output::WrongUsage;

const PIECE_BYTES: usize = 64 << 10;

#[derive(clap::Args, Clone, Copy, Default)]
pub(crate) struct Console {
    /// Pass stdin on to the command
    #[arg(short, long)]
    pub(crate) interactive: bool,
    /// Give the command a terminal
    #[arg(short, long)]
    pub(crate) tty: bool,
}

/// A command that has been started, and of whose input nothing has been read yet.
pub(crate) struct Visit {
    console: Console,
    exec: Exec,
    inputs: mpsc::Sender<ExecInput>,
}

/// While this lives, each key goes to the command's terminal as it is typed.
struct RawMode;

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = terminal::disable_raw_mode();
    }
}

/// Whether a pipe or a file on stdin holds data.
pub(crate) fn has_unread_input() -> bool {
    let mut bytes: nix::libc::c_int = 0;
    // SAFETY: a plain system call, and the number outlives it.
    let is_known = unsafe { nix::libc::ioctl(0, nix::libc::FIONREAD, &mut bytes) } == 0;
    // What is left of a large file wraps around.
    is_known && bytes != 0 && !std::io::stdin().is_terminal()
}

fn window() -> Window {
    terminal::size().map_or((24, 80), |(columns, rows)| (rows, columns))
}

impl Console {
    pub(crate) fn is_wanted(self) -> bool {
        self.interactive || self.tty
    }

    fn is_typed(self) -> bool {
        self.interactive && self.tty
    }

    pub(crate) fn check(self) -> Result<()> {
        if self.is_typed() && !std::io::stdin().is_terminal() {
            // A terminal would change the bytes, and could drop some.
            bail!(WrongUsage("stdin is not a terminal; leave out -t".into()));
        }
        Ok(())
    }

    pub(crate) async fn visit(
        self,
        client: &Client,
        container: ContainerId,
        command: Vec<String>,
    ) -> Result<Visit> {
        let terminal = self.tty.then(|| (window(), env_var("TERM").unwrap_or("xterm".into())));
        let (inputs, receiver) = mpsc::channel(4);
        let exec = client.exec(container, command, terminal, receiver).await?;
        Ok(Visit { console: self, exec, inputs })
    }
}

impl Visit {
    /// Returns the command's status. `encode` gets each piece of stdin, and last an empty one.
    pub(crate) async fn relay(self, encode: fn(&[u8]) -> Bytes) -> Result<u8> {
        let Self { console, mut exec, inputs } = self;
        let mut resizes = signal(SignalKind::window_change())?;
        let raw = || terminal::enable_raw_mode().map(|()| RawMode);
        let _raw = console.is_typed().then(raw).transpose()?;
        let send = async {
            match console.interactive {
                true => read_stdin(inputs.clone(), encode).await??,
                false if console.tty => {}
                false => drop(inputs.send(ExecInput::EndOfStdin).await),
            }
            std::future::pending().await
        };
        let resize = async {
            while resizes.recv().await.is_some() {
                let _ = inputs.send(ExecInput::Resize(window())).await;
            }
        };
        let receive = async {
            loop {
                let output = exec.next().await?;
                // On another thread, so that a slow reader holds up neither stdin nor Ctrl-C.
                let write = move || {
                    let mut stdout = stdio::stdout();
                    stdout.write_all(&output.stdout).and_then(|()| stdout.flush())?;
                    stdio::stderr().write_all(&output.stderr).map(|()| output.status)
                };
                if let Some(status) = tokio::task::spawn_blocking(write).await?? {
                    return Ok(status);
                }
            }
        };
        tokio::select! {
            status = receive => status,
            failure = send => failure,
            () = resize, if console.tty => Ok(1),
        }
    }
}

/// A failed read is not passed on as the end, which would make half an input look whole.
fn read_stdin(
    inputs: mpsc::Sender<ExecInput>,
    encode: fn(&[u8]) -> Bytes,
) -> tokio::task::JoinHandle<std::io::Result<()>> {
    tokio::task::spawn_blocking(move || {
        let mut piece = vec![0; PIECE_BYTES];
        loop {
            let length = std::io::stdin().read(&mut piece)?;
            let is_open = inputs.blocking_send(ExecInput::Stdin(encode(&piece[..length]))).is_ok();
            if !is_open || length == 0 {
                let _ = inputs.blocking_send(ExecInput::EndOfStdin);
                return Ok(());
            }
        }
    })
}

//! Starts a command in a running container: in its cgroups and namespaces, and as its user.
//!
//! Invariant: the command has no right that the container's program lacks, and its path and variables
//! count only once that is so.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat, openat2};
use nix::libc;
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::{self, Pid, geteuid};
use procfs_core::FromRead;
use procfs_core::process::Status;
use ryarn_common::Labels;
use serde::{Deserialize, Serialize};
use tokio::process::Command;

use super::{ids, init, restrictions};
use crate::confinement::Identity;
use crate::descriptors::close_all_but;
use crate::files::fd_path;
use crate::hierarchy::OwnCgroups;

const OTHER_NAMESPACES: [&str; 4] = ["ipc", "uts", "net", "mnt"];

/// How a container's program was started. The program itself may have changed all of it since.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) env: Labels,
    pub(crate) folder: PathBuf,
    /// Set if the container has a root of its own.
    pub(crate) user: Option<Identity>,
}

/// A container's program. Its folder in `/proc` is held open, and so never becomes another process's.
pub(crate) struct Running(File);

/// All that the new process needs, opened beforehand.
struct Way {
    program: Running,
    cgroups: Vec<File>,
    oom_score: Vec<u8>,
    user_namespace: Option<File>,
    pid_namespace: Option<File>,
    other_namespaces: Vec<File>,
    /// The program's ids on the host, if this node can change to them.
    status: Option<Status>,
    entry: Entry,
    has_terminal: bool,
}

impl Running {
    pub(crate) fn open(pid: Pid) -> io::Result<Self> {
        File::open(format!("/proc/{pid}")).map(Self)
    }

    fn file(&self, name: &str) -> io::Result<File> {
        Ok(openat(&self.0, name, OFlag::O_CLOEXEC, Mode::empty())?.into())
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        fs::read(fd_path(&self.0).join(name))
    }

    /// Unset if it is the node's own.
    pub(crate) fn namespace(&self, name: &str) -> io::Result<Option<File>> {
        let Ok(own) = fs::metadata(format!("/proc/self/ns/{name}")) else { return Ok(None) };
        let file = self.file(&format!("ns/{name}"))?;
        Ok((file.metadata()?.ino() != own.ino()).then_some(file))
    }

    /// For a plain job's container, of which the node keeps no record.
    pub(crate) fn guess_entry(&self) -> io::Result<Entry> {
        let variables = String::from_utf8_lossy(&self.read("environ")?).into_owned();
        let pairs = variables.split('\0').filter_map(|it| it.split_once('='));
        let env = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        Ok(Entry { env, folder: fs::read_link(fd_path(&self.0).join("cwd"))?, user: None })
    }

    /// Both ends of a new terminal, which is one of the container's own, so that it has a name there.
    pub(crate) fn open_terminal(&self) -> io::Result<(OwnedFd, OwnedFd)> {
        let flags = OFlag::O_RDWR | OFlag::O_NOCTTY | OFlag::O_CLOEXEC;
        let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_IN_ROOT);
        let master = openat2(self.file("root")?, "dev/ptmx", how)?;
        // SAFETY: plain system calls, of which the second makes a descriptor that nothing else knows of.
        let slave = unsafe {
            Errno::result(libc::unlockpt(master.as_raw_fd()))?;
            OwnedFd::from_raw_fd(Errno::result(libc::ioctl(
                master.as_raw_fd(),
                libc::TIOCGPTPEER,
                flags.bits(),
            ))?)
        };
        Ok((master, slave))
    }

    /// Gives the ends that the command is to have to its user, or it could not open `/dev/stdout`.
    pub(crate) fn hand_over(&self, end: &OwnedFd) -> io::Result<()> {
        let Some(Status { euid, egid, .. }) = self.status()? else { return Ok(()) };
        Ok(unistd::fchown(end, Some(euid.into()), Some(egid.into()))?)
    }

    fn status(&self) -> io::Result<Option<Status>> {
        let read = || Status::from_read(self.file("status")?).map_err(io::Error::other);
        geteuid().is_root().then(read).transpose()
    }

    /// The child of the command that this gives is the one that was asked for. The command ends as its
    /// child does, and passes HUP on to it.
    pub(crate) fn command(
        self,
        words: &[String],
        entry: Entry,
        has_terminal: bool,
    ) -> io::Result<Command> {
        let membership = String::from_utf8_lossy(&self.read("cgroup")?).into_owned();
        let cgroups = OwnCgroups::with(membership).entrances().into_iter();
        let others = OTHER_NAMESPACES.iter().filter_map(|it| self.namespace(it).transpose());
        let mut command = Command::new(words.first().map_or("", String::as_str));
        command.args(words.iter().skip(1)).env_clear().envs(&entry.env);
        let way = Way {
            cgroups: cgroups
                .map(|it| File::options().write(true).open(it))
                .collect::<io::Result<_>>()?,
            oom_score: self.read("oom_score_adj")?,
            user_namespace: self.namespace("user")?,
            pid_namespace: self.namespace("pid")?,
            other_namespaces: others.collect::<io::Result<_>>()?,
            status: self.status()?,
            program: self,
            entry,
            has_terminal,
        };
        // SAFETY: it takes no lock but the allocator's, which the C library's fork has seen to.
        unsafe { command.pre_exec(move || way.enter()) };
        Ok(command)
    }
}

impl Way {
    fn enter(&self) -> io::Result<()> {
        let join = |namespace: &File| setns(namespace, CloneFlags::empty());
        let _ = fs::write("/proc/self/oom_score_adj", &self.oom_score);
        nix::sys::prctl::set_dumpable(false)?;
        // A node without rights gets them in the user namespace. One that has them loses them there.
        if self.status.is_none() {
            self.user_namespace.iter().try_for_each(join)?;
        }
        self.pid_namespace.iter().try_for_each(join)?;
        if let Some(command) = init::fork()? {
            relay(command);
        }
        // A library such as NVML may have opened the node's devices without O_CLOEXEC.
        // SAFETY: a plain system call, which closes nothing before the command begins.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
        self.cgroups.iter().try_for_each(|mut it| it.write_all(b"0"))?;
        // The cgroups of a container that has ended may be another's by now.
        self.program.file("ns/mnt")?;
        self.other_namespaces.iter().try_for_each(join)?;
        if self.has_terminal {
            // SAFETY: a plain system call.
            Errno::result(unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) })?;
        }
        ids::leave_keyring();
        self.take_ids()?;
        Ok(unistd::chdir(&self.entry.folder).or_else(|_| unistd::chdir("/"))?)
    }

    fn take_ids(&self) -> io::Result<()> {
        let Some(Status { euid, egid, groups, .. }) = &self.status else {
            return self.entry.user.iter().try_for_each(|_| restrictions::restrict());
        };
        ids::set_groups(groups)?;
        match (&self.entry.user, &self.user_namespace) {
            (Some(user), Some(namespace)) => {
                setns(namespace, CloneFlags::CLONE_NEWUSER)?;
                restrictions::restrict()?;
                Ok(ids::become_user(user)?)
            }
            (Some(_), None) => Err(Errno::EPERM.into()),
            (None, _) if *euid == 0 => Ok(()),
            (None, _) => {
                ids::set_gid(*egid).and_then(|()| ids::set_uid(*euid))?;
                Ok(nix::sys::prctl::set_no_new_privs()?)
            }
        }
    }
}

/// Only a child is born in the container's pid namespace, so its parent stays behind to reap it.
fn relay(command: i32) -> ! {
    close_all_but(None);
    // SAFETY: nothing in this process uses them again.
    (0..3).for_each(|it| _ = unsafe { libc::close(it) });
    loop {
        if (Signal::SIGCHLD | Signal::SIGHUP).wait() == Ok(Signal::SIGHUP) {
            init::signal(-command, libc::SIGHUP);
        }
        if let Ok(Some((_, code))) = init::reap() {
            init::exit(code);
        }
    }
}

//! How many containers a node can run at once, by its limits on open files and on processes.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{Uid, getuid};
use ryarn_common::protocol::ContainerLimit;

use crate::files::names_in;
use crate::hierarchy::{OwnCgroups, read_number, read_small, upward};

/// The keeper's for each running container: two pipes and an alarm.
pub(crate) const KEEPER_FILES: u64 = 3;
/// The NodeManager's for each container, at worst: a master's connection and a reader's.
const MANAGER_FILES: u64 = 2;
/// A shell with a pipeline of two, and a thread of the NodeManager's that fills its folder.
const PROCESSES: u64 = 4;
/// What a daemon keeps for itself, of open files and of processes.
pub(crate) const KEPT_BACK: u64 = 80;
/// From here on, counting a user's processes would not change what a node takes.
const AMPLE_PROCESSES: u64 = 1 << 16;

/// Call it before the keeper has any container, and after it has raised its limit on open files.
pub(crate) fn of_keeper() -> Option<ContainerLimit> {
    by_files(KEEPER_FILES).into_iter().chain(by_processes()).min_by_key(|it| it.count)
}

/// The keeper of release 78c9873 names no limit, and is taken to have this process's.
pub(crate) fn of_node(of_keeper: Option<ContainerLimit>) -> Option<ContainerLimit> {
    let of_keeper = of_keeper.or_else(|| by_files(KEEPER_FILES));
    of_keeper.into_iter().chain(by_files(MANAGER_FILES)).min_by_key(|it| it.count)
}

fn by_files(each: u64) -> Option<ContainerLimit> {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).ok()?;
    Some(limit(hard, each, format!("{hard} open files (ulimit -Hn)")))
}

fn by_processes() -> Vec<ContainerLimit> {
    let processes = |most: u64, used: u64, setting: &str| {
        let cause = format!("{most} processes and threads ({setting})");
        limit(most.saturating_sub(used), PROCESSES, cause)
    };
    let (own, user) = (OwnCgroups::read(), getuid());
    let of_user = getrlimit(Resource::RLIMIT_NPROC)
        .ok()
        .filter(|(soft, _)| *soft < AMPLE_PROCESSES && !user.is_root())
        .map(|(soft, _)| processes(soft, threads_of(user), "ulimit -u"));
    let of_cgroups = upward(own.v1("pids").or_else(|| own.v2())).into_iter().filter_map(|folder| {
        let (file, used) = (folder.join("pids.max"), read_number(folder.join("pids.current"))?);
        Some(processes(read_number(&file)?, used, &file.to_string_lossy()))
    });
    // The fourth word is the running threads, a slash, and all of them.
    let load = read_small("/proc/loadavg").unwrap_or_default();
    let all = load.split([' ', '/']).nth(4).and_then(|it| it.parse().ok()).unwrap_or(0);
    let of_kernel = ["pid_max", "threads-max"].into_iter().filter_map(|name| {
        let most = read_number(format!("/proc/sys/kernel/{name}"))?;
        Some(processes(most, all, &format!("kernel.{name}")))
    });
    of_user.into_iter().chain(of_cgroups).chain(of_kernel).collect()
}

fn threads_of(user: Uid) -> u64 {
    let processes = names_in::<u32>("/proc".as_ref()).into_iter();
    let folders = processes.filter_map(|pid| fs::metadata(format!("/proc/{pid}/task")).ok());
    // A folder has two links, and one more for each folder in it.
    folders.filter(|it| it.uid() == user.as_raw()).map(|it| it.nlink().saturating_sub(2)).sum()
}

/// With less than a master and one task, no job could ever run.
fn limit(free: u64, each: u64, cause: String) -> ContainerLimit {
    let count = (free.saturating_sub(KEPT_BACK) / each).clamp(2, u32::MAX.into()) as u32;
    ContainerLimit { count, cause }
}

//! Follows containers through `/proc`, on a node that has no cgroups.
//!
//! Invariant: a container's first process is a subreaper, so while it lives all the others are
//! its descendants, however they detach. When it ends they become the keeper's children: strays.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, SysconfVar, sysconf};
use ryarn_common::{Size, mib};

use crate::files::names_in;
use crate::hierarchy::{field, read_small};
use crate::layout::Folder;

/// How long a stray of unknown origin that survives KILL holds up the end of other containers.
const STRAY_TIMEOUT: Duration = Duration::from_secs(10);

/// Many machines have a daemon that locks a little. It is not worth asking every process for that.
const NOTABLE_LOCKS: Size = mib(32);

pub(super) struct Stat {
    /// The kernel's letter for it.
    pub(super) state: char,
    parent: Pid,
    session: Pid,
    /// With that of the children that it has waited for.
    cpu_ticks: u64,
}

pub(super) fn stat(pid: Pid) -> Option<Stat> {
    let text = read_small(format!("/proc/{pid}/stat")).ok()?;
    // The name in the brackets can hold anything.
    let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').take(15).collect();
    let pid_at = |at: usize| fields.get(at)?.parse().ok().map(Pid::from_raw);
    Some(Stat {
        state: fields[0].chars().next()?,
        parent: pid_at(1)?,
        session: pid_at(3)?,
        cpu_ticks: fields.get(11..15)?.iter().filter_map(|it| it.parse::<u64>().ok()).sum(),
    })
}

pub(super) fn is_alive(pid: Pid) -> bool {
    stat(pid).is_some_and(|it| it.state != 'Z')
}

pub(super) fn all() -> impl Iterator<Item = Pid> {
    names_in("/proc".as_ref()).into_iter().map(Pid::from_raw)
}

/// Who is whose child.
pub(crate) enum Family {
    /// The kernel lists each thread's children.
    Listed,
    /// It was built without that, so every process was asked for its parent.
    Scanned(HashMap<Pid, Vec<Pid>>),
}

impl Family {
    pub(crate) fn now() -> Self {
        if Path::new("/proc/thread-self/children").exists() { Self::Listed } else { Self::scan() }
    }

    fn scan() -> Self {
        let mut children = HashMap::<_, Vec<_>>::new();
        for (pid, stat) in all().filter_map(|pid| Some((pid, stat(pid)?))) {
            children.entry(stat.parent).or_default().push(pid);
        }
        Self::Scanned(children)
    }

    pub(crate) fn children(&self, pid: Pid) -> Vec<Pid> {
        match self {
            Self::Scanned(children) => children.get(&pid).cloned().unwrap_or_default(),
            Self::Listed => {
                let threads = names_in::<u32>(format!("/proc/{pid}/task").as_ref());
                let list =
                    |thread| fs::read_to_string(format!("/proc/{pid}/task/{thread}/children"));
                let lists: String = threads.into_iter().flat_map(list).collect();
                lists.split_whitespace().flat_map(str::parse).map(Pid::from_raw).collect()
            }
        }
    }

    /// These processes and all their descendants, parents first.
    pub(crate) fn with_descendants(&self, mut processes: Vec<Pid>) -> Vec<Pid> {
        let mut seen: HashSet<_> = processes.iter().copied().collect();
        let mut next = 0;
        while let Some(&pid) = processes.get(next) {
            processes.extend(self.children(pid).into_iter().filter(|it| seen.insert(*it)));
            next += 1;
        }
        processes
    }
}

/// The memory of these processes that is not page cache. Pages that they share are counted for
/// each; as that is quick, the exact count is made only where it would pass `limit`.
pub(super) fn memory(processes: &[Pid], limit: Size) -> Size {
    let read = |pid: &Pid, file: &str, names: [&str; 3]| {
        let table = read_small(format!("/proc/{pid}/{file}")).ok()?;
        field(&table, names[0])?;
        Some(names.iter().filter_map(|name| field(&table, name)).sum::<u64>() << 10)
    };
    let quick = |pid: &Pid| read(pid, "status", ["RssAnon:", "RssShmem:", "VmSwap:"]);
    let exact = |pid: &Pid| read(pid, "smaps_rollup", ["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]);
    let mut bytes = processes.iter().filter_map(quick).sum();
    if bytes > limit.bytes() && processes.len() > 1 {
        bytes = processes.iter().filter_map(|pid| exact(pid).or_else(|| quick(pid))).sum();
    }
    Size::from_bytes(bytes)
}

pub(super) fn machine_has_locks() -> bool {
    let locked = read_small("/proc/meminfo").ok().and_then(|it| field(&it, "Mlocked:"));
    locked.is_some_and(|kib| kib << 10 >= NOTABLE_LOCKS.bytes())
}

/// The page cache that these processes have locked, with a shared page split among those who map it.
pub(super) fn locked_files(processes: &[Pid]) -> Size {
    let of_process = |pid: &Pid| {
        let status = read_small(format!("/proc/{pid}/status")).ok()?;
        // Reading the maps of a large process takes long.
        let most = field(&status, "VmLck:")?.min(field(&status, "RssFile:")?);
        (most << 10 >= NOTABLE_LOCKS.bytes()).then_some(())?;
        let maps = fs::read(format!("/proc/{pid}/smaps")).ok()?;
        let locked = |map| Some(field(map, "Locked:")?.saturating_sub(field(map, "Anonymous:")?));
        let maps = String::from_utf8_lossy(&maps);
        Some(maps.split("VmFlags:").filter_map(locked).sum::<u64>().min(most) << 10)
    };
    Size::from_bytes(processes.iter().filter_map(of_process).sum())
}

pub(super) fn cpu_time(processes: &[Pid]) -> Duration {
    let ticks: u64 = processes.iter().filter_map(|pid| stat(*pid)).map(|it| it.cpu_ticks).sum();
    let each_second = sysconf(SysconfVar::CLK_TCK).ok().flatten().unwrap_or(100);
    Duration::from_millis(ticks * 1000 / each_second as u64)
}

/// The keeper's children that are no container's first process.
#[derive(Default)]
pub(super) struct Strays(HashMap<Pid, Stray>);

struct Stray {
    owner: Option<Folder>,
    found: Instant,
}

impl Strays {
    /// Takes note of new strays. `owner` is given each one's pid and session.
    pub(super) fn update(
        &mut self,
        strays: impl Iterator<Item = Pid>,
        now: Instant,
        owner: impl Fn(Pid, Pid) -> Option<Folder>,
    ) {
        for pid in strays {
            self.0.entry(pid).or_insert_with(|| Stray {
                owner: stat(pid).and_then(|stat| owner(pid, stat.session)),
                found: now,
            });
        }
    }

    /// Forgets one that has been reaped, and returns its container.
    pub(super) fn reaped(&mut self, pid: Pid) -> Option<Folder> {
        self.0.remove(&pid)?.owner
    }

    /// Those of one container, or those of no known one.
    pub(super) fn of(&self, owner: Option<Folder>) -> Vec<Pid> {
        self.0.iter().filter(|(_, it)| it.owner == owner).map(|(pid, _)| *pid).collect()
    }

    /// Whether any is, or might be, this container's.
    pub(super) fn may_include(&self, folder: Folder, now: Instant) -> bool {
        let is_recent = |stray: &Stray| now < stray.found + STRAY_TIMEOUT;
        self.0.values().any(|it| it.owner.map_or(is_recent(it), |owner| owner == folder))
    }
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn children_are_found_with_or_without_the_kernels_list() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let pid = Pid::from_raw(child.id() as i32);
        for family in [Family::now(), Family::scan()] {
            assert!(family.with_descendants(vec![Pid::this()]).contains(&pid));
            assert_eq!(family.children(pid), []);
        }
        child.wait().unwrap();
    }
}

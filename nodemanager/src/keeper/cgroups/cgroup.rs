//! One cgroup, on version 1 or 2: its processes, what they use, and its removal.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use ryarn_common::protocol::{Allocation, Role};
use ryarn_common::{ContainerId, Size};
use serde::{Deserialize, Serialize};

use super::delegation;
use crate::descriptors::park;
use crate::hierarchy::{OwnCgroups, field, processes_in, read_number, read_small, subtree, write};
use crate::keeper::launch::Entrance;

/// The kernel gives up on an allocation a little short of the limit.
const LIMIT_SLACK: u64 = 4 << 20;

/// One cgroup: a folder in each hierarchy. Hierarchies that are mounted together, as all are on
/// version 2, have the same folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cgroup {
    pub(super) is_v2: bool,
    pub(super) memory: PathBuf,
    pub(super) cpu: PathBuf,
    cpuacct: PathBuf,
    pids: PathBuf,
    /// On version 1, where a node's parent has its fences. The folder is made when one is needed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) devices: Option<PathBuf>,
    /// The same for its cpusets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) cpuset: Option<PathBuf>,
}

/// Why the kernel killed a process of a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum OomKill {
    OwnLimit,
    NodeShortage,
}

impl Cgroup {
    /// The one that this process's node was started in.
    pub(super) fn base() -> Result<Self, String> {
        let own = OwnCgroups::read();
        if let Some(memory) = own.v1("memory") {
            let find = |name| own.v1(name).ok_or(format!("the {name} controller is not mounted"));
            let (cpu, cpuacct, pids) = (find("cpu")?, find("cpuacct")?, find("pids")?);
            return Ok(Self {
                is_v2: false,
                memory,
                cpu,
                cpuacct,
                pids,
                devices: own.v1("devices"),
                cpuset: own.v1("cpuset"),
            });
        }
        Ok(Self::unified(delegation::base(&own.v2().ok_or("no cgroups are mounted")?)))
    }

    pub(super) fn unified(folder: &Path) -> Self {
        let [memory, cpu, cpuacct, pids] = [(); 4].map(|()| folder.to_owned());
        Self { is_v2: true, memory, cpu, cpuacct, pids, devices: None, cpuset: None }
    }

    /// The parent of a node's containers, beneath the cgroup that the node was started in.
    pub(super) fn parent_named(&self, name: &str) -> Self {
        let is_apart = |it: &&PathBuf| !self.all().contains(&it.as_path());
        let [devices, cpuset] = [&self.devices, &self.cpuset]
            .map(|it| it.as_ref().filter(is_apart).map(|it| it.join(name)));
        Self { devices, cpuset, ..self.child(name) }
    }

    pub(crate) fn child(&self, name: &str) -> Self {
        let [memory, cpu, cpuacct, pids] = self.all().map(|it| it.join(name));
        Self { is_v2: self.is_v2, memory, cpu, cpuacct, pids, devices: None, cpuset: None }
    }

    /// Has a folder of its own only where the hierarchy is the CPU's.
    pub(crate) fn batch(&self) -> Self {
        let nested = |it: &Path| if it == self.cpu { it.join("batch") } else { it.into() };
        let [memory, cpu, cpuacct, pids] = self.all().map(nested);
        Self { is_v2: self.is_v2, memory, cpu, cpuacct, pids, devices: None, cpuset: None }
    }

    /// The cgroup of a container, beneath this parent.
    pub(crate) fn of_container(&self, allocation: &Allocation) -> Self {
        let name = allocation.container.to_string();
        match allocation.role() {
            Role::Tenant(tenancy) => self.of_tenants(allocation, tenancy.alloc).child(&name),
            Role::Master | Role::Task | Role::Alloc(_) => self.in_band(allocation, &name),
        }
    }

    /// The cgroup that holds an alloc's tenants, beneath this parent. `allocation` gives the band.
    pub(crate) fn of_tenants(&self, allocation: &Allocation, alloc: ContainerId) -> Self {
        self.in_band(allocation, &tenants_name(alloc))
    }

    fn in_band(&self, allocation: &Allocation, name: &str) -> Self {
        if allocation.band.is_prod() { self.child(name) } else { self.batch().child(name) }
    }

    /// Beneath this parent: a container's cgroup and, if it is an alloc, that of its tenants.
    pub(crate) fn of_room(&self, allocation: &Allocation) -> impl Iterator<Item = Self> {
        let is_alloc = matches!(allocation.role(), Role::Alloc(_));
        let tenants = is_alloc.then(|| self.of_tenants(allocation, allocation.container));
        tenants.into_iter().chain([self.of_container(allocation)])
    }

    /// All that is charged to it and cannot be dropped: what ended containers have left in a tmpfs
    /// too, and on version 2 the kernel's own memory.
    pub(crate) fn held_memory(&self) -> Size {
        let table = self.memory_table();
        let sum = |names: &[&str]| names.iter().filter_map(|it| field(&table, it)).sum::<u64>();
        let kernel = sum(&["kernel"]).saturating_sub(sum(&["slab_reclaimable"]));
        let older_kernel = sum(&["kernel_stack", "pagetables", "percpu", "slab_unreclaimable"]);
        let pages = self.memory_in(&table, Size::ZERO).bytes();
        Size::from_bytes(pages + kernel.max(older_kernel) + sum(&["sock"]))
    }

    /// Lets the children of a version 2 cgroup have the controllers that it has.
    pub(crate) fn pass_controllers_on(&self) -> io::Result<()> {
        let offered = read_small(self.memory.join("cgroup.controllers"))?;
        let enable: String = offered.split_whitespace().map(|it| format!("+{it} ")).collect();
        write(&self.memory.join("cgroup.subtree_control"), &enable)
    }

    fn all(&self) -> [&Path; 4] {
        [&self.memory, &self.cpu, &self.cpuacct, &self.pids]
    }

    pub(super) fn folders(&self) -> impl Iterator<Item = &Path> {
        let all = self.all();
        let is_first =
            move |at: &usize| !all[..*at].iter().any(|it| it.as_os_str() == all[*at].as_os_str());
        (0..all.len()).filter(is_first).map(move |at| all[at])
    }

    pub(super) fn limit_memory(&self, size: Size) -> io::Result<()> {
        let name = if self.is_v2 { "memory.max" } else { "memory.limit_in_bytes" };
        set(&self.memory, name, size.bytes())
    }

    /// Allows no swap beside a memory limit of `size`. Version 1 limits the sum of the two.
    pub(super) fn forbid_swap(&self, size: Size) -> io::Result<()> {
        match self.is_v2 {
            true => set(&self.memory, "memory.swap.max", 0),
            false => set(&self.memory, "memory.memsw.limit_in_bytes", size.bytes()),
        }
    }

    /// On version 1 the limit on memory may never be above that on memory and swap.
    pub(super) fn limit_with_swap(&self, size: Size) -> io::Result<()> {
        let (set_limit, set_with_swap) = (|| self.limit_memory(size), || self.forbid_swap(size));
        match read_number(self.memory.join("memory.memsw.limit_in_bytes")) {
            None => set_limit(),
            Some(old) if old < size.bytes() => set_with_swap().and_then(|()| set_limit()),
            Some(_) => set_limit().and_then(|()| set_with_swap()),
        }
    }

    pub(super) fn set_cpu_shares(&self, shares: u64) -> io::Result<()> {
        set(&self.cpu, if self.is_v2 { "cpu.weight" } else { "cpu.shares" }, shares)
    }

    pub(super) fn limit_processes(&self, most: u32) -> io::Result<()> {
        set(&self.pids, "pids.max", most.min(4 << 20).into())
    }

    pub(crate) fn entrance(&self) -> io::Result<Entrance> {
        if self.is_v2 {
            return Ok(Entrance::Cgroup(File::open(&self.memory)?.into()));
        }
        let open =
            |it: &Path| File::options().write(true).open(it.join("tasks")).map(OwnedFd::from);
        self.folders().map(open).collect::<io::Result<_>>().map(Entrance::Files)
    }

    /// Becomes readable when the cgroup, or one above it, runs out of memory. Version 2 needs
    /// none, as its kernel ends the whole cgroup, or else the next measurement does.
    pub(crate) fn oom_alarm(&self) -> Option<File> {
        if self.is_v2 {
            return None;
        }
        let alarm = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).ok()?;
        let alarm = park(alarm.into()).ok()?;
        let control = File::open(self.memory.join("memory.oom_control")).ok()?;
        let request = format!("{} {}", alarm.as_raw_fd(), control.as_raw_fd());
        write(&self.memory.join("cgroup.event_control"), &request).ok().map(|()| alarm)
    }

    pub(crate) fn oom_kill(&self, limit: Size) -> Option<OomKill> {
        let file = if self.is_v2 { "memory.events" } else { "memory.oom_control" };
        let events = read_small(self.memory.join(file)).ok()?;
        field(&events, "oom_kill").filter(|kills| *kills > 0)?;
        let hit_limit = if self.is_v2 {
            field(&events, "oom") > Some(0)
        } else {
            self.peak_memory().bytes().saturating_add(LIMIT_SLACK) >= limit.bytes()
        };
        Some(if hit_limit { OomKill::OwnLimit } else { OomKill::NodeShortage })
    }

    /// Whether it has ever run short at its own memory limit, and not at one above or beneath it.
    pub(crate) fn hit_own_limit(&self) -> bool {
        if self.is_v2 {
            // Before Linux 5.2 there is only the second file, and it counts no cgroup beneath.
            let read = |file| read_small(self.memory.join(file));
            let events = read("memory.events.local").or_else(|_| read("memory.events"));
            let events = events.unwrap_or_default();
            return field(&events, "oom") > Some(0);
        }
        let limit = read_number(self.memory.join("memory.limit_in_bytes")).unwrap_or(u64::MAX);
        self.peak_memory().bytes().saturating_add(LIMIT_SLACK) >= limit
    }

    pub(crate) fn hit_process_limit(&self) -> bool {
        read_small(self.pids.join("pids.events")).is_ok_and(|it| field(&it, "max") > Some(0))
    }

    /// Whether it can be renamed, and is as good as new but for `residue` of memory.
    pub(crate) fn can_pass_on(&self, residue: Size) -> bool {
        !self.is_v2
            && self.counter_with_swap("usage_in_bytes").is_some_and(|it| it <= residue.bytes())
            && !self.hit_process_limit()
    }

    /// Zero on version 2 before Linux 5.19.
    pub(crate) fn peak_memory(&self) -> Size {
        let bytes = match self.is_v2 {
            true => read_number(self.memory.join("memory.peak")),
            false => self.counter_with_swap("max_usage_in_bytes"),
        };
        Size::from_bytes(bytes.unwrap_or(0))
    }

    /// Only on version 1.
    pub(super) fn reset_peak(&self) -> io::Result<()> {
        let reset = |file| write(&self.memory.join(file), "0");
        reset("memory.memsw.max_usage_in_bytes").or_else(|_| reset("memory.max_usage_in_bytes"))
    }

    /// One of version 1's counters. Where the kernel counts swap, the limit is on the sum with that.
    fn counter_with_swap(&self, name: &str) -> Option<u64> {
        let read = |prefix| read_number(self.memory.join(format!("{prefix}.{name}")));
        read("memory.memsw").or_else(|| read("memory"))
    }

    /// Without the page cache that the kernel could drop. `locked_files` is how much of that its
    /// processes have locked, which is charged to whoever read it first.
    pub(crate) fn memory(&self, locked_files: Size) -> Size {
        self.memory_in(&self.memory_table(), locked_files)
    }

    pub(super) fn memory_table(&self) -> String {
        read_small(self.memory.join("memory.stat")).unwrap_or_default()
    }

    fn memory_in(&self, table: &str, locked_files: Size) -> Size {
        let sum = |names: &[&str]| names.iter().filter_map(|it| field(table, it)).sum::<u64>();
        // The kernel's lists hold locked pages of every kind, but not pages that it is moving.
        let (listed, own, swap) = if self.is_v2 {
            (sum(&["active_anon", "inactive_anon", "unevictable"]), sum(&["anon", "shmem"]), 0)
        } else {
            let listed = sum(&["total_active_anon", "total_inactive_anon", "total_unevictable"]);
            (listed, sum(&["total_rss", "total_shmem"]), sum(&["total_swap"]))
        };
        Size::from_bytes(listed.max(own + locked_files.bytes()) + swap)
    }

    pub(crate) fn cpu_time(&self) -> Duration {
        if self.is_v2 {
            let table = read_small(self.cpuacct.join("cpu.stat")).unwrap_or_default();
            Duration::from_micros(field(&table, "usage_usec").unwrap_or(0))
        } else {
            Duration::from_nanos(read_number(self.cpuacct.join("cpuacct.usage")).unwrap_or(0))
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        if self.is_v2 {
            let events = read_small(self.pids.join("cgroup.events")).unwrap_or_default();
            field(&events, "populated") != Some(1)
        } else {
            // The count includes zombies, which the list leaves out.
            read_number(self.pids.join("pids.current")) == Some(0) || self.processes().is_empty()
        }
    }

    /// Those of the cgroups beneath it too.
    pub(crate) fn processes(&self) -> Vec<Pid> {
        subtree(&self.pids).iter().flat_map(|it| processes_in(it)).collect()
    }

    /// Sends KILL to every process. Repeat it until the cgroup is empty.
    pub(crate) fn kill(&self) {
        if self.is_v2 && write(&self.pids.join("cgroup.kill"), "1").is_ok() {
            return;
        }
        // With no room to fork, the list cannot grow while it is worked through.
        let _ = self.limit_processes(0);
        self.processes().into_iter().for_each(|pid| _ = kill(pid, Signal::SIGKILL));
    }

    /// Removes an empty cgroup with any that were made beneath it. Returns whether it is gone.
    #[must_use]
    pub(crate) fn remove(&self) -> bool {
        let remove = |folder: &Path| match fs::remove_dir(folder) {
            Ok(()) => true,
            Err(error) => error.kind() == ErrorKind::NotFound,
        };
        let is_left = |folder: &&Path| {
            !remove(folder) && !subtree(folder).iter().rev().all(|inner| remove(inner))
        };
        let apart = [&self.devices, &self.cpuset].into_iter().flat_map(Option::as_deref);
        self.folders().chain(apart.filter(|it| it.exists())).filter(is_left).count() == 0
    }

    /// Like `remove`, and gives back what making a node's parent took.
    pub(crate) fn remove_as_parent(&self) -> bool {
        let is_gone = self.remove();
        if let Some(base) = self.memory.parent().filter(|_| is_gone && self.is_v2) {
            delegation::release(base);
        }
        is_gone
    }
}

/// The name of the cgroup that holds an alloc's tenants.
pub(super) fn tenants_name(alloc: ContainerId) -> String {
    format!("{alloc}.tenants")
}

fn set(folder: &Path, name: &str, value: u64) -> io::Result<()> {
    write(&folder.join(name), &value.to_string())
        .map_err(|error| io::Error::other(format!("cannot set {name} to {value}: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locked_and_swapped_pages_count_once_and_other_page_cache_does_not() {
        let cgroup = Cgroup { is_v2: false, ..Cgroup::unified("".as_ref()) };
        let table = "total_cache 9000\ntotal_rss 30\ntotal_shmem 0\ntotal_swap 4\n\
                     total_inactive_anon 10\ntotal_active_anon 0\ntotal_unevictable 320\n";
        let used = |locked| cgroup.memory_in(table, Size::from_bytes(locked)).bytes();
        assert_eq!([0, 300, 500].map(used), [334, 334, 534]);
    }
}

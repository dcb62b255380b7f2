//! The cgroup that holds all of a node's containers, and what it does to keep prod ahead.
//!
//! Invariant: every container that is not prod is beneath one cgroup, `batch`, in the hierarchy
//! that shares out CPU. So they yield to prod together, and still have their weights among
//! themselves.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::rc::Rc;
use std::time::{Duration, Instant};

use ryarn_common::{Isolation, Size, Vcores};

use super::cgroup::Cgroup;
use super::delegation;
use crate::hierarchy::{field, read_small, write};
use crate::reclamation::{BatchCpu, Cap};

/// The files of version 2 that weigh I/O, each with its greatest value. 100 is the usual one.
const IO_WEIGHTS: [(&str, u64); 2] = [("io.weight", 10_000), ("io.bfq.weight", 1000)];

/// The kills of one shortage are all seen within this time.
const SHORTAGE_LASTS: Duration = Duration::from_millis(500);

/// What all that is not prod weighs for I/O together, beside each prod container's vcores.
const BATCH_IO_WEIGHT: Vcores = Vcores::from_millis(250);

/// From about a fifth above `memory.high`, the kernel all but stops whoever takes more. So the hard
/// limit is at least this part above it.
const BRAKING_PART: u64 = 4;

/// Tells when the node's parent, or a cgroup above it, has run out of memory, on version 1.
///
/// There a victim's own files cannot say whose limit it died of, as page cache alone brings its
/// peak up to its limit.
pub(crate) struct Shortage {
    alarm: Option<File>,
    heard_at: Cell<Option<Instant>>,
}

impl Shortage {
    fn watch(parent: &Cgroup) -> Self {
        Self { alarm: parent.oom_alarm(), heard_at: Cell::new(None) }
    }

    pub(crate) fn is_recent(&self, now: Instant) -> bool {
        if self.alarm.as_ref().is_some_and(|mut alarm| alarm.read(&mut [0; 8]).is_ok()) {
            self.heard_at.set(Some(now));
        }
        self.heard_at.get().is_some_and(|then| now < then + SHORTAGE_LASTS)
    }
}

#[derive(PartialEq, Eq)]
pub(crate) struct Limits {
    pub(crate) memory: Size,
    pub(crate) weight: Vcores,
    pub(crate) processes: u32,
    pub(crate) is_prod: bool,
}

/// The parent of a node's containers.
pub(crate) struct Parent {
    cgroup: Cgroup,
    batch: Cgroup,
    pub(crate) shortage: Rc<Shortage>,
    pub(crate) warnings: Vec<String>,
    has_cpu: bool,
    has_pids: bool,
    /// Those of `IO_WEIGHTS` that its cgroups have.
    io_weights: Vec<(&'static str, u64)>,
    counts_swap: bool,
    /// Whether the kernel can end a whole cgroup, as on version 2 from Linux 4.19.
    has_oom_group: bool,
}

impl Parent {
    /// Makes the parent, or says why this process may not.
    pub(crate) fn create(name: &str) -> Result<Self, String> {
        let base = Cgroup::base()?;
        if base.is_v2 {
            delegation::claim(&base.memory, name)?;
        }
        Self::set_up(base.parent_named(name))
    }

    /// The parent of this name, if a keeper that was started where this process was has left it.
    pub(crate) fn find(name: &str) -> Option<Cgroup> {
        Some(Cgroup::base().ok()?.parent_named(name)).filter(|it| it.memory.exists())
    }

    fn set_up(cgroup: Cgroup) -> Result<Self, String> {
        for folder in cgroup.folders() {
            match fs::create_dir(folder) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                    cgroup.remove_as_parent();
                    return Err(format!("cannot make {}: {error}", folder.display()));
                }
                _ => {}
            }
        }
        let has = |file: &str| cgroup.memory.join(file).exists();
        let events = read_small(cgroup.memory.join("memory.events")).unwrap_or_default();
        if cgroup.is_v2 && field(&events, "oom_kill").is_none() {
            cgroup.remove_as_parent();
            return Err("before Linux 4.13, version 2 does not say whom it kills".into());
        }
        let mut parent = Self {
            batch: cgroup.batch(),
            shortage: Rc::new(Shortage::watch(&cgroup)),
            warnings: Vec::new(),
            has_cpu: !cgroup.is_v2 || has("cpu.weight"),
            has_pids: !cgroup.is_v2 || has("pids.max"),
            io_weights: IO_WEIGHTS.into_iter().filter(|(file, _)| has(file)).collect(),
            counts_swap: has("memory.swap.max") || has("memory.memsw.limit_in_bytes"),
            has_oom_group: has("memory.oom.group"),
            cgroup,
        };
        if !parent.cgroup.is_v2 {
            // Old kernels start with it off; new ones have it on for good.
            let _ = write(&parent.cgroup.memory.join("memory.use_hierarchy"), "1");
            // The containers' cgroups inherit it. Their limits alone would still let them swap.
            let _ = write(&parent.cgroup.memory.join("memory.swappiness"), "0");
        }
        let has_swap = read_small("/proc/swaps").is_ok_and(|it| it.lines().count() > 1);
        let gaps = [
            (!parent.has_cpu, "CPU is not shared by vcores: delegate the cpu controller"),
            (!parent.has_pids, "processes are not limited: delegate the pids controller"),
            (!parent.counts_swap && has_swap, "swap is not counted: boot with swapaccount=1"),
        ];
        parent.warnings = gaps.iter().filter(|it| it.0).map(|it| it.1.to_owned()).collect();
        if let Err(error) = parent.create_batch() {
            parent.cgroup.remove_as_parent();
            return Err(format!("cannot set up {}: {error}", parent.batch.cpu.display()));
        }
        Ok(parent)
    }

    pub(crate) fn cgroup(&self) -> &Cgroup {
        &self.cgroup
    }

    pub(crate) fn isolation(&self) -> Isolation {
        if self.cgroup.is_v2 { Isolation::CgroupV2 } else { Isolation::CgroupV1 }
    }

    /// Weighs all the containers together by the node's size.
    pub(crate) fn weigh(&self, vcores: Vcores) -> io::Result<()> {
        self.set_weight(&self.cgroup, vcores.max(Vcores::cores(1)))
    }

    pub(crate) fn create_child(&self, name: &str, limits: &Limits) -> io::Result<Cgroup> {
        let child = self.home_for(limits).child(name);
        let made = child.folders().try_for_each(fs::create_dir);
        made.and_then(|()| self.limit(&child, limits)).inspect_err(|_| _ = child.remove())?;
        Ok(child)
    }

    /// A child that holds other cgroups to these limits together.
    pub(crate) fn create_group(&self, name: &str, limits: &Limits) -> io::Result<Cgroup> {
        let group = self.create_child(name, limits)?;
        let pass_on = || {
            if self.has_oom_group {
                // Only the child that the kernel picks is to die.
                write(&group.memory.join("memory.oom.group"), "0")?;
            }
            if group.is_v2 {
                group.pass_controllers_on()?;
            }
            self.set_weight(&group, limits.weight)
        };
        pass_on().inspect_err(|_| _ = group.remove())?;
        Ok(group)
    }

    /// Renames a version 1 cgroup, and starts its peak afresh.
    pub(crate) fn pass_on(&self, used: &Cgroup, name: &str, limits: &Limits) -> io::Result<Cgroup> {
        let child = self.home_for(limits).child(name);
        let renamed =
            used.folders().zip(child.folders()).try_for_each(|(old, new)| fs::rename(old, new));
        renamed.and_then(|()| child.reset_peak()).inspect_err(|_| _ = child.remove())?;
        Ok(child)
    }

    fn limit(&self, child: &Cgroup, limits: &Limits) -> io::Result<()> {
        child.limit_memory(limits.memory)?;
        if self.counts_swap {
            child.forbid_swap(limits.memory)?;
        }
        if self.has_oom_group {
            write(&child.memory.join("memory.oom.group"), "1")?;
        }
        if self.has_pids {
            child.limit_processes(limits.processes)?;
        }
        self.set_io_weight(child, limits.weight)
    }

    /// Call it once, on a new cgroup, which weighs one vcore.
    fn set_io_weight(&self, cgroup: &Cgroup, weight: Vcores) -> io::Result<()> {
        let files = self.io_weights.iter().filter(|_| weight != Vcores::cores(1));
        files.into_iter().try_for_each(|(file, most)| {
            write(&cgroup.memory.join(file), &(weight.millis() / 10).clamp(1, *most).to_string())
        })
    }

    pub(crate) fn weighs_io(&self) -> bool {
        !self.io_weights.is_empty()
    }

    /// A new cgroup weighs one vcore.
    pub(crate) fn set_weight(&self, cgroup: &Cgroup, weight: Vcores) -> io::Result<()> {
        if !self.has_cpu {
            return Ok(());
        }
        let (for_each_core, range) =
            if cgroup.is_v2 { (100, 1..=10_000) } else { (1024, 2..=262_144) };
        let shares = weight.millis().saturating_mul(for_each_core) / 1000;
        cgroup.set_cpu_shares(shares.clamp(*range.start(), *range.end()))
    }

    fn create_batch(&mut self) -> io::Result<()> {
        match fs::create_dir(&self.batch.cpu) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            _ if self.batch.is_v2 => self.batch.pass_controllers_on()?,
            _ => {}
        }
        self.set_io_weight(&self.batch, BATCH_IO_WEIGHT)?;
        if self.has_cpu && !self.has_idle() {
            let gap = "batch work can delay production work by some milliseconds: Linux 5.15 \
                       brings cpu.idle, which prevents that";
            self.warnings.push(gap.into());
        }
        self.give_batch(BatchCpu::Leftovers)
    }

    fn has_idle(&self) -> bool {
        self.batch.cpu.join("cpu.idle").exists()
    }

    /// The cgroup beneath which a container's is made.
    pub(crate) fn home_for(&self, limits: &Limits) -> &Cgroup {
        if limits.is_prod { &self.cgroup } else { &self.batch }
    }

    /// A weight, however small, lets batch finish its time slice; only an idle cgroup is
    /// preempted as soon as prod wakes.
    pub(crate) fn give_batch(&self, share: BatchCpu) -> io::Result<()> {
        let set_idle = |value| write(&self.batch.cpu.join("cpu.idle"), value);
        match (share, self.has_idle()) {
            (BatchCpu::Leftovers, true) => set_idle("1"),
            (BatchCpu::Leftovers, false) => self.set_weight(&self.batch, Vcores::ZERO),
            (BatchCpu::Share(weight), true) => {
                set_idle("0").and_then(|()| self.set_weight(&self.batch, weight))
            }
            (BatchCpu::Share(weight), false) => self.set_weight(&self.batch, weight),
        }
    }

    /// Holds all the containers together to this much.
    pub(crate) fn limit_memory(&self, cap: Cap) -> io::Result<()> {
        let set_limit = |it| self.cgroup.limit_memory(it);
        let set_brake = |it: &str| write(&self.cgroup.memory.join("memory.high"), it);
        match cap {
            Cap::Kills(size) if !self.cgroup.is_v2 => self.cgroup.limit_with_swap(size),
            Cap::Yields { size, ceiling } if !self.cgroup.is_v2 => {
                self.cgroup.limit_with_swap(size.max(ceiling))
            }
            Cap::Kills(size) => set_brake("max").and_then(|()| set_limit(size)),
            Cap::Yields { size, ceiling } => {
                let stopped_at = size.bytes().saturating_add(size.bytes() / BRAKING_PART);
                set_limit(Size::from_bytes(stopped_at).max(ceiling))?;
                set_brake(&size.bytes().to_string())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use ryarn_common::mib;

    use super::*;
    use crate::hierarchy::read_number;
    use crate::keeper::cgroups::OomKill;

    #[test]
    fn version_2_works_with_the_files_of_linux_4_18() {
        let root = tempfile::tempdir().unwrap();
        let (top, child) = (Cgroup::unified(root.path()), root.path().join("child"));
        for folder in [root.path(), &root.path().join("batch"), &child] {
            fs::create_dir_all(folder).unwrap();
            for file in ["cgroup.controllers", "cgroup.subtree_control", "memory.max"] {
                fs::write(folder.join(file), "").unwrap();
            }
            fs::write(folder.join("memory.events"), "oom 1\noom_kill 1\n").unwrap();
        }
        let limits =
            Limits { memory: mib(1), weight: Vcores::cores(1), processes: 1, is_prod: true };
        let cgroup = top.child("child");
        Parent::set_up(top.clone()).unwrap().limit(&cgroup, &limits).unwrap();
        assert_eq!(read_number(child.join("memory.max")), Some(1 << 20));
        assert!(cgroup.hit_own_limit() && cgroup.oom_kill(mib(1)) == Some(OomKill::OwnLimit));

        fs::write(root.path().join("memory.events"), "oom 0\n").unwrap();
        assert!(Parent::set_up(top).err().unwrap().contains("Linux 4.13"));
    }
}

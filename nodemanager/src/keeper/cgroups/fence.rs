//! Closes devices to a container: by the devices controller on version 1, and by BPF on version 2.
//!
//! Invariant: the fence stands before the container's first process exists. It only closes the devices
//! that it names, so it takes nothing else away, and opens nothing that the node's own cgroup closes.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::libc;

use super::cgroup::Cgroup;
use crate::files::short_digest;
use crate::gpus::DeviceNumber;
use crate::hierarchy::write;
use crate::keeper::launch::Entrance;

/// Makes whoever enters by `entrance` unable to open these devices. `parent` is the node's cgroup.
pub(crate) fn close(
    parent: Option<&Cgroup>,
    entrance: &mut Entrance,
    devices: &[DeviceNumber],
) -> io::Result<()> {
    match (entrance, parent) {
        (Entrance::Cgroup(cgroup), _) => attach_program(cgroup, devices),
        (Entrance::Files(files), Some(parent)) => {
            let tasks = shared_cgroup(parent, devices)?.join("tasks");
            File::options().write(true).open(tasks).map(|it| files.push(it.into()))
        }
        _ => Err(ErrorKind::Unsupported.into()),
    }
}

/// Tries a fence out, and says why it cannot be had.
pub(crate) fn probe(parent: Option<&Cgroup>, devices: &[DeviceNumber]) -> Result<(), String> {
    let parent = parent.ok_or("the node has no cgroups")?;
    if parent.is_v2 {
        let trial = parent.child("trial");
        let tried = fs::create_dir_all(&trial.memory)
            .and_then(|()| close(Some(parent), &mut trial.entrance()?, devices));
        let _ = trial.remove();
        return tried
            .map_err(|it| format!("cannot attach a BPF program: {it}; run the node as root"));
    }
    let list =
        shared_cgroup(parent, devices).and_then(|it| fs::read_to_string(it.join("devices.list")));
    let list = list
        .map_err(|it| format!("cannot use the devices controller: {it}; run the node as root"))?;
    // Beneath a list of what is allowed, a device can only be struck off if it has a line of its own.
    let covers = |line: &&str| {
        let is_wide =
            |major| line.starts_with("c *:* r") || line.starts_with(&format!("c {major}:* r"));
        devices.iter().any(|it| is_wide(it.0))
    };
    match list.lines().find(covers) {
        Some(line) => {
            Err(format!("its own cgroup has the rule `{line}`; allow each device singly"))
        }
        None => Ok(()),
    }
}

/// On version 1, all containers that are kept from the same devices share a cgroup in that hierarchy.
/// It goes with the node's parent, and so costs a container no making and no removing.
fn shared_cgroup(parent: &Cgroup, devices: &[DeviceNumber]) -> io::Result<PathBuf> {
    let home: &Path =
        parent.devices.as_ref().ok_or(io::Error::other("it is not mounted by itself"))?;
    let rules = Vec::from_iter(devices.iter().map(|it| format!("c {}:{} rwm", it.0, it.1)));
    let folder = home.join(short_digest(&rules.concat(), 16));
    fs::create_dir_all(&folder)?;
    rules.iter().try_for_each(|it| write(&folder.join("devices.deny"), it))?;
    Ok(folder)
}

/// The kernel's `struct bpf_insn`.
#[repr(C)]
struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    value: u32,
}

/// It is given a device's kind, major and minor number, and returns whether that may be used.
fn program(devices: &[DeviceNumber]) -> Vec<Instruction> {
    const LOAD_WORD: u8 = 0x61;
    const AND: u8 = 0x57;
    const SET: u8 = 0xb7;
    const SKIP_IF_EQUAL: u8 = 0x15;
    const SKIP_UNLESS_EQUAL: u8 = 0x55;
    const RETURN: u8 = 0x95;
    const CHARACTER_DEVICE: u32 = 2;
    let (verdict, argument, kind, major, minor) = (0, 1, 2, 3, 4);
    let step = |code, target: u8, source: u8, offset, value| {
        let (low, high) =
            if cfg!(target_endian = "little") { (target, source) } else { (source, target) };
        Instruction { code, registers: (high << 4) | low, offset, value }
    };
    let mut steps = vec![
        step(LOAD_WORD, kind, argument, 0, 0),
        step(AND, kind, 0, 0, 0xffff),
        step(LOAD_WORD, major, argument, 4, 0),
        step(LOAD_WORD, minor, argument, 8, 0),
        step(SET, verdict, 0, 0, 1),
    ];
    steps.extend([step(SKIP_IF_EQUAL, kind, 0, 1, CHARACTER_DEVICE), step(RETURN, 0, 0, 0, 0)]);
    for device in devices {
        steps.extend([
            step(SKIP_UNLESS_EQUAL, major, 0, 3, device.0),
            step(SKIP_UNLESS_EQUAL, minor, 0, 2, device.1),
            step(SET, verdict, 0, 0, 0),
            step(RETURN, 0, 0, 0, 0),
        ]);
    }
    steps.push(step(RETURN, 0, 0, 0, 0));
    steps
}

/// The cgroup then holds the program, and frees it with itself.
fn attach_program(cgroup: &OwnedFd, devices: &[DeviceNumber]) -> io::Result<()> {
    const LOAD: i32 = 5;
    const ATTACH: i32 = 8;
    const DEVICE_PROGRAM: u32 = 15;
    const DEVICE_HOOK: u32 = 6;
    /// The programs of the cgroups above, such as systemd's, still have their say.
    const BESIDE_OTHERS: u32 = 2;
    /// How the kernel's `union bpf_attr` begins for a load.
    #[repr(C)]
    struct Load {
        kind: u32,
        length: u32,
        steps: u64,
        licence: u64,
    }
    fn bpf<T>(command: i32, attributes: &T) -> nix::Result<libc::c_long> {
        let attributes = std::ptr::from_ref(attributes);
        // SAFETY: a plain system call, which only reads the attributes and what they point to.
        Errno::result(unsafe { libc::syscall(libc::SYS_bpf, command, attributes, size_of::<T>()) })
    }
    let steps = program(devices);
    let (length, licence) = (steps.len() as u32, c"".as_ptr() as u64);
    let loaded =
        bpf(LOAD, &Load { kind: DEVICE_PROGRAM, length, steps: steps.as_ptr() as u64, licence })?;
    // SAFETY: the call has just made it, and nothing else knows of it.
    let loaded = unsafe { OwnedFd::from_raw_fd(loaded as i32) };
    let [cgroup, program] = [cgroup, &loaded].map(|it| it.as_raw_fd() as u32);
    Ok(bpf(ATTACH, &[cgroup, program, DEVICE_HOOK, BESIDE_OTHERS]).map(drop)?)
}

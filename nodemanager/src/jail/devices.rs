//! An image's `/dev`.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use nix::mount::{MsFlags, mount};

use super::mounts::Tree;
use crate::confinement::Root;
use crate::files::{make_dir, names_in};
use crate::gpus::path_in_image;

const HARMLESS: [&str; 6] = ["full", "null", "random", "tty", "urandom", "zero"];
/// How the names of the devices begin that a container with GPUs has too.
const OF_GPUS: [&str; 4] = ["nvidia", "kfd", "dri", "infiniband"];
const LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];

/// Whether it holds particular GPUs, unlike `nvidiactl` and the others that all of them need.
fn is_of_particular_gpus(name: &str) -> bool {
    name == "dri" || name.strip_prefix("nvidia").is_some_and(|it| it.parse::<u32>().is_ok())
}

/// Fills a new folder on a tmpfs.
pub(super) fn fill(dev: &Path, Root { has_gpus, gpu_files, .. }: &Root) -> io::Result<()> {
    fs::create_dir(dev)?;
    let mut names = if *has_gpus { names_in::<String>("/dev".as_ref()) } else { Vec::new() };
    names.retain(|name| OF_GPUS.iter().any(|it| name.starts_with(it)));
    names.retain(|name| gpu_files.is_empty() || !is_of_particular_gpus(name));
    let names = HARMLESS.into_iter().chain(names.iter().map(String::as_str));
    for file in names.map(|it| Path::new("/dev").join(it)).chain(gpu_files.iter().cloned()) {
        let place = dev.join(path_in_image(&file).components().skip(2).collect::<PathBuf>());
        match Tree::of(&file) {
            Err(nix::Error::ENOENT) => {}
            _ if place.exists() => {}
            tree => tree?.attach_anew(&place)?,
        }
    }
    LINKS.iter().try_for_each(|(name, target)| symlink(target, dev.join(name)))?;
    make_dir(&dev.join("shm"), 0o1777)?;
    fs::create_dir(dev.join("pts"))?;
    let (flags, options) =
        (MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620");
    Ok(mount(Some("devpts"), &dev.join("pts"), Some("devpts"), flags, Some(options))?)
}

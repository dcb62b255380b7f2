//! Gives a container a root of its own: an overlay of its layers, in namespaces of its own.
//!
//! The root is put together on a tmpfs, the stage. Whatever is to be in it is taken along as a
//! descriptor, and attached once the overlay is the root, so that no link in an image is followed
//! while the host's files are in reach. A node that runs as root enters the user namespace last. The
//! other namespaces then belong to the host's, and the container's root has no power over them.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, lchown};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use nix::libc;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::stat::Mode;
use nix::unistd::{chdir, chroot, pivot_root, setfsuid, sethostname};

use super::furnish::Furnisher;
use super::ids::{self, IdMap};
use super::mounts::{HARMLESS, NONE, Tree, during, leave_host, mount_empty, mount_proc};
use super::own_program::{self, staged};
use super::view::{HOSTS, RESOLVER, resolver_file};
use super::{devices, init, restrictions};
use crate::accounts::Account;
use crate::confinement::{Bind, BindKind, Root};
use crate::files::{fd_path, make_dir};
use crate::layout::jail;

/// A bare root has them empty, and in memory.
const SCRATCH_FOLDERS: [&str; 2] = ["/tmp", "/run"];

pub(crate) struct Jail<'a> {
    pub(crate) root: &'a Root,
    /// It is unset on a node without rights, where the container has one id, which is the node's.
    pub(crate) account: Option<&'a Account>,
    /// The node's user and group.
    pub(crate) own_ids: (u32, u32),
    pub(crate) has_own_network: bool,
    pub(crate) stage: PathBuf,
    /// Where what the container writes is to lie.
    pub(crate) overlay: PathBuf,
}

/// The namespaces that a jail's first process must be born in.
pub(crate) fn namespaces(account: Option<&Account>) -> i32 {
    libc::CLONE_NEWPID | if account.is_none() { libc::CLONE_NEWUSER } else { 0 }
}

impl Jail<'_> {
    /// This process becomes the init, and the call returns in its child, as the container's user. It
    /// gives the words that start the node's own program, which is `open` if that is to run.
    pub(crate) fn enter(&self, open: Option<&File>) -> io::Result<Vec<PathBuf>> {
        let Root { user, binds, hostname, stop_signal, .. } = self.root;
        if self.account.is_none() {
            ids::map_own(user, self.own_ids).map_err(during("making a user namespace"))?;
        }
        let apart = leave_host()
            .and_then(|()| unshare(CloneFlags::CLONE_NEWIPC | CloneFlags::CLONE_NEWUTS));
        apart.map_err(during("making namespaces"))?;
        hostname.iter().try_for_each(sethostname)?;
        let take =
            |it: &Bind| self.take(it).map_err(during(format!("mounting {}", it.source.display())));
        let trees = binds.iter().map(take).collect::<io::Result<Vec<_>>>()?;
        let (own, others): (Vec<_>, Vec<_>) =
            binds.iter().zip(trees).partition(|(it, _)| it.is_in(jail::NODE));

        mount_empty(&self.stage).and_then(|()| chdir(&self.stage))?;
        fs::create_dir("proc")?;
        mount_proc("proc".as_ref(), "").map_err(during("mounting /proc"))?;
        let namespace =
            self.maps().map(|(users, groups)| ids::make_namespace("proc", users, groups));
        let namespace = namespace.transpose().map_err(during("making a user namespace"))?;
        self.mount_overlay(namespace.as_ref())?;
        fs::create_dir(staged(jail::NODE))?;
        let words = own_program::bring(&self.root.own_program, open)?;
        own.iter().try_for_each(|(it, tree)| tree.attach_anew(staged(&it.target)))?;
        self.move_in(others)?;

        ids::leave_keyring();
        if let Some(namespace) = namespace {
            setns(namespace, CloneFlags::CLONE_NEWUSER)?;
            ids::set_gid(0).and_then(|()| ids::set_uid(0))?;
        }
        nix::sys::prctl::set_dumpable(false)?;
        restrictions::restrict().map_err(during("restricting its system calls"))?;
        if let Some(program) = init::fork()? {
            init::run(program, *stop_signal);
        }
        self.account.iter().try_for_each(|_| ids::become_user(user))?;
        Ok(words)
    }

    fn maps(&self) -> Option<(IdMap, IdMap)> {
        let (Root { user, first_id: first, .. }, account) = (self.root, self.account?);
        let map = |own| IdMap { first: *first, own };
        Some((map((user.uid, account.uid)), map((user.gid, account.gid))))
    }

    /// The host's ids for the container's root, unless all ids are the node's own.
    fn root_ids(&self) -> Option<(u32, u32)> {
        self.maps().map(|(users, groups)| (users.on_host(0), groups.on_host(0)))
    }

    fn take(&self, Bind { source, kind, .. }: &Bind) -> io::Result<Tree> {
        Ok(match (kind, self.account) {
            (BindKind::Given, _) => Tree::of(source)?.read_only()?,
            (BindKind::Chosen { read_only: true }, _) => self.take_chosen(source)?.read_only()?,
            (BindKind::Chosen { read_only: false }, _) => self.take_chosen(source)?,
            // Root's own containers have made it, and can still use it.
            (BindKind::Own, Some(account)) if fs::symlink_metadata(source)?.uid() == 0 => {
                lchown(source, Some(account.uid), Some(account.gid))?;
                Tree::of(source)?
            }
            (BindKind::Own | BindKind::Volume, _) => Tree::of(source)?,
        })
    }

    /// The path is followed with the account's rights, so it shows no more than the host would.
    fn take_chosen(&self, source: &Path) -> io::Result<Tree> {
        let own = self.account.map(|it| setfsuid(it.uid.into()));
        let opened = nix::fcntl::open(source, OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty());
        own.map(setfsuid);
        let opened = opened?;
        let real = fs::read_link(fd_path(&opened))?;
        match self.root.hidden.iter().find(|it| real.starts_with(it) || it.starts_with(&real)) {
            Some(hidden) => Err(io::Error::other(format!(
                "the host's {} is closed to containers",
                hidden.display()
            ))),
            // Without rights, the mounts beneath it cannot be left behind.
            None => Ok(Tree::of_open(opened, self.account.is_none())?),
        }
    }

    /// The layers hold an image's ids as they are, and each container sees them through its own map.
    fn mount_overlay(&self, namespace: Option<&OwnedFd>) -> io::Result<()> {
        // Short names, since a mount's options must fit in one page. It needs one layer at least.
        let mut names = vec!["empty".to_owned()];
        fs::create_dir(&names[0])?;
        for (at, layer) in self.root.layers.iter().enumerate() {
            let tree = Tree::of(layer)?;
            // A bare root has no owners to keep, and so does without on an older kernel.
            if let Some(Err(errno)) =
                namespace.map(|it| tree.map_ids(it)).filter(|_| !self.root.is_bare)
            {
                return Err(during("mapping the ids of its layers")(errno));
            }
            tree.attach_anew(at.to_string().as_ref())?;
            names.insert(0, at.to_string());
        }
        names.truncate(self.root.layers.len().max(1));
        make_dir(&self.overlay, 0o700)?;
        Tree::of(&self.overlay)?.attach_anew("overlay".as_ref())?;
        ["overlay/upper", "overlay/work", "root"].iter().try_for_each(fs::create_dir)?;
        self.root_ids()
            .map_or(Ok(()), |(uid, gid)| lchown("overlay/upper", Some(uid), Some(gid)))?;
        // Without `volatile`, the end of each container would wait until the whole disk is written.
        let (lower, attributes) =
            (names.join(":"), if namespace.is_none() { ",userxattr" } else { "" });
        let options = format!(
            "lowerdir={lower},upperdir=overlay/upper,workdir=overlay/work,volatile{attributes}"
        );
        let mounted = mount(Some("overlay"), "root", Some("overlay"), HARMLESS, Some(&*options));
        mounted.map_err(during("mounting an overlay"))
    }

    /// Takes the kernel's folders along, each with its place, in the order of attaching.
    fn take_system(&self) -> io::Result<Vec<(&'static str, Tree)>> {
        let scratch = |path: &'static str| {
            let name = Path::new(path).file_name().unwrap_or_default().as_ref();
            make_dir(name, 0o1777).and_then(|()| Ok((path, Tree::of(name)?)))
        };
        let mut trees = Vec::new();
        if self.root.is_bare {
            trees.extend(SCRATCH_FOLDERS.map(scratch).into_iter().collect::<io::Result<Vec<_>>>()?);
            trees.push(("/dev", Tree::of("/dev".as_ref())?));
            let has_shm = Path::new("/dev/shm").symlink_metadata().is_ok_and(|it| it.is_dir());
            trees.extend(has_shm.then(|| scratch("/dev/shm")).transpose()?);
        } else {
            devices::fill("dev".as_ref(), self.root).map_err(during("making /dev"))?;
            trees.push(("/dev", Tree::of("dev".as_ref())?));
        }
        trees.push(("/sys", Tree::of("/sys".as_ref())?.read_only()?));
        trees.push((jail::NODE, Tree::of(staged(jail::NODE))?));
        trees.push(("/proc", Tree::of("proc".as_ref())?));
        Ok(trees)
    }

    /// Makes the overlay the root, and attaches all else. `binds` are those outside the node's folder.
    fn move_in(&self, mut binds: Vec<(&Bind, Tree)>) -> io::Result<()> {
        let (system, resolver) =
            (self.take_system()?, fs::read(resolver_file(self.has_own_network)));
        let devices = [fs::metadata(".")?.dev(), fs::metadata("root")?.dev()];
        let furnisher = Furnisher { root: self.root_ids(), devices };
        chdir("root")?;
        match pivot_root(".", ".") {
            Ok(()) => umount2(".", MntFlags::MNT_DETACH)?,
            // The host's root is the kernel's first one, which cannot be taken away.
            Err(_) => {
                mount(Some("."), "/", NONE, MsFlags::MS_MOVE, NONE).and_then(|()| chroot("."))?
            }
        }
        chdir("/")?;
        let tops =
            system.iter().map(|it| Path::new(it.0)).filter(|it| it.parent() == Some("/".as_ref()));
        tops.into_iter().try_for_each(|it| furnisher.make_top(it))?;
        self.write_etc(&furnisher, resolver.ok()).map_err(during("writing in /etc"))?;
        let folder = self.root.folder_to_make.as_deref();
        folder
            .map_or(Ok(()), |it| furnisher.make(it, true))
            .map_err(during("making its first folder"))?;
        for (Bind { target, .. }, tree) in binds.iter().filter(|it| it.0.kind == BindKind::Volume) {
            furnisher
                .fill_volume(tree, target)
                .map_err(during(format!("filling {}", target.display())))?;
        }
        chdir("/")?;
        let (scratch, kernels): (Vec<_>, Vec<_>) =
            system.iter().partition(|it| SCRATCH_FOLDERS.contains(&it.0));
        scratch.iter().try_for_each(|(place, tree)| tree.attach(place.as_ref()))?;
        binds.sort_by_key(|(it, _)| it.target.components().count());
        for (Bind { target, .. }, tree) in &binds {
            let attached =
                furnisher.make(target, tree.is_folder()).and_then(|()| Ok(tree.attach(target)?));
            attached.map_err(during(format!("mounting at {}", target.display())))?;
        }
        Ok(kernels.iter().try_for_each(|(place, tree)| tree.attach(place.as_ref()))?)
    }

    /// A bare root gets only those of the files that it has, and a path that is mounted is left alone.
    fn write_etc(&self, furnisher: &Furnisher, resolver: Option<Vec<u8>>) -> io::Result<()> {
        let is_wanted = |path: &str| {
            let is_plain = || Path::new(path).symlink_metadata().is_ok_and(|it| it.is_file());
            (!self.root.is_bare || is_plain())
                && self.root.binds.iter().all(|it| it.target != Path::new(path))
        };
        if is_wanted(HOSTS) {
            furnisher.link(HOSTS.as_ref(), &self.root.hosts)?;
        }
        if let Some(resolver) = resolver.filter(|_| is_wanted(RESOLVER)) {
            furnisher.write(RESOLVER.as_ref(), &resolver)?;
        }
        if !self.root.is_bare {
            let name = nix::unistd::gethostname()?;
            furnisher
                .write("/etc/hostname".as_ref(), &[name.as_encoded_bytes(), b"\n"].concat())?;
        }
        Ok(())
    }
}

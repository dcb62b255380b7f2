//! Changes how the host's files look to a container that has no root of its own.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use nix::sched::{CloneFlags, unshare};
use nix::unistd;

use super::ids;
use super::mounts::{Tree, bind, during, leave_host, mount_empty, mount_proc};
use crate::accounts::Account;
use crate::confinement::{Identity, View};
use crate::files::fd_path;
use crate::layout::Layout;

/// Linux takes this from 5.8 on. Before that, the number would have changed the host's `/proc` too.
pub(super) const HIDE_PROCESSES: &str = "hidepid=invisible";
pub(super) const HOSTS: &str = "/etc/hosts";
pub(super) const RESOLVER: &str = "/etc/resolv.conf";

/// systemd's resolver listens on loopback, which a private network does not reach. It lists the
/// servers behind it in a second file.
pub(super) fn resolver_file(has_own_network: bool) -> &'static Path {
    let upstream = Path::new("/run/systemd/resolve/resolv.conf");
    if has_own_network && upstream.exists() { upstream } else { RESOLVER.as_ref() }
}

/// A container with no `view` gets a mount namespace only if it could not reach its folder otherwise.
pub(crate) fn enter_view(
    view: Option<&View>,
    account: Option<&Account>,
    has_own_network: bool,
    layout: &Layout,
) -> io::Result<()> {
    if let Some(view) = view {
        if unistd::geteuid().is_root() {
            leave_host()?
        } else {
            leave_host_as_user()?
        }
        cover(view, has_own_network)?;
    }
    if let Some(closed) = account.and_then(|it| closed_to(it, &layout.run())) {
        let left = if view.is_none() { leave_host() } else { Ok(()) };
        let opened = left.map_err(Into::into).and_then(|()| open_way(layout, &closed));
        opened.map_err(|error| {
            io::Error::other(format!(
                "its folder is beneath {}, which its account may not enter, and the node cannot make a \
                 way there: {error}; have an operator give the node a --work-dir that all may reach",
                closed.display()
            ))
        })?;
    }
    Ok(())
}

/// The process keeps its ids. It has rights in the namespace only until its program begins.
pub(super) fn leave_host_as_user() -> io::Result<()> {
    let (uid, gid) = (unistd::geteuid().as_raw(), unistd::getegid().as_raw());
    unshare(CloneFlags::CLONE_NEWUSER)?;
    ids::map_own(&Identity { uid, gid, groups: None }, (uid, gid))?;
    Ok(leave_host()?)
}

/// A link, so that the node can replace the file that it leads to in one step.
pub(super) fn mount_hosts(link: &Path) -> io::Result<()> {
    Tree::of_link(link)
        .and_then(|it| it.attach(HOSTS.as_ref()))
        .map_err(during("mounting /etc/hosts"))
}

fn cover(view: &View, has_own_network: bool) -> io::Result<()> {
    view.hosts.iter().filter(|_| Path::new(HOSTS).exists()).try_for_each(|it| mount_hosts(it))?;
    let resolver = resolver_file(has_own_network);
    if resolver != Path::new(RESOLVER) {
        bind(resolver, RESOLVER.as_ref())?;
    }
    if let Some((folder, at)) = &view.secrets {
        bind(folder, at).map_err(during("mounting its secrets"))?;
    }
    let ways = view.ways.iter().filter_map(|it| Some((Tree::of(it).ok()?, it))).collect::<Vec<_>>();
    // An upgrade may just have removed it, which must not fail a task that does not need it.
    let program = view.program.as_ref().and_then(|(file, at)| Some((Tree::of(file).ok()?, at)));
    for (folder, covered) in &view.covers {
        bind(folder, covered).map_err(during(format!("mounting {}", covered.display())))?;
    }
    ways.iter().chain(&program).try_for_each(|(tree, at)| tree.attach(at))?;
    if view.hides_processes {
        mount_proc("/proc".as_ref(), HIDE_PROCESSES).map_err(during("mounting /proc"))?;
    }
    Ok(())
}

/// The first folder on the way to `path` that the account may not pass through.
fn closed_to(account: &Account, path: &Path) -> Option<PathBuf> {
    let own = unistd::setfsuid(account.uid.into());
    let closed = path.ancestors().take_while(|it| it.join(".").metadata().is_err()).last();
    unistd::setfsuid(own);
    closed.map(Path::to_owned)
}

/// Covers `closed`, which the container's account cannot enter and so does not miss, with an open
/// folder that leads only to what containers use.
fn open_way(layout: &Layout, closed: &Path) -> io::Result<()> {
    let folders = [
        layout.run(),
        layout.kept(),
        layout.names(),
        layout.stage(),
        layout.volumes(),
        layout.programs(),
    ];
    let present = folders.iter().filter(|it| it.exists());
    let held = present.map(|it| Ok((File::open(it)?, it))).collect::<io::Result<Vec<_>>>()?;
    mount_empty(closed)?;
    for (file, path) in held {
        std::fs::create_dir_all(path)?;
        bind(&fd_path(&file), path)?;
    }
    Ok(())
}

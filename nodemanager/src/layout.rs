//! Where everything is in a node's work folder.
//!
//! Invariant: the folder's path is absolute, free of links and valid UTF-8, so that it can stand
//! in a container's variables and be recognised there again.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use ryarn_common::{ApplicationId, ContainerId};
use serde::{Deserialize, Serialize};

use crate::files::{fd_path, make_private_dir};
use crate::mount_point::MountPoint;

const FORMAT: u64 = 1;
const FORMAT_FILE: &str = "layout.json";

/// Where things are for a container with a root of its own.
pub(crate) mod jail {
    pub(crate) const NODE: &str = "/ryarn";
    pub(crate) const FOLDER: &str = "/ryarn/container";
    pub(crate) const KEPT: &str = "/ryarn/kept";
    pub(crate) const ALLOC: &str = "/ryarn/alloc";
    pub(crate) const SECRETS: &str = "/ryarn/secrets";
    pub(crate) const VOLUMES: &str = "/ryarn/volumes";
    pub(crate) const NAMES: &str = "/ryarn/names";
    pub(crate) const PROGRAMS: &str = "/ryarn/bin";
    pub(crate) const LIBRARIES: &str = "/ryarn/lib";
    pub(crate) const DRIVER: &str = "/ryarn/driver";
}

pub(crate) const KEEPER_LOCK: &str = "keeper.lock";
pub(crate) const KEEPER_LOG: &str = "keeper.log";
const SOCKET: &str = "keeper.sock";
const SUCCESSORS_SOCKET: &str = "keeper.sock.next";
pub(crate) const SECRET_FILE: &str = ".ryarn-secret";

/// Names a container's folder. It is a short number and not the container's id, because programs
/// make sockets under `TMPDIR`, and a socket's whole path must fit in 108 bytes.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Folder(pub(crate) u64);

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    root: Arc<Path>,
    mount_point: Option<Arc<MountPoint>>,
}

impl Layout {
    /// Makes the folders that are missing, open to their owner only. If the node `is_shared`, other
    /// accounts may pass through to the containers' folders, each of which is closed in turn.
    pub(crate) fn create(root: &Path, is_shared: bool) -> anyhow::Result<Self> {
        Self::check_format(root)?;
        let create = || {
            let is_new = !root.exists();
            make_private_dir(root)?;
            let layout = Self::existing(root)?;
            layout.folders().iter().try_for_each(|it| make_private_dir(it))?;
            if is_shared {
                layout.share(is_new)?;
            }
            if layout.format_file().metadata().is_ok_and(|it| it.len() > 0) {
                return Ok(layout);
            }
            // A full disk must not stop the start: the node says so, and waits for room.
            let _ = fs::write(layout.format_file(), format!(r#"{{"version":{FORMAT}}}"#));
            io::Result::Ok(layout)
        };
        let layout = create().with_context(|| {
            format!(
                "cannot use {} as the node's work folder; name a writable one with --work-dir",
                root.display()
            )
        })?;
        ensure!(
            layout.root.to_str().is_some(),
            "the path of the work folder {} is not UTF-8; name another with --work-dir",
            layout.root.display()
        );
        Ok(layout)
    }

    /// The rights to a work folder that was there before are its maker's to choose.
    fn share(&self, is_new: bool) -> io::Result<()> {
        for folder in [
            self.root.to_path_buf(),
            self.run(),
            self.kept(),
            self.cache(),
            self.logs(),
            self.history(),
        ] {
            let metadata = fs::symlink_metadata(&folder)?;
            if !nix::unistd::Uid::from_raw(metadata.uid()).is_root() || metadata.mode() & 0o022 != 0
            {
                let folder = folder.display();
                return Err(io::Error::other(format!(
                    "others than root may write to {folder}; stop that with chown and chmod"
                )));
            }
        }
        let passable =
            [self.run(), self.kept()].into_iter().chain(is_new.then(|| self.root.to_path_buf()));
        passable
            .into_iter()
            .try_for_each(|it| fs::set_permissions(it, fs::Permissions::from_mode(0o711)))
    }

    /// Refuses a folder that a newer ryarn has laid out.
    pub(crate) fn check_format(root: &Path) -> anyhow::Result<()> {
        let marked = fs::read(root.join(FORMAT_FILE)).unwrap_or_default();
        let version =
            &serde_json::from_slice::<serde_json::Value>(&marked).unwrap_or_default()["version"];
        ensure!(
            version.as_u64() <= Some(FORMAT),
            "cannot use the work folder {}: it has format {version}, but this ryarn reads only up to \
             {FORMAT}; upgrade ryarn",
            root.display()
        );
        Ok(())
    }

    pub(crate) fn existing(root: &Path) -> io::Result<Self> {
        let root = root.canonicalize()?;
        let mount_point = MountPoint::of(&root);
        Ok(Self::unchecked(&root, mount_point))
    }

    /// For an absolute path on a disk that cannot be read now.
    pub(crate) fn unchecked(root: &Path, mount_point: Option<MountPoint>) -> Self {
        Self { root: root.into(), mount_point: mount_point.map(Arc::new) }
    }

    pub(crate) fn mount_point(&self) -> Option<&MountPoint> {
        self.mount_point.as_deref()
    }

    /// Says so if the disk that the folder was on has been unmounted.
    pub(crate) fn mount_fault(&self) -> Option<String> {
        self.mount_point()?.fault()
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    /// Those that are always there.
    pub(crate) fn folders(&self) -> Vec<PathBuf> {
        let (cache, spares) = (self.cache(), self.spares());
        vec![self.run(), self.kept(), cache, spares, self.logs(), self.history(), self.stage()]
    }

    pub(crate) fn format_file(&self) -> PathBuf {
        self.root.join(FORMAT_FILE)
    }

    pub(crate) fn run(&self) -> PathBuf {
        self.root.join("run")
    }

    pub(crate) fn folder(&self, folder: Folder) -> PathBuf {
        self.root.join(format!("run/{}", folder.0))
    }

    /// Always empty. In its own namespace, each jail is put together on it, and a container without
    /// one has its secrets there.
    pub(crate) fn stage(&self) -> PathBuf {
        self.root.join("stage")
    }

    /// Where a container gets the node's binary, if that is out of its sight.
    pub(crate) fn programs(&self) -> PathBuf {
        self.root.join("bin")
    }

    /// What a container with a root of its own has written there.
    pub(crate) fn overlay(&self, folder: Folder) -> PathBuf {
        self.folder(folder).join("overlay")
    }

    /// How each replica, and each container with a root, was started. `ryarn exec` repeats that.
    pub(crate) fn launches(&self) -> PathBuf {
        self.root.join("launches")
    }

    pub(crate) fn launch_of(&self, folder: Folder) -> PathBuf {
        self.launches().join(folder.0.to_string())
    }

    pub(crate) fn volumes(&self) -> PathBuf {
        self.root.join("volumes")
    }

    /// The files of the volume with this id.
    pub(crate) fn volume(&self, id: &str) -> PathBuf {
        self.volumes().join(id).join("data")
    }

    /// The folders that replicas have written to and left.
    pub(crate) fn left(&self) -> PathBuf {
        self.root.join("left")
    }

    pub(crate) fn left_by(&self, container: ContainerId) -> PathBuf {
        self.left().join(container.to_string())
    }

    /// The files through which containers find services.
    pub(crate) fn names(&self) -> PathBuf {
        self.root.join("names")
    }

    /// Links to the node's folders outside this one.
    pub(crate) fn annexes(&self) -> PathBuf {
        self.root.join("annexes")
    }

    pub(crate) fn networks(&self) -> PathBuf {
        self.root.join("networks")
    }

    pub(crate) fn kept(&self) -> PathBuf {
        self.root.join("kept")
    }

    pub(crate) fn kept_by(&self, application: ApplicationId) -> PathBuf {
        self.kept().join(application.to_string())
    }

    pub(crate) fn cache(&self) -> PathBuf {
        self.root.join("cache")
    }

    /// Copies of cached files, between two containers.
    pub(crate) fn spares(&self) -> PathBuf {
        self.root.join("spares")
    }

    /// The logs of applications that have not finished.
    pub(crate) fn logs(&self) -> PathBuf {
        self.root.join("logs")
    }

    pub(crate) fn logs_of(&self, application: ApplicationId) -> PathBuf {
        self.logs().join(application.to_string())
    }

    /// The logs of applications that have finished.
    pub(crate) fn history(&self) -> PathBuf {
        self.root.join("history")
    }

    pub(crate) fn history_of(&self, application: ApplicationId) -> PathBuf {
        self.history().join(application.to_string())
    }

    /// Calls `use_path` with a path of the keeper's socket that is short however deep it lies.
    pub(crate) fn with_socket<T>(
        &self,
        use_path: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        self.with_short_path(SOCKET, use_path)
    }

    /// The same for the socket of a new keeper, until that has taken the old one's name.
    pub(crate) fn with_successors_socket<T>(
        &self,
        use_path: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        self.with_short_path(SUCCESSORS_SOCKET, use_path)
    }

    pub(crate) fn promote_successors_socket(&self) -> io::Result<()> {
        fs::rename(self.root.join(SUCCESSORS_SOCKET), self.root.join(SOCKET))
    }

    fn with_short_path<T>(
        &self,
        name: &str,
        use_path: impl FnOnce(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let root = File::open(&self.root)?;
        use_path(&fd_path(&root).join(name))
    }

    /// Opens one of the files whose lock says that its process lives.
    pub(crate) fn lock_file(&self, name: &str) -> io::Result<File> {
        File::options().create(true).append(true).mode(0o600).open(self.root.join(name))
    }
}

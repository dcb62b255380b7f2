//! What a preparer is, and what it works on.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ryarn_common::ports::number_privately;
use ryarn_common::protocol::{Allocation, StartRequest};
use ryarn_common::token::Secret;
use ryarn_common::{ApplicationId, Exit, LaunchSpec, Network, ShippedFile};
use ryarn_image::Config;
use ryarn_process::supervisor::Stop;

use crate::accounts::Account;
use crate::confinement::{Root, View};
use crate::fault::{blocking, node_fault, unless_cancelled};
use crate::layout::Folder;
use crate::sandbox::Sandbox;

/// Makes one thing that a launch may need, and undoes it.
///
/// Only `prepare` may wait. The other methods are called on the event loop, and leave slow work to
/// the janitor.
#[async_trait::async_trait]
pub(super) trait Preparer: Send + Sync {
    /// Whether this start must be prepared on this preparer's account. A start that none needs is a
    /// plain command, and goes straight to the keeper.
    fn is_needed(&self, _: &Allocation, _: &StartRequest) -> bool {
        false
    }

    /// Makes the thing, if the container needs it. Nothing more may be written once this returns.
    async fn prepare(&self, draft: &mut Draft) -> Result<(), Exit>;

    /// Takes up what an earlier NodeManager made for a container that still runs.
    fn adopt(&self, _: &Sandbox) {}

    /// Undoes the thing. It is called for every container, also if `prepare` was not, or has failed,
    /// or was an earlier NodeManager's.
    fn release(&self, _: &Sandbox) {}

    /// Undoes what a crash has left of the sandboxes that are not `recorded` at the keeper.
    fn sweep(&self, _recorded: &HashSet<Folder>) {}

    /// Undoes what an application's containers shared, once the last has ended.
    fn close(&self, _: ApplicationId) {}
}

/// What a start asks for, beyond what its sandbox records.
#[derive(Default)]
pub(crate) struct Needs {
    pub(super) files: Vec<ShippedFile>,
    /// A root, or an image's configuration and layers.
    pub(super) root: Vec<ShippedFile>,
    pub(super) image_user: Option<String>,
    pub(super) secret: Option<Secret>,
    pub(super) stored_secrets: BTreeMap<String, u64>,
    /// The ports to open, if it has a private network.
    pub(super) private_ports: Option<Vec<u16>>,
}

impl Needs {
    /// It takes the files out of the launch. On the wire a root travels among them.
    pub(crate) fn new(spec: &mut LaunchSpec, secret: Option<Secret>) -> Self {
        let (root, files) =
            std::mem::take(&mut spec.files).into_iter().partition(|it| it.kind.is_of_root());
        let ports = || number_privately(&spec.ports).into_values().collect();
        Self {
            files,
            root,
            image_user: spec.image_user.clone(),
            secret,
            stored_secrets: spec.secrets.clone(),
            private_ports: (spec.network == Network::Private).then(ports),
        }
    }
}

/// What the preparers have found or made, and the launch must know.
#[derive(Clone, Debug, Default)]
pub(crate) struct Provisions {
    /// It is unset for the node's own account.
    pub(crate) account: Option<Account>,
    pub(crate) root: Option<Box<RootProvision>>,
    /// It is unset for a container that has a root, or sees the host's files as they are.
    pub(crate) view: Option<Box<View>>,
    pub(crate) has_secret: bool,
    /// The folder of its stored secrets.
    pub(crate) secrets: Option<PathBuf>,
    /// Where its network namespace can be opened.
    pub(crate) network: Option<PathBuf>,
    /// Its application's kept folders on the other disks.
    pub(crate) spill_dirs: Vec<PathBuf>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct RootProvision {
    /// As far as the preparer knows it.
    pub(crate) root: Root,
    /// It is unset for a bare root.
    pub(crate) image: Option<Config>,
    /// The user's, by the image's `/etc/passwd`.
    pub(crate) home: Option<String>,
    /// Whether it has its folders at the paths that they have on the host.
    pub(crate) is_as_on_host: bool,
}

/// A sandbox that is being made.
pub(super) struct Draft {
    pub(super) sandbox: Arc<Sandbox>,
    pub(super) needs: Needs,
    pub(super) provisions: Provisions,
    /// It is cancelled if the container is stopped meanwhile.
    pub(super) cancel: Stop,
}

impl Draft {
    /// Gives `work` up if the container is stopped.
    pub(super) async fn unless_cancelled<T>(
        &self,
        work: impl Future<Output = Result<T, Exit>>,
    ) -> Result<T, Exit> {
        unless_cancelled(&self.cancel, work).await
    }

    /// Does `work` on another thread, and gives it the path and the container's account.
    pub(super) async fn write_in<T, W>(&self, path: PathBuf, work: W) -> Result<T, Exit>
    where
        T: Send + 'static,
        W: FnOnce(&Path, Option<&Account>) -> io::Result<T> + Send + 'static,
    {
        let owner = self.provisions.account.clone();
        blocking(move || {
            let fault = |error| node_fault(&format!("write in {}", path.display()), &error);
            work(&path, owner.as_ref()).map_err(fault)
        })
        .await
    }
}

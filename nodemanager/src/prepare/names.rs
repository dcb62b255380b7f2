//! Gives a container a hosts file with the names of services.
//!
//! That takes a mount. A job under the node's own account gets one only while there are such names, so
//! that it otherwise starts as fast as it can. On a node without rights it takes a user namespace too.

use std::io;

use ryarn_common::Exit;
use ryarn_common::protocol::{Allocation, StartRequest};

use super::preparer::{Draft, Preparer};
use crate::fault::node_fault;
use crate::jail::Powers;
use crate::layout::Layout;
use crate::names::{HostsFile, Names};
use crate::sandbox::Sandbox;

pub(super) struct NamesPreparer {
    pub(super) layout: Layout,
    pub(super) names: Names,
    pub(super) powers: Powers,
    /// Whether containers without a root are to have the file.
    pub(super) is_for_all: bool,
}

impl NamesPreparer {
    fn may_mount(&self) -> bool {
        self.is_for_all && (self.powers.may_mount || self.powers.may_mount_as_user())
    }
}

#[async_trait::async_trait]
impl Preparer for NamesPreparer {
    fn is_needed(&self, _: &Allocation, _: &StartRequest) -> bool {
        self.names.are_any() && self.may_mount()
    }

    async fn prepare(&self, draft: &mut Draft) -> Result<(), Exit> {
        let (sandbox, provisions) = (&draft.sandbox, &mut draft.provisions);
        let is_worth_a_mount =
            provisions.view.is_some() || sandbox.replica.is_some() || self.names.are_any();
        if !(sandbox.has_root() || is_worth_a_mount && self.may_mount()) {
            self.names.catch_up(false).await;
            return Ok(());
        }
        self.names.add_reader(sandbox);
        let link = self.layout.names().join(HostsFile::of(sandbox).link());
        self.names.catch_up(!link.exists()).await;
        if !link.exists() {
            return Err(node_fault("write the names of services", &io::ErrorKind::NotFound.into()));
        }
        if !sandbox.has_root() {
            provisions.view.get_or_insert_default().hosts = Some(link);
        }
        Ok(())
    }

    fn adopt(&self, sandbox: &Sandbox) {
        self.names.add_reader(sandbox);
    }

    fn release(&self, sandbox: &Sandbox) {
        self.names.remove_reader(sandbox);
    }
}

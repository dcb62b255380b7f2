//! An admin's changes. Each is checked before any of it is applied, and says what it changed.

use std::time::Duration;

use crate::caller::Caller;
use crate::core::{AdminChange, Core};
use crate::records::Holder;
use crate::refusal::Refusal;

impl Core {
    pub(super) fn administer(
        &mut self,
        caller: &Caller,
        change: AdminChange,
    ) -> Result<Vec<String>, Refusal> {
        let Self { cx, cell, access, keys, nodes, apps, .. } = self;
        access.require_admin(caller)?;
        let may_end_rights = matches!(
            change,
            AdminChange::SetQueues(_) | AdminChange::SetAcls(_) | AdminChange::SetGroups(..)
        );
        let drain_timeout = cx.config.drain_timeout;
        let mut changes = match change {
            AdminChange::SetQueues(config) => {
                cell.reconfigure(&config).map_err(Refusal::Invalid)?
            }
            AdminChange::SetAcls(acls) => access.set_acls(*acls),
            AdminChange::SetGroups(groups, of_system) => access.set_groups(groups, of_system),
            AdminChange::ChangePartitions(change) => nodes.change_partitions(cx, cell, &change)?,
            AdminChange::SetNodeLists { lists, pools, graceful, timeout } => {
                let timeout =
                    if graceful { timeout.unwrap_or(drain_timeout) } else { Duration::ZERO };
                [nodes.set_lists(cx, cell, lists, timeout), self.pools.configure(cx, pools)]
                    .concat()
            }
            AdminChange::ChangeNode(name, change) => nodes.change(cx, cell, &name, &change)?,
            AdminChange::Drain(name, timeout) => {
                nodes.drain(cx, cell, &name, timeout.unwrap_or(drain_timeout))?
            }
            AdminChange::Resume(name) => nodes.resume(cx, cell, &name)?,
            AdminChange::AddKey(after, secret, authority) => {
                keys.add(cx, after, secret, authority, apps.ids().next())?;
                Vec::new()
            }
            AdminChange::UseKey(after) => {
                let changes = keys.roll(cx, after)?;
                if !changes.is_empty() {
                    nodes.disconnect_all(cx, cell);
                }
                changes
            }
            AdminChange::RetireKeys => self.retire_keys(),
            AdminChange::Revoke(Holder::Node(name)) => self.revoke_node(name)?,
            AdminChange::Revoke(holder) => {
                keys.revoke(cx, &holder)?;
                vec![format!("revoked {holder}")]
            }
        };
        if may_end_rights {
            // Nodes know no ACL, so all who read there by leave of one must show that they still
            // have it. The change stands even if the list of revocations is full.
            let _ = self.keys.revoke(&mut self.cx, &Holder::Guests);
        }
        changes.extend(self.pause_unwarranted());
        self.follow_drains();
        self.follow_pools();
        changes.iter().for_each(|change| tracing::info!(admin = caller.user, "{change}"));
        Ok(changes)
    }

    /// A token has the name by which its node registers, and an admin may use another.
    fn revoke_node(&mut self, name: String) -> Result<Vec<String>, Refusal> {
        let mut names = self.nodes.own_names_for(&name);
        let warning = names.is_empty().then(|| {
            format!("no node of the cluster is known as {name}; `ryarn node list` has their names")
        });
        names.insert(name);
        let mut changes = Vec::new();
        for holder in names.into_iter().map(Holder::Node) {
            self.keys.revoke(&mut self.cx, &holder)?;
            changes.push(format!("revoked {holder}"));
        }
        changes.extend(warning);
        Ok(changes)
    }
}

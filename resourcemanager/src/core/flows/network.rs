//! What every node is told of the subnets and of services' names.

use ryarn_common::protocol::Membership;
use ryarn_common::{ContainerId, NodeId};

use crate::core::Core;
use crate::refusal::Refusal;

impl Core {
    pub(super) fn join_network(
        &mut self,
        node: &NodeId,
        container: Option<ContainerId>,
    ) -> Result<Membership, Refusal> {
        let owner =
            |it| Ok::<_, Refusal>(self.view().application_on(node, it)?.record().user.clone());
        let user = container.map(owner).transpose()?;
        let Self { cx, nodes, network, .. } = self;
        let is_new = network.give_subnet(cx, node, |it| nodes.contains(it))?;
        let subnets = network.subnets(cx).unwrap_or_default();
        if is_new {
            nodes.command_all(cx, |it| it.subnets = Some(subnets.clone()));
        }
        let mark = user.map(|it| network.mark_of(cx, &it)).transpose()?;
        Ok(Membership { subnets, mark: mark.unwrap_or(0).into() })
    }

    /// Tells every node how the names have changed in this turn.
    pub(in crate::core) fn spread_names(&mut self) {
        for id in self.services.take_changed() {
            let replicas = self.view().replicas_of(id);
            if let Some(changes) = self.services.note_spread(id, replicas) {
                self.nodes.command_all(&mut self.cx, |it| it.names.push(changes.clone()));
            }
        }
    }

    /// Tells a node that has just registered what all others know.
    pub(super) fn brief_node(&mut self, node: &NodeId) {
        let (names, subnets) = (self.services.spread_so_far(), self.network.subnets(&self.cx));
        self.nodes
            .command(&mut self.cx, node, |it| (it.names, it.subnets) = (vec![names], subnets));
    }
}

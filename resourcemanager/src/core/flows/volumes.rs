//! A volume's way through the parts: claimed by a node, pinned for its master, and removed.

use ryarn_common::{ContainerId, ContainerState, Holdings, NodeId, Volume, VolumeQuery};

use crate::caller::Caller;
use crate::core::Core;
use crate::core::durability::Deferred;
use crate::core::volumes::service_of;
use crate::records::ServiceName;
use crate::refusal::Refusal;

impl Core {
    fn tell_pins(&mut self, service: &ServiceName) {
        if let Ok(id) = self.services.find(service).map(|it| it.application) {
            self.tell_service_facts(id);
        }
    }

    pub(super) fn claim_volumes(
        &mut self,
        node: &NodeId,
        container: ContainerId,
        volumes: &[Volume],
    ) -> Result<(), Refusal> {
        let service = self.view().application_on(node, container)?.service().cloned();
        let is_own = |it: &Volume| it.node == *node && Some(service_of(it)) == service;
        let Some(service) = service.as_ref().filter(|_| volumes.iter().all(is_own)) else {
            return Err(Refusal::Invalid(
                "only a service's own replicas can have its volumes".into(),
            ));
        };
        let before = self.volumes.pins(service);
        self.volumes.claim(&mut self.cx, volumes)?;
        if self.volumes.pins(service) != before {
            self.tell_pins(service);
        }
        self.count_volumes_on(node);
        Ok(())
    }

    pub(super) fn remove_volumes(
        &mut self,
        caller: &Caller,
        query: &VolumeQuery,
    ) -> Result<Vec<Volume>, Refusal> {
        let user = query.user.clone().unwrap_or_else(|| caller.user.clone());
        self.access.require_owner(caller, &user, "services")?;
        let service = ServiceName { name: query.service.clone(), user };
        let doomed: Vec<_> =
            self.volumes.of(&service).filter(|it| query.selects(it)).cloned().collect();
        if let Some(volume) = doomed.iter().find(|it| self.may_be_in_use(&service, it)) {
            return Err(Refusal::Conflict(format!(
                "nothing was removed, because the replica of {} runs; stop the service first, or \
                 flex the component down",
                volume.title()
            )));
        }
        doomed.iter().for_each(|volume| self.volumes.remove(&mut self.cx, volume));
        self.once_stored(Deferred::RemoveVolumes(doomed.clone()));
        Ok(doomed)
    }

    fn may_be_in_use(&self, service: &ServiceName, volume: &Volume) -> bool {
        let Some(app) =
            self.services.find(service).ok().and_then(|it| self.apps.get(it.application))
        else {
            return false;
        };
        let mut reports = app.containers().iter().map(|it| self.containers[*it].report());
        self.nodes.is_awaited(&volume.node)
            || reports.any(|it| {
                it.state == ContainerState::Running
                    && it
                        .task
                        .iter()
                        .any(|it| it.key.is_of_replica(&volume.component, volume.index))
            })
    }

    /// Only a removal that is durable may reach a node, or a restart would expect the volume again.
    pub(super) fn on_volumes_removed(&mut self, volumes: Vec<Volume>) {
        for volume in &volumes {
            let id = volume.id.clone();
            self.nodes.command(&mut self.cx, &volume.node, |it| it.remove_volumes.push(id));
            self.count_volumes_on(&volume.node);
        }
        volumes.first().into_iter().for_each(|it| self.tell_pins(&service_of(it)));
    }

    pub(super) fn on_holdings(&mut self, node: &NodeId, holdings: Holdings) {
        let Self { cx, nodes, volumes, .. } = self;
        let findings = volumes
            .on_holdings(cx, node, holdings, |it| nodes.is_connected(it) || nodes.is_awaited(it));
        if !findings.to_remove.is_empty() {
            let on_node = |id| Volume { id, node: node.clone(), ..Volume::default() };
            let volumes = findings.to_remove.into_iter().map(on_node).collect();
            self.once_stored(Deferred::RemoveVolumes(volumes));
        }
        findings.changed.iter().for_each(|it| self.tell_pins(&service_of(it)));
        self.count_volumes_on(node);
    }

    pub(super) fn count_volumes_on(&mut self, node: &NodeId) {
        let mut held = self.volumes.all().filter(|it| it.node == *node);
        let note = held.next().map(|first| {
            format!("{} volume(s), such as {}'s {}", 1 + held.count(), first.user, first.title())
        });
        if self.nodes.note_volumes(node, note) {
            self.finish_drain_if_done(node);
        }
    }
}

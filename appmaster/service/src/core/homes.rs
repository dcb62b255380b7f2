//! What ties a replica to a node: firmly its volumes, and loosely the folder that it has left there.

use std::collections::BTreeMap;

use ryarn_appmaster::{NodeId, Placement};
use ryarn_common::ReplicaSpec;
use serde::{Deserialize, Serialize};

use super::{Core, Instance, Key};
use crate::definition::is_alloc;

/// Where each replica last ran, and how often it had changed its node by then. A node is named by
/// its place in a list, since the checkpoint has no room for a name with each replica.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Homes {
    nodes: Vec<NodeId>,
    replicas: BTreeMap<String, BTreeMap<u32, (usize, u64)>>,
}

impl Homes {
    fn get(&self, name: &str, index: u32) -> Option<(&NodeId, u64)> {
        let (node, moves) = self.replicas.get(name)?.get(&index)?;
        Some((self.nodes.get(*node)?, *moves))
    }

    pub(super) fn note(&mut self, key: &Key, node: &NodeId) {
        if is_alloc(&key.component) {
            return;
        }
        let moves =
            self.get(&key.component, key.index).map_or(1, |it| it.1 + u64::from(it.0 != node));
        let at = self.nodes.iter().position(|it| it == node).unwrap_or(self.nodes.len());
        self.nodes.extend((at == self.nodes.len()).then(|| node.clone()));
        self.replicas.entry(key.component.clone()).or_default().insert(key.index, (at, moves));
    }

    /// Forgets the replicas that are not wanted, and the nodes that only they had.
    pub(super) fn retain(&mut self, is_wanted: impl Fn(&str, u32) -> bool) {
        let (before, mut places) = (std::mem::take(&mut self.nodes), BTreeMap::new());
        self.replicas.retain(|name, homes| {
            homes.retain(|index, it| is_wanted(name, *index) && it.0 < before.len());
            for (at, _) in homes.values_mut() {
                *at = *places.entry(*at).or_insert_with(|| {
                    self.nodes.push(before[*at].clone());
                    self.nodes.len() - 1
                });
            }
            !homes.is_empty()
        });
    }
}

impl Core {
    /// The node with the replica's volumes, if this version has any and they have been made.
    pub(super) fn pin(&self, key: &Key) -> Option<&NodeId> {
        let pin = self.pins.get(&(key.component.clone(), key.index.into()));
        pin.filter(|_| self.has_volumes(&key.component, key.version))
    }

    pub(super) fn has_volumes(&self, name: &str, version: u32) -> bool {
        self.saved
            .revisions
            .component(name, version)
            .is_some_and(|it| !it.template.volumes.is_empty())
    }

    pub(crate) fn placement(&self, key: &Key) -> Placement {
        let mut placement = self.component(key).template.shape.placement.clone();
        // While its predecessor runs, the folder is not to be had.
        let is_alone =
            self.replica_at(&key.component, key.index).is_none_or(|it| it.instances.len() < 2);
        let home = self.saved.homes.get(&key.component, key.index).filter(|_| is_alone);
        placement.strict = self.pin(key).is_some();
        placement.prefer.extend(self.pin(key).or(home.map(|it| it.0)).map(NodeId::to_string));
        placement
    }

    pub(crate) fn replica_spec(&self, key: &Key, domain: &str) -> ReplicaSpec {
        let (last_node, moves) = self.saved.homes.get(&key.component, key.index).unzip();
        ReplicaSpec {
            service: self.definition().name.clone(),
            component: key.component.clone(),
            index: key.index.into(),
            domain: domain.into(),
            volumes: self.component(key).template.volumes.clone(),
            keeps_folder: true,
            last_node: last_node.cloned(),
            moves: moves.unwrap_or(0),
        }
    }

    /// Has the instances leave that wait for a node which no longer has their volumes.
    pub(super) fn follow_pins(&mut self) {
        let mut outdated = Vec::new();
        for name in self.saved.replicas.keys() {
            for (index, replica) in self.replicas_of(name) {
                let waiting =
                    replica.staying().filter(|it| it.location.is_none() && it.pin.is_some());
                let keyed = waiting.map(|it| (it.key(name, index), it));
                outdated.extend(
                    keyed.filter(|(key, it)| it.pin.as_ref() != self.pin(key)).map(|it| it.0),
                );
            }
        }
        for key in outdated {
            self.instance(&key).into_iter().for_each(Instance::withdraw);
        }
    }

    pub(super) fn is_drained(&self, instance: &Instance) -> bool {
        instance.location.as_ref().is_some_and(|it| self.draining.contains(&it.node))
    }

    /// Whether a drain is all that is wrong with a component's only replica, and no other node is known
    /// to have room for it. Stopping it would then end the component for as long as the drain lasts.
    /// One that is cramped likewise serves on until a larger one would find room.
    pub(super) fn is_stranded(&self, name: &str, instance: &Instance) -> bool {
        let is_drained = self.is_drained(instance);
        (is_drained || instance.is_cramped)
            && instance.ready
            && !instance.has_room_elsewhere
            && self.saved.revisions.current_version(name) == Some(instance.version)
            && self.definition().components.get(name).is_some_and(|it| {
                (it.replicas == 1 || !is_drained)
                    && it.template.inside.is_none()
                    && it.template.volumes.is_empty()
            })
    }

    /// The instances for which to find out whether another node has room.
    pub(crate) fn stranded(&self) -> Vec<Key> {
        let only = |name: &String, index: u32, instances: &[Instance]| {
            let [instance] = instances else { return None };
            (!instance.is_leaving() && self.is_stranded(name, instance))
                .then(|| instance.key(name, index))
        };
        let replicas =
            self.saved.replicas.iter().flat_map(|(name, all)| all.iter().map(move |it| (name, it)));
        replicas.filter_map(|(name, (index, it))| only(name, *index, &it.instances)).collect()
    }

    /// What ties an instance to a node, if that is why it waits or stays.
    pub(super) fn describe_tie(&self, key: &Key, instance: &Instance) -> Option<String> {
        match (&instance.location, self.pin(key)) {
            _ if instance.is_leaving() => None,
            (None, Some(node)) => {
                Some(format!("it can run only on node {node}, which has its volume"))
            }
            (_, Some(_)) if self.is_drained(instance) => {
                Some("its node is being drained, but its volume cannot move".into())
            }
            _ if instance.is_cramped && !instance.has_room_elsewhere => {
                Some("it is near its memory limit, and no node has room for a larger one".into())
            }
            _ => self
                .is_stranded(&key.component, instance)
                .then(|| "its node is being drained, but no other has room for it".into()),
        }
    }
}

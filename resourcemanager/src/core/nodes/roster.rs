//! The nodes by their ids. Each message looks its node up several times, so that is by a hash, while
//! walks are in the order of the ids, so that a run replays.

use std::collections::BTreeSet;
use std::ops::Index;

use rustc_hash::FxHashMap;
use ryarn_common::NodeId;

use super::node::Node;

#[derive(Default)]
pub(super) struct Roster {
    nodes: FxHashMap<NodeId, Box<Node>>,
    ids: BTreeSet<NodeId>,
}

impl Roster {
    pub(super) fn len(&self) -> usize {
        self.ids.len()
    }

    pub(super) fn get(&self, id: &NodeId) -> Option<&Node> {
        self.nodes.get(id).map(Box::as_ref)
    }

    pub(super) fn get_mut(&mut self, id: &NodeId) -> Option<&mut Node> {
        self.nodes.get_mut(id).map(Box::as_mut)
    }

    /// Adds the node if it is new.
    pub(super) fn enter(&mut self, id: &NodeId) -> &mut Node {
        self.ids.insert(id.clone());
        self.nodes.entry(id.clone()).or_default()
    }

    pub(super) fn remove(&mut self, id: &NodeId) -> Option<Node> {
        self.ids.remove(id);
        self.nodes.remove(id).map(|it| *it)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &NodeId> {
        self.ids.iter()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&NodeId, &Node)> {
        self.keys().map(|id| (id, &self[id]))
    }

    pub(super) fn values(&self) -> impl Iterator<Item = &Node> {
        self.keys().map(|id| &self[id])
    }
}

impl Index<&NodeId> for Roster {
    type Output = Node;

    fn index(&self, id: &NodeId) -> &Node {
        &self.nodes[id]
    }
}

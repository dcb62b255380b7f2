//! Finds the nodes that an admin names. The addresses of names are looked up outside the core.
//!
//! Invariant: a name that is a node's id or host means only the nodes that have it there. Any other
//! means the nodes at its addresses.

use std::collections::{BTreeMap, BTreeSet};

use ryarn_common::NodeId;

use super::Nodes;
use super::lists::{NodeLists, Place, host_name};

pub(super) struct Directory<'a> {
    lists: &'a NodeLists,
    by_name: BTreeMap<String, BTreeSet<&'a NodeId>>,
    by_place: BTreeMap<Place, BTreeSet<&'a NodeId>>,
}

impl<'a> Directory<'a> {
    fn spelled(&self, name: &str) -> Option<&BTreeSet<&'a NodeId>> {
        self.by_name.get(&name.trim().to_ascii_lowercase())
    }

    pub(super) fn find(&self, name: &str) -> BTreeSet<&'a NodeId> {
        self.spelled(name).cloned().unwrap_or_else(|| {
            let places = self.lists.places_of(name.trim());
            places.iter().filter_map(|it| self.by_place.get(it)).flatten().copied().collect()
        })
    }
}

impl Nodes {
    pub(super) fn directory(&self) -> Directory<'_> {
        let (by_name, by_place) = Default::default();
        let mut all = Directory { lists: &self.lists, by_name, by_place };
        for id in self.roster.keys() {
            for name in [id.as_str(), id.host()] {
                all.by_name.entry(name.to_ascii_lowercase()).or_default().insert(id);
            }
            for place in self.lists.places_around(id.as_str()) {
                all.by_place.entry(place).or_default().insert(id);
            }
        }
        all
    }

    /// How the nodes that this name means call themselves, with their ports if it has one.
    pub(crate) fn own_names_for(&self, name: &str) -> BTreeSet<String> {
        let has_port = name.parse::<NodeId>().is_ok();
        let own = |id: &NodeId| if has_port { id.as_str() } else { id.host() }.to_owned();
        self.directory().find(name).into_iter().map(own).collect()
    }

    /// The hosts of these entries whose addresses are not known.
    fn unknown_hosts<'a>(&self, entries: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
        entries.filter_map(host_name).filter(|it| !self.lists.addresses.contains_key(it)).collect()
    }

    /// What must be looked up before an admin's change to the nodes of these names.
    pub(crate) fn hosts_to_find(&self, names: &[String]) -> BTreeSet<String> {
        let directory = self.directory();
        let others: Vec<_> = names.iter().filter(|it| directory.spelled(it).is_none()).collect();
        let nodes = self.roster.keys().map(NodeId::as_str).filter(|_| !others.is_empty());
        let mut hosts = self.unknown_hosts(nodes);
        hosts.extend(others.iter().filter_map(|it| host_name(it.trim())));
        hosts
    }

    /// What must be looked up before a node registers, for the lists and for its partition.
    pub(crate) fn hosts_to_admit(&self, id: &NodeId) -> BTreeSet<String> {
        let waiting = &self.partitions.newcomers;
        let may_be_awaited =
            !waiting.is_empty() && !self.contains(id) && self.partition_for_newcomer(id).is_none();
        let names = waiting.keys().map(String::as_str).take_while(|_| may_be_awaited);
        let mut hosts = self.unknown_hosts(names);
        hosts.extend(host_name(id.as_str()).filter(|_| may_be_awaited || self.has_lists()));
        hosts
    }
}

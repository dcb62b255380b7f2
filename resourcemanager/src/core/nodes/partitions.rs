//! An admin's changes to the partitions, and to which nodes are in them.
//!
//! Invariant: a change that is refused changes nothing, and none leaves a node with the labels of
//! two partitions.

use std::collections::{BTreeMap, BTreeSet};

use ryarn_common::{
    Constraint, Exclusivity, Labels, MAX_PARTITIONS, NodeId, PartitionChange, PartitionReport,
    check_partition_name,
};
use ryarn_scheduler::cell::Cell;

use super::Nodes;
use super::lists::{Match, host_and_port};
use super::node::Node;
use crate::core::context::Context;
use crate::records::{PartitionsRecord, Write};
use crate::refusal::Refusal;

/// How many hosts and nodes may have a partition waiting for them.
const MAX_NEWCOMERS: usize = 50_000;

/// The names of a cluster's partitions.
pub(super) type Names = BTreeSet<String>;

pub(super) fn names_in(cell: &Cell) -> Names {
    cell.partition_names().map(String::from).collect()
}

fn describe(partition: &str) -> String {
    match partition {
        "" => "the default partition".into(),
        name => format!("partition {name}"),
    }
}

pub(super) fn require_partition(names: &Names, name: &str) -> Result<(), Refusal> {
    if name.is_empty() || names.contains(name) {
        return Ok(());
    }
    check_partition_name(name).map_err(Refusal::Invalid)?;
    Err(Refusal::Invalid(format!(
        "there is no partition `{name}`; add it first, with `ryarn rmadmin add-partition {name}` or \
         `yarn rmadmin -addToClusterNodeLabels {name}`"
    )))
}

/// Says so if these labels name more than one partition.
pub(super) fn ambiguity(
    id: &NodeId,
    labels: &Labels,
    is_partition: impl Fn(&str) -> bool,
) -> Option<String> {
    let mut named = labels.keys().filter(|it| is_partition(it));
    let (first, second) = named.next().zip(named.next())?;
    Some(format!(
        "the labels {first} and {second} are both partitions, and a node is in only one; take one \
         away with `ryarn rmadmin update-node {id} --remove-label {second}`"
    ))
}

impl Node {
    /// Takes a label away, and keeps no note of that unless the label is the node's own.
    fn drop_label(&mut self, label: &str) {
        let overrides = &mut self.record.overrides.labels;
        match self.record.info.labels.contains_key(label) {
            true => overrides.insert(label.into(), None),
            false => overrides.remove(label),
        };
    }

    /// Leaves it with the label of this partition, and of no other.
    pub(super) fn assign(&mut self, partition: &str, names: &Names) {
        let labels = self.info().labels;
        let others = labels.keys().filter(|it| names.contains(*it) && *it != partition);
        others.for_each(|label| self.drop_label(label));
        if !partition.is_empty() {
            let value = labels.get(partition).cloned().unwrap_or_default();
            self.record.overrides.labels.insert(partition.into(), Some(value));
        }
    }
}

impl Nodes {
    pub(crate) fn recover_partitions(&mut self, cell: &mut Cell, record: PartitionsRecord) {
        cell.set_added_partitions(record.added.clone());
        self.partitions = record;
    }

    /// The partition that an admin has chosen for a node before it came.
    pub(super) fn partition_for_newcomer(&self, id: &NodeId) -> Option<String> {
        let chosen = |name: &str| self.partitions.newcomers.get(&name.to_ascii_lowercase());
        let by_address = || {
            let all = self.partitions.newcomers.iter();
            let own = all.filter(|(name, _)| self.lists.compare(name, id) == Match::Yes);
            own.max_by_key(|(name, _)| host_and_port(name).1.is_some()).map(|it| it.1)
        };
        chosen(id.as_str()).or_else(|| chosen(id.host())).or_else(by_address).cloned()
    }

    /// Returns what changed, in words.
    pub(crate) fn change_partitions(
        &mut self,
        cx: &mut Context,
        cell: &mut Cell,
        change: &PartitionChange,
    ) -> Result<Vec<String>, Refusal> {
        let (mut record, names) = self.with_added_and_removed(cell, change)?;
        let assigned = self.assignments(change, &names, &mut record)?;
        let mut changed = BTreeMap::new();
        for (id, node) in self.roster.iter() {
            let mut draft = Node { record: node.record.clone(), ..Node::default() };
            change.remove.iter().for_each(|label| draft.drop_label(label));
            assigned.get(id).inspect(|partition| draft.assign(partition, &names));
            let labels = draft.info().labels;
            let mut added = change.add_exclusive.iter().chain(&change.add_shared);
            if added.any(|it| labels.contains_key(it))
                && let Some(cause) = ambiguity(id, &labels, |it| names.contains(it))
            {
                return Err(Refusal::Conflict(cause));
            }
            changed.extend((draft.record != node.record).then(|| (id.clone(), draft.record)));
        }

        let (before, mut changes) = (cell.partitions(), Vec::new());
        let places: Vec<String> =
            self.roster.keys().map(|it| cell.partition_of(it).into()).collect();
        let known = self.directory();
        for (name, partition) in &record.newcomers {
            if self.partitions.newcomers.get(name) != Some(partition) && known.find(name).is_empty()
            {
                changes.push(format!("{name} will be in {} once it joins", describe(partition)));
            }
        }
        for (id, record) in changed {
            let node = self.node(&id);
            node.record = record;
            node.store(cx);
            node.show_to_scheduler(cell);
        }
        cell.set_added_partitions(record.added.clone());
        self.store_partitions(cx, record);

        let after = cell.partitions();
        let kind_in = |all: &[PartitionReport], name: &str| {
            let found = all.iter().find(|it| it.name == name);
            found.map(|it| if it.exclusive { "exclusive" } else { "shared" })
        };
        let named: BTreeSet<_> = before.iter().chain(&after).map(|it| &it.name).collect();
        let of_partitions = named.into_iter().filter_map(|name| {
            match (kind_in(&before, name), kind_in(&after, name)) {
                (old, new) if old == new => None,
                (None, Some(kind)) => Some(format!("partition {name} is added, and is {kind}")),
                (_, Some(kind)) => Some(format!("partition {name} is {kind} now")),
                (_, None) => Some(format!("partition {name} is removed")),
            }
        });
        let moved = self.roster.keys().zip(places).filter(|(id, was)| cell.partition_of(id) != was);
        let of_nodes =
            moved.map(|(id, _)| format!("node {id} is in {}", describe(cell.partition_of(id))));
        Ok(of_partitions.chain(of_nodes).chain(changes).collect())
    }

    fn store_partitions(&mut self, cx: &mut Context, record: PartitionsRecord) {
        if record != self.partitions {
            let is_empty = record == PartitionsRecord::default();
            cx.write(Write::Partitions((!is_empty).then(|| record.clone())));
            self.partitions = record;
        }
    }

    /// Forgets what was chosen for the newcomers of this name.
    pub(super) fn forget_newcomers(&mut self, cx: &mut Context, name: &str) {
        let mut record = self.partitions.clone();
        record.newcomers.remove(&name.trim().to_ascii_lowercase());
        let places = self.lists.places_of(name.trim());
        record
            .newcomers
            .retain(|it, _| !self.lists.places_of(it).iter().any(|it| places.contains(it)));
        self.store_partitions(cx, record);
    }

    /// The record with a change's additions and removals, and the names that the cluster then has.
    fn with_added_and_removed(
        &self,
        cell: &Cell,
        change: &PartitionChange,
    ) -> Result<(PartitionsRecord, Names), Refusal> {
        let (mut record, mut names) = (self.partitions.clone(), names_in(cell));
        let exclusive = change.add_exclusive.iter().map(|it| (it, Exclusivity::Exclusive));
        for (name, kind) in
            exclusive.chain(change.add_shared.iter().map(|it| (it, Exclusivity::Shared)))
        {
            check_partition_name(name).map_err(Refusal::Invalid)?;
            record.added.insert(name.clone(), kind);
            names.insert(name.clone());
        }
        for name in &change.remove {
            if let Some(origin) = cell.declaration_of(name) {
                return Err(Refusal::Conflict(format!(
                    "the configuration has partition {name} ({origin}); take it out there, and run \
                     `ryarn rmadmin refresh-queues` first"
                )));
            }
            record.added.remove(name);
            record.newcomers.retain(|_, partition| partition != name);
            names.remove(name);
        }
        if names.len() > MAX_PARTITIONS {
            return Err(Refusal::Invalid(format!(
                "a cluster may have {MAX_PARTITIONS} partitions; remove one, or use a plain label"
            )));
        }
        Ok((record, names))
    }

    /// The partition of each known node that a change names. It notes the rest among the newcomers.
    fn assignments<'a>(
        &self,
        change: &'a PartitionChange,
        names: &Names,
        record: &mut PartitionsRecord,
    ) -> Result<BTreeMap<NodeId, &'a str>, Refusal> {
        // An earlier choice gives way, whichever name of the host it was made under.
        let places: BTreeSet<_> =
            change.assign.keys().flat_map(|it| self.lists.places_of(it.trim())).collect();
        record
            .newcomers
            .retain(|it, _| !self.lists.places_around(it).any(|it| places.contains(&it)));
        let (directory, mut assigned) = (self.directory(), BTreeMap::new());
        // Hosts go first, so that what is said of one node wins.
        let mut choices: Vec<_> = change.assign.iter().collect();
        choices.sort_by_key(|(name, _)| host_and_port(name.trim()).1.is_some());
        for (name, partition) in choices {
            require_partition(names, partition)?;
            let name = name.trim().to_ascii_lowercase();
            let nodes = directory.find(&name);
            if !Constraint::is_word(&name) || nodes.is_empty() && change.known_nodes_only {
                let name = name.escape_debug().to_string();
                return Err(Refusal::Invalid(format!(
                    "there is no node `{name:.300}`; `ryarn node list` shows them"
                )));
            }
            assigned.extend(nodes.iter().map(|id| ((*id).clone(), partition.as_str())));
            let of_host = record.newcomers.range(format!("{name}:")..format!("{name};"));
            for id in of_host.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
                record.newcomers.remove(&id);
            }
            // A host's choice holds for its later nodes too, as one that gets a new port each time.
            let is_known_id = !nodes.is_empty() && host_and_port(&name).1.is_some();
            match partition.is_empty() || is_known_id {
                true => record.newcomers.remove(&name),
                false => record.newcomers.insert(name, partition.clone()),
            };
        }
        if record.newcomers.len() > MAX_NEWCOMERS {
            return Err(Refusal::Invalid(format!(
                "at most {MAX_NEWCOMERS} hosts may be assigned; give the others the label in their own configuration"
            )));
        }
        Ok(assigned)
    }
}

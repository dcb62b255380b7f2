//! What waits for room, and the fewest nodes of which pools would let it run.
//!
//! What the limits let in depends on the cluster's size, and the size on what they let in. So this
//! begins with every pool full, and shrinks until all the nodes that are left are needed for room.
//! A node that would only raise a limit, and then stand idle, is added just for production work and
//! for a queue in which nothing could run without it.

mod packing;
mod sides;

use std::cmp::Reverse;

use packing::{Packed, pack};
use ryarn_common::{ApplicationId, Resources};
pub use sides::Supply;
use sides::Want;

use super::Cell;
use crate::ledger::{Group, Growth, Ledger, Node, Prospect};

/// Shrinking by a tenth each time, this many rounds come to a thousandth.
const MAX_ROUNDS: usize = 64;

/// What the waiting work needs of the pools.
#[derive(Debug, Default)]
pub struct Shortage {
    /// For each pool, how many nodes besides those that are coming. The spare ones count.
    pub nodes: Vec<u32>,
    /// For each application that needs a pool, and each such pool.
    pub outlooks: Vec<Outlook>,
}

/// What one application needs of one pool.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outlook {
    /// The application.
    pub application: ApplicationId,
    /// The pool's place among the prospects.
    pub pool: usize,
    /// How many of its containers would run on the pool's nodes that are coming, spare or new.
    pub containers: u64,
    /// What those take together.
    pub resources: Resources,
    /// How many more would run there if the pool could add more nodes.
    pub unmet: u64,
}

impl Outlook {
    /// Whether some of the pool's nodes are for it, be it only to raise a limit.
    pub fn is_served(&self) -> bool {
        self.containers > 0 || self.unmet == 0
    }
}

struct Survey<'a> {
    ledger: &'a mut Ledger,
    supplies: &'a [Supply],
    /// An empty node of each pool.
    models: Vec<Node>,
    wants: Vec<Want>,
}

impl Cell {
    /// Tells the scheduler of the nodes that pools could add, so that it refuses nothing they hold.
    pub fn set_prospects(&mut self, prospects: Vec<Prospect>) {
        self.ledger.set_prospects(prospects);
    }

    /// `supplies` has one entry for each prospect. It changes nothing.
    pub fn shortage(&mut self, supplies: &[Supply]) -> Shortage {
        let models: Vec<_> = self.ledger.prospects().map(|(node, _)| node).collect();
        let wants = wants(&mut self.ledger, &models);
        if wants.is_empty() {
            return Shortage { nodes: vec![0; models.len()], outlooks: Vec::new() };
        }
        Survey { ledger: &mut self.ledger, supplies, models, wants }.shortage()
    }
}

/// In the order in which the limits let them in. Those that no pool could serve are left out.
fn wants(ledger: &mut Ledger, models: &[Node]) -> Vec<Want> {
    let mut groups = ledger.unplaced_groups();
    let has_said = |it: &Group| {
        let master = ledger.offers().subscribers.get(&ledger.apps()[it.app].home);
        it.id.is_for_offers() && master.is_some_and(|it| !it.unplaced.is_empty())
    };
    for (_, real) in ledger.groups().iter().filter(|(_, it)| !it.id.is_hidden() && !has_said(it)) {
        let mut group = Group::new(real.id.clone(), real.app);
        // A subscriber that does not say what waits gets one node at a time.
        group.wanted = if real.id.is_for_offers() { real.wanted.min(1) } else { real.wanted };
        groups.push(group);
    }
    groups.sort_by_key(|it| (Reverse(it.id.band), ledger.apps()[it.app].id));
    let mut wants = Vec::new();
    for group in groups {
        let tasks = if group.id.master { expected_tasks(ledger, &group) } else { Vec::new() };
        let is_served =
            |it: &Group| models.iter().any(|node| ledger.would_suit(it.app, &it.id.demand, node));
        let master = Some(wants.len());
        let tasks: Vec<_> = tasks.into_iter().filter(is_served).collect();
        if is_served(&group) || !tasks.is_empty() {
            wants.push(Want { group, master: None });
            wants.extend(tasks.into_iter().map(|group| Want { group, master }));
        }
    }
    wants
}

/// What a waiting master has announced. Their nodes then start with its own, and not after it.
fn expected_tasks(ledger: &mut Ledger, master: &Group) -> Vec<Group> {
    let branches: Vec<_> = ledger.branches(master.app).collect();
    if branches.iter().any(|it| ledger.apps()[*it].usage.tasks > 0) {
        return Vec::new();
    }
    let asks = branches.into_iter().flat_map(|branch| {
        ledger.apps()[branch].need_asks.iter().map(move |ask| (branch, ask.clone()))
    });
    // A job's kinds of task may follow each other, as reduces do maps.
    let kinds = if ledger.apps()[master.app].is_service { usize::MAX } else { 1 };
    let (asks, is_new) = (Vec::from_iter(asks.take(kinds)), ledger.is_yet_to_begin(master.app));
    let suppose = |(branch, ask)| {
        let mut group = ledger.supposed_group(branch, &ask);
        if !is_new {
            group.wanted = group.id.demand.count.into();
        }
        group
    };
    asks.into_iter().map(suppose).collect()
}

impl Survey<'_> {
    fn shortage(mut self) -> Shortage {
        let most: Vec<_> =
            self.supplies.iter().map(|it| it.spare.len() as u32 + it.startable).collect();
        let (counts, mut owed) = self.let_in(&most);
        let mut packed = self.pack(&counts, &most);
        owed.iter_mut().zip(&packed.placed).for_each(|(owed, placed)| *owed = *placed.min(owed));
        let (mut nodes, mut counts, unmet) = (most.clone(), counts, packed.unmet.clone());
        for _ in 0..MAX_ROUNDS {
            if packed.nodes == nodes {
                break;
            }
            nodes.clone_from(&packed.nodes);
            let fewer =
                self.let_in(&nodes).0.into_iter().zip(&owed).map(|(it, owed)| it.max(*owed));
            let fewer: Vec<_> = fewer.collect();
            if fewer != counts {
                (packed, counts) = (self.pack(&fewer, &nodes), fewer);
            }
        }
        let mut nodes = packed.nodes.clone();
        let raised = self.raise_limits(&mut nodes, &most, &owed);
        // What a limit would hold back anyway is not the pool's to make room for.
        let unmet = unmet
            .into_iter()
            .map(|(want, pool, _)| (want, pool, counts[want].saturating_sub(packed.placed[want])));
        let unmet = unmet.filter(|it| it.2 > 0).collect();
        packed.on_pools.extend(raised);
        Shortage { nodes, outlooks: self.outlooks(&Packed { unmet, ..packed }) }
    }

    fn pack(&self, counts: &[u64], most: &[u32]) -> Packed {
        pack(self.ledger, &self.models, self.supplies, &self.wants, counts, most)
    }

    /// How many of each want the limits allow with these nodes, and how many of those are worth a
    /// node that only raises a limit.
    fn let_in(&mut self, nodes: &[u32]) -> (Vec<u64>, Vec<u64>) {
        let pools = self.models.iter().zip(self.supplies).zip(nodes);
        let added = pools.map(|((model, supply), nodes)| (model, i64::from(supply.coming + nodes)));
        let known = self.ledger.nodes();
        let spare = self.supplies.iter().flat_map(|it| &it.spare).filter_map(|it| known.find(it));
        let gone = spare.map(|it| &known[it]).filter(|it| it.is_open()).map(|it| (it, -1));
        let growth = added.chain(gone).map(|(Node { partition, capacity, .. }, nodes)| Growth {
            partition: *partition,
            nodes,
            capacity: *capacity,
        });
        let growth: Vec<_> = growth.collect();
        let (mut trial, mut counts, mut owed) =
            (self.ledger.trial(&growth), Vec::new(), Vec::new());
        for Want { group, master } in &self.wants {
            let is_first = trial.is_queue_idle(group);
            let count =
                if master.is_none_or(|it| counts[it] > 0) { trial.let_in(group) } else { 0 };
            counts.push(count);
            owed.push(match group.id.band.is_prod() {
                true => count,
                false if is_first => count.min(group.id.demand.count.into()),
                false => 0,
            });
        }
        (counts, owed)
    }

    /// Adds nodes until the limits allow what is owed. Returns for whom, in which pool, and how much.
    fn raise_limits(
        &mut self,
        nodes: &mut [u32],
        most: &[u32],
        owed: &[u64],
    ) -> Vec<(usize, usize, u64)> {
        let mut raised = Vec::new();
        for _ in 0..MAX_ROUNDS {
            let counts = self.let_in(nodes).0;
            let pool_for = |want: usize| {
                let Group { app, id, .. } = &self.wants[want].group;
                let serves = |pool: &usize| {
                    nodes[*pool] < most[*pool]
                        && self.ledger.would_suit(*app, &id.demand, &self.models[*pool])
                };
                let pools = (0..nodes.len()).filter(serves);
                Some((want, pools.min_by_key(|it| packing::cost(&self.models[*it]))?))
            };
            let mut short = (0..owed.len()).rev().filter(|want| counts[*want] < owed[*want]);
            let Some((want, pool)) = short.find_map(pool_for) else { break };
            let (mut least, mut enough) = (nodes[pool] + 1, most[pool]);
            while least < enough {
                nodes[pool] = (least + enough) / 2;
                (least, enough) = match self.let_in(nodes).0[want] >= owed[want] {
                    true => (least, nodes[pool]),
                    false => (nodes[pool] + 1, enough),
                };
            }
            nodes[pool] = enough;
            raised.push((want, pool, 0));
        }
        raised
    }

    fn outlooks(&self, packed: &Packed) -> Vec<Outlook> {
        let mut all = std::collections::BTreeMap::new();
        let placed = packed.on_pools.iter().map(|(want, pool, count)| (*want, *pool, *count, 0));
        let unmet = packed.unmet.iter().map(|(want, pool, count)| (*want, *pool, 0, *count));
        for (want, pool, containers, unmet) in placed.chain(unmet) {
            let group = &self.wants[want].group;
            let application = self.ledger.apps()[group.app].id;
            let empty = || Outlook { application, pool, ..Outlook::default() };
            let outlook = all.entry((application, pool)).or_insert_with(empty);
            let amounts = self.ledger.classes()[group.id.demand.class].amounts.times(containers);
            outlook.resources += &self.ledger.columns().resources(&amounts);
            outlook.containers += containers;
            outlook.unmet += unmet;
        }
        all.into_values().collect()
    }
}

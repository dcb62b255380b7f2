//! What would fit if the running work were gone: the questions behind refusals and deadlocks.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::amounts::Amounts;
use crate::ledger::{Demand, Group, Ledger, LocalityKey, Node, refuses};
use crate::table::{AppKey, ClassKey, NodeKey};

/// How many containers of `demand` the nodes would hold at once, if each had the room that `room`
/// says. It stops counting at `enough`.
pub(crate) fn count(
    ledger: &Ledger,
    demand: &Demand,
    enough: u64,
    room: impl Fn(NodeKey, &Node) -> Amounts,
) -> u64 {
    let class = &ledger.classes()[demand.class];
    let rules = demand.rules.as_deref();
    let (apart, together) = rules.map_or((None, None), |rules| (rules.apart(), rules.together()));
    let only = rules.map_or(&[][..], |rules| &rules.only);
    let has_ports = rules.is_some_and(|rules| !rules.ports.is_empty());
    let (mut taken, mut machines) = (BTreeSet::new(), BTreeSet::new());
    let mut sums: FxHashMap<LocalityKey, u64> = FxHashMap::default();
    let (mut sum, mut most) = (0, 0);
    let mut visit = |key: NodeKey| {
        let node = &ledger.nodes()[key];
        let mut copies = class.least_on(node).copies_in(&room(key, node));
        if has_ports {
            copies = u64::from(copies > 0 && machines.insert(node.machine()));
        }
        if let Some(domain) = apart {
            copies = u64::from(copies > 0 && taken.insert(node.domain(domain)));
        }
        let sum = together.map_or(&mut sum, |domain| sums.entry(node.domain(domain)).or_default());
        *sum += copies;
        most = most.max(*sum);
        most >= enough
    };
    if only.is_empty() {
        class.nodes.iter().any(visit);
    } else {
        let mut seen = BTreeSet::new();
        let mut listed = only.iter().flat_map(|place| ledger.nodes().at(*place));
        listed.any(|node| class.nodes.contains(*node) && seen.insert(*node) && visit(*node));
    }
    most.min(enough)
}

pub(crate) fn fits(
    ledger: &Ledger,
    demand: &Demand,
    room: impl Fn(NodeKey, &Node) -> Amounts,
) -> bool {
    let count_needed = u64::from(demand.count);
    count(ledger, demand, count_needed, room) >= count_needed
}

/// An open node's room if it ran nothing.
pub(crate) fn when_empty(node: &Node) -> Amounts {
    if node.is_open() { node.capacity } else { Amounts::ZERO }
}

/// An open node's room if it ran nothing but the masters that it has.
pub(crate) fn beside_masters(node: &Node) -> Amounts {
    when_empty(node).less(&node.masters)
}

/// The most containers of `demand`, up to its count, that nodes of any availability would hold
/// beside a master of this class, on the best node for that master.
pub(crate) fn beside_master(ledger: &Ledger, demand: &Demand, master: ClassKey) -> u64 {
    let (master, enough) = (&ledger.classes()[master], u64::from(demand.count));
    let mut tried = BTreeSet::new();
    let mut most = 0;
    for host in master.nodes.iter() {
        let node = &ledger.nodes()[host];
        let useful = ledger.classes()[demand.class].nodes.contains(host)
            && demand.rules.as_ref().is_none_or(|it| it.only.is_empty() || node.is_in(&it.only));
        // Like nodes in one rack give like answers.
        if tried.insert((node.capacity, node.rack(), useful)) {
            most = most.max(count(ledger, demand, enough, |key, node| match key == host {
                true => node.capacity.less(&master.amounts),
                false => node.capacity,
            }));
        }
        if most == enough {
            break;
        }
    }
    most
}

/// Whether nodes of any availability that take this user could hold a group's demand.
pub(crate) fn takes_user(ledger: &Ledger, group: &Group, user: &str) -> bool {
    fits(ledger, &group.id.demand, |_, node| match refuses(&node.info, user) {
        true => Amounts::ZERO,
        false => node.capacity,
    })
}

/// Whether open nodes outside `places` that take `user` could hold a group's demand, beside what never leaves for
/// it: its own master, and the services that it does not outrank.
pub(crate) fn can_do_without(
    ledger: &Ledger,
    group: &Group,
    places: &[LocalityKey],
    user: Option<&str>,
) -> bool {
    let may_borrow = !group.id.band.is_prod() && !group.must_own();
    fits(ledger, &group.id.demand, |_, node| {
        if node.is_in(places) || user.is_some_and(|it| refuses(&node.info, it)) {
            return Amounts::ZERO;
        }
        node.residents.iter().fold(when_empty(node), |room, resident| {
            let container = || &ledger.containers()[resident.container];
            if resident.master && resident.app == group.app {
                room.less(&container().limit)
            } else if ledger.apps()[resident.app].is_service && resident.band >= group.id.band {
                room.less(if may_borrow { &container().reservation } else { &container().limit })
            } else {
                room
            }
        })
    })
}

/// How many containers of the demand the nodes that pools could still add would hold, and how
/// many fewer with the master on one of them, if that could be.
pub(crate) fn on_prospects(ledger: &Ledger, app: AppKey, demand: &Demand) -> (u64, Option<u64>) {
    let master = &ledger.apps()[app].master_demand;
    let copies = |node: &Node, room: &Amounts| match ledger.would_suit(app, demand, node) {
        true => ledger.copies_on_one_node(demand, room),
        false => 0,
    };
    let (mut sum, mut lost_to_master) = (0, None);
    for (node, count) in ledger.prospects().filter(|it| it.1 > 0) {
        let alone = copies(&node, &node.capacity);
        sum += alone * count;
        if ledger.would_suit(app, master, &node) {
            let rest = node.capacity.less(&ledger.classes()[master.class].amounts);
            let lost = alone - copies(&node, &rest);
            lost_to_master = Some(lost_to_master.map_or(lost, |it: u64| it.min(lost)));
        }
    }
    (sum, lost_to_master)
}

//! When an application counts as stuck, and when masters are the cause of that.

use std::time::Duration;

use ryarn_common::{ContainerId, Time};

use crate::amounts::Amounts;
use crate::ledger::{App, Group, Ledger};
use crate::placement::capacity;
use crate::table::{GroupKey, NodeKey};

/// How long a request gets nothing before room is held for it, or masters are stopped for it.
pub(super) const STUCK_AFTER: Duration = Duration::from_secs(1);

/// Whether an application has no task, and has got nothing that it asks for in [`STUCK_AFTER`].
pub(super) fn is_stuck(ledger: &Ledger, app: &App) -> bool {
    let is_old = |since: Time| ledger.now().since(since) >= STUCK_AFTER;
    let mut groups = app.groups.values().map(|group| &ledger.groups()[*group]);
    ledger.is_stalled(app) && groups.all(|group| group.stuck_since.is_some_and(is_old))
}

/// Whether the masters that run leave too little for a group's tasks, on the nodes or in a queue.
pub(super) fn is_crowded_out(ledger: &Ledger, group: &Group) -> bool {
    let demand = &group.id.demand;
    let wanted = ledger.amounts_of(demand);
    let crowded = |queue| {
        let masters = &ledger.queues()[queue].usage.masters;
        ledger.maximum(queue).is_some_and(|maximum| !wanted.fits_beside(masters, maximum))
    };
    ledger.queues().upwards(ledger.apps()[group.app].queue).any(crowded)
        || !capacity::fits(ledger, demand, |_, node| capacity::beside_masters(node))
}

/// Stops a master that sits on the only room for its own tasks, so that it is placed again. The nodes that pools
/// could add count as room.
pub(super) fn move_own_master(ledger: &mut Ledger, key: GroupKey) -> Option<(ContainerId, String)> {
    let group = &ledger.groups()[key];
    let (app, demand) = (&ledger.apps()[group.app], &group.id.demand);
    let (key, master) = app.master.map(|key| (key, &ledger.containers()[key]))?;
    let (on_prospects, _) = capacity::on_prospects(ledger, group.app, demand);
    let lacking = u64::from(demand.count).saturating_sub(on_prospects);
    let fits_beside = |host: NodeKey, size: &Amounts| {
        let room = |key, node: &_| match key == host {
            true => capacity::when_empty(node).less(size),
            false => capacity::when_empty(node),
        };
        capacity::count(ledger, demand, lacking, room) >= lacking
    };
    // Placement knows nothing of those nodes, so it would put the master back unless another has room now.
    let has_room = |host| on_prospects == 0 || master.limit.fits_in(ledger.nodes().free(host));
    let better = |host: &NodeKey| {
        ledger.nodes()[*host].is_open() && has_room(*host) && fits_beside(*host, &master.limit)
    };
    if master.leaving
        || master.band.is_prod()
        || !is_stuck(ledger, app)
        || !fits_beside(master.node, &Amounts::ZERO)
        || fits_beside(master.node, &master.limit)
    {
        return None;
    }
    ledger.classes()[app.master_demand.class].nodes.iter().find(better)?;
    let id = master.id;
    ledger.set_leaving(key, true);
    Some((id, "it is moved to another node, because its own tasks need its room".into()))
}

//! Victims that a master names in a claim.
//!
//! Invariant: it may name only tasks that the scheduler would itself stop for that claim's band,
//! and none of them is stopped whose going the claim does not need.

use ryarn_common::{Band, ContainerId};

use super::victims::Ground;
use crate::amounts::{Amounts, GPU};
use crate::ledger::{Count, Ledger, Resident};
use crate::table::{AppKey, ContainerKey, NodeKey, RequestKey};

/// Whether an application's work in this band may have a container stopped.
pub(crate) fn may_preempt(ledger: &Ledger, app: AppKey, band: Band, victim: &Resident) -> bool {
    let at_home = || ledger.share_a_queue(app, victim.app);
    let outranks = || victim.band < band && (band.is_prod() || at_home());
    !victim.master
        && !victim.band.is_prod()
        && (band.is_prod() && victim.borrowed || ledger.config().preemption.value && outranks())
}

/// The containers with these handles that are still on the node. An error if one may not go.
pub(crate) fn find(
    ledger: &Ledger,
    request: RequestKey,
    node: NodeKey,
    handles: &[u64],
) -> Result<Vec<ContainerKey>, String> {
    let (group, residents) = (ledger.group_of(request), &ledger.nodes()[node].residents);
    let band = group.id.band;
    let resident = |handle: &u64| residents.iter().find(|it| ledger.lasting(it.booking) == *handle);
    let check = |victim: &Resident| match may_preempt(ledger, group.app, band, victim) {
        true => Ok(victim.container),
        false if !ledger.config().preemption.value => {
            Err(format!("preemption is off ({})", ledger.config().preemption.origin))
        }
        false => Err(format!(
            "{band} work may not preempt that {} container: a victim must be a task of a lower \
             band that is not prod, and in the same queue unless the claim is prod's",
            victim.band
        )),
    };
    handles.iter().filter_map(resident).map(check).collect()
}

/// Marks as leaving those of `named` that the request needs gone, sparing the last first, and
/// returns them. If all of them would not do, it marks none.
pub(crate) fn condemn(
    ledger: &mut Ledger,
    request: RequestKey,
    node: NodeKey,
    named: &[ContainerKey],
) -> Option<Vec<ContainerKey>> {
    let mut victims = Vec::new();
    for &victim in named {
        if !ledger.containers()[victim].leaving {
            ledger.set_leaving(victim, true);
            victims.push(victim);
        }
    }
    if !will_fit(ledger, request, node) {
        victims.into_iter().for_each(|victim| ledger.set_leaving(victim, false));
        return None;
    }
    for at in (0..victims.len()).rev() {
        ledger.set_leaving(victims[at], false);
        match will_fit(ledger, request, node) {
            true => _ = victims.remove(at),
            false => ledger.set_leaving(victims[at], true),
        }
    }
    Some(victims)
}

/// Whether one container of a request fits on a node once all that is leaving has left.
fn will_fit(ledger: &Ledger, request: RequestKey, key: NodeKey) -> bool {
    let (group, node) = (ledger.group_of(request), &ledger.nodes()[key]);
    let size = &ledger.classes()[group.id.demand.class].amounts;
    let will_own = || {
        let containers = node.residents.iter().map(|it| &ledger.containers()[it.container]);
        let staying = containers.filter(|it| !it.tenure.borrowed && !it.leaving);
        let owned: Amounts = staying.fold(node.held, |sum, it| sum + it.limit);
        size.fits_beside(&owned, &node.capacity)
    };
    size.fits_beside(&(node.reserved + node.held).less(&node.leaving), &node.capacity)
        && size[GPU] <= node.devices_standing().largest()
        && ledger.may_run_on(group, key)
        && (!group.must_own() || !node.lends() || will_own())
        && ledger.within_limits(request, 1, Count::Standing).is_ok()
}

pub(crate) fn notice(
    ledger: &Ledger,
    taker: RequestKey,
    victim: ContainerKey,
) -> (ContainerId, String) {
    let is_lent =
        ledger.containers()[victim].tenure.borrowed && ledger.group_of(taker).id.band.is_prod();
    let ground = if is_lent { Ground::Borrowed } else { Ground::Band };
    super::notices::notice(ledger, ledger.requests()[taker].group, victim, ground)
}

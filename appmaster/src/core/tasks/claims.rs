//! Keyed tasks whose master chooses their nodes.
//!
//! Invariant: a task has at most one claim, and waits again if that loses or its stream ends.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::mem::take;

use ryarn_common::protocol::{Loss, LostClaim, MAX_UNPLACED, NodeClaim};
use ryarn_common::{Ask, Exit, ExitStatus, Resources, TaskKey};

use super::pool::Pool;
use super::{FIRST_POOL_KEY, State, Tasks};
use crate::placing::Choice;
use crate::{ContainerExit, Event, Mode, Waiting};

/// Returns the smaller amount of each resource.
fn least(one: Resources, other: &Resources) -> Resources {
    let (mut least, mut surplus) = (one.clone(), one);
    surplus -= other;
    least -= &surplus;
    least
}

impl Tasks {
    pub(in crate::core) fn uses(&self, mode: Mode) -> bool {
        self.mode == mode || self.own_pools().any(|(_, pool)| pool.mode == mode)
    }

    fn own_pools(&self) -> impl Iterator<Item = (u64, &Pool)> {
        self.placed_by_master.iter().map(|key| (*key, &self.pools[key]))
    }

    fn waiting_pools(&self) -> impl Iterator<Item = (u64, &Pool)> {
        self.own_pools().filter(|(_, it)| it.awaits_master())
    }

    /// The pools in this mode whose tasks wait, and the size of those.
    pub(in crate::core) fn awaiting(&self, mode: Mode) -> impl Iterator<Item = (u64, &Resources)> {
        let pools = self.waiting_pools().filter(move |(_, it)| it.mode == mode);
        pools.map(|(key, pool)| (key, &pool.shape.resources))
    }

    pub(in crate::core) fn waiting(&self) -> impl Iterator<Item = Waiting> {
        let mut pools: Vec<_> = self.waiting_pools().map(|(_, it)| it).collect();
        pools.sort_by_key(|pool| Reverse(pool.shape.rank));
        pools.into_iter().flat_map(|pool| {
            let resources = &pool.shape.resources;
            pool.waiting
                .iter()
                .map(|key| Waiting { key: key.clone(), resources: resources.clone() })
        })
    }

    /// What waits for the master to choose its nodes. Only the ResourceManager knows whether a node
    /// could be added for it, or whether it must be refused.
    pub(in crate::core) fn unplaced(&self, takes_offers: bool) -> Vec<Ask> {
        let pools = self.waiting_pools().filter(|(_, it)| takes_offers || it.mode != Mode::Offers);
        let ask = |(key, pool): (u64, &Pool)| pool.shape.ask(key, pool.waiting.len() as u32);
        pools.take(MAX_UNPLACED).map(ask).collect()
    }

    /// The subscription to all room that could hold a task of one of these pools.
    pub(in crate::core) fn subscription_for(&self, pools: &[u64], count: u32) -> Option<Ask> {
        let asks = pools.iter().map(|pool| self.pools[pool].shape.ask(0, count));
        asks.reduce(|mut all, ask| {
            let mut rules = take(&mut all.placement).constraints;
            rules.retain(|rule| ask.placement.constraints.contains(rule));
            all.placement.constraints = rules;
            all.resources = least(all.resources, &ask.resources);
            all.band = all.band.into_iter().chain(ask.band).min();
            all.no_borrowing &= ask.no_borrowing;
            all
        })
    }

    fn pool_awaiting(&self, key: &TaskKey) -> Option<(u64, &Pool)> {
        let State::Waiting { pool } = self.entries.get(key)?.state else { return None };
        Some((pool, &self.pools[&pool])).filter(|(_, pool)| pool.awaits_master())
    }

    /// A task's size, and whether it refuses lent room, if it waits for its master.
    pub(in crate::core) fn needs_of(&self, key: &TaskKey) -> Option<(Resources, bool)> {
        let ask = self.pool_awaiting(key)?.1.shape.ask(0, 1);
        Some((ask.resources, ask.no_borrowing))
    }

    /// Leaves out the gangs of which only a part is chosen. Says whether a whole one is, and whether
    /// anything was left out. Each choice must be for another waiting task.
    pub(in crate::core) fn keep_whole_gangs(&self, choices: &mut Vec<Choice>) -> (bool, bool) {
        let gang_of =
            |it: &Choice| self.pool_awaiting(&it.key).filter(|it| it.1.shape.gang.is_some());
        let mut chosen: BTreeMap<u64, usize> = BTreeMap::new();
        choices
            .iter()
            .filter_map(gang_of)
            .for_each(|(pool, _)| *chosen.entry(pool).or_default() += 1);
        let before = choices.len();
        choices
            .retain(|it| gang_of(it).is_none_or(|(key, pool)| chosen[&key] == pool.waiting.len()));
        (choices.iter().any(|it| gang_of(it).is_some()), choices.len() < before)
    }

    pub(in crate::core) fn claim(&mut self, choice: Choice) -> Option<NodeClaim> {
        let Choice { key, node, version, victims } = choice;
        let State::Waiting { pool } = self.entries.get(&key)?.state else { return None };
        let claim = FIRST_POOL_KEY + self.keys_made;
        self.keys_made += 1;
        self.set_state(&key, State::Claimed { pool, claim });
        let pool = self.pool_mut(pool);
        pool.waiting.remove(&key);
        pool.claimed += 1;
        let ask = pool.shape.ask(claim, 1);
        self.claims.insert(claim, key);
        Some(NodeClaim { ask, node, version, preempt: victims })
    }

    pub(in crate::core) fn is_claim(&self, claim: u64) -> bool {
        self.claims.contains_key(&claim)
    }

    /// Ends a claim, and returns its task and that task's pool.
    pub(super) fn end_claim(&mut self, claim: u64) -> Option<(TaskKey, u64)> {
        let key = self.claims.remove(&claim)?;
        let State::Claimed { pool, .. } = self.entries[&key].state else { return None };
        self.pool_mut(pool).claimed -= 1;
        Some((key, pool))
    }

    fn wait_again(&mut self, key: TaskKey, pool: u64) {
        self.set_state(&key, State::Waiting { pool });
        self.pool_mut(pool).waiting.insert(key);
    }

    pub(in crate::core) fn lost(&mut self, LostClaim { key, cause, message }: LostClaim) {
        let Some((key, pool)) = self.end_claim(key) else { return };
        if cause == Loss::Invalid {
            let exit = Exit::new(ExitStatus::NEVER_RAN, message);
            self.conclude(key, ContainerExit { ran: None, exit }, false);
        } else {
            self.wait_again(key.clone(), pool);
            self.events.push(Event::Conflict { key, cause, message });
        }
    }

    /// Whatever they won on a stream that has ended is taken back when the next one registers.
    pub(in crate::core) fn drop_claims(&mut self) {
        while let Some((key, pool)) =
            self.claims.keys().next().copied().and_then(|it| self.end_claim(it))
        {
            self.wait_again(key, pool);
        }
    }
}

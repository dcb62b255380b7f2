//! Which machines to start, to keep and to stop.
//!
//! Invariant: a machine whose node is heard from is stopped only once that node takes no work, holds
//! nothing, and has handed in its logs. One that holds a volume is never stopped.

use std::collections::BTreeSet;

use ryarn_common::{NodeId, Resources, format_duration};
use ryarn_scheduler::cell::{Outlook, Shortage, Supply};

use super::machine::{Machine, Occupancy};
use super::{Pool, Pools, brief};
use crate::core::context::Context;
use crate::core::timers::Timer;
use crate::records::MachineRecord;

impl Machine {
    fn is_overdue(&self, cx: &Context, pool: &Pool) -> bool {
        self.record.node.is_some()
            && !self.record.is_stopping
            && self.occupancy.holds.is_none()
            && cx.now.since(self.idle_since) >= pool.settings.idle
    }

    /// Whether it could take work at once, and goes unless it is needed.
    fn is_spare(&self, cx: &Context, pool: &Pool) -> bool {
        self.is_overdue(cx, pool) && self.occupancy.is_fit && self.occupancy.is_connected
    }

    fn is_coming(&self, cx: &Context) -> bool {
        match self.record.node {
            _ if self.record.is_stopping => false,
            Some(_) => self.occupancy.is_fit && !self.occupancy.is_connected,
            None => self.doubtful_from.is_none_or(|it| cx.now < it),
        }
    }
}

impl Pools {
    /// Takes in what the nodes are doing, and says what each pool has to offer.
    pub(crate) fn supplies(
        &mut self,
        cx: &Context,
        occupancy_of: impl Fn(&NodeId) -> Occupancy,
    ) -> Vec<Supply> {
        for machine in self.machines.values_mut() {
            let Some(now) = machine.record.node.as_ref().map(&occupancy_of) else { continue };
            let before = std::mem::replace(&mut machine.occupancy, now.clone());
            let was_used = now.holds.is_some() || now.uses != before.uses;
            if was_used || now.is_gone != before.is_gone {
                machine.idle_since = cx.now;
            }
        }
        let supply = |(name, pool): (&String, &Pool)| {
            let machines = || self.machines_of(name);
            let spare = machines().filter(|it| it.is_spare(cx, pool));
            let room = pool.settings.max_nodes.saturating_sub(machines().count() as u32);
            Supply {
                coming: machines().filter(|it| it.is_coming(cx)).count() as u32,
                spare: spare.filter_map(|it| it.record.node.clone()).collect(),
                startable: if cx.now < pool.paused_until { 0 } else { room },
            }
        };
        self.pools.iter().map(supply).collect()
    }

    /// Acts on the scheduler's answer to these supplies.
    pub(crate) fn follow(&mut self, cx: &mut Context, supplies: Vec<Supply>, shortage: Shortage) {
        let names: Vec<_> = self.pools.keys().cloned().collect();
        for ((at, name), supply) in names.iter().enumerate().zip(supplies) {
            let outlooks = shortage.outlooks.iter().filter(|it| it.pool == at);
            let outlooks = outlooks.map(|it| (it.application, it.clone())).collect();
            self.pools.entry(name.clone()).and_modify(|pool| pool.outlooks = outlooks);
            let (pool, spare) = (&self.pools[name], supply.spare.len() as u32);
            let stays = |it: &&Machine| match it.record.node {
                Some(_) => !it.record.is_stopping && !it.is_overdue(cx, pool),
                None => it.is_coming(cx),
            };
            let staying = self.machines_of(name).filter(stays).count() as u32;
            let needed = shortage.nodes[at].max(pool.settings.min_nodes.saturating_sub(staying));
            self.wind_down(cx, name, needed.min(spare) as usize);
            self.start(cx, name, needed.saturating_sub(spare).min(supply.startable), supply.coming);
        }
    }

    /// Drains and stops a pool's idle machines, except for `kept` of the spare ones.
    fn wind_down(&mut self, cx: &mut Context, pool_name: &str, kept: usize) {
        let pool = &self.pools[pool_name];
        let mut spare: Vec<_> =
            self.machines_of(pool_name).filter(|it| it.is_spare(cx, pool)).collect();
        spare.sort_by_key(|it| (it.hand_in.is_some(), it.record.index));
        let kept: BTreeSet<_> = spare.iter().take(kept).map(|it| &it.record.name).collect();
        // A machine that is gone is not waited for while it takes the place of one that is needed.
        let is_full = self.machines_of(pool_name).count() >= pool.settings.max_nodes as usize;
        let is_pressed = is_full && pool.outlooks.values().any(|it| it.unmet > 0);
        let verdict = |it: &Machine| {
            let Occupancy { is_gone, holds, .. } = &it.occupancy;
            let is_due = it.is_overdue(cx, pool) || is_pressed && *is_gone && holds.is_none();
            let node = it.record.node.clone().filter(|_| !it.record.is_stopping)?;
            Some((it.record.name.clone(), node, is_due && !kept.contains(&it.record.name)))
        };
        for (name, node, goes) in Vec::from_iter(self.machines_of(pool_name).filter_map(verdict)) {
            let number = u64::from(cx.epoch) << 32 | u64::from(self.serial + 1);
            let Some((machine, pool)) = self.parts(&name) else { continue };
            let (idle, limit) = (brief(cx.now.since(machine.idle_since)), pool.settings.idle);
            match (goes, machine.hand_in) {
                (false, None) => {}
                (false, Some(_)) => {
                    machine.hand_in = None;
                    pool.note(cx, "kept", format!("machine {name} takes work again"));
                    self.news.closed.push((node, false));
                }
                (true, _) if machine.occupancy.is_gone => {
                    self.stop(cx, &name, &format!("its node {node} has been gone for {idle}"));
                }
                (true, None) => {
                    machine.hand_in = Some(number);
                    let message = format!(
                        "machine {name} drains: it has been idle for {idle}, and may be for {} \
                         (pools.{pool_name}.idle)",
                        format_duration(limit)
                    );
                    pool.note(cx, "draining", message);
                    self.serial += 1;
                    self.news.closed.push((node.clone(), true));
                    self.news.hand_ins.push((node, number));
                }
                (true, Some(number)) if machine.handed_in == number => {
                    self.stop(cx, &name, "it holds nothing, and has handed in its logs");
                }
                (true, Some(number)) => self.news.hand_ins.push((node, number)),
            }
        }
    }

    fn start(&mut self, cx: &mut Context, pool_name: &str, count: u32, coming: u32) {
        let taken: BTreeSet<_> = self.machines_of(pool_name).map(|it| it.record.index).collect();
        let Some(pool) = self.pools.get_mut(pool_name).filter(|_| count > 0) else { return };
        for index in (0..).filter(|it| !taken.contains(it)).take(count as usize) {
            self.serial += 1;
            let name = format!("{pool_name}-{}-{}", cx.epoch, self.serial);
            let record = MachineRecord {
                name: name.clone(),
                pool: pool_name.into(),
                index,
                started_at: cx.now,
                start_timeout: pool.settings.start_timeout,
                stop: pool.settings.stop.clone(),
                ..MachineRecord::default()
            };
            cx.set_timer(Timer::Machine(name.clone()), record.start_timeout);
            self.machines.entry(name.clone()).or_insert(Machine::new(record, cx.now)).store(cx);
            self.news.commands.push(name);
        }
        self.news.has_changed = true;
        let decision = format!(
            "pool {pool_name} starts {count} machine(s) of {}, besides {coming} on the way, and then \
             has {} of at most {}",
            pool.model(pool_name).capacity,
            taken.len() as u32 + count,
            pool.settings.max_nodes
        );
        let served: Vec<_> = pool.outlooks.values().filter(|it| it.is_served()).collect();
        let for_one =
            |it: &&Outlook| (it.application, format!("{decision}, for {}", purpose(&[*it])));
        self.news.notes.extend(served.iter().map(for_one));
        let purpose = match served[..] {
            [] => format!("pools.{pool_name}.min_nodes"),
            [only] => format!("{} of {}", purpose(&served), only.application),
            _ => format!("{} of {} applications", purpose(&served), served.len()),
        };
        pool.note(cx, "starting", format!("{decision}, for {purpose}"));
    }
}

/// What machines are started for.
pub(super) fn purpose(outlooks: &[&Outlook]) -> String {
    let (mut containers, mut all) = (0, Resources::default());
    for outlook in outlooks {
        containers += outlook.containers;
        all += &outlook.resources;
    }
    match containers {
        0 => "the work that a limit holds back at this cluster size".into(),
        _ => format!("{containers} container(s) with {all} in all"),
    }
}

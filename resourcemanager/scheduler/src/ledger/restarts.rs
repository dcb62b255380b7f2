//! Tasks that start again after a preemption, and how long each is spared the next.
//!
//! The scheduler does not know tasks, so an application's next grant stands for the one that it lost.

use std::time::Duration;

use ryarn_common::Time;

use super::apps::Restarts;
use super::{App, Container, Ledger};
use crate::table::{AppKey, ContainerKey};

/// After so many preemptions in a row, a task is spared for `scheduler.min_runtime`.
const SPARED_AFTER: u8 = 2;
/// Each further one doubles that time, so many times at most.
const DOUBLINGS: u8 = 4;
/// A task that has run for this multiple of the time has got on, and its count begins again.
const SETTLED: u32 = 4;

impl Ledger {
    fn respite_of(&self, container: &Container) -> Duration {
        let doublings = container.restarts.saturating_sub(SPARED_AFTER).min(DOUBLINGS);
        let multiple = u32::from(container.restarts > 0) << doublings;
        self.config.min_runtime.saturating_mul(multiple)
    }

    /// Until when only prod may preempt a container, if that is so now.
    pub(crate) fn spared_until(&self, container: &Container) -> Option<Time> {
        // A job that has other tasks gets on without this one, so nobody need wait long for it.
        let gets_on = !container.gang && self.apps[container.app].usage.running_tasks() > 1;
        let respite = if gets_on { self.config.min_runtime } else { self.respite_of(container) };
        Some(container.started + respite)
            .filter(|it| container.restarts >= SPARED_AFTER && self.now < *it)
    }

    /// Whether any container may still be spared, which saves a search for one.
    pub(crate) fn has_restarts(&self) -> bool {
        let longest = self.config.min_runtime.saturating_mul(1 << DOUBLINGS);
        self.last_restart.is_some_and(|it| self.now.since(it) < longest)
    }

    /// Whether an application's next task will be spared.
    pub(super) fn spares_next(&self, app: AppKey) -> bool {
        !self.config.min_runtime.is_zero()
            && self.home(app).restarts.pending.last().is_some_and(|it| *it >= SPARED_AFTER)
    }

    pub(crate) fn mark_preempted(&mut self, victim: ContainerKey) {
        let container = &self.containers[victim];
        let settles_after = self.respite_of(container).saturating_mul(SETTLED);
        let has_settled = self.now.since(container.started) >= settles_after;
        let in_a_row = if has_settled { 1 } else { container.restarts.saturating_add(1) };
        let home = self.apps[container.app].home;
        let restarts = &mut self.apps[home].restarts;
        if !container.master {
            restarts.pending.push(in_a_row);
            restarts.takers.retain(|_, _| !has_settled);
        }
    }

    /// Notes whom a container that has just been marked as preempted goes for.
    pub(crate) fn mark_taken_by(&mut self, victim: ContainerKey, taker: AppKey) {
        let (user, id) = (self.apps[taker].user.clone(), self.apps[taker].id);
        let home = self.apps[self.containers[victim].app].home;
        self.apps[home].restarts.takers.entry(user).or_insert(id);
    }

    /// Whether no other application of the taker's user is among those that a container is spared for.
    pub(crate) fn is_new_to(&self, container: &Container, taker: AppKey) -> bool {
        let (takers, taker) = (&self.home(container.app).restarts.takers, &self.apps[taker]);
        takers.get(&taker.user).is_none_or(|first| *first == taker.id)
    }

    /// Returns since when an application has waited for its next task, which may be now.
    pub(crate) fn mark_waiting(&mut self, app: AppKey) -> Time {
        let home = self.apps[app].home;
        *self.apps[home].restarts.waits_since.get_or_insert(self.now)
    }

    pub(crate) fn waits_since(&self, app: &App) -> Option<Time> {
        self.apps[app.home].restarts.waits_since
    }

    /// How many times in a row the task that is being granted was preempted. A gang counts as one.
    pub(super) fn take_restart(&mut self, app: AppKey, gang: bool) -> u8 {
        let home = self.apps[app].home;
        let Restarts { pending, waits_since, .. } = &mut self.apps[home].restarts;
        let in_a_row = if gang { pending.drain(..).max() } else { pending.pop() }.unwrap_or(0);
        *waits_since = None;
        if in_a_row >= SPARED_AFTER {
            self.last_restart = Some(self.now);
        }
        in_a_row
    }
}

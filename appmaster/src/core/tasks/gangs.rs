//! Stopping a gang as one, and whose fault it is when a task of a gang fails.
//!
//! A task that the cluster stops takes its peers down, and their exits may well come before its own.
//! So a failure is held back until the nodes of all the others have said that they are not stopping
//! them. Invariant: a task whose failure is held back counts as running, and has used up no retry.

use std::mem::take;

use ryarn_common::{ContainerId, Exit, TaskKey, TaskTag};

use super::Tasks;
use super::pool::{Gang, Pool};
use crate::ContainerExit;
use crate::core::session::Session;

/// This many probes take ten minutes. A node that only the master cannot reach must not hold a
/// verdict up for ever.
const MAX_PROBES_OF_ONE_TASK: u32 = 3000;

impl Tasks {
    /// Holds back a failure that the history has just recorded.
    pub(super) fn hold_back(
        &mut self,
        pool: u64,
        container: ContainerId,
        key: TaskKey,
        exit: ContainerExit,
    ) {
        self.history.excuse(&key);
        self.gangs_in_doubt.insert(pool);
        let gang = self.gang_mut(pool);
        gang.unvouched.iter_mut().for_each(|others| _ = others.remove(&container));
        gang.failures.insert(container, (key, exit));
    }

    /// Settles the failures that can be, and returns the containers to ask nodes about.
    pub(in crate::core) fn judge_gangs(&mut self) -> Vec<ContainerId> {
        for key in take(&mut self.gangs_in_doubt) {
            let Some(Pool { gang: Some(gang), waiting, running, .. }) = self.pools.get_mut(&key)
            else {
                continue;
            };
            let is_restarting = !waiting.is_empty();
            let unvouched = gang.unvouched.get_or_insert_with(|| {
                let others = running.iter().filter(|it| !gang.failures.contains_key(it));
                self.probes.extend(others.clone().filter(|_| !is_restarting));
                others.map(|it| (*it, 1)).collect()
            });
            if !is_restarting && !unvouched.is_empty() {
                self.gangs_in_doubt.insert(key);
                continue;
            }
            gang.unvouched = None;
            for (task, exit) in take(&mut gang.failures).into_values() {
                let verdict = (!is_restarting).then_some(exit.status);
                verdict.into_iter().for_each(|status| self.history.charge(&task, status));
                self.settle(task, exit, verdict);
            }
        }
        take(&mut self.probes)
    }

    /// `is_undisturbed` is false if its node is stopping it, has lost it, or did not answer.
    pub(in crate::core) fn probed(&mut self, container: ContainerId, is_undisturbed: bool) {
        for pool in self.gangs_in_doubt.clone() {
            let Some(others) = &mut self.gang_mut(pool).unvouched else { continue };
            match others.get_mut(&container) {
                Some(probes) if !is_undisturbed && *probes < MAX_PROBES_OF_ONE_TASK => {
                    *probes += 1;
                    self.probes.push(container);
                }
                _ => _ = others.remove(&container),
            }
        }
    }

    /// Has the rest of a gang stopped now, so that all have their grace at the same time, as a
    /// checkpoint of all ranks needs.
    pub(in crate::core) fn stopping(
        &mut self,
        id: ContainerId,
        cause: Exit,
        session: &mut Session,
    ) {
        let Some(TaskTag { key, .. }) = session.held.get(&id).and_then(|it| it.task.clone()) else {
            return;
        };
        if let Some(pool) = self.pool_of_run(&key, id)
            && let Pool { gang: Some(gang), running, .. } = self.pool_mut(pool)
            && gang.take_notice(key, cause)
        {
            running.iter().filter(|it| **it != id).for_each(|it| session.release(*it));
        }
    }

    pub(super) fn gang_mut(&mut self, pool: u64) -> &mut Gang {
        self.pool_mut(pool).gang.as_mut().expect("the caller has seen that it is a gang")
    }
}

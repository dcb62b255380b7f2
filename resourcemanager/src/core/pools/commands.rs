//! A machine's start and stop commands: when each may run, and what follows from its end.

use std::time::Duration;

use ryarn_common::backoff::doubling;
use ryarn_common::{NodeId, format_duration};

use super::machine::{Failure, Machine};
use super::order::{CommandFailure, Order};
use super::{Pools, brief};
use crate::core::context::Context;
use crate::core::outbox::Topic;
use crate::core::timers::Timer;
use crate::records::{MachineRecord, Write};

/// The pause after a command has failed: the first, and the longest.
const PAUSES: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(300));

impl Pools {
    /// The machine's record is durable, so its next command may run.
    pub(crate) fn on_stored(&mut self, cx: &mut Context, name: String) {
        match self.machines.get(&name) {
            Some(machine) if machine.settles_at > cx.now => {
                cx.timers.set(Timer::Machine(name), machine.settles_at);
            }
            Some(machine) if !machine.runs_command => {
                self.due.insert(name);
                cx.publish(Topic::Orders);
            }
            Some(_) | None => {}
        }
    }

    pub(crate) fn take_orders(&mut self, cx: &Context) -> Vec<Order> {
        let order = |name: String| {
            let machine = self.machines.get_mut(&name)?;
            let settings = &self.pools[&machine.record.pool].settings;
            let MachineRecord { pool, index, node, is_stopping, .. } = machine.record.clone();
            let (command, time) = match is_stopping {
                true => (machine.record.stop.clone(), settings.stop_timeout),
                false => (settings.start.clone(), machine.start_deadline().since(cx.now)),
            };
            (machine.runs_command, machine.runs_stop) = (true, is_stopping);
            Some(Order { machine: name, pool, index, node, starts: !is_stopping, command, time })
        };
        std::mem::take(&mut self.due).into_iter().filter_map(order).collect()
    }

    /// The node of the machine, if the command that has ended has stopped that.
    pub(crate) fn node_stopped_by(&self, name: &str, has_succeeded: bool) -> Option<NodeId> {
        self.machines.get(name).filter(|it| it.runs_stop && has_succeeded)?.record.node.clone()
    }

    pub(crate) fn on_command_ended(
        &mut self,
        cx: &mut Context,
        name: &str,
        outcome: Result<(), CommandFailure>,
    ) {
        let Some((machine, pool)) = self.parts(name) else { return };
        machine.runs_command = false;
        let failure = outcome.err().map(|it| machine.failure_of(it, &pool.settings));
        match (machine.runs_stop, failure) {
            (true, None) => self.remove(cx, name),
            (true, Some(failure)) => {
                machine.failures += 1;
                let pause = doubling(PAUSES.0, PAUSES.1, machine.failures);
                cx.set_timer(Timer::Machine(name.into()), pause);
                pool.note_failure(cx, &failure);
                machine.failure = Some(failure);
            }
            (false, Some(failure)) if machine.is_starting() => self.fail_start(cx, name, failure),
            (false, failure) => {
                failure.iter().for_each(|it| pool.note_failure(cx, it));
                pool.last_failure = failure.or(pool.last_failure.take());
                machine.record.is_launched = true;
                machine.store(cx);
                if machine.record.is_stopping {
                    self.news.commands.push(name.into());
                } else if machine.is_starting() {
                    cx.timers.set(Timer::Machine(name.into()), machine.start_deadline());
                }
            }
        }
    }

    /// Its node has had its time to join, or its stop command is to be tried again.
    pub(crate) fn on_timer(&mut self, cx: &mut Context, name: String) {
        let Some(machine) = self.machines.get_mut(&name).filter(|it| !it.runs_command) else {
            return;
        };
        machine.settles_at = cx.now;
        if machine.record.is_stopping {
            self.news.commands.push(name);
        } else if machine.is_starting() {
            let MachineRecord { pool, start_timeout, .. } = &machine.record;
            let cause = format!(
                "no node of machine {name} joined within {} (pools.{pool}.start_timeout)",
                format_duration(*start_timeout)
            );
            self.fail_start(cx, &name, Failure { cause, output: String::new() });
        }
    }

    /// Pauses the pool, and stops whatever there is of the machine.
    pub(super) fn fail_start(&mut self, cx: &mut Context, name: &str, failure: Failure) {
        let Some((machine, pool)) = self.parts(name) else { return };
        // Those that were started together count as one failure.
        if machine.record.started_at >= pool.paused_until {
            pool.failures += 1;
            pool.paused_until = cx.now + doubling(PAUSES.0, PAUSES.1, pool.failures);
        }
        pool.note_failure(cx, &failure);
        let notes: Vec<_> = pool.outlooks.keys().map(|it| (*it, failure.cause.clone())).collect();
        pool.last_failure = Some(failure);
        self.news.notes.extend(notes);
        self.stop(cx, name, "it did not start");
    }

    pub(super) fn stop(&mut self, cx: &mut Context, name: &str, cause: &str) {
        let Some((machine, pool)) = self.parts(name) else { return };
        machine.record.is_stopping = true;
        machine.store(cx);
        cx.timers.cancel(Timer::Machine(name.into()));
        pool.note(cx, "stopping", format!("machine {name} is being stopped: {cause}"));
        let node = machine.record.node.clone();
        self.due.remove(name);
        self.news.closed.extend(node.map(|node| (node, true)));
        self.news.commands.push(name.into());
        self.news.has_changed = true;
    }

    fn remove(&mut self, cx: &mut Context, name: &str) {
        let Some(Machine { record, .. }) = self.machines.remove(name) else { return };
        record.node.iter().for_each(|node| _ = self.by_node.remove(node));
        cx.write(Write::Machine(name.into(), None));
        cx.timers.cancel(Timer::Machine(name.into()));
        self.due.remove(name);
        let (age, left) = (cx.now.since(record.started_at), self.machines_of(&record.pool).count());
        let message = format!(
            "machine {name} is stopped after {}, and pool {} has {left} left",
            brief(age),
            record.pool
        );
        self.pools.entry(record.pool).and_modify(|pool| pool.note(cx, "stopped", message));
        self.forget_removed();
    }
}

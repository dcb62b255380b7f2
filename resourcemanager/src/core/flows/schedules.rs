//! A schedule's way through the parts: added with its owner's rights, and submitting with them.

use std::time::Duration;

use ryarn_common::ApplicationId;

use crate::caller::{Caller, Standing};
use crate::core::applications::Phase;
use crate::core::durability::Deferred;
use crate::core::schedules::{Addition, Submission, Turn, job_for};
use crate::core::timers::Timer;
use crate::core::{Core, validation};
use crate::records::{Outcome, ScheduleName, Warrant};
use crate::refusal::Refusal;

/// How soon a schedule looks again when the store has held it up.
const RETRY: Duration = Duration::from_millis(250);
/// So many of the schedules that a revocation or a retirement concerns are named.
const MAX_NAMED: usize = 20;

/// A line for each of the first few.
fn say_of(names: &[ScheduleName], what: &str) -> Vec<String> {
    let named = names.iter().take(MAX_NAMED).map(|it| format!("{it} {what}"));
    let others = names.len().checked_sub(MAX_NAMED + 1);
    named.chain(others.map(|it| format!("the same holds for {} more", it + 1))).collect()
}

impl Core {
    pub(super) fn add_schedule(
        &mut self,
        caller: &Caller,
        addition: Addition,
        standing: Standing,
    ) -> Result<(), Refusal> {
        // What would be refused at each of its times is refused now.
        let (mut job, who) = (job_for(&addition.schedule, ""), self.access.identify(caller));
        validation::check_spec(&job, "").map_err(Refusal::Invalid)?;
        validation::assume_least_sizes(&mut job);
        self.access.require_band(&who, job.priority.band)?;
        let trial = self.trial_id();
        self.cell.admit(trial, who.for_cell(), &job)?;
        self.cell.remove_application(trial);
        let warrant = self.warrant(caller, &caller.user, &standing)?;
        self.schedules.add(&mut self.cx, &caller.user, addition, (warrant, standing))
    }

    pub(super) fn resume_schedule(
        &mut self,
        caller: &Caller,
        name: &ScheduleName,
        standing: Standing,
    ) -> Result<(), Refusal> {
        let warrant = self.warrant(caller, &name.user, &standing)?;
        self.schedules.resume(&mut self.cx, name, (warrant, standing))
    }

    fn warrant(
        &self,
        caller: &Caller,
        owner: &str,
        standing: &Standing,
    ) -> Result<Warrant, Refusal> {
        let warrant =
            Warrant { was_admitted: standing.is_admitted, ..self.keys.warrant(caller, owner) };
        // The revocation may have overtaken a call that was let in before it.
        match self.keys.has_revoked(owner, &warrant) || self.keys.has_retired(warrant.key) {
            true => Err(ryarn_common::token::TokenError::Revoked.into()),
            false => Ok(warrant),
        }
    }

    /// Pauses the schedules whose tokens have been revoked, and says which.
    pub(super) fn pause_unwarranted(&mut self) -> Vec<String> {
        let revoked =
            self.schedules.warrants().filter(|it| self.keys.has_revoked(&it.0.user, it.1));
        let names: Vec<_> = revoked.map(|(name, _)| name.clone()).collect();
        for name in &names {
            let cause = "its token was revoked; `ryarn schedule resume` goes on";
            let _ = self.schedules.pause(&mut self.cx, name, cause.into());
        }
        say_of(&names, "is paused, until `ryarn schedule resume`")
    }

    /// Schedules go on, as applications do. Those that the keys' tokens have added are named, in case
    /// a key has leaked.
    pub(super) fn retire_keys(&mut self) -> Vec<String> {
        let Self { cx, cell, keys, nodes, apps, schedules, .. } = self;
        let mut warrants: Vec<_> =
            schedules.warrants().filter(|it| !keys.has_retired(it.1.key)).collect();
        let next = apps.next_id(cx);
        let last = ApplicationId { number: next.number - 1, ..next };
        nodes.disconnect_all(cx, cell);
        let changes = keys.retire(cx, last, &apps.ids().collect::<Vec<_>>());
        warrants.retain(|it| keys.has_retired(it.1.key));
        let names: Vec<_> = warrants.into_iter().map(|it| it.0.clone()).collect();
        [changes, say_of(&names, "was added under a key that is now retired, and goes on")].concat()
    }

    pub(in crate::core) fn on_schedule_due(&mut self, name: ScheduleName) {
        if self.durability.fault().is_some() {
            return self.cx.set_timer(Timer::Schedule(name), RETRY);
        }
        match self.schedules.take_turn(&mut self.cx, &name, |id| self.apps.get(id).is_some()) {
            Some(Turn::Submit(submission)) => {
                let Submission { time, owner, idempotency_key, spec } = *submission;
                let job = self.submit_with(
                    &owner,
                    None,
                    idempotency_key,
                    spec,
                    Deferred::AcceptScheduled,
                );
                self.schedules.settle(&mut self.cx, &name, time, job.map_err(|it| it.to_string()));
            }
            Some(Turn::Kill(id)) if self.apps[id].phase() == Phase::Submitting => {
                self.cx.set_timer(Timer::Schedule(name), RETRY);
            }
            Some(Turn::Kill(id)) => {
                let cause = format!(
                    "replaced by the next job of schedule {} (--overlap replace)",
                    name.name
                );
                self.end(id, Outcome::killed(cause, self.cx.now));
            }
            None => {}
        }
    }
}

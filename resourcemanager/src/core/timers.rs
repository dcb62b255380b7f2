//! Deadlines. They only ever notice that something is overdue: no step of a job waits for one.

use std::collections::BTreeSet;
use std::time::Duration;

use rustc_hash::FxHashMap;
use ryarn_common::{ApplicationId, ContainerId, NodeId, Time};

use crate::records::ScheduleName;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Timer {
    NodeSilent(NodeId),
    MasterSilent(ApplicationId),
    GrantUnused(ContainerId),
    /// A master that has unregistered has had its time to exit.
    MasterLingers(ContainerId),
    Timeout(ApplicationId),
    /// The oldest message to its master has waited long enough.
    Unanswered(ApplicationId),
    /// A service's master keeps failing, and has had its pause.
    NextAttempt(ApplicationId),
    SweepStaging,
    DrainOver(NodeId),
    TidyHistory,
    /// A node that failed its launches may be tried again.
    PauseOver(NodeId),
    ForgetNode(NodeId),
    ReviewPools,
    /// A pool's machine has had its time to join, or its stop command has had its pause.
    Machine(String),
    ExpireReruns,
    SaveRecentUse,
    /// An interval of a service with automatic sizes is over.
    ReviewSizes(ApplicationId),
    Schedule(ScheduleName),
}

#[derive(Default)]
pub(crate) struct Timers {
    by_time: BTreeSet<(Time, Timer)>,
    by_timer: FxHashMap<Timer, Time>,
}

impl Timers {
    /// Replaces the timer's earlier deadline.
    pub(super) fn set(&mut self, timer: Timer, at: Time) {
        if let Some(before) = self.by_timer.insert(timer.clone(), at) {
            self.by_time.remove(&(before, timer.clone()));
        }
        self.by_time.insert((at, timer));
    }

    pub(super) fn cancel(&mut self, timer: Timer) {
        if let Some(at) = self.by_timer.remove(&timer) {
            self.by_time.remove(&(at, timer));
        }
    }

    pub(super) fn next(&self) -> Option<Time> {
        self.by_time.first().map(|(at, _)| *at)
    }

    pub(super) fn due_at(&self, timer: &Timer) -> Option<Time> {
        self.by_timer.get(timer).copied()
    }

    pub(super) fn due_by(&self, time: Time) -> impl Iterator<Item = &Timer> {
        self.by_time.iter().take_while(move |(at, _)| *at <= time).map(|(_, timer)| timer)
    }

    pub(super) fn pop_due(&mut self, now: Time) -> Option<Timer> {
        self.next().filter(|at| *at <= now)?;
        let (_, timer) = self.by_time.pop_first()?;
        self.by_timer.remove(&timer);
        Some(timer)
    }

    /// Silence proves nothing about a time in which we could not listen.
    pub(super) fn excuse_silence(&mut self, stalled: Duration) {
        for (timer, at) in self.by_timer.clone() {
            match timer {
                Timer::NodeSilent(_)
                | Timer::MasterSilent(_)
                | Timer::GrantUnused(_)
                | Timer::Machine(_) => {
                    self.set(timer, at + stalled);
                }
                Timer::MasterLingers(_)
                | Timer::Timeout(_)
                | Timer::Unanswered(_)
                | Timer::NextAttempt(_)
                | Timer::SweepStaging
                | Timer::DrainOver(_)
                | Timer::TidyHistory
                | Timer::PauseOver(_)
                | Timer::ReviewPools
                | Timer::ExpireReruns
                | Timer::SaveRecentUse
                | Timer::ReviewSizes(_)
                | Timer::Schedule(_)
                | Timer::ForgetNode(_) => {}
            }
        }
    }
}

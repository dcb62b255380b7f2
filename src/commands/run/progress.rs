//! How a job of `ryarn run` looks to the user who waits for it.

use ryarn_client::{AppReport, ExitStatus};
use ryarn_shell::Counts;

use crate::job::unshipped::Unshipped;
use crate::job::{Attendance, Destination, Presenter, Tasks};

#[derive(Default)]
pub(super) struct Progress {
    pub(super) count: u32,
    pub(super) retries: u32,
    pub(super) is_gang: bool,
    pub(super) keeps_going: bool,
    pub(super) is_live: bool,
    pub(super) unshipped: Option<Unshipped>,
    pub(super) attendance: Attendance,
    pub(super) destination: Option<Destination>,
    pub(super) counts: Counts,
}

impl Presenter for Progress {
    fn on_report(&mut self, report: &AppReport) -> Option<String> {
        let before = std::mem::replace(&mut self.counts, Counts::of(report)?);
        if self.is_gang && self.keeps_going && before.failed == 0 && self.counts.failed > 0 {
            return Some("a task of the gang has failed, and the others go on without it".into());
        }
        if before.leftover.is_none() && self.counts.leftover.is_some() {
            self.counts.interrupted = before.interrupted;
            return self.counts.describe_leftover();
        }
        let Counts { interrupted, last_interruption, .. } = &self.counts;
        let new = interrupted.checked_sub(before.interrupted).filter(|new| *new > 0)?;
        Some(format!("the cluster ended {new} task(s), which will run again: {last_interruption}"))
    }

    fn caption(&mut self, _report: &AppReport) -> String {
        let Counts { running, succeeded, failed, .. } = self.counts;
        let failed = if failed > 0 { format!(", {failed} failed") } else { String::new() };
        format!("{succeeded} of {} tasks done, {running} running{failed}", self.count)
    }

    fn is_live(&self) -> bool {
        self.is_live
    }

    fn tasks(&self) -> Tasks {
        let Self { count, retries, .. } = *self;
        match self.is_gang && count > 1 {
            true => Tasks::Ranks { count, retries },
            false => Tasks::Numbered { count, retries },
        }
    }

    fn attendance(&self) -> Attendance {
        self.attendance
    }

    fn destination(&self) -> Option<Destination> {
        self.destination.clone()
    }

    fn is_gang(&self) -> bool {
        self.is_gang
    }

    fn is_doomed(&self) -> bool {
        self.counts.failed > 0
    }

    fn has_several_failures(&self) -> bool {
        self.counts.failed > 1
    }

    fn advice(&self, report: &AppReport) -> Option<String> {
        self.unshipped.as_ref()?.advice(&report.diagnostics)
    }

    fn failure_status(&self, report: &AppReport) -> u8 {
        match report.exit_status {
            // It was KILL that ended it.
            Some(ExitStatus::OVER_MEMORY | ExitStatus::OVER_DISK) => 137,
            // As timeout(1) has it.
            Some(ExitStatus::OVER_TIME) => 124,
            status => status.and_then(|it| u8::try_from(it.0).ok()).unwrap_or(1).max(1),
        }
    }
}

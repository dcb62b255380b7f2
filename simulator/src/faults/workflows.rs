//! Jobs that wait for others, the descriptions of ended jobs, and a schedule: and their promises.

use std::collections::BTreeMap;
use std::time::Duration;

use ryarn_common::{
    AppSpec, ApplicationId, FinalStatus, LaunchSpec, Missed, Overlap, Program, Resources, Schedule,
    Time, Vcores, mib,
};
use ryarn_resourcemanager::simulation::{Request, has_description, scheduled_job};

use super::World;
use super::client::Purpose;
use super::job::Kind;

const NAME: &str = "often";

/// What has become of a run's schedule.
#[derive(Default)]
pub(super) struct Scheduled {
    /// The job that was stored for each time.
    jobs: BTreeMap<Time, ApplicationId>,
    /// Whether the cluster must have the schedule: from its acknowledgement until its removal.
    pub(super) is_promised: bool,
    /// Whether it has shown, since the storm, that it goes on.
    pub(super) has_gone_on: bool,
}

impl Scheduled {
    pub(super) fn ids(&self) -> impl Iterator<Item = ApplicationId> {
        self.jobs.values().copied()
    }
}

impl World {
    /// Now and then some of the jobs so far, but never the service, which does not succeed.
    pub(super) fn choose_dependencies(&mut self, kind: Kind) -> Vec<usize> {
        let has_any = kind != Kind::Service && self.chance(30);
        let mut earlier = Vec::from_iter(0..self.jobs.len());
        earlier.retain(|at| has_any && self.jobs[*at].kind != Kind::Service && self.random.bool());
        earlier
    }

    /// Fills in the ids of a submission's dependencies. Returns false until all of them have one.
    pub(super) fn name_dependencies(&mut self, client_call: usize) -> bool {
        let call = &mut self.client_calls[client_call];
        let (Purpose::Submit(job), Request::Submit { spec, .. } | Request::SubmitAs(_, spec)) =
            (&call.purpose, &mut call.request)
        else {
            return true;
        };
        let ids = self.jobs[*job].after.iter().map(|at| self.jobs[*at].known.id);
        ids.collect::<Option<_>>().map(|ids| spec.after = ids).is_some()
    }

    /// Whether a job must fail, because one that it waits for has not succeeded.
    pub(super) fn is_let_down(&self, job: usize) -> bool {
        let mut outcomes =
            self.jobs[job].after.iter().filter_map(|at| self.jobs[*at].known.outcome);
        outcomes.any(|it| it != FinalStatus::Succeeded)
    }

    pub(super) fn check_dependencies(&mut self, job: usize) {
        let is_unmet = |at: &&usize| self.jobs[**at].known.outcome != Some(FinalStatus::Succeeded);
        if let Some(other) = self.jobs[job].after.iter().find(is_unmet) {
            self.fail(format!("too soon: job {job} runs, but job {other} has not succeeded"));
        }
    }

    /// Its jobs' masters only run for a while, and never register.
    pub(super) fn plan_schedule(&mut self) {
        let master = LaunchSpec::new(Program::Ryarn, ["master"]);
        let mut job = AppSpec::new("tick", master, Resources::new(mib(64), Vcores::ZERO));
        (job.max_attempts, job.timeout) = (Some(1), Some(Duration::from_secs(30)));
        let missed = [Missed::Latest, Missed::All, Missed::Skip][self.random.usize(..3)];
        // The clocks differ by up to a thousand seconds, and all of those may be caught up on.
        let cron = if missed == Missed::All { "* * * * *" } else { "*/15 * * * * *" };
        let mut schedule = Schedule::new(NAME, cron, job);
        let overlaps = [Overlap::Skip, Overlap::Wait, Overlap::Replace, Overlap::Allow];
        (schedule.missed, schedule.overlap) = (missed, overlaps[self.random.usize(..4)]);
        say!(self, "a schedule has `{cron}`, --missed {missed} --overlap {}", schedule.overlap);
        self.scheduled = Some(Scheduled::default());
        self.call(Request::AddSchedule(schedule.into()), Purpose::Schedule);
        if self.chance(30) {
            let (delay, purpose) =
                (self.random.u64(..self.storm.ends_at), Purpose::Adjust("the schedule"));
            self.call_after(delay, Request::PauseSchedule(NAME.into()), purpose.clone());
            self.call_after(delay + 9000, Request::ResumeSchedule(NAME.into()), purpose);
        }
    }

    pub(super) fn is_scheduled(&self, id: ApplicationId) -> bool {
        self.scheduled.iter().flat_map(Scheduled::ids).any(|it| it == id)
    }

    /// Sees each value as it becomes durable.
    pub(super) fn check_stored(&mut self, key: &str, value: &[u8]) {
        let Some(scheduled) = &mut self.scheduled else { return };
        let Some((time, id)) = scheduled_job(key, value) else { return };
        let first = *scheduled.jobs.entry(time).or_insert(id);
        scheduled.has_gone_on |= self.now > self.storm.calm_at;
        if first != id {
            self.fail(format!("applied twice: {time:?} has the jobs {first} and {id}"));
        }
    }

    pub(super) fn check_workflows(&mut self) {
        let Some((_, term)) = self.leader() else { return };
        let ended =
            self.jobs.iter().filter(|it| it.kind != Kind::Service && it.known.outcome.is_some());
        let is_kept = |id: &_| {
            // What a start has just archived can be read only after its first turn.
            let can_rerun = term.core.can_rerun(*id) || term.core.final_status(*id).is_none();
            can_rerun && has_description(&self.store.records, *id)
        };
        if let Some(id) = ended.filter_map(|it| it.known.id).find(|id| !is_kept(id)) {
            self.fail(format!("lost: the description of {id}"));
        } else if self.scheduled.as_ref().is_some_and(|it| it.is_promised)
            && term.core.schedules().is_empty()
        {
            self.fail("lost: the schedule".into());
        }
    }

    /// Removes the schedule once it has gone on after the storm. Says what is left until it has gone.
    pub(super) fn wind_up_schedule(&mut self) -> Option<String> {
        let (manager, term) = self.leader()?;
        let (report, now) =
            (term.core.schedules().pop()?, self.clock(self.managers[manager].ahead));
        let scheduled = self.scheduled.as_mut()?;
        // A clock that was ahead may have given the coming times their jobs already.
        scheduled.has_gone_on |=
            scheduled.jobs.range(now..now + Duration::from_secs(60)).next().is_some();
        // A late copy of a pause may have come after the resumption, or a key have been retired.
        if scheduled.has_gone_on || report.paused.is_some() {
            (scheduled.is_promised, scheduled.has_gone_on) = (false, true);
            self.totals.scheduled = scheduled.jobs.len() as u64;
            let request = Request::RemoveSchedule(NAME.into());
            self.call(request, Purpose::Adjust("the schedule"));
        }
        Some(format!("the schedule is still there: {report:?}"))
    }
}

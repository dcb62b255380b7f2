//! The jobs of a run, and how their processes behave.

use std::time::Duration;

use ryarn_appmaster::Mode;
use ryarn_common::protocol::Allocation;
use ryarn_common::{AppSpec, Ask, Band, LaunchSpec, Program, Resources, Usage, Vcores, mib};
use ryarn_resourcemanager::simulation::Request;

use super::client::Purpose;
use super::job::{Job, Kind, Known, SERVICE};
use super::{Millis, World};

impl World {
    pub(super) fn plan_jobs(&mut self) {
        for at in 0..self.random.usize(3..=6) {
            let kind = match self.random.u8(..10) {
                0..7 if at == 0 => Kind::Service,
                0..2 => Kind::Gang,
                _ => Kind::Batch,
            };
            let (tasks, largest, band) = match kind {
                Kind::Batch if self.chance(30) => (20, 4, Band::BestEffort),
                Kind::Batch => (12, 4, Band::Batch),
                Kind::Gang => (3, 1, Band::Batch),
                Kind::Service => (4, 2, Band::Production),
            };
            let memory = mib(512 * self.random.u64(1..=largest));
            let master = LaunchSpec::new(Program::Ryarn, ["master"]);
            let mut job = Job {
                kind,
                spec: AppSpec::new("job", master, Resources::new(mib(256), Vcores::ZERO)).into(),
                after: self.choose_dependencies(kind),
                mode: match self.random.u8(..4) {
                    0 => Mode::Offers,
                    1 => Mode::SharedState,
                    _ => Mode::Asks,
                },
                tasks: self.random.u64(1..=tasks),
                saves_by_itself: self.chance(if at == 0 { 80 } else { 30 }),
                messages: 0,
                may_be_killed: kind != Kind::Service && self.chance(10),
                known: Known::default(),
                size: Resources::new(memory, Vcores::from_millis(500)),
                longest_task: [1000, 5000, 30_000][self.random.usize(..3)],
                has_secret: self.chance(40),
                is_thrifty: self.chance(25),
                is_pod: kind == Kind::Service && self.chance(30),
            };
            let spec = &mut job.spec;
            (spec.config, spec.priority, spec.max_attempts) =
                (at.to_string(), band.into(), Some(1000));
            spec.expected_asks = vec![Ask::new(0, job.size.clone(), job.tasks as u32)];
            // Jobs of one name use alike, so no guess is too low.
            spec.name = format!("{} {at}", if job.is_thrifty { "thrifty" } else { "job" });
            spec.kind = "shell".into();
            spec.service = (kind == Kind::Service).then(|| SERVICE.into());
            spec.timeout = job.may_be_killed.then(|| Duration::from_secs(self.random.u64(1..40)));
            say!(
                self,
                "job {at} is {kind:?}, {band}, by {:?}: {} × {}, after {:?}",
                job.mode,
                job.tasks,
                job.size,
                job.after
            );
            let submit =
                Request::Submit { idempotency_key: format!("job {at}"), spec: job.spec.clone() };
            self.totals.dependents += u64::from(!job.after.is_empty());
            self.jobs.push(job);
            self.totals.jobs += 1;
            let (request, purpose) = match self.chance(25) {
                true => (Request::NewApplication, Purpose::NewId(at)),
                false => (submit, Purpose::Submit(at)),
            };
            let delay = self.random.u64(..self.storm.ends_at / 2);
            self.call_after(delay, request, purpose);
        }
    }

    /// What a process uses, and how long it runs if it ends by itself.
    pub(super) fn behaviour(&mut self, allocation: &Allocation) -> (Usage, Option<Millis>) {
        let mut usage = Usage::default();
        (usage.memory, usage.vcores) = (allocation.resources.memory, allocation.resources.vcores);
        if self.is_scheduled(allocation.container.application()) {
            return (usage, Some(self.random.u64(1..=8000) * self.random.u64(1..=3)));
        }
        let id = Some(allocation.container.application());
        let job = self.jobs.iter().find(|job| job.known.id == id && !allocation.master);
        if job.is_some_and(|job| job.is_thrifty && !job.is_pod) {
            usage.memory = mib(usage.memory.mib() / 2);
        }
        let job = job.filter(|job| job.kind != Kind::Service);
        (usage, job.map(|job| self.random.u64(1..=job.longest_task)))
    }
}

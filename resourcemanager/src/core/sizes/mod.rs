//! What recurring jobs have used, and the sizes that their containers get because of it.
//!
//! Invariant: a guess changes only the reservation of a task that may be evicted and run again. A
//! limit is chosen here only if it is automatic, and then it is at most its ceiling.

mod memory;
mod names;
mod plan;
#[cfg(test)]
mod tests;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap};

use memory::Memory;
use plan::{Plan, Seen};
pub(crate) use plan::{least_size, round_up, show};
use ryarn_common::{ApplicationId, Ask, FinalStatus, Reservation, Size, Sizing, Vcores};
use ryarn_scheduler::cell::Cell;
use ryarn_scheduler::sizer::LEAST_RUNS;

use super::applications::App;
use super::context::Context;
use crate::records::{JobName, SizesRecord};

/// A run's further kinds of container keep their whole size, and automatic ones share a size.
const MAX_KINDS_OF_RUN: usize = 64;

#[derive(Default)]
pub(crate) struct Sizes {
    memory: Memory,
    runs: HashMap<ApplicationId, Run>,
}

struct Run {
    job: JobName,
    plans: BTreeMap<u64, Plan>,
    /// A container from before a restart can be of a kind that has no plan yet.
    seen: BTreeMap<u64, Seen>,
    /// Whether an earlier run was evicted from its learnt reservation, and whether this one was.
    began_whole: bool,
    was_evicted: bool,
}

/// What is known of one container, from a measurement or from its exit.
#[derive(Clone, Copy, Default)]
pub(crate) struct Finding {
    pub(crate) used: Reservation,
    /// An automatic memory limit that has proved too small.
    pub(crate) outgrown: Size,
    /// Whether its node has evicted it from a learnt reservation.
    pub(crate) was_evicted: bool,
}

impl Run {
    fn new(cx: &Context, memory: &Memory, app: &App) -> Self {
        let job = names::job_of(app);
        let began_whole = memory.job(cx, &job).is_some_and(|it| it.was_evicted);
        Self { job, plans: BTreeMap::new(), seen: BTreeMap::new(), began_whole, was_evicted: false }
    }

    /// Decides a plan again, and tells the scheduler. Returns what has changed, in words.
    fn revise(
        &mut self,
        cx: &Context,
        cell: &mut Cell,
        memory: &Memory,
        app: ApplicationId,
        kind: u64,
    ) -> Option<String> {
        let (plan, seen) = (self.plans.get_mut(&kind)?, self.seen.get(&kind).copied());
        let before = (plan.size, plan.sizing);
        plan.find_ceiling(cx, cell, app);
        let is_whole = self.began_whole || self.was_evicted;
        plan.decide(memory.peaks(cx, &self.job, kind), seen.unwrap_or_default(), is_whole);
        if (plan.size, plan.sizing) == before {
            return None;
        }
        match plan.is_master {
            true => cell.size_master(app, plan.size, plan.sizing),
            false if before.0 == Reservation::default() => {}
            false => cell.revise_asks(app, plan.size, plan.sizing),
        }
        plan.describe().or_else(|| before.1.expected.map(|_| plan.describe_whole()))
    }

    /// What the plan of a kind rests on.
    fn grounds(&self, cx: &Context, memory: &Memory, kind: u64, unit: &str) -> String {
        let Some(peaks) = memory.peaks(cx, &self.job, kind) else {
            return "nothing is known of an earlier run".into();
        };
        let [memory, vcores] = [&peaks.memory, &peaks.vcores].map(|it| it.peak().unwrap_or(0));
        let peak = show(Reservation::new(Size::from_bytes(memory), Vcores::from_millis(vcores)));
        match peaks.memory.runs() {
            1 => format!("1 earlier {unit} needed up to {peak}"),
            runs => {
                format!("{runs} earlier {unit}s are known, and the recent ones needed up to {peak}")
            }
        }
    }

    fn peaks(&self) -> impl Iterator<Item = (u64, Reservation)> {
        self.seen.iter().map(|(kind, it)| (*kind, it.peak)).filter(|it| it.1.memory > Size::ZERO)
    }
}

/// Work that must not be evicted, that lends nothing, or whose eviction would cost many tasks their
/// run, keeps its whole size.
fn may_guess(app: &App, ask: &Ask) -> bool {
    let band = ask.band.unwrap_or(app.record().priority.band);
    !(band.is_prod() || app.service().is_some() || ask.gang || ask.no_lending || ask.no_borrowing)
}

fn unit_of(app: &App) -> &'static str {
    if app.service().is_some() { "interval" } else { "run" }
}

impl Sizes {
    pub(crate) fn recover(records: Vec<SizesRecord>) -> Self {
        Self { memory: Memory::recover(records), runs: HashMap::new() }
    }

    /// Gives an ask its automatic limits and its starting reservation. Returns the decision in
    /// words, the first time that it is made.
    pub(crate) fn size(
        &mut self,
        cx: &Context,
        cell: &mut Cell,
        app: &App,
        ask: &mut Ask,
        is_master: bool,
    ) -> Option<String> {
        let mut may_guess = !is_master && cx.config.learn_sizes && may_guess(app, ask);
        let is_shared = ask.placement.inside.is_some() || ask.placement.alloc.is_some();
        if ask.count == 0 || is_shared || ask.auto.is_off() && !may_guess {
            return None;
        }
        let (id, Self { memory, runs }) = (app.record().id, self);
        let run = runs.entry(id).or_insert_with(|| Run::new(cx, memory, app));
        let mut kind = names::kind_of(ask, is_master, may_guess);
        if run.plans.len() >= MAX_KINDS_OF_RUN && !run.plans.contains_key(&kind) {
            let mut plain = Ask::default();
            plain.auto = Some(ask.auto).filter(|it| !it.is_off())?;
            (kind, may_guess) = (names::kind_of(&plain, false, false), false);
        }
        let mut words = None;
        if let Entry::Vacant(entry) = run.plans.entry(kind) {
            // A lone task's output is passed on at once, so a second run may not be able to go on from it.
            may_guess &= !(app.spec().attached && ask.count == 1);
            let (size, sizing) = (Reservation::default(), Sizing { kind, ..Sizing::default() });
            entry.insert(Plan { ask: ask.clone(), is_master, may_guess, size, sizing });
            let decided = run.revise(cx, cell, memory, id, kind);
            words = match decided {
                _ if run.began_whole && may_guess => {
                    let decided = decided.unwrap_or_else(|| run.plans[&kind].describe_whole());
                    Some(format!(
                        "{decided}: an earlier run was evicted from its learnt reservation"
                    ))
                }
                decided => decided
                    .map(|it| format!("{it}: {}", run.grounds(cx, memory, kind, unit_of(app)))),
            };
        }
        let plan = &run.plans[&kind];
        ask.settle_size(plan.size, plan.sizing);
        words
    }

    /// Takes in what a container has shown. Returns what changes for later ones, in words.
    pub(crate) fn observe(
        &mut self,
        cx: &mut Context,
        cell: &mut Cell,
        app: &App,
        kind: u64,
        Finding { used, outgrown, was_evicted }: Finding,
    ) -> Vec<String> {
        let (id, Self { memory, runs }) = (app.record().id, self);
        if kind == 0 || app.record().outcome.is_some() && !runs.contains_key(&id) {
            return Vec::new();
        }
        let run = runs.entry(id).or_insert_with(|| Run::new(cx, memory, app));
        let seen = run.seen.entry(kind).or_default();
        let before = *seen;
        seen.peak = seen.peak.most(used);
        let bytes = used.memory.bytes();
        let floor = outgrown.bytes().saturating_mul(2).max(bytes.saturating_add(bytes / 4));
        seen.floor = seen.floor.max(Size::from_bytes(floor));
        let is_off_plan = |plan: &&Plan| {
            let is_guessed_low = plan.sizing.expected.is_some_and(|it| used.memory > it.memory);
            is_guessed_low && used.memory > before.peak.memory
                || plan.ask.auto.memory && seen.floor > before.floor.max(plan.size.memory)
        };
        let (kinds, cause) = if was_evicted && !run.was_evicted {
            run.was_evicted = true;
            memory.learn(cx, &run.job, &[], Some(true));
            let cause =
                format!("one was evicted from its learnt reservation, after using {}", used.memory);
            (run.plans.keys().copied().collect(), cause)
        } else if run.plans.get(&kind).filter(is_off_plan).is_none() {
            return Vec::new();
        } else if outgrown > Size::ZERO {
            (vec![kind], format!("one has outgrown {outgrown}"))
        } else {
            (vec![kind], format!("one has used {}", used.memory))
        };
        let changes = kinds.into_iter().filter_map(|kind| run.revise(cx, cell, memory, id, kind));
        changes.map(|it| format!("from now on {it}: {cause}")).collect()
    }

    /// Ends an interval of a service. Returns the limits of each kind of which enough is known,
    /// with the grounds for them.
    pub(crate) fn review(
        &mut self,
        cx: &mut Context,
        cell: &mut Cell,
        id: ApplicationId,
    ) -> BTreeMap<u64, (Size, String)> {
        let Self { memory, runs } = self;
        let Some(run) = runs.get_mut(&id) else { return BTreeMap::new() };
        let need = |(kind, _)| (kind, run.seen[&kind].need());
        let peaks: Vec<_> = run.peaks().map(need).collect();
        memory.learn(cx, &run.job, &peaks, None);
        let mut limits = BTreeMap::new();
        for (kind, _) in peaks {
            let Some(learnt) = memory.peaks(cx, &run.job, kind) else { continue };
            run.seen.remove(&kind);
            run.revise(cx, cell, memory, id, kind);
            if let Some(limit) = learnt.memory.limit() {
                limits.insert(
                    kind,
                    (round_up(limit, 0).memory, run.grounds(cx, memory, kind, "interval")),
                );
            }
        }
        limits
    }

    /// Forgets a submission that could not be stored.
    pub(crate) fn withdraw(&mut self, id: ApplicationId) {
        self.runs.remove(&id);
    }

    pub(crate) fn follows(&self, id: ApplicationId) -> bool {
        self.runs.contains_key(&id)
    }

    /// Learns from an application that has ended. A run that failed, or that an earlier
    /// ResourceManager saw a part of, shows only that a known need has grown.
    pub(crate) fn conclude(&mut self, cx: &mut Context, app: &App) {
        let record = app.record();
        let Some(run) = self.runs.remove(&record.id) else { return };
        let has_succeeded =
            record.outcome.as_ref().is_some_and(|it| it.final_status == FinalStatus::Succeeded);
        let is_like = has_succeeded
            && app.service().is_none()
            && record.id.cluster_timestamp == cx.cluster_timestamp;
        let has_grown = |(kind, peak): &(u64, Reservation)| {
            let known = self.memory.peaks(cx, &run.job, *kind).map(|it| &it.memory);
            known.is_some_and(|it| it.runs() >= LEAST_RUNS && it.peak() < Some(peak.memory.bytes()))
        };
        let peaks: Vec<_> = run.peaks().filter(|it| is_like || has_grown(it)).collect();
        self.memory.learn(cx, &run.job, &peaks, (is_like && run.began_whole).then_some(false));
    }
}

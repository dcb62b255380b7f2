//! Seeded random clusters, workloads and disturbances, and what must hold through all of them.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use fastrand::Rng;
use ryarn_common::protocol::NodeInfo;
use ryarn_common::{
    ApplicationId, Ask, Constraint, ContainerId, Exclusivity, Reservation, Resources, Size, Vcores,
};
use ryarn_config::{SchedulerConfig, queue_shares};
use ryarn_scheduler::cell::{Availability, Decision};

use crate::frameworks::Framework;
use crate::world::*;

const LEAVES: [&str; 3] = ["root.x.a", "root.x.b", "root.c"];

/// The labels that some runs make partitions of, after the default partition's empty name.
const PARTITIONS: [&str; 3] = ["", "p", "q"];

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn random_config(rng: &mut Rng) -> String {
    let mut toml = format!(
        "[scheduler]\npolicy = '{}'\nscoring = '{}'\nlocality_wait = '{}s'\n\
         usage_half_life = '{}'\n[queues.root]\n",
        pick(rng, &["capacity", "fair", "fifo"]),
        pick(rng, &["hybrid", "hybrid", "best-fit", "worst-fit", "first-fit"]),
        pick(rng, &[0, 0, 2]),
        pick(rng, &["0s", "10s", "24h"]),
    );
    toml = toml.replace(
        "[queues",
        &format!("fair_to_users = {}\nuser_prod_share = 0.5\n[queues", rng.bool()),
    );
    toml +=
        &format!("x.guarantee = '{}w'\nx.maximum = '{}%'\n", rng.u8(1..4), pick(rng, &[75, 100]));
    for leaf in LEAVES.map(|path| &path[5..]) {
        let settings = [
            format!("guarantee = '{}w'", rng.u8(1..4)),
            format!("maximum = '{}%'", rng.u8(50..=100)),
            format!("ordering = '{}'", pick(rng, &["fifo", "fair", "drf"])),
            "user_limit_factor = 1".into(),
            "minimum_user_percent = 30".into(),
            "max_running_applications = 2".into(),
            "preemptable = false".into(),
            "priority = 1".into(),
        ];
        let chosen = settings.iter().enumerate().filter(|(at, _)| *at == 0 || rng.u8(..4) == 0);
        toml.extend(chosen.map(|(_, setting)| format!("{leaf}.{setting}\n")));
    }
    toml
}

/// Keys for the end of [`random_config`].
fn random_partition_keys(rng: &mut Rng) -> String {
    let mut toml = String::new();
    for leaf in LEAVES.map(|path| &path[5..]) {
        let settings = [
            format!("partitions = {}", pick(rng, &["[]", "['p']", "['p', 'q']"])),
            format!("partition_guarantee.p = '{}w'", rng.u8(1..4)),
            format!("partition_maximum.p = '{}%'", rng.u8(50..=100)),
            "default_constraints = ['p']".into(),
        ];
        toml.extend(
            settings.iter().filter(|_| rng.u8(..4) == 0).map(|it| format!("{leaf}.{it}\n")),
        );
    }
    toml
}

fn random_ask(rng: &mut Rng) -> Ask {
    let size = size(pick(rng, &[0.5, 1.0, 2.0, 3.5]), rng.u64(..4))
        .with_milli_gpus(pick(rng, &[0, 0, 0, 0, 0, 0, 300, 600, 1000]));
    let mut ask = tasks(rng.u32(1..12), size);
    ask.time_limit = pick(rng, &[None, Some(3), Some(20), Some(60)]).map(Duration::from_secs);
    ask.grace = pick(rng, &[None, None, Some(0), Some(10)]).map(Duration::from_secs);
    match rng.u8(..10) {
        0 | 1 => (ask.gang, ask.count) = (true, rng.u32(2..5)),
        2 => ask.placement.prefer = vec![pick(rng, &["n1", "n2", "/a"]).into()],
        3 => ask.placement.avoid = vec!["n1".into()],
        _ => {}
    }
    ask.placement.ports.extend((rng.u8(..8) == 0).then_some(80));
    (ask.no_lending, ask.no_borrowing) = (rng.u8(..6) == 0, rng.u8(..4) == 0);
    match rng.u8(..12) {
        0 => constrained(ask, "anti-affinity:node"),
        1 => constrained(ask, "affinity:rack"),
        2 => constrained(ask, "rack=/a"),
        _ => ask,
    }
}

/// How many GPUs containers take on their node. It asserts that none of those is oversold.
fn devices_of<'a>(containers: impl Iterator<Item = &'a Running>) -> u64 {
    let (mut whole, mut slots) = (0, BTreeMap::new());
    for Running { resources, gpu_slot, .. } in containers {
        assert_eq!(gpu_slot.is_some(), resources.gpu_part > 0);
        whole += resources.get("gpu");
        gpu_slot.inspect(|slot| *slots.entry(*slot).or_insert(0) += resources.gpu_part);
    }
    assert!(slots.values().all(|load| *load <= 1000), "{slots:?}");
    whole + slots.len() as u64
}

/// A master that asks for its tasks, and asks again for those that it loses.
struct Job {
    queue: &'static str,
    /// Its count is of the tasks that have yet to finish.
    ask: Ask,
    asked: bool,
}

struct Run {
    rng: Rng,
    world: World,
    config: SchedulerConfig,
    nodes: Vec<(NodeInfo, Availability)>,
    jobs: BTreeMap<ApplicationId, Job>,
    lends: bool,
    /// Whether some masters place their own tasks, and which.
    mixes_modes: bool,
    frameworks: BTreeMap<ApplicationId, Framework>,
    /// Those that the cell has now, in a run with partitions.
    partitions: Option<BTreeMap<String, Exclusivity>>,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let toml = random_config(&mut rng);
        let mut world = World::with_policy(&toml, None, seed);
        let node = |index: usize| {
            let capacity =
                size(pick(&mut rng, &[4.0, 8.0, 16.0]), rng.u64(3..9)).with("gpu", rng.u64(..3));
            (
                world.add_node(capacity, |it| it.rack = ["/a", "/b"][index % 2].into()),
                Availability::Open,
            )
        };
        let nodes = (0..2 + seed as usize % 4).map(node).collect();
        Self {
            rng,
            world,
            config: config(&toml),
            nodes,
            jobs: BTreeMap::new(),
            lends: !seed.is_multiple_of(3),
            mixes_modes: false,
            frameworks: BTreeMap::new(),
            partitions: None,
        }
    }

    fn in_all_modes(seed: u64) -> Self {
        Self { mixes_modes: true, ..Self::new(seed) }
    }

    fn with_partitions(seed: u64) -> Self {
        let mut run = Self { mixes_modes: seed.is_multiple_of(2), ..Self::new(seed) };
        run.partitions =
            Some([("p".into(), Exclusivity::Exclusive), ("q".into(), Exclusivity::Shared)].into());
        run.world.cell.set_added_partitions(run.partitions.clone().unwrap_or_default());
        run.reconfigure();
        (1..run.nodes.len()).for_each(|at| run.relabel(at));
        run
    }

    fn reconfigure(&mut self) {
        let mut toml = random_config(&mut self.rng);
        toml.extend(self.partitions.is_some().then(|| random_partition_keys(&mut self.rng)));
        self.config = config(&toml);
        self.world.cell.reconfigure(&self.config).unwrap();
    }

    fn relabel(&mut self, at: usize) {
        let (node, availability) = &mut self.nodes[at];
        node.labels = [(pick(&mut self.rng, &PARTITIONS).into(), String::new())].into();
        self.world.cell.set_node(node, *availability);
    }

    /// Moves a node, or adds, changes or removes a partition.
    fn repartition(&mut self) {
        let Some(partitions) = &mut self.partitions else { return };
        let name = pick(&mut self.rng, &PARTITIONS[1..]).to_owned();
        match self.rng.u8(..6) {
            0 => partitions.remove(&name),
            1 => partitions.insert(name, Exclusivity::Shared),
            2 => partitions.insert(name, Exclusivity::Exclusive),
            _ => {
                let at = self.rng.usize(..self.nodes.len());
                return self.relabel(at);
            }
        };
        self.world.cell.set_added_partitions(partitions.clone());
    }

    /// The first of these labels that is a partition.
    fn partition_among<'a>(&self, mut labels: impl Iterator<Item = &'a String>) -> Option<&'a str> {
        labels
            .find(|it| self.partitions.as_ref().is_some_and(|all| all.contains_key(*it)))
            .map(String::as_str)
    }

    /// Asserts that a container is where it asked to be and its queue may be, or is a rightful guest.
    fn check_partition(&self, job: &Job, granted: &Decision, partition: Option<&str>) {
        let Decision::Grant { master, band, tenure, .. } = granted else { return };
        let queue = self.config.root.find(job.queue).unwrap();
        let own = if *master { &[][..] } else { &job.ask.placement.constraints };
        let labels =
            own.iter().chain(&queue.default_constraints.value).filter_map(|rule| match rule {
                Constraint::Label { key, .. } => Some(key),
                _ => None,
            });
        let asked = self.partition_among(labels);
        if tenure.guest {
            let kind = partition.zip(self.partitions.as_ref()).map(|(name, all)| all[name]);
            assert_eq!((asked, kind), (None, Some(Exclusivity::Shared)), "{granted:?}");
            assert!(!master && !band.is_prod(), "{granted:?}");
        } else {
            assert!(
                asked == partition && partition.is_none_or(|it| queue.may_use(it)),
                "{granted:?}"
            );
        }
    }

    fn submit(&mut self) {
        let (rng, mut ask) = (&mut self.rng.fork(), random_ask(&mut self.rng));
        if self.partitions.is_some() && rng.bool() {
            ask.placement.constraints.extend(pick(rng, &PARTITIONS[1..]).parse::<Constraint>());
        }
        let (user, queue) = (pick(rng, &["ann", "bob"]), pick(rng, &LEAVES));
        let band =
            pick(rng, &["best-effort", "batch", "batch", "batch:1", "production", "monitoring"]);
        let (user, mut spec) = job(&format!("{user}@{queue}/{band}"), &ask);
        spec.expected_asks.retain(|_| band.starts_with(['p', 'm']) || rng.u8(..4) > 0);
        if let Ok((id, _)) = self.world.admit(caller(&user), &spec) {
            if self.mixes_modes && !ask.gang && rng.u8(..3) > 0 {
                self.frameworks.insert(id, Framework::new(rng.bool()));
            }
            self.jobs.insert(id, Job { queue, ask, asked: false });
        }
    }

    fn lose(&mut self, container: ContainerId) {
        let id = container.application();
        if self.world.release(container).master {
            self.world.cell.clear_asks(id);
            self.world.cell.ask_master(id, &[]);
            self.frameworks.entry(id).and_modify(|it| it.pending.clear());
        }
        self.jobs.get_mut(&id).unwrap().asked = false;
    }

    /// Reservations sink and jump back, and a node that is oversold sometimes evicts.
    fn estimate(&mut self) {
        for (container, running) in self.world.running.clone() {
            let (limit, part) = (&running.resources, pick(&mut self.rng, &[0, 1, 1, 2, 4]));
            let memory = Size::from_bytes(limit.memory.bytes() * part / 4);
            let vcores = Vcores::from_millis(limit.vcores.millis() * self.rng.u64(..=4) / 4);
            match self.rng.u8(..60) {
                0 if running.tenure.borrowed => {
                    self.lose(container);
                    self.world.cell.note_eviction(&running.node, self.world.now);
                }
                ..20 => self.world.estimate(container, Reservation::new(memory, vcores)),
                _ => {}
            }
        }
    }

    /// One second: some tasks and victims end, and the masters ask for what they lack.
    fn tick(&mut self) {
        if self.lends {
            self.estimate();
        }
        for (container, running) in self.world.running.clone() {
            if self.world.victims.contains_key(&container) && self.rng.bool() {
                self.lose(container);
            } else if !running.master && self.rng.u8(..4) == 0 {
                self.world.release(container);
                self.jobs.get_mut(&container.application()).unwrap().ask.count -= 1;
            }
        }
        for id in self.jobs.keys().copied().collect::<Vec<_>>() {
            let job = self.jobs.get_mut(&id).unwrap();
            let mut refused = false;
            if let Some(mut framework) = self.frameworks.remove(&id) {
                let (ask, mut rng) = (job.ask.clone(), self.rng.fork());
                if self.world.has_master(id) {
                    self.watch(|world| refused = !framework.act(world, &mut rng, id, &ask));
                }
                self.frameworks.insert(id, framework);
            } else if self.world.has_master(id) && !std::mem::replace(&mut job.asked, true) {
                let lacking = with(job.ask.clone(), |ask| ask.count -= self.world.count(id) as u32);
                refused = self.world.cell.set_ask(id, lacking).is_err();
            }
            if refused || self.jobs[&id].ask.count == 0 {
                self.watch(|world| world.end(id));
                self.jobs.remove(&id);
            }
        }
        self.watch(|world| {
            world.settle();
            world.wait(1.0);
        });
    }

    fn disturb(&mut self) {
        if self.partitions.is_some() && self.rng.bool() {
            return self.repartition();
        }
        let at = self.rng.usize(..self.nodes.len());
        let (node, availability) = &mut self.nodes[at];
        match self.rng.u8(..5) {
            0 => *availability = pick(&mut self.rng, &[Availability::Draining, Availability::Away]),
            1 => *availability = Availability::Open,
            2 => {
                let capacity = size(8.0, self.rng.u64(3..9)).with("gpu", self.rng.u64(..3));
                (node.capacity, node.rack) = (capacity, "/a".into());
            }
            3 => return self.reconfigure(),
            _ => {
                let queue = pick(&mut self.rng, &LEAVES);
                if let Some((id, job)) = self.jobs.iter_mut().next()
                    && self.world.cell.move_application(*id, caller("ann"), queue).is_ok()
                {
                    job.queue = queue;
                }
            }
        }
        self.world.cell.set_node(node, *availability);
    }

    /// Asserts that no grant that `step` leads to put a node or a queue over a limit.
    fn watch(&mut self, step: impl FnOnce(&mut World)) {
        let start = self.world.log.len();
        step(&mut self.world);
        let open =
            self.nodes.iter().filter(|(_, availability)| *availability == Availability::Open);
        for decision in &self.world.log[start..] {
            let Decision::Grant { container, node, resources, band, tenure, .. } = decision else {
                continue;
            };
            type Counts<'a> = &'a dyn Fn(&Job, &Running) -> bool;
            let sum_within =
                |limit: &Resources, counts: Counts, size: fn(&Running) -> &Resources| {
                    let mut used = Resources::default();
                    for (id, running) in &self.world.running {
                        if counts(&self.jobs[&id.application()], running) {
                            used += size(running);
                        }
                    }
                    used.memory <= limit.memory
                        && (resources.vcores.millis() == 0 || used.vcores <= limit.vcores)
                        && (resources.milli_gpus() == 0 || used.milli_gpus() <= limit.milli_gpus())
                };
            let within =
                |limit: &Resources, counts: Counts| sum_within(limit, counts, |it| &it.reserved);
            let limits_within =
                |limit: &Resources, counts: Counts| sum_within(limit, counts, |it| &it.resources);
            let (node, _) =
                open.clone().find(|(it, _)| it.id == *node).expect("a closed node got work");
            let partition = self.partition_among(node.labels.keys());
            self.check_partition(&self.jobs[&container.application()], decision, partition);
            assert!(within(&node.capacity, &|_, running| running.node == node.id), "{decision:?}");
            let here = |it: &Running| it.node == node.id;
            let neighbours = self.world.running.values().filter(|it| here(it));
            assert!(
                resources.milli_gpus() == 0 || devices_of(neighbours) <= node.capacity.get("gpu")
            );
            if band.is_prod() {
                assert!(!tenure.borrowed, "{decision:?}");
                let prod = |_: &Job, it: &Running| here(it) && it.band.is_prod();
                assert!(limits_within(&node.capacity, &prod), "prod was oversold: {decision:?}");
            } else if tenure.no_borrowing {
                assert!(!tenure.borrowed, "{decision:?}");
                // Prod may have come on top of it since.
                let granted_later = |it: &Decision| matches!(it, Decision::Grant { band, node: at, .. } if band.is_prod() && *at == node.id);
                let owner = |_: &Job, it: &Running| here(it) && !it.tenure.borrowed;
                let is_outranked = self.world.log[start..].iter().any(granted_later);
                assert!(is_outranked || limits_within(&node.capacity, &owner), "{decision:?}");
            }
            assert!(self.lends || !tenure.borrowed, "{decision:?}");
            let leaf = self.jobs[&container.application()].queue;
            let is_alike = |it: &NodeInfo| self.partition_among(it.labels.keys()) == partition;
            let mut total = Resources::default();
            open.clone().filter(|(it, _)| is_alike(it)).for_each(|(it, _)| total += &it.capacity);
            let tree =
                partition.map_or(self.config.root.clone(), |it| self.config.root.in_partition(it));
            let shares = queue_shares(&tree, Some(&total));
            // Guests that came later in the step may have taken their queue past its maximum.
            let counts = |it: &Running| {
                !it.tenure.guest
                    && open.clone().any(|(node, _)| node.id == it.node && is_alike(node))
            };
            for share in
                shares.iter().filter(|share| leaf.starts_with(&share.path) && !tenure.guest)
            {
                let beneath =
                    |job: &Job, it: &Running| job.queue.starts_with(&share.path) && counts(it);
                // Draining nodes add no capacity, so the whole cluster is no limit.
                let uncapped = share.maximum == total;
                assert!(uncapped || within(&share.maximum, &beneath), "{decision:?}");
                let prod =
                    |job: &Job, running: &Running| beneath(job, running) && running.band.is_prod();
                assert!(!band.is_prod() || limits_within(&share.guaranteed, &prod), "{decision:?}");
            }
        }
    }

    fn storm(&mut self, disturbances: bool) {
        for _ in 0..40 {
            if self.rng.bool() {
                self.submit();
            }
            if disturbances && self.rng.u8(..4) == 0 {
                self.disturb();
            }
            self.tick();
        }
    }
}

pub(crate) fn for_seeds(count: u64, test: impl Fn(u64)) {
    let count = std::env::var("RYARN_TEST_SEEDS").map_or(count, |text| text.parse().unwrap());
    let fails = |seed: &u64| catch_unwind(AssertUnwindSafe(|| test(*seed))).is_err();
    let failed: Vec<_> = (0..count).filter(fails).take(8).collect();
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
}

#[test]
fn no_limit_is_ever_passed_and_every_wait_has_a_reason() {
    every_wait_has_a_reason(Run::new);
}

#[test]
fn partitions_keep_their_limits_and_their_nodes_through_every_change() {
    let seen = std::cell::Cell::new([0; 2]);
    for_seeds(120, |seed| {
        let run = with(Run::with_partitions(seed), |run| run.storm(true));
        let [mut guests, mut evicted] = seen.get();
        for decision in &run.world.log {
            guests += u32::from(matches!(decision, Decision::Grant { tenure, .. } if tenure.guest));
            evicted += u32::from(
                matches!(decision, Decision::Preempt { reason, .. } if reason.contains("idle room")),
            );
        }
        seen.set([guests, evicted]);
    });
    assert!(seen.get().iter().all(|count| *count > 0), "{seen:?}");
    every_wait_has_a_reason(|seed| Run::with_partitions(2 * seed + 1));
}

#[test]
fn everything_feasible_finishes_across_partitions() {
    everything_finishes(Run::with_partitions);
}

fn every_wait_has_a_reason(begin: fn(u64) -> Run) {
    for_seeds(60, |seed| {
        let mut run = begin(seed);
        run.storm(true);
        for (id, job) in &run.jobs {
            let waits = job.asked && run.world.count(*id) < job.ask.count as usize;
            let reasons = run.world.cell.why(*id);
            assert_eq!(run.world.cell.estimate(*id).is_some(), !reasons.is_empty());
            assert_eq!(!reasons.is_empty(), waits || !run.world.has_master(*id), "{reasons:?}");
            assert!(
                reasons.iter().all(|reason| reason.code != "turn"),
                "room stands idle: {reasons:?}"
            );
        }
    });
}

#[test]
fn no_limit_is_passed_by_asks_offers_and_commits_at_once() {
    let seen = std::cell::RefCell::new(std::collections::HashSet::new());
    for_seeds(120, |seed| {
        let run = with(Run::in_all_modes(seed), |run| run.storm(true));
        seen.borrow_mut().extend(run.world.log.iter().map(std::mem::discriminant));
    });
    assert_eq!(seen.take().len(), 5, "grants, preemptions, offers, rescissions and lapses");
}

#[test]
fn everything_feasible_finishes_in_the_end() {
    everything_finishes(Run::new);
}

#[test]
fn everything_feasible_finishes_in_all_three_modes() {
    everything_finishes(Run::in_all_modes);
}

fn everything_finishes(begin: fn(u64) -> Run) {
    for_seeds(60, |seed| {
        let mut run = begin(seed);
        run.storm(false);
        for _ in 0..1500 {
            // Give up on a job only if it could not run on this cluster even alone.
            let idle = run.world.running.values().all(|running| running.master);
            let hopeless =
                run.jobs.iter().find(|(id, job)| idle && !could_run_alone(&run, **id, job));
            match hopeless.map(|(id, _)| *id) {
                Some(id) => {
                    run.watch(|world| world.end(id));
                    run.jobs.remove(&id);
                }
                None if run.jobs.is_empty() => return,
                None => run.tick(),
            }
        }
        panic!(
            "stuck: {:#?}",
            run.jobs.keys().map(|id| run.world.cell.why(*id)).collect::<Vec<_>>()
        );
    });
}

fn could_run_alone(run: &Run, id: ApplicationId, job: &Job) -> bool {
    let mut world = World::new("");
    world.cell.reconfigure(&run.config).unwrap();
    world.cell.set_added_partitions(run.partitions.clone().unwrap_or_default());
    run.nodes.iter().for_each(|(node, _)| world.cell.set_node(node, Availability::Open));
    let asks = !run.frameworks.contains_key(&id);
    let place = format!("{}/{}", job.queue, run.world.priorities[&id]);
    world.try_run(&place, job.ask.clone()).is_ok_and(|id| {
        world.wait(5.0);
        // A master that places its own tasks gets no room as a guest.
        let counts = |task: &ContainerId| asks || !world.running[task].tenure.guest;
        world.tasks_of(id).iter().any(counts)
    })
}

#[test]
fn a_seed_replays_exactly() {
    let decisions = |seed| with(Run::new(seed), |run| run.storm(true)).world.log;
    assert!(decisions(3).len() > 20 && decisions(3) == decisions(3));
    let mixed = |seed| with(Run::in_all_modes(seed), |run| run.storm(true)).world.log;
    assert!(mixed(3) != decisions(3) && mixed(3) == mixed(3));
}

/// Queues arrive one by one with endless tasks that never end by themselves.
fn contend(seed: u64, like_sizes: bool) -> (World, Vec<(ApplicationId, f64)>) {
    let mut rng = Rng::with_seed(seed);
    let weights: Vec<u8> = (0..rng.u8(2..6)).map(|_| rng.u8(1..6)).collect();
    let mut toml = format!(
        "[scheduler]\npolicy = '{}'\n[queues.root]\n",
        pick(&mut rng, &["capacity", "fair"])
    );
    toml.extend(weights.iter().enumerate().map(|(at, it)| format!("q{at}.guarantee = '{it}w'\n")));
    let mut world = World::of(&toml, 5, size(32.0, 8));
    let mut jobs = BTreeMap::new();
    for (at, weight) in weights.iter().enumerate().skip(rng.usize(..2)) {
        let task =
            if like_sizes { size(1.0, 1) } else { size(rng.u8(1..12).into(), rng.u64(1..5)) };
        let id = world.run(&format!("q{at}"), tasks(999, task.clone()));
        jobs.insert(id, (tasks(999, task), f64::from(*weight)));
        let quiet = (0..12).any(|_| {
            jobs.iter().for_each(|(id, (ask, _))| {
                if world.has_master(*id) {
                    world.ask(*id, ask.clone())
                } else {
                    world.cell.ask_master(*id, &[])
                }
            });
            world.settle();
            world.wait(5.0);
            let victims = world.victims_exit();
            victims.is_empty() && jobs.keys().all(|id| world.has_master(*id))
        });
        assert!(quiet, "preemption does not come to rest");
    }
    (world, jobs.into_iter().map(|(id, (_, weight))| (id, weight)).collect())
}

#[test]
fn shares_converge_on_the_weights() {
    for_seeds(40, |seed| {
        let (world, jobs) = contend(seed, true);
        let all: f64 = jobs.iter().map(|(_, weight)| weight).sum();
        for (id, weight) in &jobs {
            let (has, share) = (world.count(*id) as f64, 40.0 * weight / all);
            assert!(
                has >= share.floor() && has < share + jobs.len() as f64 - 1.0 + 1e-9,
                "{has} for {share}"
            );
        }
    });
}

#[test]
fn preemption_comes_to_rest_whatever_the_sizes() {
    for_seeds(40, |seed| drop(contend(seed, false)));
}

#[test]
fn neither_gpus_nor_recent_use_keep_preemption_going() {
    for_seeds(40, contend_for_gpus);
}

#[test]
fn two_queues_and_their_users_do_not_preempt_each_other_in_a_circle() {
    [466, 4921].into_iter().for_each(contend_for_gpus);
}

/// Users and queues with endless CPU and GPU tasks of any size, of which one ends now and then.
fn contend_for_gpus(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let queues = pick(&mut rng, &["", "[queues.root.a]\n[queues.root.default]"]);
    let toml = "[scheduler]\nfair_to_users = true\nmin_runtime = '0s'\nusage_half_life = '1m'\n";
    let mut world = World::of(&(toml.to_owned() + queues), rng.usize(..3), size(64.0, 8));
    (0..2).for_each(|_| drop(world.add_node(size(64.0, 8).with("gpu", 2), |_| {})));
    let mut jobs = Vec::new();
    for _ in 0..5 {
        let gpus = pick(&mut rng, &[0, 0, 0, 10, 400, 1000, 2000]);
        let task = size(rng.u8(1..16).into(), rng.u64(1..5)).with_milli_gpus(gpus);
        let queue = if queues.is_empty() { "" } else { pick(&mut rng, &["a", "default"]) };
        let place = format!("{}@{queue}", pick(&mut rng, &["ann", "bob", "eve"]));
        jobs.push(world.run(&place, tasks(9999, task)));
        for _ in 0..4 {
            world.come_to_rest();
            world.wait(rng.u8(..60).into());
            world.finish(pick(&mut rng, &jobs), 1);
        }
    }
}

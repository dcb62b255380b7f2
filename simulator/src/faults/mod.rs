//! Whole clusters under seeded faults: the real cores of the ResourceManager, the node and the
//! masters' SDK, with a model of everything around them.
//!
//! A run is a storm of faults and then a calm, in which all must come right. Invariant: every
//! choice comes from the seed, and nothing here walks a hash table, so a seed replays exactly.

/// Adds a line to the story, if anyone is listening.
macro_rules! say {
    ($world:expr, $($words:tt)+) => {
        if let Some(narrator) = $world.narrator {
            let seconds = $world.now as f64 / 1000.0;
            narrator(&format!("{seconds:9.3}  {}", format_args!($($words)+)));
        }
    };
}

mod changes;
mod checks;
mod client;
mod job;
mod machines;
mod managers;
mod master_event;
mod masters;
mod network;
mod placing;
mod pools;
mod store;
mod storm;
mod story;
mod workflows;
mod workload;

use std::collections::BTreeMap;
use std::ops::{AddAssign, RangeInclusive};
use std::time::Duration;

use ryarn_common::{ContainerId, NodeId, Time};
use ryarn_config::Config;
use ryarn_resourcemanager::simulation::CommandFailure;

use self::checks::Oracle;
use self::client::ClientCall;
use self::job::Job;
use self::machines::{Machine, NodeEvent};
use self::managers::Manager;
use self::master_event::MasterEvent;
use self::masters::Master;
use self::network::{End, Network};
use self::pools::{Cloud, CloudEvent};
use self::store::{Batch, Outcome, Store};
use self::storm::Storm;
use self::workflows::Scheduled;

/// What one or more runs went through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub steps: u64,
    pub simulated_millis: u64,
    pub faults: u64,
    pub epochs: u64,
    pub jobs: u64,
    pub containers: u64,
    /// Offers that masters got, their claims that were granted, and those that lost.
    pub offers: u64,
    pub claims_won: u64,
    pub claims_lost: u64,
    /// Files that were staged, and applications that were in the archive when a run ended.
    pub staged: u64,
    pub archived: u64,
    /// Jobs that had dependencies, and those that a schedule submitted.
    pub dependents: u64,
    pub scheduled: u64,
    /// Machines that a pool started.
    pub machines: u64,
    /// Stands for the times of all steps, so that two runs can be compared.
    pub fingerprint: u64,
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.steps += other.steps;
        self.simulated_millis += other.simulated_millis;
        self.faults += other.faults;
        self.epochs += other.epochs;
        self.jobs += other.jobs;
        self.containers += other.containers;
        self.offers += other.offers;
        self.claims_won += other.claims_won;
        self.claims_lost += other.claims_lost;
        self.staged += other.staged;
        self.archived += other.archived;
        self.dependents += other.dependents;
        self.scheduled += other.scheduled;
        self.machines += other.machines;
        self.fingerprint ^= other.fingerprint;
    }
}

/// Runs one seed, and tells the `narrator` each thing that happens. The error says which promise
/// was broken. A core whose own books do not add up panics instead.
pub fn run(seed: u64, narrator: Option<fn(&str)>) -> Result<Totals, String> {
    World::new(seed, narrator).run()
}

/// True time, since the start of the run. Each machine's clock says something else.
type Millis = u64;

const HEARTBEAT: Millis = 2000;
/// A run takes a few thousand.
const MAX_STEPS: u64 = 200_000;
const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 86_400);

/// A process that can be paused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Actor {
    Manager(usize),
    Node(usize),
    Master(ContainerId),
}

#[derive(Clone)]
enum ManagerEvent {
    /// Renews the lease, or tries for it.
    Campaign,
    /// Does one piece of the background work, such as indexing the archive.
    Background,
    Turn,
    Call(usize),
    Written {
        epoch: u32,
        outcome: Outcome,
    },
    CommandEnded {
        epoch: u32,
        machine: String,
        outcome: Result<(), CommandFailure>,
    },
}

#[derive(Clone)]
enum Event {
    Manager(usize, ManagerEvent),
    Node(usize, NodeEvent),
    Master(ContainerId, MasterEvent),
    /// The next message of a stream reaches this end.
    Deliver(usize, End),
    /// This end gives a stream up.
    HangUp(usize, End),
    Commit(Batch),
    /// A container's process ends, by itself or by a signal.
    ProcessEnds(usize, ContainerId),
    TryCall(usize),
    CallDone(usize),
    Fault,
    /// A machine is taken out of the exclude file.
    Readmit(usize),
    Cloud(CloudEvent),
    Audit,
}

/// One cluster, and the agenda of what happens to it next.
struct World {
    random: fastrand::Rng,
    now: Millis,
    config: Config,
    /// What the exclude file says.
    excluded: Vec<NodeId>,
    network: Network,
    store: Store,
    storm: Storm,
    managers: Vec<Manager>,
    machines: Vec<Machine>,
    cloud: Cloud,
    masters: BTreeMap<ContainerId, Master>,
    jobs: Vec<Job>,
    scheduled: Option<Scheduled>,
    client_calls: Vec<ClientCall>,
    oracle: Oracle,
    paused_until: BTreeMap<Actor, Millis>,
    narrator: Option<fn(&str)>,
    totals: Totals,
    verdict: Option<Result<(), String>>,
    agenda: BTreeMap<(Millis, u64), Event>,
    serial: u64,
}

impl World {
    fn new(seed: u64, narrator: Option<fn(&str)>) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut config = Config::default();
        let settings = &mut config.resourcemanager;
        settings.heartbeat = Duration::from_millis(HEARTBEAT);
        settings.node_expiry = Duration::from_secs(random.u64(5..=15));
        settings.master_expiry = Duration::from_secs(random.u64(10..=40));
        settings.grant_expiry = Duration::from_secs(random.u64(5..=30));
        // Staged files are either swept within the run, or kept however far a clock jumps.
        settings.staging_retention = if random.bool() { Duration::from_secs(16) } else { FOR_EVER };
        (settings.history_retention, settings.rerun_retention) = (FOR_EVER, FOR_EVER);
        let mut world = Self {
            now: 0,
            config,
            excluded: Vec::new(),
            network: Network::new(&mut random),
            store: Store::new(&mut random),
            storm: Storm::new(&mut random),
            managers: (0..random.usize(1..=3)).map(|_| Manager::new(&mut random)).collect(),
            machines: (0..random.usize(2..=5)).map(|at| Machine::new(at, &mut random)).collect(),
            cloud: Cloud::default(),
            masters: BTreeMap::new(),
            jobs: Vec::new(),
            scheduled: None,
            client_calls: Vec::new(),
            oracle: Oracle::default(),
            paused_until: BTreeMap::new(),
            narrator,
            totals: Totals { fingerprint: seed, ..Totals::default() },
            verdict: None,
            agenda: BTreeMap::new(),
            serial: 0,
            random,
        };
        world.plan_pool(seed);
        let (managers, machines) = (world.managers.len(), world.machines.len());
        let expiry = world.config.resourcemanager.node_expiry;
        say!(world, "{managers} ResourceManager(s), {machines} nodes that expire in {expiry:?}");
        (0..managers).for_each(|at| world.after(0, Event::Manager(at, ManagerEvent::Campaign)));
        (0..machines).for_each(|at| world.within(0..=3000, Event::Node(at, NodeEvent::Boot)));
        (0..managers).for_each(|at| world.after(0, Event::Manager(at, ManagerEvent::Background)));
        world.plan_jobs();
        if world.chance(25) {
            world.plan_schedule();
        } else {
            // Half of the jobs leave the core for the archive, and none is forgotten.
            world.config.resourcemanager.max_finished_applications = world.jobs.len() as u32;
        }
        world.plan_storm();
        world
    }

    fn run(mut self) -> Result<Totals, String> {
        loop {
            if let Some(verdict) = self.verdict {
                return verdict.map(|()| Totals { simulated_millis: self.now, ..self.totals });
            }
            let ((now, _), event) = self.agenda.pop_first().expect("an audit is always due");
            self.now = now;
            self.totals.steps += 1;
            if self.totals.steps > MAX_STEPS {
                self.fail("the cluster is busy for ever".into());
            }
            let print = self.totals.fingerprint.rotate_left(5) ^ now;
            self.totals.fingerprint = print.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            match self.addressee(&event).and_then(|actor| self.wakes_in(actor)) {
                Some(pause) => self.after(pause, event),
                None => self.step(event),
            }
        }
    }

    fn step(&mut self, event: Event) {
        match event {
            Event::Manager(at, event) => self.on_manager_event(at, event),
            Event::Node(at, event) => self.on_node_event(at, event),
            Event::Master(id, event) => self.on_master_event(id, event),
            Event::Deliver(stream, end) => self.deliver(stream, end),
            Event::HangUp(stream, end) => self.hang_up(stream, end),
            Event::Commit(batch) => self.commit(batch),
            Event::ProcessEnds(at, id) => self.on_process_ends(at, id),
            Event::TryCall(at) => self.try_call(at),
            Event::CallDone(at) => self.client_calls[at].is_done = true,
            Event::Fault => self.strike(),
            Event::Readmit(at) => self.readmit(at),
            Event::Cloud(event) => self.on_cloud_event(event),
            Event::Audit => self.audit(),
        }
    }

    /// Who must be awake for the event to happen.
    fn addressee(&self, event: &Event) -> Option<Actor> {
        match event {
            Event::Manager(at, _) => Some(Actor::Manager(*at)),
            Event::Node(at, _) => Some(Actor::Node(*at)),
            Event::Master(id, _) => Some(Actor::Master(*id)),
            Event::HangUp(stream, end) => Some(self.network.actor(*stream, *end)),
            // A sender may time out on a paused receiver, so `deliver` sees to that itself.
            Event::Deliver(..) => None,
            Event::Commit(_) | Event::ProcessEnds(..) | Event::Fault | Event::Audit => None,
            Event::TryCall(_) | Event::CallDone(_) | Event::Readmit(_) | Event::Cloud(_) => None,
        }
    }

    fn wakes_in(&self, actor: Actor) -> Option<Millis> {
        self.paused_until.get(&actor).filter(|it| **it > self.now).map(|it| it - self.now)
    }

    fn after(&mut self, delay: Millis, event: Event) {
        let serial = self.next_serial();
        self.agenda.insert((self.now + delay, serial), event);
    }

    fn within(&mut self, delays: RangeInclusive<Millis>, event: Event) {
        let delay = self.random.u64(delays);
        self.after(delay, event);
    }

    fn next_serial(&mut self) -> u64 {
        self.serial += 1;
        self.serial
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    /// What a clock says that is this far ahead.
    fn clock(&self, ahead: Millis) -> Time {
        Time::from_millis(self.now + ahead)
    }

    /// Ends the run as a failure.
    fn fail(&mut self, promise: String) {
        say!(self, "BROKEN: {promise}");
        let seconds = self.now as f64 / 1000.0;
        self.verdict.get_or_insert(Err(format!("at {seconds:.3} s, {promise}")));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn asks_offers_commits_staging_and_the_archive_all_meet_the_faults() {
        let mut totals = Totals::default();
        (200..270).for_each(|seed| totals += run(seed, None).unwrap());
        let Totals { offers, claims_won, claims_lost, containers, .. } = totals;
        assert!(offers > 100 && claims_won > 100 && claims_lost > 10, "{totals:?}");
        assert!(containers > claims_won + 100, "{totals:?}");
        assert!(totals.staged > 5 && totals.archived > 30, "{totals:?}");
        assert!(totals.dependents > 5 && totals.scheduled > 10, "{totals:?}");
        assert!(totals.machines > 10, "{totals:?}");
    }

    #[test]
    fn a_machine_may_be_stopped_under_containers_that_are_written_off() {
        for seed in [50_032_313, 50_047_513, 50_055_601, 50_149_209] {
            run(seed, None).unwrap();
        }
    }

    #[test]
    fn a_stale_registration_does_not_hide_that_a_container_has_grown() {
        run(60_170_726, None).unwrap();
    }

    #[test]
    fn tasks_that_pass_their_learnt_reservations_are_not_booked_twice() {
        run(60_209_953, None).unwrap();
    }

    #[test]
    fn a_late_start_on_a_returning_node_leaves_nothing_behind() {
        run(50_356_130, None).unwrap();
    }

    #[test]
    fn an_id_can_be_used_again_after_the_store_has_failed_its_submission() {
        for seed in [5_000_595, 5_000_600, 5_000_891] {
            run(seed, None).unwrap();
        }
    }
}

//! A cell with a clock, and the books that a ResourceManager would keep beside it.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use ryarn_common::protocol::{Commit, Loss, LostClaim, NodeClaim, NodeInfo, Offer};
use ryarn_common::{
    AppSpec, ApplicationId, Ask, Band, Constraint, ContainerId, NodeId, Priority, Reservation,
    Resources, Tenure, Time, Vcores, mib,
};
use ryarn_config::{Config, SchedulerConfig};
use ryarn_scheduler::Scheduler;
use ryarn_scheduler::cell::{Admission, Availability, Caller, Cell, Decision, Refusal, Terms};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Running {
    pub(crate) key: u64,
    pub(crate) node: NodeId,
    pub(crate) resources: Resources,
    pub(crate) band: Band,
    pub(crate) master: bool,
    pub(crate) tenure: Tenure,
    pub(crate) terms: Terms,
    pub(crate) gpu_slot: Option<u32>,
    /// `resources` with its reservation in place of its limits.
    pub(crate) reserved: Resources,
}

pub(crate) struct World {
    pub(crate) cell: Cell,
    pub(crate) now: Time,
    pub(crate) running: BTreeMap<ContainerId, Running>,
    /// Told to stop, with the reason, and not yet gone.
    pub(crate) victims: BTreeMap<ContainerId, String>,
    /// Those that are out, by their ids.
    pub(crate) offers: BTreeMap<u64, (ApplicationId, Offer)>,
    pub(crate) log: Vec<Decision>,
    pub(crate) priorities: BTreeMap<ApplicationId, Priority>,
    nodes: u16,
    apps: u32,
}

pub(crate) fn exact_config(toml: &str) -> SchedulerConfig {
    Config::from_toml(toml, Path::new("ryarn.toml")).unwrap().scheduler
}

/// Many stories have one user fill the cell with prod, so that has no limit unless `toml` sets one.
pub(crate) fn config(toml: &str) -> SchedulerConfig {
    with(exact_config(toml), |config| {
        let share = &mut config.user_prod_share;
        share.value = share.value.filter(|_| share.is_set());
    })
}

/// Gibibytes and cores.
pub(crate) fn size(memory: f64, cores: u64) -> Resources {
    Resources::new(mib((memory * 1024.0) as u64), Vcores::cores(cores))
}

pub(crate) fn tasks(count: u32, resources: Resources) -> Ask {
    Ask::new(1, resources, count)
}

pub(crate) fn gang(count: u32, resources: Resources) -> Ask {
    with(tasks(count, resources), |ask| ask.gang = true)
}

pub(crate) fn limited(ask: Ask, seconds: u64) -> Ask {
    with(ask, |ask| ask.time_limit = Some(Duration::from_secs(seconds)))
}

pub(crate) fn graced(ask: Ask, seconds: u64) -> Ask {
    with(ask, |ask| ask.grace = Some(Duration::from_secs(seconds)))
}

pub(crate) fn constrained(ask: Ask, rules: &str) -> Ask {
    with(ask, |ask| ask.placement.constraints = Constraint::parse_list(rules).unwrap())
}

pub(crate) fn claim(host: &str, resources: Resources) -> NodeClaim {
    NodeClaim { ask: tasks(1, resources), node: NodeId::new(host, 1), ..NodeClaim::default() }
}

/// A commit in which each claim stands on its own, with its position as its key.
pub(crate) fn each(mut claims: Vec<NodeClaim>) -> Commit {
    claims.iter_mut().zip(0..).for_each(|(claim, key)| claim.ask.key = key);
    Commit { claims, ..Commit::default() }
}

pub(crate) fn causes(lost: &[LostClaim]) -> Vec<Loss> {
    lost.iter().map(|it| it.cause).collect()
}

pub(crate) fn with<T>(mut value: T, change: impl FnOnce(&mut T)) -> T {
    change(&mut value);
    value
}

/// A job with a built-in master. `place` is `[user@]queue[/priority]`, or empty.
pub(crate) fn job(place: &str, ask: &Ask) -> (String, AppSpec) {
    let (user, place) = place.split_once('@').unwrap_or(("ann", place));
    let (queue, priority) = place.split_once('/').unwrap_or((place, "batch"));
    let mut spec = AppSpec::new("job", Default::default(), size(0.25, 0));
    spec.queue = (!queue.is_empty()).then(|| queue.into());
    spec.priority = priority.parse().unwrap();
    spec.expected_asks = vec![ask.clone()];
    (user.into(), spec)
}

pub(crate) fn caller(user: &str) -> Caller<'_> {
    Caller { user, groups: &[], admin: user == "root" }
}

impl World {
    pub(crate) fn new(toml: &str) -> Self {
        Self::with_policy(toml, None, 1)
    }

    pub(crate) fn with_policy(toml: &str, policy: Option<Box<dyn Scheduler>>, seed: u64) -> Self {
        Self {
            cell: Cell::new(&config(toml), policy, 1, seed).unwrap(),
            now: Time::from_millis(1_000_000),
            running: BTreeMap::new(),
            victims: BTreeMap::new(),
            offers: BTreeMap::new(),
            log: Vec::new(),
            priorities: BTreeMap::new(),
            nodes: 0,
            apps: 0,
        }
    }

    /// A cell with `count` like nodes.
    pub(crate) fn of(toml: &str, count: usize, capacity: Resources) -> Self {
        let mut world = Self::new(toml);
        (0..count).for_each(|_| drop(world.add_node(capacity.clone(), |_| {})));
        world
    }

    /// Adds `n1:1`, then `n2:1` and so on.
    pub(crate) fn add_node(
        &mut self,
        capacity: Resources,
        change: impl FnOnce(&mut NodeInfo),
    ) -> NodeInfo {
        self.nodes += 1;
        let id = NodeId::new(&format!("n{}", self.nodes), 1);
        let node = NodeInfo { id, capacity, knows_state: true, ..NodeInfo::default() };
        let node = with(NodeInfo { rack: "/r".into(), ..node }, change);
        self.cell.set_node(&node, Availability::Open);
        self.settle();
        node
    }

    /// Submits an application and asks for its master, but does not schedule.
    pub(crate) fn admit(
        &mut self,
        caller: Caller,
        spec: &AppSpec,
    ) -> Result<(ApplicationId, Admission), Refusal> {
        self.apps += 1;
        let id = ApplicationId { cluster_timestamp: 1, number: self.apps };
        let admission = self.cell.admit(id, caller, spec)?;
        self.cell.ask_master(id, &[]);
        self.priorities.insert(id, admission.priority);
        Ok((id, admission))
    }

    /// Submits a job, whose master, if it starts at once, makes its ask.
    pub(crate) fn try_run(&mut self, place: &str, ask: Ask) -> Result<ApplicationId, Refusal> {
        let (user, spec) = job(place, &ask);
        let (id, _) = self.admit(caller(&user), &spec)?;
        self.settle();
        if self.has_master(id) {
            self.ask(id, ask);
        }
        Ok(id)
    }

    pub(crate) fn run(&mut self, place: &str, ask: Ask) -> ApplicationId {
        self.try_run(place, ask).unwrap()
    }

    pub(crate) fn ask(&mut self, id: ApplicationId, ask: Ask) {
        self.cell.set_ask(id, ask).unwrap();
        self.settle();
    }

    /// Submits a job whose master starts, and asks for nothing.
    pub(crate) fn master(&mut self, place: &str) -> ApplicationId {
        let id = self.run(place, Ask::default());
        assert!(self.has_master(id));
        id
    }

    pub(crate) fn subscriber(&mut self, place: &str, least: Resources) -> ApplicationId {
        let id = self.master(place);
        self.subscribe(id, tasks(64, least));
        id
    }

    pub(crate) fn subscribe(&mut self, id: ApplicationId, ask: Ask) {
        self.cell.subscribe(id, ask).unwrap();
        self.settle();
    }

    pub(crate) fn offers_of(&self, id: ApplicationId) -> Vec<Offer> {
        self.offers.values().filter(|it| it.0 == id).map(|it| it.1.clone()).collect()
    }

    pub(crate) fn decline(&mut self, id: ApplicationId, offer: &Offer, time: Duration) {
        self.offers.remove(&offer.id);
        self.cell.decline(self.now, id, offer.id, time);
        self.settle();
    }

    pub(crate) fn accept(
        &mut self,
        id: ApplicationId,
        offer: &Offer,
        count: usize,
        size: &Resources,
    ) -> Vec<LostClaim> {
        let claims = vec![claim(offer.node.host(), size.clone()); count];
        self.commit(id, with(each(claims), |it| it.offer = Some(offer.id)))
    }

    /// Commits, but does not schedule.
    pub(crate) fn submit_commit(&mut self, id: ApplicationId, commit: &Commit) -> Vec<LostClaim> {
        let mut decisions = Vec::new();
        self.offers.retain(|offer, (owner, _)| (Some(*offer), *owner) != (commit.offer, id));
        let lost = self.cell.commit(self.now, id, commit, &mut decisions);
        self.cell.check();
        self.note(decisions);
        lost
    }

    pub(crate) fn commit(&mut self, id: ApplicationId, commit: Commit) -> Vec<LostClaim> {
        let lost = self.submit_commit(id, &commit);
        self.settle();
        lost
    }

    /// Schedules all that can be scheduled now, in small steps, and checks the books.
    pub(crate) fn settle(&mut self) {
        self.schedule();
        self.cell.check();
    }

    pub(crate) fn schedule(&mut self) {
        let mut decisions = Vec::new();
        while self.cell.schedule(self.now, 5, &mut decisions) {}
        assert!(self.cell.next_deadline().is_none_or(|deadline| deadline > self.now));
        self.note(decisions);
    }

    fn note(&mut self, decisions: Vec<Decision>) {
        self.log.extend(decisions.iter().cloned());
        for decision in decisions {
            match decision {
                Decision::Grant {
                    container,
                    key,
                    node,
                    resources,
                    band,
                    master,
                    tenure,
                    terms,
                    gpu_slot,
                    ..
                } => {
                    let mut reserved = resources.clone();
                    terms.sizing.expected.into_iter().for_each(|it| reserved.resize(it));
                    let running = Running {
                        key,
                        node,
                        resources,
                        band,
                        master,
                        tenure,
                        terms,
                        gpu_slot,
                        reserved,
                    };
                    assert_eq!(self.running.insert(container, running), None);
                }
                Decision::Tenant { .. } | Decision::Lapse { .. } => {}
                Decision::Kill { container } => assert!(self.victims.contains_key(&container)),
                Decision::Offer { application, offer } => {
                    assert_eq!(self.offers.insert(offer.id, (application, *offer)), None);
                }
                Decision::Rescind { offer, .. } => assert!(self.offers.remove(&offer).is_some()),
                Decision::Preempt { container, reason } => {
                    assert!(!self.running[&container].band.is_prod(), "prod was preempted");
                    assert_eq!(self.victims.insert(container, reason), None);
                }
            }
        }
    }

    /// Lets time pass, scheduling only when the cell asks for it.
    pub(crate) fn wait(&mut self, seconds: f64) {
        let end = self.now + Duration::from_secs_f64(seconds);
        while let Some(deadline) = self.cell.next_deadline().filter(|deadline| *deadline <= end) {
            self.now = deadline;
            self.settle();
        }
        self.now = end;
    }

    /// Releases a container, but does not schedule.
    pub(crate) fn release(&mut self, container: ContainerId) -> Running {
        self.cell.release(container);
        self.victims.remove(&container);
        self.running.remove(&container).unwrap()
    }

    /// Has its node report a container's reservation, but does not schedule.
    pub(crate) fn estimate(&mut self, container: ContainerId, estimate: Reservation) {
        let booked = self.cell.set_reservation(container, estimate).unwrap();
        let reserved = &mut self.running.get_mut(&container).unwrap().reserved;
        (reserved.memory, reserved.vcores) = (booked.memory, booked.vcores);
    }

    /// Sets the reservation of each of an application's tasks.
    pub(crate) fn reserve(&mut self, id: ApplicationId, each: Resources) {
        self.tasks_of(id).into_iter().for_each(|task| self.estimate(task, (&each).into()));
        self.settle();
    }

    /// Lets the victims exit, and says which they were.
    pub(crate) fn victims_exit(&mut self) -> Vec<(ApplicationId, Running)> {
        let victims: Vec<_> = self.victims.keys().copied().collect();
        let gone = victims.into_iter().map(|it| (it.application(), self.release(it))).collect();
        self.settle();
        gone
    }

    /// Lets time pass and victims exit until no more are named, and says how many there were.
    pub(crate) fn come_to_rest(&mut self) -> usize {
        let step = |_| {
            self.wait(2.0);
            self.victims_exit().len()
        };
        let counts: Vec<_> = (0..50).map(step).take_while(|count| *count > 0).collect();
        assert!(counts.len() < 50, "preemption does not come to rest:\n{}", self.story());
        counts.into_iter().sum()
    }

    /// What runs, and the last grants and preemptions.
    pub(crate) fn story(&self) -> String {
        let runs = |(id, it): (_, &Running)| format!("{id} has {} on {}\n", it.resources, it.node);
        let tell = |decision: &Decision| match decision {
            Decision::Grant { container, node, .. } => format!("{container} starts on {node}\n"),
            Decision::Preempt { container, reason } => format!("{container} is {reason}\n"),
            other => format!("{other:?}\n"),
        };
        let last = &self.log[self.log.len().saturating_sub(16)..];
        self.running.iter().map(runs).chain(last.iter().map(tell)).collect()
    }

    /// Ends an application's oldest tasks, one at a time.
    pub(crate) fn finish(&mut self, id: ApplicationId, count: usize) {
        for container in self.tasks_of(id).into_iter().take(count) {
            self.release(container);
            self.settle();
        }
    }

    pub(crate) fn end(&mut self, id: ApplicationId) {
        self.cell.clear_asks(id);
        let own: Vec<_> =
            self.running.keys().filter(|it| it.application() == id).copied().collect();
        own.into_iter().for_each(|container| drop(self.release(container)));
        self.cell.remove_application(id);
        self.settle();
    }

    pub(crate) fn tasks_of(&self, id: ApplicationId) -> Vec<ContainerId> {
        let own =
            self.running.iter().filter(|(it, running)| it.application() == id && !running.master);
        own.map(|(container, _)| *container).collect()
    }

    pub(crate) fn count(&self, id: ApplicationId) -> usize {
        self.tasks_of(id).len()
    }

    /// The hosts of an application's tasks, oldest task first.
    pub(crate) fn hosts(&self, id: ApplicationId) -> Vec<&str> {
        self.tasks_of(id).iter().map(|task| self.running[task].node.host()).collect()
    }

    pub(crate) fn has_master(&self, id: ApplicationId) -> bool {
        self.running.iter().any(|(it, running)| it.application() == id && running.master)
    }

    /// Asserts that the application waits for one reason, with this code and these words.
    #[track_caller]
    pub(crate) fn waits(&self, id: ApplicationId, code: &str, words: &[&str]) {
        let reasons = self.cell.why(id);
        assert!(matches!(&reasons[..], [reason] if reason.code == code), "{reasons:?}");
        says(&reasons[0].message, words);
    }
}

#[track_caller]
pub(crate) fn says(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    for word in words {
        assert!(text.contains(word), "`{word}` is not in: {text}");
    }
}

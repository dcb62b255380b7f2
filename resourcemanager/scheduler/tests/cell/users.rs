//! With no queues configured, no user can take the cluster over.

use std::collections::BTreeMap;

use ryarn_common::{AppSpec, ApplicationId, Ask, Resources};
use ryarn_scheduler::cell::{Availability, Decision};

use crate::properties::for_seeds;
use crate::world::*;

/// Masters that ask for what they lack, and tasks that never end.
struct Site {
    world: World,
    asks: BTreeMap<ApplicationId, Ask>,
    preempted: usize,
}

impl Site {
    fn new(toml: &str, nodes: usize, capacity: Resources) -> Self {
        let mut world = World::of(toml, nodes, capacity);
        world.cell.reconfigure(&exact_config(toml)).unwrap();
        Self { world, asks: BTreeMap::new(), preempted: 0 }
    }

    fn submit_as(&mut self, place: &str, ask: Ask, change: fn(&mut AppSpec)) -> ApplicationId {
        let (user, spec) = job(place, &ask);
        let (id, _) = self.world.admit(caller(&user), &with(spec, change)).unwrap();
        self.asks.insert(id, ask);
        id
    }

    fn submit(&mut self, place: &str, ask: Ask) -> ApplicationId {
        self.submit_as(place, ask, |_| {})
    }

    fn serve(&mut self, user: &str, ask: Ask) -> ApplicationId {
        self.submit_as(&format!("{user}@/production"), ask, |it| it.service = Some("shop".into()))
    }

    /// Victims take the whole grace of 5 s to go, and a gang goes with any of its members.
    fn pass(&mut self, seconds: u32) {
        for second in 1..=seconds {
            self.world.schedule();
            for (id, ask) in &self.asks {
                if self.world.has_master(*id) {
                    let lacking = ask.count.saturating_sub(self.world.count(*id) as u32);
                    self.world
                        .cell
                        .set_ask(*id, with(ask.clone(), |it| it.count = lacking))
                        .unwrap();
                }
            }
            self.world.schedule();
            self.world.wait(1.0);
            while let Some(victim) = self.world.victims.keys().next().filter(|_| second % 5 == 0) {
                let (id, victim) = (victim.application(), *victim);
                self.preempted += 1;
                if self.world.release(victim).master {
                    self.world.cell.clear_asks(id);
                    self.world.cell.ask_master(id, &[]);
                } else if self.asks[&id].gang {
                    self.world.tasks_of(id).into_iter().for_each(|it| drop(self.world.release(it)));
                }
            }
        }
        self.world.settle();
    }

    #[track_caller]
    fn is_at_rest(&mut self) {
        let before = self.preempted;
        self.pass(40);
        assert_eq!(
            self.preempted,
            before,
            "preemption does not come to rest:\n{}",
            self.world.story()
        );
    }
}

fn plain() -> Resources {
    size(1.0, 1)
}

fn gpu() -> Resources {
    size(1.0, 0).with("gpu", 1)
}

#[test]
fn a_newcomer_starts_within_half_a_minute_whatever_another_user_runs() {
    let endless = |size| vec![tasks(1000, size)];
    let mut cases = Vec::new();
    for band in ["best-effort", "batch", "batch:999", "production", "monitoring:999"] {
        cases.extend([
            (band, endless(plain()), plain()),
            (band, endless(size(0.25, 0)), plain()),
            (band, endless(gpu()), gpu()),
            (band, vec![tasks(1, plain()); 100], plain()),
            (band, vec![Ask::default(); 100], plain()),
        ]);
    }
    cases.extend([
        ("batch", vec![gang(8, plain())], plain()),
        ("batch", vec![gang(63, size(0.25, 0))], plain()),
        ("batch", vec![tasks(2, size(7.75, 4))], plain()),
        ("batch", vec![tasks(1, size(7.5, 1)); 20], plain()),
    ]);
    for (band, hog, wanted) in cases {
        for announces in [true, false] {
            let mut site = Site::new("", 2, size(8.0, 4).with("gpu", 2));
            for ask in &hog {
                site.submit(&format!("hog@/{band}"), ask.clone());
            }
            site.pass(10);
            let hide: fn(&mut AppSpec) = |spec| spec.expected_asks.clear();
            let change = if announces { |_: &mut AppSpec| {} } else { hide };
            let id = site.submit_as("bob@", tasks(1, wanted.clone()), change);
            site.pass(20);
            let why = site.world.cell.why(id);
            assert_eq!(site.world.count(id), 1, "{band}, {} × {:?}: {why:?}", hog.len(), hog[0]);
            site.pass(20);
            site.is_at_rest();
            assert_eq!(site.world.count(id), 1);
        }
    }
}

#[test]
fn a_newcomer_may_have_more_than_half_from_a_user_who_keeps_a_task() {
    let hogs = [vec![tasks(1000, plain())], vec![tasks(1, plain()); 20]];
    let wishes =
        [(tasks(3, size(1.0, 5)), 1, 3), (gang(7, plain()), 7, 1), (gang(8, plain()), 0, 8)];
    for (asks, (wanted, gets, kept)) in
        hogs.iter().flat_map(|it| wishes.iter().map(move |w| (it, w)))
    {
        let mut site = Site::new("", 1, size(32.0, 8));
        let hog: Vec<_> = asks.iter().map(|ask| site.submit("hog@", ask.clone())).collect();
        site.pass(10);
        let id = site.submit("bob@", wanted.clone());
        site.pass(20);
        assert_eq!(site.world.count(id), *gets, "{wanted:?}: {:?}", site.world.cell.why(id));
        site.is_at_rest();
        assert_eq!(hog.iter().map(|it| site.world.count(*it)).sum::<usize>(), *kept, "{wanted:?}");

        // Nor can the newcomer keep the next one out.
        let next = site.submit("cy@", tasks(1, plain()));
        site.pass(20);
        assert_eq!(site.world.count(next), 1);
        site.pass(20);
        site.is_at_rest();
    }
}

#[test]
fn a_lone_user_gets_all_and_several_get_equal_parts_whatever_their_numbers() {
    let mut site = Site::new("", 3, size(16.0, 4));
    let ann = site.submit("ann@/batch:99", tasks(1000, plain()));
    site.pass(5);
    assert_eq!(site.world.count(ann), 12);
    let others = ["bob@", "cy@/batch:-5"].map(|user| site.submit(user, tasks(1000, plain())));
    site.world.settle();
    site.world.ask(others[0], tasks(1000, plain()));
    site.world.wait(2.0);
    says(site.world.victims.values().next().unwrap(), &["ann held more", "than bob"]);
    site.pass(20);
    assert_eq!([ann, others[0], others[1]].map(|id| site.world.count(id)), [4; 3]);
    site.is_at_rest();
    site.world.finish(others[1], 1);
    assert_eq!(site.world.count(ann), 4, "a number outranks only its user's own work");
    site.pass(1);
    site.world.waits(ann, "no-room", &["other users", "ann would hold 42%"]);
}

#[test]
fn configured_queues_keep_their_meaning_unless_they_ask_for_this() {
    let queues = "[queues.root.default]\nguarantee = '100%'";
    let asking = format!("[scheduler]\nfair_to_users = true\n{queues}");
    let cases = [
        (queues, 0),
        ("[scheduler]\nfair_to_users = false", 0),
        ("[scheduler]\npolicy = 'fifo'", 0),
        ("[queues.root]\nlargest_container = { memory = '8G' }", 2),
        (&asking, 2),
    ];
    for (toml, gets) in cases {
        for band in ["batch", "production"] {
            let mut site = Site::new(toml, 1, size(16.0, 4));
            site.submit(&format!("hog@/{band}"), tasks(1000, plain()));
            site.pass(5);
            let id = site.submit("bob@", tasks(1000, plain()));
            site.pass(20);
            assert_eq!(site.world.count(id), gets, "{band} under {toml}");
        }
    }
}

#[test]
fn each_users_prod_leaves_room_and_an_admins_has_no_such_limit() {
    let mut site = Site::new("", 2, size(32.0, 8));
    let mut ids = Vec::new();
    for user in ["ann", "bob", "cy", "root"] {
        ids.push(site.submit(&format!("{user}@/production"), tasks(1000, plain())));
        site.pass(5);
    }
    assert_eq!(ids.iter().map(|id| site.world.count(*id)).collect::<Vec<_>>(), [8, 4, 2, 2]);
    site.world.end(ids[3]);
    site.world.waits(ids[2], "prod-share", &["of cy holds 2 vcores", "scheduler.user_prod_share"]);
    let refusal = site.world.try_run("di@/monitoring", gang(9, plain())).unwrap_err();
    says(refusal, &["only 8 vcores of the cluster's 16 vcores", "batch band"]);
}

#[test]
fn prod_cannot_close_one_node_by_its_memory_and_the_other_by_its_cpu() {
    let mut site = Site::new("", 2, size(8.0, 4));
    let on = |node, ask| constrained(ask, &format!("host={node}"));
    site.submit("hog@/production", on("n1", tasks(1, size(7.25, 0))));
    site.pass(2);
    let second = site.submit("hog@/production", on("n2", tasks(4, size(0.01, 1))));
    site.pass(2);
    site.world.waits(second, "prod-share", &["1 is the last on which"]);
    let id = site.submit("bob@", tasks(1, plain()));
    site.pass(2);
    assert_eq!([second, id].map(|id| site.world.count(id)), [2, 1]);
}

#[test]
fn a_service_replaces_and_surges_its_replicas_beside_another_users_prod() {
    let mut site = Site::new("", 2, size(32.0, 8));
    let shop = site.serve("bob", tasks(6, plain()));
    site.pass(5);
    let hogs = [site.serve("hog", tasks(1, plain())), site.submit("hog@", tasks(1000, plain()))];
    site.asks.insert(hogs[0], tasks(1000, plain()));
    site.pass(20);
    assert_eq!([shop, hogs[0], hogs[1]].map(|id| site.world.count(id)), [6, 5, 5]);
    for _ in 0..6 {
        site.world.finish(shop, 1);
        site.pass(10);
        assert_eq!(site.world.count(shop), 6);
    }
    site.asks.insert(shop, tasks(7, plain()));
    site.pass(10);
    assert_eq!([shop, hogs[0]].map(|id| site.world.count(id)), [7, 5]);
}

#[test]
fn a_users_services_replace_their_replicas_when_a_node_closes() {
    for (closed, db_stays) in
        [Availability::Draining, Availability::Unhealthy].into_iter().zip([true, false])
    {
        let mut site = Site::new("", 2, size(32.0, 8));
        let third = site.world.add_node(size(32.0, 8), |_| {});
        let web = site.serve("ada", tasks(6, plain()));
        site.pass(5);
        let rule = if db_stays { "host=n3" } else { "host=n1" };
        let db = site.serve("ada", constrained(tasks(1, size(1.0, 4)), rule));
        site.pass(5);
        assert_eq!([web, db].map(|id| site.world.count(id)), [6, 1]);

        // Her share is now 8 vcores, and she holds 10.
        site.world.cell.set_node(&third, closed);
        let mut moving = site.world.tasks_of(web);
        moving.retain(|it| site.world.running[it].node == third.id);
        assert!(!moving.is_empty());
        moving.extend(site.world.tasks_of(db).into_iter().filter(|_| !db_stays));
        moving.into_iter().for_each(|it| drop(site.world.release(it)));
        site.pass(10);
        assert_eq!([web, db].map(|id| site.world.count(id)), [6, 1]);

        // What is new must fit in the smaller share, beside what she has on open nodes.
        let more = site.serve("ada", tasks(6, plain()));
        site.pass(10);
        assert_eq!(site.world.count(more), if db_stays { 2 } else { 0 });
    }
}

#[test]
fn a_user_with_many_jobs_keeps_room_for_their_tasks() {
    for swarm_is_first in [true, false] {
        let mut site = Site::new("", 2, size(8.0, 16));
        let mut swarm = Vec::new();
        for is_swarm in [swarm_is_first, !swarm_is_first] {
            match is_swarm {
                true => swarm.extend((0..100).map(|_| site.submit("ann@", tasks(1, plain())))),
                false => _ = site.submit("bob@", tasks(1000, plain())),
            }
            site.pass(40);
        }
        let working = swarm.iter().filter(|id| site.world.count(**id) == 1).count();
        assert!(working >= 3, "{working} of ann's jobs work");
        site.is_at_rest();
    }
}

#[test]
fn a_newcomer_gets_room_that_stands_idle_for_anothers_gang() {
    let mut site = Site::new("", 1, size(16.0, 8));
    let old = site.submit("hog@", tasks(1, size(1.0, 7)));
    site.pass(2);
    let hog = site.submit("hog@", gang(8, plain()));
    site.pass(2);
    site.submit("hog@", tasks(1, plain()));
    site.pass(2);
    site.asks.remove(&old);
    site.world.end(old);
    site.pass(2);
    site.world.waits(hog, "holding-room", &[]);
    let id = site.submit("bob@", tasks(1, plain()));
    site.pass(12);
    assert_eq!((site.world.count(id), site.preempted), (1, 0));
}

#[test]
fn a_subscriber_gets_an_offer_but_little_is_stopped_for_one_that_declines() {
    let mut site = Site::new("", 1, size(16.0, 8));
    site.submit("hog@", tasks(1000, plain()));
    site.pass(5);
    let id = site.world.subscriber("bob@", plain());
    for _ in 0..6 {
        site.pass(5);
        for offer in site.world.offers_of(id) {
            site.world.decline(id, &offer, std::time::Duration::from_millis(20));
        }
    }
    assert_eq!(site.preempted, 1);
    let next = |_| {
        site.pass(5);
        site.world.offers_of(id).pop()
    };
    let offer = (0..3).find_map(next).expect("no offer came");
    assert_eq!(site.world.accept(id, &offer, 1, &plain()), []);
}

#[test]
fn preemption_between_users_comes_to_rest_whatever_they_ask_for() {
    for_seeds(120, |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut site = Site::new("", rng.usize(1..4), size(16.0, 8).with("gpu", 2));
        for _ in 0..rng.u8(2..10) {
            let small = size(rng.u8(1..8).into(), rng.u64(..4)).with("gpu", rng.u64(..5) / 4);
            let ask = match rng.u8(..6) {
                0 => gang(2, small),
                1 => tasks(rng.u32(1..3), size(rng.u8(1..12).into(), rng.u64(5..8))),
                _ => tasks(rng.u32(1..30), small),
            };
            site.submit(["ann@", "bob@", "cy@", "di@"][rng.usize(..4)], ask);
            site.pass(5);
        }
        site.pass(100);
        site.is_at_rest();
    });
}

/// How long a newcomer waits behind tasks that have a grace of 5 minutes and use all of it, and their notices.
/// With `is_killed`, their job has been killed before it comes.
fn wait_behind_long_graces(toml: &str, task: Resources, is_killed: bool) -> (u32, Vec<String>) {
    let mut world = World::of(toml, 1, size(8.25, 8));
    let hog = world.run("hog@", graced(tasks(8, task), 300));
    for task in world.tasks_of(hog).into_iter().filter(|_| is_killed) {
        world.cell.mark_leaving(task);
        world.victims.insert(task, "killed".into());
    }
    let (user, spec) = job("bob@", &tasks(1, plain()));
    let (id, _) = world.admit(caller(&user), &spec).unwrap();
    let (mut has_asked, mut notices) = (false, Vec::new());
    let waited = (1..=60).find(|_| {
        let start = world.log.len();
        world.settle();
        if world.has_master(id) && !std::mem::replace(&mut has_asked, true) {
            world.ask(id, tasks(1, plain()));
        }
        world.wait(1.0);
        for decision in world.log.split_off(start) {
            match decision {
                Decision::Preempt { reason, .. } => notices.push(reason),
                Decision::Kill { container } if world.running.contains_key(&container) => {
                    world.release(container);
                }
                _ => {}
            }
        }
        world.settle();
        world.count(id) == 1
    });
    assert!(world.running.len() >= 9, "more were killed than were in the way");
    (waited.unwrap_or(u32::MAX), notices)
}

#[test]
fn no_grace_keeps_a_newcomer_waiting_unless_the_operator_has_promised_it() {
    let (waited, notices) = wait_behind_long_graces("", plain(), false);
    assert_eq!((waited, notices.len()), (29, 2));
    says(&notices[0], &["bob runs no task, so its grace may end after 21s", "`max_grace`"]);
    says(&notices[1], &["its grace may end after 27s"]);

    let (waited, notices) = wait_behind_long_graces("", size(0.5, 1), false);
    assert_eq!((waited, notices.len()), (28, 1));
    says(&notices[0], &["its grace may end after 27s"]);

    for (task, waited) in [(plain(), 29), (size(0.5, 1), 28)] {
        assert_eq!(wait_behind_long_graces("", task, true), (waited, Vec::new()));
    }

    let promise = "[queues.root.default]\nmax_grace = '5m'";
    let (waited, notices) = wait_behind_long_graces(promise, plain(), false);
    assert!(
        waited == u32::MAX && notices.len() == 2 && !notices[0].contains("grace"),
        "{notices:?}"
    );
}

#[test]
fn the_estimate_of_a_start_counts_the_graces_that_run() {
    let mut world = World::of("", 1, size(8.0, 1));
    let first = world.run("", graced(tasks(1, plain()), 300));
    let second = world.run("", tasks(1, plain()));
    world.cell.mark_leaving(world.tasks_of(first)[0]);
    says(world.cell.estimate(second).unwrap().message, &["in about 5m"]);
}

//! A task that has only just started is not preempted again and again.

use ryarn_common::ApplicationId;

use crate::world::*;

/// A job of one task comes, waits for its room, and goes. Returns how many seconds it waited.
fn visit(world: &mut World, place: &str, host: ApplicationId) -> usize {
    let id = world.run(place, tasks(1, size(1.0, 1)));
    let has_room = |_: &usize| {
        world.wait(1.0);
        world.victims_exit();
        world.count(id) == 1
    };
    let waited = (1..999).find(has_room).unwrap();
    world.ask(host, tasks(1, size(1.0, 1)));
    world.end(id);
    waited
}

#[test]
fn after_two_preemptions_a_task_is_spared_for_ever_longer_by_all_but_prod() {
    let mut world = World::of("", 1, size(16.0, 1));
    let host = world.run("/best-effort", tasks(1, size(1.0, 1)));
    assert_eq!([(); 4].map(|()| visit(&mut world, "", host)), [1, 1, 30, 60]);
    let waiting = world.run("", tasks(1, size(1.0, 1)));
    world.waits(waiting, "no-room", &["1 task is spared", "min_runtime"]);
    world.end(waiting);
    assert_eq!(visit(&mut world, "/production", host), 1);
    world.wait(3600.0);
    assert_eq!([(); 2].map(|()| visit(&mut world, "", host)), [1, 1]);
}

#[test]
fn a_trickle_of_jobs_never_waits_long_and_costs_the_same_few_slots() {
    for (place, waits) in [("bob@", [2, 2, 11, 2, 11]), ("bob@/production", [2; 5])] {
        let mut world = World::of("", 2, size(16.0, 3));
        let host = world.run("", tasks(6, size(1.0, 1)));
        let first = world.tasks_of(host);
        world.wait(70.0);
        assert_eq!([(); 5].map(|()| visit(&mut world, place, host).max(2)), waits);
        assert!((0..30).all(|_| visit(&mut world, place, host) <= 11));
        assert_eq!(world.tasks_of(host)[..3], first[..3]);
    }
}

#[test]
fn a_spared_gang_keeps_out_only_the_users_who_have_preempted_it() {
    let mut world = World::of("", 2, size(16.0, 2));
    let ranks = gang(4, size(1.0, 1));
    let host = world.run("ann@", ranks.clone());
    let mut visit = |place| {
        let id = world.run(place, tasks(1, size(1.0, 1)));
        let has_room = |_: &usize| {
            world.wait(1.0);
            if !world.victims_exit().is_empty() {
                world.finish(host, 4);
            }
            world.count(id) == 1
        };
        let waited = (1..999).find(has_room).unwrap();
        world.ask(host, ranks.clone());
        world.end(id);
        assert_eq!(world.count(host), 4);
        waited.max(2)
    };
    let waits = ["bob@", "bob@", "bob@", "eve@", "ivy@", "eve@"].map(&mut visit);
    assert_eq!(waits, [2, 2, 30, 11, 11, 240]);
}

#[test]
fn a_queue_waits_only_briefly_for_its_guarantee_while_other_tasks_could_go() {
    let mut world = World::of("[queues.root.bulk]\n[queues.root.other]", 3, size(16.0, 4));
    let host = world.run("bulk", tasks(12, size(1.0, 1)));
    let waits = [(); 20].map(|()| visit(&mut world, "other", host));
    assert!(waits.iter().all(|it| *it <= 11), "{waits:?}");
    let large = world.run("other", tasks(6, size(1.0, 1)));
    world.wait(11.0);
    world.victims_exit();
    assert_eq!(world.count(large), 6);
}

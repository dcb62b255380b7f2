//! Parts of GPUs on real devices, and CPU work that gives way to GPU work.

use std::collections::{BTreeMap, BTreeSet};

use ryarn_common::protocol::{Allocation, Loss};
use ryarn_common::{ApplicationId, Ask, ContainerId, Resources};
use ryarn_scheduler::cell::Availability;

use crate::properties::for_seeds;
use crate::world::*;

fn gpu_node(cores: u64, gpus: u64) -> Resources {
    size(64.0, cores).with("gpu", gpus)
}

/// One core, and thousandths of a GPU.
fn part(thousandths: u64) -> Resources {
    size(1.0, 1).with_milli_gpus(thousandths)
}

fn slots(world: &World, id: ApplicationId) -> Vec<u32> {
    world.tasks_of(id).iter().map(|it| world.running[it].gpu_slot.unwrap()).collect()
}

#[test]
fn a_part_never_spans_two_devices_and_a_shared_device_is_not_whole() {
    let mut world = World::of("", 1, gpu_node(16, 2));
    let large = world.run("", tasks(3, part(600)));
    assert_eq!(slots(&world, large), [0, 1]);
    world.waits(large, "no-room", &["0.6 gpu", "most free: 0.4 gpu"]);
    let small = world.run("", gang(4, part(200)));
    assert_eq!(slots(&world, small), [0, 0, 1, 1]);
    assert_eq!(world.cell.queues()[0].allocated.milli_gpus(), 2000);

    let whole = world.run("", tasks(1, part(1000)));
    world.end(large);
    assert_eq!(world.count(whole), 0, "1.2 GPUs are free, but no device is");
    world.finish(small, 2);
    assert_eq!(world.running[&world.tasks_of(whole)[0]].gpu_slot, None);
}

#[test]
fn parts_fill_one_device_before_they_open_another() {
    let mut world = World::of("", 3, gpu_node(16, 1));
    let parts = world.run("", tasks(2, part(500)));
    let whole = world.run("", tasks(2, part(1000)));
    assert_eq!((world.count(parts), world.count(whole)), (2, 2));
}

#[test]
fn what_no_device_could_hold_is_refused() {
    let mut world = World::of("[queues.root.default]\nmaximum = { gpu = 3 }", 1, gpu_node(16, 2));
    let mut refusal = |ask| world.try_run("", ask).unwrap_err();
    says(refusal(tasks(1, part(1500))), &["whole GPUs or a part of one", "ask for 2"]);
    says(refusal(gang(3, part(600))), &["never hold more than 2"]);
    says(refusal(gang(4, part(900))), &["never hold more than 3 gpu"]);
    let tenant = with(tasks(1, part(500)), |it| it.placement.inside = Some("a".into()));
    says(refusal(tenant), &["give the alloc the part"]);
    says(refusal(constrained(tasks(1, part(500)), "!gpu")), &["!gpu rules out every node"]);
}

#[test]
fn queues_share_one_device_by_their_guarantees() {
    let mut world = World::of("[queues.root.a]\n[queues.root.b]", 1, gpu_node(16, 1));
    let first = world.run("a", tasks(9, part(250)));
    let second = world.run("b/production", tasks(9, part(250)));
    world.come_to_rest();
    assert_eq!((world.count(first), world.count(second)), (2, 2));
    world.waits(second, "prod-guarantee", &["0.5 gpu of 0.5 gpu"]);
}

#[test]
fn preemption_frees_one_device_and_not_as_much_of_two() {
    let mut world = World::of("", 1, gpu_node(16, 2));
    let old = world.run("", tasks(4, part(500)));
    world.finish(old, 1);
    world.ask(old, tasks(1, part(500)));
    assert_eq!(slots(&world, old), [0, 1, 1, 0]);
    let urgent = world.run("/production", tasks(1, part(1000)));
    world.wait(1.0);
    let slots: Vec<_> = world.victims_exit().iter().map(|(_, it)| it.gpu_slot).collect();
    assert!(slots.len() == 2 && slots[0] == slots[1], "{slots:?}");
    assert_eq!(world.count(urgent), 1);
}

#[test]
fn slots_outlast_a_restart_and_a_failed_device() {
    let mut world = World::new("");
    let mut node = world.add_node(gpu_node(16, 2), |_| {});
    let id = world.master("");
    let master = *world.running.keys().next().unwrap();
    let restored = [(90, 7), (91, 3)].map(|(serial, slot)| Allocation {
        container: with(master, |it| it.serial = serial),
        node: node.id.clone(),
        resources: part(500 + 100 * u64::from(slot == 7)),
        gpu_slot: Some(slot),
        ..Allocation::default()
    });
    restored.iter().for_each(|it| world.cell.restore(it));
    world.ask(id, tasks(2, part(500)));
    assert_eq!(slots(&world, id), [3]);

    node.capacity = gpu_node(16, 1);
    world.cell.set_node(&node, Availability::Open);
    world.ask(id, tasks(1, part(100)));
    assert_eq!(world.count(id), 1, "either slot may be on the device that failed");
    world.cell.release(restored[1].container);
    world.finish(id, 1);
    assert_eq!(slots(&world, id), [7]);
}

#[test]
fn claims_and_offers_place_parts_on_devices() {
    let mut world = World::of("", 1, gpu_node(16, 2));
    let id = world.subscriber("", part(100));
    let offer = world.offers_of(id).remove(0);
    assert_eq!(causes(&world.accept(id, &offer, 3, &part(600))), [Loss::NoRoom]);
    assert_eq!(slots(&world, id), [0, 1]);
    let offer = world.offers_of(id).remove(0);
    assert_eq!(offer.resources.milli_gpus(), 400);
    let lost = world.commit(id, each(vec![claim("n1", part(500)), claim("n1", part(400))]));
    says(&lost[0].message, &["only 0.4 gpu free"]);
    assert_eq!((lost.len(), world.count(id)), (1, 3));
}

#[test]
fn a_node_of_an_earlier_build_gets_nothing_that_it_would_ignore() {
    let mut world = World::new("");
    world.add_node(gpu_node(16, 2), |it| it.knows_state = false);
    let plain = tasks(1, size(1.0, 1));
    for ask in [tasks(1, part(500)), limited(plain.clone(), 9), graced(plain, 9)] {
        let id = world.run("", ask);
        world.waits(id, "no-matching-node", &["an earlier build"]);
    }
}

#[test]
fn cpu_work_takes_a_gpu_node_last_and_gives_way_once() {
    let queues = "[queues.root.a]\n[queues.root.b]";
    for (toml, cpu, gpu) in [("", "", ""), ("", "ann@", "bob@"), (queues, "a", "b")] {
        let mut world = World::of(toml, 1, gpu_node(4, 2));
        world.add_node(size(64.0, 4), |_| {});
        let sweep = world.run(cpu, tasks(99, size(1.0, 1)));
        assert_eq!(world.hosts(sweep), [["n2"; 4], ["n1"; 4]].concat());
        let training = world.run(gpu, tasks(2, with(part(1000), |it| *it += &size(0.0, 1))));
        assert_eq!(world.come_to_rest(), 4, "{cpu} and {gpu}");
        world.wait(600.0);
        assert!(world.victims.is_empty() && world.count(training) == 2);
    }
}

#[test]
fn the_master_of_a_gpu_job_gets_in_while_gpus_are_idle() {
    let mut world = World::of("", 1, size(4.25, 8).with("gpu", 1));
    world.run("", tasks(99, size(1.0, 1)));
    let ask = tasks(1, part(1000));
    let [first, second] = [(); 2].map(|()| world.run("", ask.clone()));
    assert_eq!(world.come_to_rest(), 1);
    world.ask(first, ask);
    world.come_to_rest();
    assert_eq!((world.count(first), world.count(second)), (1, 0));
}

#[test]
fn cpu_work_stays_where_no_gpu_is_idle_or_its_band_is_higher() {
    let mut world = World::of("", 1, gpu_node(4, 2));
    world.run("", tasks(1, part(1000)));
    world.run("", tasks(99, size(1.0, 1)));
    world.run("", tasks(1, part(2000)));
    world.run("/best-effort", tasks(1, part(1000)));
    assert_eq!(world.come_to_rest(), 0);
}

#[test]
fn gpus_buy_no_user_the_whole_cluster() {
    let cpu = tasks(99, size(1.0, 1));
    for (gpu, kept) in [(tasks(99, part(250)), 1), (tasks(99, part(1)), 4)] {
        for gpu_first in [true, false] {
            let mut world = World::of("", 1, gpu_node(8, 2));
            let mut run = |place, ask: &Ask| {
                with(world.run(place, ask.clone()), |_| _ = world.come_to_rest())
            };
            let early = gpu_first.then(|| run("bob@", &gpu));
            let ann = run("ann@", &cpu);
            let bob = early.unwrap_or_else(|| run("bob@", &gpu));
            world.wait(600.0);
            assert_eq!((world.count(ann), world.count(bob)), (kept, 8 - kept));
            assert!(world.victims.is_empty());
        }
    }
}

#[test]
fn prod_without_gpus_keeps_off_their_nodes_while_it_can() {
    let mut world = World::of("", 1, gpu_node(4, 2));
    world.add_node(size(64.0, 4), |_| {});
    world.run("", tasks(4, size(1.0, 1)));
    let service = world.run("/production", tasks(5, size(1.0, 1)));
    world.come_to_rest();
    let mut hosts = world.hosts(service);
    hosts.sort_unstable();
    assert_eq!(hosts, ["n1", "n2", "n2", "n2", "n2"]);
    world.finish(service, 5);

    world.run("/production", tasks(1, size(1.0, 1)));
    let whole = world.run("/production", constrained(gang(4, size(1.0, 1)), "affinity:node"));
    world.come_to_rest();
    assert_eq!(world.hosts(whole), ["n1"; 4]);
}

#[test]
fn a_resource_counts_as_a_label_and_a_default_yields_only_to_its_own_subject() {
    let mut world = World::new("[queues.root.default]\ndefault_constraints = ['!gpu']");
    for capacity in [gpu_node(8, 2), size(64.0, 2)] {
        world.add_node(capacity, |it| it.labels = [("ssd".into(), String::new())].into());
    }
    let cpu = world.run("", constrained(tasks(3, size(1.0, 1)), "ssd"));
    assert_eq!(world.hosts(cpu), ["n2", "n2"]);
    world.waits(cpu, "no-room", &["breaks the rule !gpu", "ryarn.toml:2"]);
    for ask in [tasks(1, part(1000)), tasks(1, part(5)), constrained(tasks(1, size(1.0, 1)), "gpu")]
    {
        let id = world.run("", ask);
        assert_eq!(world.hosts(id), ["n1"]);
    }
}

#[test]
fn a_users_last_task_leaves_idle_gpus_once_another_node_has_room_for_it() {
    let mut world = World::of("", 2, gpu_node(4, 1));
    let whole_node = tasks(1, size(1.0, 4));
    let cpu = world.run("ann@", whole_node.clone());
    let training = world.run("bob@", tasks(2, part(1000)));
    assert_eq!((world.come_to_rest(), world.count(training)), (0, 1));
    world.add_node(size(64.0, 4), |_| {});
    assert_eq!((world.come_to_rest(), world.count(training)), (1, 2));
    world.ask(cpu, whole_node);
    assert_eq!(world.hosts(cpu), ["n3"]);
}

/// Users come one by one with endless tasks. Only a user's last task may then keep a waiting task from idle GPUs.
#[test]
fn with_no_setting_cpu_work_strands_no_gpu() {
    for_seeds(60, |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = World::of("", rng.usize(..2), size(64.0, 8));
        let hosts = [(); 2].map(|()| world.add_node(gpu_node(8, 2), |_| {}).id);
        let mut jobs = BTreeMap::new();
        for _ in 0..5 {
            let gpus = [0, 0, 1, 2][rng.usize(..4)];
            let task = size(rng.u8(1..16).into(), rng.u64(1..5)).with("gpu", gpus);
            let user = ["ann@", "bob@", "eve@"][rng.usize(..3)];
            jobs.insert(world.run(user, tasks(9999, task.clone())), (user, task));
            for _ in 0..20 {
                world.come_to_rest();
                world.wait(30.0);
            }
            let user_of = |it: &ContainerId| jobs[&it.application()].0;
            let tasks_of = |user| {
                world.running.iter().filter(move |(id, it)| !it.master && user_of(id) == user)
            };
            for (host, (id, (user, task))) in
                hosts.iter().flat_map(|it| jobs.iter().map(move |job| (it, job)))
            {
                let (mut room, mut losers) = (gpu_node(8, 2), BTreeSet::new());
                for (container, it) in world.running.iter().filter(|(_, it)| it.node == *host) {
                    let owner = user_of(container);
                    let goes = |it: &Running| it.node == *host && it.resources.get("gpu") == 0;
                    let is_last = !it.master
                        && owner != *user
                        && tasks_of(owner).all(|(_, it)| goes(it))
                        && losers.insert(owner);
                    if it.master || !goes(it) || is_last {
                        room -= &it.resources;
                    }
                }
                let is_stranded = task.get("gpu") > 0 && task.fits_in(&room);
                assert!(!is_stranded, "{id} could run on {host}:\n{}", world.story());
            }
        }
    });
}

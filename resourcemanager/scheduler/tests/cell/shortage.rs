//! Which nodes pools must add so that waiting work can run.

use ryarn_common::protocol::NodeInfo;
use ryarn_common::{Ask, Resources};
use ryarn_scheduler::cell::{Prospect, Supply};

use crate::world::*;

const MOST: u32 = 50;

/// With one node that has room for masters only, and a pool for each size.
fn with_pools(toml: &str, sizes: &[Resources]) -> World {
    let mut world = World::of(toml, 1, size(0.9, 1));
    world.cell.set_prospects(sizes.iter().enumerate().map(prospect).collect());
    world
}

fn prospect((at, capacity): (usize, &Resources)) -> Prospect {
    let (labels, capacity) = ([("pool".into(), at.to_string())].into(), capacity.clone());
    let node =
        NodeInfo { labels, capacity, rack: "/r".into(), knows_state: true, ..Default::default() };
    Prospect { node, count: MOST }
}

fn needed(world: &mut World, pools: usize) -> Vec<u32> {
    let supply = Supply { startable: MOST, ..Supply::default() };
    let nodes = world.cell.shortage(&vec![supply; pools]).nodes;
    world.cell.check();
    nodes
}

#[test]
fn work_gets_the_pool_that_suits_it() {
    let gpu = |it: Resources| it.with_milli_gpus(1000);
    let pools = [size(4.0, 4), size(32.0, 32), gpu(size(32.0, 32))];
    for (ask, nodes) in [
        (tasks(1, size(1.0, 1)), [1, 0, 0]),
        (tasks(32, size(1.0, 1)), [0, 1, 0]),
        (tasks(34, size(1.0, 1)), [1, 1, 0]),
        (gang(3, size(20.0, 1)), [0, 3, 0]),
        (tasks(2, gpu(size(1.0, 1))), [0, 0, 2]),
        (constrained(tasks(9, size(1.0, 1)), "pool=0"), [3, 0, 0]),
    ] {
        let mut world = with_pools("", &pools);
        world.run("", ask.clone());
        assert_eq!(needed(&mut world, 3), nodes, "{ask:?}");
    }
}

#[test]
fn work_fills_the_fixed_nodes_and_then_one_of_a_pools_at_a_time() {
    let mut world = with_pools("", &[size(4.0, 4)]);
    for _ in 0..3 {
        world.add_node(size(4.0, 4), |it| _ = it.labels.insert("pool".into(), "0".into()));
    }
    world.add_node(size(4.0, 4), |_| {});
    let id = world.run("", tasks(10, size(0.8, 1)));
    let mut hosts = world.hosts(id);
    hosts.dedup();
    assert_eq!(hosts[hosts.len() - 2..], ["n2", "n3"], "{hosts:?}");
    assert!(!hosts.contains(&"n4") && hosts.contains(&"n5"), "{hosts:?}");
}

#[test]
fn a_subscriber_gets_one_node_while_none_could_be_offered() {
    let mut world = with_pools("", &[size(4.0, 4)]);
    world.subscriber("", size(2.0, 1));
    assert_eq!(needed(&mut world, 1), [1]);
    world.add_node(size(4.0, 4), |_| {});
    assert_eq!(needed(&mut world, 1), [0]);
}

#[test]
fn learnt_reservations_save_nodes_only_as_far_as_those_may_lend() {
    for (lendable, nodes) in [(0.0, 6), (4.0, 3), (64.0, 2)] {
        let (mut world, mut pool) = (with_pools("", &[]), prospect((0, &size(4.0, 8))));
        pool.node.lendable = Some((&size(lendable, 0)).into());
        world.cell.set_prospects(vec![pool]);
        let expected = Some((&size(1.0, 1)).into());
        world.run("", with(tasks(6, size(4.0, 1)), |it| it.sizing.expected = expected));
        assert_eq!(needed(&mut world, 1), [nodes], "{lendable}");
    }
}

#[test]
fn only_what_no_pool_could_hold_is_refused() {
    let mut world = with_pools("", &[size(4.0, 4)]);
    assert!(world.try_run("", gang(MOST, size(4.0, 1))).is_ok());
    assert!(world.try_run("", gang(MOST + 1, size(4.0, 1))).is_err());
    assert!(world.try_run("", tasks(1, size(5.0, 1))).is_err());
}

#[test]
fn a_gang_that_would_need_its_masters_room_too_is_refused_once_a_pool_has_a_machine() {
    let mut world = World::of("", 1, size(4.0, 4));
    world.cell.set_prospects(vec![Prospect { count: 2, ..prospect((0, &size(4.0, 4))) }]);
    let refusal = world.try_run("", gang(3, size(4.0, 1))).unwrap_err();
    says(refusal, &["never hold more than 2 of them beside their master"]);
    assert!(world.try_run("", gang(2, size(4.0, 1))).is_ok());
}

#[test]
fn nodes_on_their_way_count_and_none_starts_for_part_of_a_gang() {
    let mut world = with_pools("", &[size(4.0, 4)]);
    world.run("", gang(5, size(3.0, 1)));
    for (coming, startable, nodes, unmet) in [(2, 9, 3, 0), (5, 9, 0, 0), (0, 4, 0, 5)] {
        let shortage = world.cell.shortage(&[Supply { coming, startable, spare: Vec::new() }]);
        assert_eq!((shortage.nodes[0], shortage.outlooks[0].unmet), (nodes, unmet));
    }
}

#[test]
fn a_waiting_masters_node_starts_together_with_those_of_its_tasks() {
    let mut world = World::new("");
    world.cell.set_prospects(vec![prospect((0, &size(4.0, 4)))]);
    world.run("", gang(2, size(4.0, 1)));
    assert_eq!(needed(&mut world, 1), [3]);
}

#[test]
fn no_node_starts_for_work_that_a_limit_holds_back() {
    let mut world = with_pools("[queues.root.a]\nmaximum = { memory = '9G' }", &[size(4.0, 4)]);
    let id = world.run("a", tasks(100, size(2.0, 1)));
    assert_eq!(needed(&mut world, 1), [2]);
    (0..2).for_each(|_| drop(world.add_node(size(4.0, 4), |_| {})));
    assert_eq!((world.count(id), needed(&mut world, 1)), (4, vec![0]));
}

#[test]
fn the_nodes_that_are_named_let_all_work_run_and_are_the_fewest() {
    for seed in 0..100 {
        let (mut random, node) = (fastrand::Rng::with_seed(seed), size(8.0, 8));
        let mut world = World::of("", 1, size(64.0, 0));
        world.cell.set_prospects(vec![prospect((0, &node))]);
        let (mut jobs, mut cores, each) = (Vec::new(), 0, 1 << random.u8(..4));
        for _ in 0..random.usize(1..5) {
            let (count, one) = (random.u32(1..10), size(1.0, each));
            let ask = if random.bool() { gang(count, one) } else { tasks(count, one) };
            jobs.push((world.run("", ask), count as usize));
            cores += u64::from(count) * each;
        }
        let count = needed(&mut world, 1)[0];
        assert_eq!(u64::from(count), cores.div_ceil(8), "seed {seed}");
        (0..count).for_each(|_| drop(world.add_node(node.clone(), |_| {})));
        world.wait(60.0);
        assert!(jobs.iter().all(|(id, count)| world.count(*id) == *count), "seed {seed}");
    }
}

#[test]
fn tasks_that_a_master_places_itself_get_their_machines_at_once() {
    let mut world = with_pools("", &[size(4.0, 4), size(32.0, 32)]);
    let id = world.subscriber("", size(0.5, 1));
    assert_eq!((world.offers_of(id).len(), needed(&mut world, 2)), (1, vec![1, 0]));
    let unplaced = [(1, 40, 1.0), (2, 1, 30.0), (3, 1, 33.0)];
    let asks = unplaced.map(|(key, count, memory)| Ask::new(key, size(memory, 1), count));
    let refused = world.cell.set_unplaced(id, asks.into());
    assert_eq!((refused.len(), refused[0].0), (1, 3));
    says(&refused[0].1, &["could ever hold"]);
    assert_eq!(needed(&mut world, 2), [0, 3]);
    world.cell.set_unplaced(id, vec![tasks(1, size(0.5, 1))]);
    assert_eq!(needed(&mut world, 2), [0, 0], "the room that is on offer will do");
}

#[test]
fn a_master_leaves_a_pools_machine_that_its_gang_needs() {
    let mut world = World::of("", 1, size(1.0, 1));
    let blocker = world.run("", tasks(1, size(0.75, 1)));
    let machine =
        world.add_node(size(4.0, 2), |it| _ = it.labels.insert("pool".into(), "0".into()));
    world.cell.set_prospects(vec![Prospect { node: machine, count: 3 }]);
    let id = world.run("", gang(4, size(4.0, 1)));
    world.wait(5.0);
    assert!(world.victims.is_empty(), "it has nowhere to go yet");
    world.end(blocker);
    world.wait(2.0);
    says(world.victims.values().next().unwrap(), &["its own tasks need its room"]);
    world.victims_exit();
    world.cell.clear_asks(id);
    world.cell.ask_master(id, &[]);
    world.settle();
    assert!(world.running.values().map(|it| it.node.host()).eq(["n1"]));
}

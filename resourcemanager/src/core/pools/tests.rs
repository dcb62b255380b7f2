use ryarn_common::{Vcores, gib};
use ryarn_scheduler::cell::Shortage;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

/// The part, with nodes that all do the same.
struct Story {
    cx: Context,
    pools: Pools,
    occupancy: Occupancy,
}

fn settings() -> BTreeMap<String, PoolConfig> {
    let mut pool = PoolConfig::default();
    (pool.start, pool.stop, pool.max_nodes) = ("up".into(), "down".into(), 3);
    (pool.memory, pool.vcores, pool.idle) = (gib(4), Vcores::cores(4), 60 * SECOND);
    [("p".into(), pool)].into()
}

fn node(port: u16) -> NodeInfo {
    NodeInfo {
        id: NodeId::new("host", port),
        capacity: settings()["p"].node_size(),
        ..NodeInfo::default()
    }
}

fn failed() -> Result<(), CommandFailure> {
    Err(CommandFailure::Ended("ended with exit status 3".into(), "no quota".into()))
}

impl Story {
    fn new() -> Self {
        let mut cx = Context::for_test();
        let pools = Pools::recover(&mut cx, settings(), Vec::new());
        Self {
            cx,
            pools,
            occupancy: Occupancy { is_fit: true, is_connected: true, ..Occupancy::default() },
        }
    }

    /// With one machine, whose node has joined.
    fn joined() -> (Self, String) {
        let mut story = Self::new();
        let name = story.review(1).remove(0).machine;
        story.pools.on_command_ended(&mut story.cx, &name, Ok(()));
        story.pools.admit(&mut story.cx, &name, &node(1), false, true).unwrap();
        (story, name)
    }

    fn restart(&mut self, settings: BTreeMap<String, PoolConfig>) {
        let records = self.cx.stored().machines;
        (self.cx.timers, self.cx.epoch) = (Default::default(), self.cx.epoch + 1);
        self.pools = Pools::recover(&mut self.cx, settings, records);
    }

    /// Stores what has been written, has the nodes hand in their logs, and returns the commands to run.
    fn orders(&mut self) -> Vec<Order> {
        let News { commands, hand_ins, .. } = self.pools.take_news();
        commands.into_iter().for_each(|it| self.pools.on_stored(&mut self.cx, it));
        hand_ins.iter().for_each(|(node, number)| self.pools.on_handed_in(node, *number));
        self.pools.take_orders(&self.cx)
    }

    fn review(&mut self, needed: u32) -> Vec<Order> {
        let supplies = self.pools.supplies(&self.cx, |_| self.occupancy.clone());
        let shortage = Shortage { nodes: vec![needed], outlooks: Vec::new() };
        self.pools.follow(&mut self.cx, supplies, shortage);
        self.orders()
    }

    /// Lets time pass until a command is due. Returns the seconds, and that command.
    fn next_order(&mut self, needed: u32) -> Option<(u32, Order)> {
        (1..=2000).find_map(|seconds| {
            self.cx.now = self.cx.now + SECOND;
            while let Some(timer) = self.cx.timers.pop_due(self.cx.now) {
                if let Timer::Machine(name) = timer {
                    self.pools.on_timer(&mut self.cx, name);
                }
            }
            Some((seconds, self.review(needed).pop()?))
        })
    }

    fn problems(&self, is_for_admin: bool) -> String {
        self.pools.reports(&self.cx, is_for_admin)[0].problems.join("\n")
    }
}

#[test]
fn a_pool_starts_no_more_than_its_most_each_with_a_token_that_ends_when_it_joins() {
    let mut story = Story::new();
    let orders = story.review(5);
    assert_eq!(orders.iter().map(|it| it.index).collect::<Vec<_>>(), [0, 1, 2]);
    assert_eq!((story.review(5), story.cx.stored().machines.len()), (vec![], 3));
    let (name, Story { cx, pools, .. }) = (&orders[0].machine, &mut story);
    assert!(pools.token_ids().contains(&Issue::id_to_join(name)));
    pools.admit(cx, name, &node(1), false, true).unwrap();
    assert!(!pools.token_ids().contains(&Issue::id_to_join(name)));
    assert!(
        pools.admit(cx, name, &node(2), false, true).unwrap_err().contains("has a node already")
    );
    let twin = pools.admit(cx, &orders[1].machine, &node(1), true, true).unwrap_err();
    assert!(twin.contains("another node with that address"), "{twin}");
}

#[test]
fn a_start_that_fails_is_undone_and_the_next_waits_longer_each_time() {
    let (mut story, mut pauses) = (Story::new(), Vec::new());
    for _ in 0..9 {
        let (pause, start) = story.next_order(1).unwrap();
        story.pools.on_command_ended(&mut story.cx, &start.machine, failed());
        let stop = story.orders().remove(0);
        assert_eq!(
            (&*start.command, &*stop.command, &stop.machine),
            ("up", "down", &start.machine)
        );
        story.pools.on_command_ended(&mut story.cx, &stop.machine, Ok(()));
        pauses.push(pause);
    }
    assert_eq!(pauses, [1, 5, 10, 20, 40, 80, 160, 300, 300]);
    assert!(story.cx.stored().machines.is_empty() && story.pools.token_ids().is_empty());
    assert!(
        story.problems(true).contains("no quota") && story.problems(false).contains("9 in a row")
    );
    assert!(!story.problems(false).contains("no quota"));
}

#[test]
fn a_stop_that_fails_is_repeated_until_it_succeeds_even_after_its_pool_is_removed() {
    let (mut story, name) = Story::joined();
    for pause in [61, 5, 10] {
        assert_eq!(story.next_order(0).map(|it| (it.0, it.1.starts)), Some((pause, false)));
        story.pools.on_command_ended(&mut story.cx, &name, failed());
    }
    assert!(story.problems(false).contains("may still run"));
    story.restart(BTreeMap::new());
    assert_eq!(story.orders()[0].command, "down");
    story.pools.on_command_ended(&mut story.cx, &name, Ok(()));
    assert!(story.pools.is_empty() && story.cx.stored().machines.is_empty());
}

#[test]
fn after_a_failover_a_start_is_not_repeated_and_is_undone_only_once_it_must_be_over() {
    let mut story = Story::new();
    let name = story.review(1).remove(0).machine;
    story.restart(settings());
    let (seconds, stop) = story.next_order(0).unwrap();
    assert_eq!((seconds, stop.machine, stop.starts), (602, name, false));
}

#[test]
fn a_machine_stays_while_it_holds_something_or_is_needed_even_if_its_node_is_gone() {
    let (mut story, _) = Story::joined();
    story.cx.now = story.cx.now + 60 * SECOND;
    assert_eq!(story.next_order(1), None);
    for is_gone in [false, true] {
        (story.occupancy.holds, story.occupancy.is_gone) = (Some("a volume".into()), is_gone);
        assert_eq!(story.next_order(0), None);
    }
    story.occupancy.holds = None;
    assert_eq!(story.next_order(0).unwrap().0, 60);
}

#[test]
fn a_machine_that_drains_waits_for_its_logs_and_takes_work_again_if_some_comes() {
    let (mut story, _) = Story::joined();
    let mut closings = Vec::new();
    for needed in [0, 0, 0, 1] {
        let Story { cx, pools, occupancy } = &mut story;
        cx.now = cx.now + 100 * SECOND;
        let supplies = pools.supplies(cx, |_| occupancy.clone());
        pools.follow(cx, supplies, Shortage { nodes: vec![needed], outlooks: Vec::new() });
        let news = pools.take_news();
        assert_eq!(news.commands, [""; 0]);
        closings.extend(news.closed.iter().map(|it| it.1));
    }
    assert_eq!(closings, [true, false]);
}

#[test]
fn a_machine_that_has_joined_need_not_wait_for_an_earlier_start_command() {
    for restarts_again in [false, true] {
        let mut story = Story::new();
        let name = story.review(1).remove(0).machine;
        story.restart(settings());
        story.pools.admit(&mut story.cx, &name, &node(1), false, true).unwrap();
        if restarts_again {
            story.restart(settings());
        }
        let (seconds, stop) = story.next_order(0).unwrap();
        let idle = settings().into_values().next().unwrap().idle.as_secs();
        assert!(u64::from(seconds) <= idle + 2 && !stop.starts, "{seconds}");
    }
}

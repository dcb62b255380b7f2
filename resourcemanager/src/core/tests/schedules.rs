use std::collections::BTreeSet;
use std::time::Duration;

use ryarn_common::token::Secret;

use super::*;
use crate::caller::Standing;
use crate::records::{Holder, ScheduleName, Stored};
use crate::simulation::standing;

const MINUTE: Duration = Duration::from_secs(60);

fn name() -> ScheduleName {
    ScheduleName::new("ada", "tick")
}

/// A schedule for every minute, on a cluster where no job ends by itself. It is now 00:16:40.
fn world(overlap: Overlap, missed: Missed) -> World {
    let (mut world, mut schedule) =
        (World::with_nodes(0), Schedule::new(" Tick", "* * * * *", spec()));
    (schedule.overlap, schedule.missed) = (overlap, missed);
    let addition = Addition::new(schedule, false, None).unwrap().into();
    world.request(AddSchedule { addition, standing: standing() }).unwrap().unwrap();
    world
}

impl World {
    /// A restart at this many seconds after the start of 1970.
    fn restart_at(&mut self, seconds: u64) {
        self.now = Time::from_millis(seconds * 1000);
        self.restart();
        self.look_up(standing());
    }

    fn look_up(&mut self, standing: Standing) {
        self.send(Input::Maintenance(Maintenance::OwnerLookedUp("ada".into(), standing)));
    }

    fn wait(&mut self, time: Duration) {
        self.now = self.now + time;
        self.settle();
    }

    /// The hour and minute that each stored job is for, in the order of their submission.
    fn times(&self) -> Vec<String> {
        let mut stored = Stored::default();
        self.store.iter().for_each(|(key, bytes)| stored.add(key, bytes).unwrap());
        stored.apps.sort_by_key(|it| it.id);
        stored.apps.iter().map(|it| it.labels["scheduled-time"][11..16].into()).collect()
    }

    fn schedule(&self) -> ScheduleReport {
        self.core.view().schedule(&name()).unwrap()
    }
}

#[test]
fn of_the_times_that_pile_up_within_a_minute_only_the_latest_gets_a_job() {
    let (mut world, mut schedule) =
        (World::with_nodes(0), Schedule::new("tick", "*/2 * * * * *", spec()));
    schedule.overlap = Overlap::Wait;
    let addition = Addition::new(schedule, false, None).unwrap().into();
    world.request(AddSchedule { addition, standing: standing() }).unwrap().unwrap();
    (0..9).for_each(|_| world.wait(SECOND));
    world.kill(world.schedule().last_job.unwrap());
    assert_eq!(world.schedule().last_time, Some(Time::from_millis(1_008_000)));
}

#[test]
fn a_job_with_an_automatic_size_is_let_in_if_its_least_size_would_be() {
    for is_automatic in [false, true] {
        let (mut world, mut job) = (World::with_nodes(1), spec());
        (job.master_resources, job.master_auto.memory) = (size(8), is_automatic);
        let schedule = Schedule::new("tick", "* * * * *", job);
        let addition = Addition::new(schedule, false, None).unwrap().into();
        let reply = world.request(AddSchedule { addition, standing: standing() }).unwrap();
        assert_eq!(reply.is_ok(), is_automatic, "{reply:?}");
    }
}

#[test]
fn each_rule_for_overlaps_holds() {
    for (overlap, before, after) in [
        (Overlap::Skip, "00:17", "00:17"),
        (Overlap::Wait, "00:17", "00:17 00:19"),
        (Overlap::Replace, "00:17 00:18 00:19", "00:17 00:18 00:19"),
        (Overlap::Allow, "00:17 00:18 00:19", "00:17 00:18 00:19"),
    ] {
        let mut world = world(overlap, Missed::Skip);
        (0..3).for_each(|_| world.wait(MINUTE));
        assert_eq!(world.times().join(" "), before, "{overlap}");
        assert_eq!(
            world.core.view().live_ids().len(),
            if overlap == Overlap::Allow { 3 } else { 1 }
        );
        world.kill(world.schedule().last_job.unwrap());
        assert_eq!(world.times().join(" "), after, "{overlap}");
        let skip = world.schedule().last_skip;
        assert_eq!(skip.is_some_and(|it| it.contains("had not ended")), overlap <= Overlap::Wait);
    }
}

#[test]
fn each_rule_for_missed_times_holds() {
    for (missed, times) in [
        (Missed::Latest, "00:20"),
        (Missed::All, "00:17 00:18 00:19 00:20"),
        (Missed::Skip, "00:20"),
    ] {
        let mut world = world(Overlap::Allow, missed);
        world.restart_at(20 * 60 + 30);
        assert_eq!(world.times().join(" "), times, "{missed}");
    }
    for (missed, count) in [(Missed::Latest, 1), (Missed::Skip, 0), (Missed::All, 100)] {
        let (mut world, mut hourly) =
            (World::with_nodes(0), Schedule::new("tick", "@hourly", spec()));
        (hourly.overlap, hourly.missed) = (Overlap::Allow, missed);
        let addition = Addition::new(hourly, false, None).unwrap().into();
        world.request(AddSchedule { addition, standing: standing() });
        world.restart_at(1000 * 3600 + 1800);
        assert_eq!(world.times().len(), count, "{missed}");
        assert!(
            world
                .schedule()
                .last_skip
                .unwrap()
                .starts_with("the times from 1970-01-01T01:00:00+00:00")
        );
    }

    // Those that are caught up on run one after another.
    let mut world = world(Overlap::Skip, Missed::All);
    world.restart_at(20 * 60 + 30);
    world.kill(world.schedule().last_job.unwrap());
    assert_eq!(world.times(), ["00:17", "00:18"]);
}

#[test]
fn a_crash_after_any_write_leaves_each_time_exactly_one_job() {
    for cut in 0..14 {
        let mut world = world(Overlap::Allow, Missed::All);
        world.writes_until_crash = Some(cut);
        (0..3).for_each(|_| world.wait(MINUTE));
        world.writes_until_crash = None;
        // By the next start the clock has been set back, and then it is right again.
        world.restart_at(10 * 60);
        world.restart_at(19 * 60 + 41);
        world.wait(MINUTE);
        assert_eq!(world.times(), ["00:17", "00:18", "00:19", "00:20"], "cut {cut}");
    }
}

#[test]
fn no_step_of_the_clock_repeats_a_time_or_silences_the_schedule() {
    let mut world = world(Overlap::Allow, Missed::Latest);
    world.wait(MINUTE);
    world.restart_at(23 * 3600);
    world.restart_at(16 * 60);
    (0..3).for_each(|_| world.wait(MINUTE));
    assert_eq!(world.times(), ["00:17", "23:00", "00:18", "00:19"]);

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..40 {
        world.restart_at(random.u64(1000..5000));
        (0..random.u8(..3)).for_each(|_| world.wait(MINUTE));
    }
    let times = world.times();
    assert!(times.len() > 30 && BTreeSet::from_iter(&times).len() == times.len(), "{times:?}");
}

#[test]
fn a_store_that_fails_delays_a_job_and_does_not_lose_it() {
    let mut world = world(Overlap::Allow, Missed::All);
    world.storing = false;
    world.wait(MINUTE);
    world.send(Input::StoreFailed("full".into()));
    world.wait(MINUTE);
    world.storing = true;
    world.wait(SECOND);
    world.wait(SECOND);
    assert_eq!(world.times(), ["00:17", "00:18"]);
}

#[test]
fn nothing_is_submitted_in_a_pause_or_for_a_user_who_is_revoked_banned_or_not_looked_up() {
    let mut world = world(Overlap::Allow, Missed::All);
    let change = AdminChange::Revoke(Holder::User("ada".into()));
    // Only the revocation itself is stored.
    world.writes_until_crash = Some(1);
    let Some(Ok(Reply::Changes(changes))) = world.request(Administer { change }) else { panic!() };
    assert!(changes[1].starts_with("schedule tick of ada is paused"));
    world.writes_until_crash = None;
    world.restart_at(20 * 60 + 30);
    assert!(world.schedule().paused.unwrap().contains("revoked"));

    world.request(ResumeSchedule { name: name(), standing: standing() });
    world.wait(MINUTE);
    world.restart();
    world.wait(MINUTE);
    world.look_up(Standing { is_admitted: false, ..standing() });
    assert!(world.schedule().last_skip.unwrap().contains("kerberos.users"));
    world.request(PauseSchedule { name: name() });
    world.restart_at(3600);
    assert_eq!(world.times(), ["00:21"]);

    world.request(RemoveSchedule { name: name() });
    assert!(!world.store.keys().any(|it| it.contains("schedule") || it.contains("progress")));
}

#[test]
fn a_schedule_goes_on_when_its_key_is_retired_and_can_still_be_revoked() {
    let mut world = world(Overlap::Allow, Missed::All);
    let administer = |world: &mut World, change| match world.request(Administer { change }) {
        Some(Ok(Reply::Changes(changes))) => changes,
        other => panic!("{other:?}"),
    };
    let authority = ryarn_net::tls::Authority::generate(1).unwrap();
    administer(&mut world, AdminChange::AddKey(0, Secret::new("next"), authority));
    administer(&mut world, AdminChange::UseKey(0));
    let said = administer(&mut world, AdminChange::RetireKeys);
    assert!(said[1].starts_with("schedule tick of ada was added under"), "{said:?}");
    assert!(administer(&mut world, AdminChange::RetireKeys).is_empty());
    world.restart_at(18 * 60 + 30);
    administer(&mut world, AdminChange::Revoke(Holder::User("ada".into())));
    // This one forgets the revocation.
    let authority = ryarn_net::tls::Authority::generate(2).unwrap();
    administer(&mut world, AdminChange::AddKey(1, Secret::new("last"), authority));
    administer(&mut world, AdminChange::UseKey(1));
    administer(&mut world, AdminChange::RetireKeys);
    world.restart_at(3600);
    assert_eq!(world.times(), ["00:17", "00:18"]);
}

//! What is noted of a victim, and what it is told.

use std::time::Duration;

use ryarn_common::{ContainerId, format_duration};

use super::newcomers;
use super::victims::{Ground, Victim};
use crate::ledger::{App, Ledger};
use crate::table::{AppKey, ContainerKey, GroupKey};

/// Notes what a victim's application has given up, and to whom.
pub(super) fn mark_victim(ledger: &mut Ledger, taker: AppKey, victim: &Victim) {
    let [own, loser] =
        [taker, ledger.containers()[victim.container].app].map(|it| &ledger.apps()[it]);
    let is_rival = own.queue == loser.queue && own.member != loser.member;
    match victim.ground {
        Ground::Deadlock => ledger.mark_yielded(victim.container),
        Ground::Gpus | Ground::Share | Ground::User => {
            ledger.mark_contest(taker, ledger.containers()[victim.container].app);
        }
        _ => {}
    }
    if matches!(victim.ground, Ground::User | Ground::Gpus) && is_rival {
        ledger.mark_given_way(victim.container);
    }
    ledger.mark_preempted(victim.container);
    ledger.mark_taken_by(victim.container, taker);
}

pub(super) fn notice(
    ledger: &Ledger,
    taker: GroupKey,
    victim: ContainerKey,
    ground: Ground,
) -> (ContainerId, String) {
    let (group, container) = (&ledger.groups()[taker], &ledger.containers()[victim]);
    let (taker, loser) = (&ledger.apps()[group.app], &ledger.apps()[container.app]);
    let path = |app: &App| &ledger.queues()[app.queue].config.path;
    let cause = match ground {
        Ground::Share => {
            format!(
                "queue {} is below its share, and {} was above its own",
                path(taker),
                path(loser)
            )
        }
        Ground::User => {
            format!("{} held more of queue {} than {}", loser.user, path(loser), taker.user)
        }
        Ground::Borrowed => format!("it ran in lent room, and {} work needs that", group.id.band),
        Ground::Guest => format!(
            "it ran in the idle room of {}, and work that asked for that partition needs it",
            ledger.partitions().describe(ledger.partition_of(group.app))
        ),
        Ground::Backfill => "it ran in room that was held for that application, and the rest of \
                             the room came free early"
            .into(),
        Ground::Gpus => "it uses no GPU, and had the room that the node's GPUs need".into(),
        Ground::Deadlock => "masters left no room for its tasks".into(),
        Ground::Band | Ground::Passed => format!("{} outranks {}", group.id.band, container.band),
    };
    let mut reason = format!("preempted for {}: {cause}", taker.id);
    if let Some(left) = newcomers::shortened_grace(ledger, taker, group.id.master, container) {
        reason += &format!(
            "; {} runs no task, so its grace may end after {} (setting the queue's `max_grace` keeps graces whole)",
            taker.user,
            format_duration(Duration::from_secs_f64(left.as_secs_f64().round()))
        );
    }
    (container.id, reason)
}

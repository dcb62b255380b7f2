//! Which user of a leaf may take room from which, under `scheduler.fair_to_users`.
//!
//! Invariant: a taker is left with no more than the loser keeps, unless it is for a first task. An
//! application that has lost a container has no right to one. So preemption between users comes to rest.

use std::time::Duration;

use super::gpus::outweighs_cpu_work;
use crate::amounts::{Amounts, GPU};
use crate::ledger::{App, Container, Group, Hold, Ledger, yields_for_past_use};
use crate::table::{MemberKey, QueueKey};

/// How long a newcomer or a starved queue waits for others' spared tasks, and a newcomer for the room
/// that stands idle for their large request.
pub(super) const NEWCOMER_TIMEOUT: Duration = Duration::from_secs(10);
/// How long nothing more is stopped for a subscriber that made no use of the last such offer.
pub(super) const AFTER_UNUSED_OFFER: Duration = Duration::from_secs(30);
const HALF: f64 = 0.5 + f64::EPSILON;

/// A user who would take room from others who hold more.
pub(crate) struct Claimant {
    user: (QueueKey, MemberKey),
    wanted: Amounts,
    /// The part of the cluster that the user would then hold.
    load: f64,
    /// Whether it is for an application's first task, and within half of the cluster. Without such
    /// a right, one large container or one gang could keep everybody out. An application that has
    /// given way itself has it no more, or two users could take turns at stopping each other.
    pub(crate) is_first: bool,
    /// Whether it is for the first task, of any size, of a user who has no other.
    pub(super) is_newcomer: bool,
    /// The user's load and handicap in turns.
    turn: (f64, f64),
    /// Whether the user has a task, of any application.
    has_tasks: bool,
    /// Whether it is the first, and has run out of [`NEWCOMER_TIMEOUT`].
    pub(super) is_impatient: bool,
}

/// Whether users share, and an application's user runs no task, and has lost none of this one's to another.
pub(super) fn is_newcomer(ledger: &Ledger, app: &App) -> bool {
    ledger.fair_to_users() && ledger.usage_of_user(app).tasks == 0 && !app.has_given_way
}

/// The most that any user of a leaf holds of each resource.
pub(crate) fn most_held(ledger: &Ledger, leaf: QueueKey) -> Amounts {
    let members = ledger.queues()[leaf].members.iter();
    members.fold(Amounts::ZERO, |most, (_, usage)| most.most(&usage.standing()))
}

impl Claimant {
    /// `None` unless somebody holds more than the group's user would, or more than half beside a
    /// newcomer. `most` gives [`most_held`].
    pub(crate) fn of(
        ledger: &Ledger,
        group: &Group,
        most: impl FnOnce(QueueKey) -> Amounts,
    ) -> Option<Self> {
        let app = &ledger.apps()[group.app];
        let preempts = ledger.fair_to_users() && ledger.config().preemption.value;
        // A master that was stopped for being in the way would only get in the way again.
        let has_yielded = group.id.master && app.has_yielded;
        if !preempts || ledger.queues()[app.queue].members.len() < 2 || has_yielded {
            return None;
        }
        let wanted = ledger.commitment(group);
        let own = ledger.usage_of_user(app);
        let load = ledger.load_by(app.queue, &(own.standing() + wanted), &wanted);
        let is_first = app.usage.tasks == 0 && !app.has_given_way && load <= HALF;
        let most = ledger.load_by(app.queue, &most(app.queue), &wanted);
        let is_newcomer = is_newcomer(ledger, app) && most > HALF;
        (load < most || is_newcomer).then_some(Self {
            user: (app.queue, app.member),
            wanted,
            load,
            is_first,
            is_newcomer,
            turn: (ledger.load_of_user(app, &own.standing()), ledger.handicap_of_user(app)),
            has_tasks: own.tasks > 0,
            is_impatient: false,
        })
    }

    pub(super) fn is_rival(&self, app: &App) -> bool {
        app.queue == self.user.0 && app.member != self.user.1
    }

    /// Whether it needs a newcomer's right, because it is too large for that of a first task.
    pub(super) fn overtakes(&self) -> bool {
        self.is_newcomer && !self.is_first
    }

    /// Whether it may have `victim` from `loser`, whose user holds `has`. A gang loses more than one
    /// member.
    pub(super) fn may_take(
        &self,
        ledger: &Ledger,
        loser: &App,
        has: &Amounts,
        victim: &Amounts,
        gang: bool,
    ) -> bool {
        let contested = self.wanted.least(victim);
        let load = |of: &Amounts| ledger.load_by(self.user.0, of, &contested);
        let kept = has.less(victim);
        let turn_of_loser = (ledger.load_of_user(loser, &kept), ledger.handicap_of_user(loser));
        if self.has_tasks && yields_for_past_use(self.turn, turn_of_loser) {
            return false;
        }
        let evens_out = || !gang && self.load <= ledger.load_by(self.user.0, &kept, &self.wanted);
        // Or the next job of the user whom a newcomer has overtaken would undo that at once.
        let is_first = self.is_first && !(loser.has_overtaken && self.has_tasks);
        // Both users then get on, where only one did.
        let leaves_a_task = || {
            let usage = ledger.usage_of_user(loser);
            !gang && load(&usage.booked()) > HALF && load(&kept.less(&usage.masters)) > 0.0
        };
        self.load < load(has) && (is_first || evens_out()) || self.is_newcomer && leaves_a_task()
    }

    /// CPU work takes the room of GPU work only for a user who runs no task.
    pub(super) fn respects(&self, ledger: &Ledger, container: &Container) -> bool {
        self.has_tasks && self.wanted[GPU] == 0 && outweighs_cpu_work(ledger, container)
    }

    /// Whether room that stands idle for another user's request gives way to it.
    pub(super) fn may_displace(&self, ledger: &Ledger, hold: &Hold) -> bool {
        let app = &ledger.apps()[ledger.group_of(hold.request).app];
        let has = || ledger.usage_of_user(app).standing();
        (self.is_impatient || hold.dated)
            && hold.until.is_some()
            && !hold.band.is_prod()
            && self.is_rival(app)
            && self.may_take(ledger, app, &has(), &hold.amounts, false)
    }
}

/// Whether a master runs no task while its user has more masters than their share, so that
/// stopping it loses nothing.
pub(super) fn is_surplus_master(ledger: &Ledger, app: &App) -> bool {
    let masters = &ledger.usage_of_user(app).masters;
    ledger.is_stalled(app)
        && ledger.usage_of_user(app).live_masters > 1
        && ledger.masters_allowance(app).is_some_and(|most| !masters.fits_in(&most))
}

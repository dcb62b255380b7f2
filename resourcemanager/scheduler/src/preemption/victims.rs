//! Which containers must go for a request to start, and on which node it then starts.
//!
//! Invariant: prod is never a victim, and no victim is named whose going the request does not need.

use std::cell::Cell;
use std::cmp::Reverse;
use std::time::Duration;

use fastrand::Rng;
use ryarn_common::{Band, Time};

use super::gpus::{GpuClaimant, is_gpu_work};
use super::shares::{Entitlements, Taker};
use super::stuck::is_stuck;
use super::users::{Claimant, is_surplus_master};
use crate::amounts::{Amounts, GPU};
use crate::ledger::{
    Breach, Container, Devices, Group, Hold, Ledger, Limit, LocalityKey, Resident,
};
use crate::placement::{Filter, capacity};
use crate::table::{AppKey, ContainerKey, NodeKey, QueueKey};

/// How many nodes that would do are compared, and how many victims for a queue's limit.
const CHOICES: usize = 32;

/// The grounds on which a request may claim room that others have.
#[derive(Default)]
pub(super) struct Rights {
    /// That of lower bands: anywhere for prod, else in its own queue.
    pub(super) band: bool,
    /// That of borrowers, which prod may claim even where nothing else is preempted.
    pub(super) borrowed: bool,
    /// That of guests, which work that asked for their partition may claim.
    pub(super) guests: bool,
    /// That of containers which were booked from this one on in held room.
    pub(super) backfill: Option<u64>,
    /// That of CPU work on nodes with GPUs.
    pub(super) gpus: Option<GpuClaimant>,
    /// That of queues above their entitlement.
    pub(super) share: Option<Taker>,
    /// That of users in its own queue who hold more.
    pub(super) user: Option<Claimant>,
    /// Whether it is a newcomer, or in a starved queue, and has waited for as long as one must.
    pub(super) overdue: bool,
    /// That of the masters of younger applications that are stuck too.
    pub(super) deadlock: bool,
    /// That of containers booked from this one on, which passed it. They are only waited for.
    pub(super) passed_at: Option<u64>,
    /// That of containers whose time limit is up before this. They too are only waited for.
    pub(super) due_before: Option<Time>,
}

impl Rights {
    /// Whether it has a right that a like request of the same user and queue would have too.
    pub(super) fn any_of_its_user(&self) -> bool {
        self.band || self.borrowed || self.share.is_some() || self.user.is_some()
    }

    /// Whether it has one that depends on the request itself.
    pub(super) fn any_of_its_own(&self) -> bool {
        self.deadlock || self.guests || self.backfill.is_some() || self.gpus.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ground {
    Backfill,
    Guest,
    Borrowed,
    Band,
    Gpus,
    Share,
    User,
    Deadlock,
    Passed,
}

/// Who is considered. A later tier is tried only if an earlier one does on no node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tier {
    BestEffort,
    Tasks,
    Masters,
}

const TIERS: [Tier; 3] = [Tier::BestEffort, Tier::Tasks, Tier::Masters];

/// Sorts the least important first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Victim {
    importance: Importance,
    /// How many tasks its application has, and how late it started.
    dispensability: Reverse<(u32, u64)>,
    pub(super) container: ContainerKey,
    pub(super) ground: Ground,
    queue: QueueKey,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Importance {
    /// If it is waited for because of its time limit, when that is up.
    deadline: Option<Time>,
    tier: Tier,
    /// False for a guest, and for a container that backfills.
    belongs: bool,
    band: Band,
    /// False for a surplus master.
    works: bool,
    owner: bool,
    /// Whether its going would leave GPUs idle.
    strands_gpus: bool,
    /// A gang that loses one member is likely to lose the work of all.
    gang: bool,
    /// By how much its grace, for which the taker must wait, is longer than the cluster's.
    long_grace: Duration,
    /// Whether it is spared, if the taker will not wait for that to end.
    spared: bool,
    within_share: bool,
    /// Where users are treated fairly, how much its user holds, as the bits of a float.
    user_load: Reverse<u64>,
    number: i32,
}

/// What must come free on a node.
struct Shortage {
    excess: Amounts,
    /// Where GPUs are shared and wanted, a sum does not say what would do.
    devices: Option<Devices>,
}

pub(super) struct Plan {
    pub(super) node: NodeKey,
    pub(super) victims: Vec<Victim>,
    /// The holds of lower bands that give way.
    pub(super) displaced: Vec<u64>,
}

impl Plan {
    fn cost(&self) -> impl Ord + use<> {
        let worst = self.victims.iter().max();
        let count = self.victims.len();
        (worst.map(|it| it.importance), count, self.displaced.len(), worst.copied())
    }
}

pub(super) struct Search<'a> {
    pub(super) ledger: &'a Ledger,
    pub(super) group: &'a Group,
    pub(super) rights: &'a Rights,
    pub(super) entitlements: &'a Entitlements,
    pub(super) rng: &'a mut Rng,
    /// How many nodes and containers have been looked at.
    pub(super) work: &'a mut usize,
}

impl Search<'_> {
    fn size(&self) -> &Amounts {
        &self.ledger.classes()[self.group.id.demand.class].amounts
    }

    fn room_of(&self, victim: &Victim) -> &Amounts {
        &self.ledger.containers()[victim.container].reservation
    }

    fn outranks(&self, band: Band, queue: QueueKey) -> bool {
        let (own, ledger) = (self.group.id.band, self.ledger);
        let at_home = queue == ledger.apps()[self.group.app].queue;

        band < own && !band.is_prod() && (at_home || own.is_prod())
    }

    /// Whether an application's CPU work in this band gives way on a node, for the GPUs there.
    fn clears_for_gpus(&self, app: AppKey, band: Band, node: NodeKey) -> bool {
        let (ledger, loser) = (self.ledger, &self.ledger.apps()[app]);
        band <= self.group.id.band
            && ledger.nodes()[node].has_gpus()
            && (self.rights.gpus.as_ref())
                .is_some_and(|it| it.reaches(ledger, self.entitlements, self.group, loser))
    }

    /// How many like this container could give way for the GPUs, and start at once on other nodes.
    fn places_for(&self, container: &Container) -> u64 {
        self.rights.gpus.as_ref().map_or(0, |it| it.places_for(self.ledger, self.group, container))
    }

    /// Most residents are ruled out before their application is fetched.
    fn ground(&self, resident: &Resident) -> Option<Ground> {
        let (ledger, rights) = (self.ledger, self.rights);
        let app = || &ledger.apps()[resident.app];
        let is_younger = || app().id > ledger.apps()[self.group.app].id;
        let container = || &ledger.containers()[resident.container];
        if let Some(time) = rights.due_before {
            ledger.frees_at(container()).filter(|it| *it < time).map(|_| Ground::Passed)
        } else if resident.band.is_prod() {
            None
        } else if let Some(booking) = rights.passed_at {
            (resident.booking >= booking && resident.app != self.group.app)
                .then_some(Ground::Passed)
        } else if rights.backfill.is_some_and(|it| resident.booking >= it && container().backfills)
        {
            Some(Ground::Backfill)
        } else if rights.guests && container().tenure.guest {
            Some(Ground::Guest)
        } else if rights.borrowed && resident.borrowed {
            Some(Ground::Borrowed)
        } else if rights.band
            && resident.band < self.group.id.band
            && self.outranks(resident.band, app().queue)
        {
            Some(Ground::Band)
        } else if rights.deadlock && resident.master && is_younger() && is_stuck(ledger, app()) {
            Some(Ground::Deadlock)
        } else if rights.gpus.is_some()
            && !is_gpu_work(ledger, container())
            && (self.clears_for_gpus(resident.app, resident.band, container().node)
                || self.places_for(container()) > 0)
        {
            Some(Ground::Gpus)
        } else if let Some(claimant) = rights.user.as_ref().filter(|it| it.is_rival(app())) {
            (resident.band <= self.group.id.band && !claimant.respects(ledger, container()))
                .then_some(Ground::User)
        } else {
            rights.share.as_ref()?.is_donor(app().queue).then_some(Ground::Share)
        }
    }

    fn victim(&self, resident: &Resident, widest: Tier) -> Option<Victim> {
        let is_surplus = resident.master
            && self.ledger.fair_to_users()
            && is_surplus_master(self.ledger, &self.ledger.apps()[resident.app]);
        let tier = match resident.band {
            _ if resident.master && !is_surplus => Tier::Masters,
            Band::BestEffort => Tier::BestEffort,
            _ => Tier::Tasks,
        };
        let ground = (tier <= widest).then(|| self.ground(resident))??;
        let (ledger, app) = (self.ledger, &self.ledger.apps()[resident.app]);
        let has = ledger.queues()[app.queue].usage.standing();
        let within_share = self.entitlements.load(app.queue, &has, self.size()) <= 1.0;
        if within_share && ground == Ground::Share {
            return None;
        }
        let container = &ledger.containers()[resident.container];
        let (band, gang, number) = (resident.band, container.gang, app.priority.number);
        let owner = !resident.borrowed;
        let load = || ledger.load_by(app.queue, &ledger.usage_of_user(app).standing(), self.size());
        let user_load = Reverse(if ledger.fair_to_users() { load().to_bits() } else { 0 });
        let works = !is_surplus;
        (!container.leaving).then_some(Victim {
            importance: Importance {
                deadline: self.rights.due_before.and_then(|_| ledger.frees_at(container)),
                tier,
                belongs: !container.tenure.guest && ground != Ground::Backfill,
                band,
                works,
                owner,
                strands_gpus: container.limit[GPU] > 0 && self.size()[GPU] == 0,
                gang,
                long_grace: ledger.grace_of(container.terms).saturating_sub(ledger.grace()),
                spared: self.rights.overdue && ledger.spared_until(container).is_some(),
                within_share,
                user_load,
                number,
            },
            dispensability: Reverse((app.usage.tasks, resident.booking)),
            container: resident.container,
            ground,
            queue: app.queue,
        })
    }

    /// Whether `victim` may go on top of `chosen`.
    fn may_add(&self, victim: &Victim, chosen: &[Victim]) -> bool {
        if matches!(victim.ground, Ground::User | Ground::Gpus) {
            let ledger = self.ledger;
            let app = |it: &Victim| &ledger.apps()[ledger.containers()[it.container].app];
            let loser = app(victim);
            let lost = chosen
                .iter()
                .filter(|it| (it.queue, app(it).member) == (loser.queue, loser.member));
            // Room that is only held for a user, or on offer, is no ground to stop their work.
            let usage = ledger.usage_of_user(loser);
            let has = lost.fold(usage.staying(), |has, it| has.less(self.room_of(it)));
            let (room, gang) = (self.room_of(victim), victim.importance.gang);
            let (Rights { user, gpus, .. }, own) = (self.rights, &ledger.apps()[self.group.app]);
            let container = &ledger.containers()[victim.container];
            let for_gpus = |it: &GpuClaimant| {
                self.clears_for_gpus(container.app, container.band, container.node)
                    && it.may_leave(ledger, own, loser, &has.less(room), gang)
                    || self.places_for(container) > chosen.len() as u64
            };
            let for_user = |it: &Claimant| it.may_take(ledger, loser, &has, room, gang);
            return victim.ground == Ground::Gpus && gpus.as_ref().is_some_and(for_gpus)
                || user.as_ref().is_some_and(for_user);
        }
        let Some(taker) = self.rights.share.as_ref().filter(|_| victim.ground == Ground::Share)
        else {
            return true;
        };
        let taken = |queue| {
            let is_beneath =
                |it: &&Victim| self.ledger.queues().upwards(it.queue).any(|it| it == queue);
            chosen.iter().filter(is_beneath).fold(Amounts::ZERO, |sum, it| sum + *self.room_of(it))
        };
        self.entitlements.may_take(self.ledger, taker, victim.queue, self.room_of(victim), taken)
    }

    /// Whether room that is held for another request gives way.
    fn displaces(&self, hold: &Hold) -> bool {
        let (ledger, Rights { band, borrowed, share, user, .. }) = (self.ledger, self.rights);
        let app = ledger.group_of(hold.request).app;
        let queue = ledger.apps()[app].queue;
        let is_idle = hold.until.is_some() && !hold.band.is_prod();
        let is_owed = |taker: &Taker| {
            taker.is_donor(queue)
                && self
                    .entitlements
                    .may_take(ledger, taker, queue, &hold.amounts, |_| Amounts::ZERO)
        };
        (*band || *borrowed) && self.outranks(hold.band, queue)
            || user.as_ref().is_some_and(|it| it.may_displace(ledger, hold))
            || is_idle && hold.dated && share.as_ref().is_some_and(is_owed)
            || is_idle && hold.amounts[GPU] == 0 && self.clears_for_gpus(app, hold.band, hold.node)
    }

    fn plan_on(&self, key: NodeKey, tier: Tier) -> Option<Plan> {
        let (ledger, node) = (self.ledger, &self.ledger.nodes()[key]);
        let size = &ledger.start_on(self.group.id.demand.class, key);
        let mut used = (node.reserved + node.held).less(&node.leaving);
        let mut devices = (size[GPU] > 0 && node.shares_gpus()).then(|| node.devices_standing());
        let mut displaced = Vec::new();
        for (serial, hold) in node.holds.iter().rev().map(|it| (it, &ledger.holds()[it])) {
            let lacks_device = devices.as_ref().is_some_and(|it| it.largest() < size[GPU]);
            if (lacks_device || !size.fits_beside(&used, &node.capacity)) && self.displaces(hold) {
                used = used.less(&hold.amounts);
                devices.iter_mut().for_each(|it| it.note(&hold.amounts, hold.slot, false));
                displaced.push(*serial);
            }
        }
        let unowned = self.lack_of_own_room(key, &displaced);
        let shortage =
            Shortage { excess: size.excess(&used, &node.capacity).most(&unowned), devices };
        let counts = |resident: &&Resident| unowned.is_zero() || !resident.borrowed;
        let victims = match self.lack(&shortage, &Amounts::ZERO, []).is_zero() {
            true => Vec::new(),
            false => self.cover(&shortage, node.residents.iter().filter(counts), tier)?,
        };
        Some(Plan { node: key, victims, displaced })
    }

    /// What is still short once `victims` have gone, which together free `freed`.
    fn lack<'v>(
        &self,
        shortage: &Shortage,
        freed: &Amounts,
        victims: impl IntoIterator<Item = &'v Victim>,
    ) -> Amounts {
        let mut lack = shortage.excess.less(freed);
        if let Some(mut devices) = shortage.devices.clone() {
            let gone = victims.into_iter().map(|it| &self.ledger.containers()[it.container]);
            gone.for_each(|it| devices.note(&it.limit, it.slot, false));
            lack[GPU] = self.size()[GPU].saturating_sub(devices.largest());
        }
        lack
    }

    /// How much of a node's owners must go, if the request refuses to borrow.
    fn lack_of_own_room(&self, key: NodeKey, displaced: &[u64]) -> Amounts {
        let (ledger, node) = (self.ledger, &self.ledger.nodes()[key]);
        if !self.group.must_own() || !node.lends() {
            return Amounts::ZERO;
        }
        let owners = node.residents.iter().filter(|it| !it.borrowed);
        let leaving = owners.map(|it| &ledger.containers()[it.container]).filter(|it| it.leaving);
        let going =
            leaving.map(|it| it.limit).chain(displaced.iter().map(|it| ledger.holds()[it].amounts));
        let taken = going.fold(node.owned() + node.held, |taken, it| taken.less(&it));
        self.size().excess(&taken, &node.capacity)
    }

    /// The least important of `residents` that together end a shortage.
    fn cover<'r>(
        &self,
        shortage: &Shortage,
        residents: impl Iterator<Item = &'r Resident>,
        tier: Tier,
    ) -> Option<Vec<Victim>> {
        let mut pool: Vec<Victim> = residents.filter_map(|it| self.victim(it, tier)).collect();
        pool.sort_unstable();
        let (mut chosen, mut freed) = (Vec::new(), Amounts::ZERO);
        for victim in &pool {
            let lack = self.lack(shortage, &freed, &chosen);
            if self.room_of(victim).overlaps(&lack) && self.may_add(victim, &chosen) {
                freed += self.room_of(victim);
                chosen.push(*victim);
            }
        }
        let alone = |it: &&Victim| {
            self.lack(shortage, self.room_of(it), [*it]).is_zero() && self.may_add(it, &[])
        };
        let single = pool.iter().find(alone);
        if !self.lack(shortage, &freed, &chosen).is_zero() {
            return single.map(|victim| vec![*victim]);
        }
        // Spare whoever turns out not to be needed, the most important first.
        for at in (0..chosen.len()).rev() {
            let without = freed.less(self.room_of(&chosen[at]));
            if self.lack(shortage, &without, chosen[..at].iter().chain(&chosen[at + 1..])).is_zero()
            {
                freed = without;
                chosen.remove(at);
            }
        }
        let worst = chosen.last()?.importance;
        Some(single.filter(|it| it.importance <= worst).map_or(chosen, |victim| vec![*victim]))
    }

    fn tiers(&self, from: Tier) -> impl Iterator<Item = Tier> + use<> {
        let around = self.ledger.queues().usage_around(self.ledger.apps()[self.group.app].queue);
        let best_effort = around.best_effort > 0;
        // Nothing is stopped for a wait, so only the time counts.
        let from = if self.rights.due_before.is_some() { Tier::Masters } else { from };
        TIERS.into_iter().filter(move |it| *it >= from && (best_effort || *it != Tier::BestEffort))
    }

    /// Whether the whole demand would fit if all went that might. It saves planning most of a gang
    /// in vain.
    pub(super) fn could_fit(&mut self) -> bool {
        let (ledger, work) = (self.ledger, Cell::new(0));
        let fits = capacity::fits(ledger, &self.group.id.demand, |_, node| {
            work.set(work.get() + 1 + node.residents.len());
            let stays = node.residents.iter().filter(|it| self.ground(it).is_none());
            let stays = stays.map(|it| &ledger.containers()[it.container]).filter(|it| !it.leaving);
            let holds = node.holds.iter().map(|it| &ledger.holds()[it]);
            let holds = holds.filter(|it| !self.displaces(it)).map(|it| it.amounts);
            let taken =
                stays.map(|it| it.reservation).chain(holds).fold(node.offered, |a, b| a + b);
            // The gaps on several devices may hold more parts than their sum would.
            let taken = if self.size().gpu_part() > 0 { taken.without(GPU) } else { taken };
            capacity::when_empty(node).less(&taken)
        });
        *self.work += work.get();
        fits
    }

    /// The cheapest of some nodes on which one container could start, and the tier that it took.
    pub(super) fn best_plan(&mut self, from: Tier, except: &[LocalityKey]) -> Option<(Plan, Tier)> {
        let ledger = self.ledger;
        let filter = Filter::new(ledger, self.group);
        let nodes = &ledger.classes()[self.group.id.demand.class].nodes;
        let start = self.rng.usize(..ledger.nodes().end().max(1));
        self.tiers(from).find_map(|tier| {
            let mut work = 0;
            let plans = nodes.iter_from(start).filter_map(|key| {
                let node = &ledger.nodes()[key];
                work += 1 + node.residents.len();
                let usable = node.is_open() && !node.is_in(except) && filter.allows_with_room(key);
                usable.then(|| self.plan_on(key, tier))?
            });
            let best = plans.take(CHOICES).min_by_key(Plan::cost);
            *self.work += work;
            Some((best?, tier))
        })
    }

    /// A container, on any node, whose going brings the request nearer to keeping a limit.
    pub(super) fn relief_for(&mut self, breach: &Breach) -> Option<Victim> {
        let ledger = self.ledger;
        let own = &ledger.apps()[self.group.app];
        let counts = |resident: &&Resident| {
            let app = &ledger.apps()[resident.app];
            match breach.limit {
                Limit::QueueMaximum => {
                    ledger.queues().upwards(app.queue).any(|it| it == breach.queue)
                }
                _ => (app.queue, app.member) == (own.queue, own.member),
            }
        };
        self.tiers(Tier::BestEffort).find_map(|tier| {
            let mut work = 0;
            let open = ledger.nodes().iter().filter(|(_, node)| node.is_open());
            let residents = open.flat_map(|(_, node)| &node.residents);
            let victims = residents.inspect(|_| work += 1).filter(counts);
            let helps = |it: &Victim| self.room_of(it)[breach.column] > 0 && self.may_add(it, &[]);
            let best =
                victims.filter_map(|it| self.victim(it, tier)).filter(helps).take(CHOICES).min();
            *self.work += work;
            best
        })
    }
}

//! One step from what runs toward what should: starts, replacements, removals and rollbacks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::replica::{Departure, Instance, Replica};
use super::revisions::{Goal, Target};
use super::{Action, Core, Durability, Key, Probe, Saved};
use crate::definition::{Kind, is_alloc};
use crate::{Component, State};

/// A surge that has found no room for this long makes some, if the limit allows that.
const SURGE_TIMEOUT: Duration = Duration::from_secs(5);

/// What one step decides.
#[derive(Default)]
struct Moves {
    /// How many more of each component's replicas may be taken down.
    spare: BTreeMap<String, u32>,
    start: Vec<Key>,
    withdraw: BTreeSet<Key>,
}

impl Core {
    /// Decides what to do now, and returns when to decide again if no input comes.
    pub(crate) fn step(&mut self, now: Duration) -> Option<Duration> {
        self.now = now;
        self.check_instances();
        self.follow_secrets();
        self.follow_cpu();
        if self.commands == Durability::Saved {
            self.follow_revisions();
            if let Some((true, cause)) = self.trouble().filter(|_| !self.saved.stopping) {
                self.saved.revisions.give_up(cause);
                self.follow_revisions();
            }
            self.run_hooks();
            self.follow_pins();
            self.carry_out(self.plan());
            self.stop_departed();
            self.tidy();
        }
        self.deadline()
    }

    pub(super) fn goal(&self, name: &str) -> Goal<'_> {
        let instances = || self.replicas_of(name).flat_map(|(_, it)| &it.instances);
        match self.saved.revisions.goal(name) {
            _ if self.saved.stopping => Goal::Remove,
            // The replicas of an update that was overtaken have had their migration, so they stay.
            Goal::Run(old)
                if self.awaits_hook(name) && instances().any(|it| it.version > old.version) =>
            {
                Goal::Hold
            }
            goal => goal,
        }
    }

    pub(super) fn replicas_of(&self, name: &str) -> impl Iterator<Item = (u32, &Replica)> {
        self.saved.replicas.get(name).into_iter().flatten().map(|(index, it)| (*index, it))
    }

    pub(super) fn replica_at(&self, name: &str, index: u32) -> Option<&Replica> {
        self.saved.replicas.get(name)?.get(&index)
    }

    fn described(&self, name: &str, version: u32) -> Option<&Component> {
        self.saved.revisions.component(name, version)
    }

    fn alloc_of(&self, name: &str, version: u32) -> Option<&str> {
        self.described(name, version)?.template.inside.as_deref()
    }

    /// Whether an instance can stay as it is. One in an alloc moves only with that, and one with
    /// volumes not at all.
    pub(super) fn is_fresh(&self, name: &str, index: u32, target: Target, it: &Instance) -> bool {
        it.version == target.version_of(index)
            && (!(self.is_drained(it) || it.is_cramped)
                || self.alloc_of(name, it.version).is_some()
                || self.has_volumes(name, it.version))
    }

    /// Whether the component is all that its goal says, and nothing else. While it has canaries,
    /// the others need only have had their chance, since the old version may be what is broken.
    pub(super) fn is_settled(&self, name: &str) -> bool {
        let target = match self.goal(name) {
            Goal::Run(target) => target,
            Goal::Hold => return false,
            Goal::Remove => return self.replicas_of(name).all(|(_, it)| it.instances.is_empty()),
        };
        let Component { replicas, update, .. } = target.component;
        let is_starting = |it: &Instance| !it.was_ready && !it.is_overdue(self.now, update);
        let excused = self.excused(name);
        let has_had_its_chance = |index| {
            excused.contains(&index)
                || self
                    .replica_at(name, index)
                    .is_some_and(|it| it.failures > 0 || !it.instances.iter().any(is_starting))
        };
        let mut surplus = self.replicas_of(name).filter(|(index, _)| index >= replicas);
        self.is_proven(name, target)
            && (0..*replicas).all(has_had_its_chance)
            && surplus.all(|(_, it)| it.instances.is_empty())
    }

    /// Whether every replica that the target wants serves, or while it has canaries every canary.
    fn is_proven(&self, name: &str, target: Target) -> bool {
        let Component { replicas, update, .. } = target.component;
        let counted = target.held_at.map_or(*replicas, |_| update.canaries.min(*replicas));
        let excused = self.excused(name);
        (0..counted).filter(|index| target.held_at.is_some() || !excused.contains(index)).all(
            |index| {
                matches!(self.replica_at(name, index).map(|it| &it.instances[..]), Some([only])
                if self.is_fresh(name, index, target, only) && only.is_available(self.now, update))
            },
        )
    }

    /// Whether an instance beyond the wanted number serves on until an update has proved itself.
    /// It gives way if a new one finds no room.
    fn stands_in(&self, name: &str, instance: &Instance) -> bool {
        let Goal::Run(target) = self.goal(name) else { return false };
        let lacks_room =
            |it: &Instance| it.location.is_none() && self.now >= it.since + SURGE_TIMEOUT;
        instance.ready
            && !instance.is_leaving()
            && self.saved.revisions.current_version(name) != Some(instance.version)
            && !self.is_proven(name, target)
            && !self.replicas_of(name).any(|(_, it)| it.staying().any(lacks_room))
    }

    /// The dependencies that keep a component from following the current revision.
    pub(super) fn awaited_by<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a String> {
        let revisions = &self.saved.revisions;
        let component = self.definition().components.get(name);
        let waiting = component.filter(|_| !revisions.is_released(name));
        waiting.into_iter().flat_map(|it| &it.depends_on).filter(|it| {
            !revisions.is_released(it) || self.has_canaries(it) || !self.is_settled(it)
        })
    }

    pub(super) fn has_canaries(&self, name: &str) -> bool {
        matches!(self.goal(name), Goal::Run(Target { held_at: Some(_), .. }))
    }

    fn check_instances(&mut self) {
        let Saved { revisions, replicas, .. } = &mut self.saved;
        for (name, replicas) in replicas {
            for (index, replica) in replicas {
                for instance in &mut replica.instances {
                    let Some(component) = revisions.component(name, instance.version) else {
                        continue;
                    };
                    instance.mature(self.now, name, component);
                    for kind in [Kind::Readiness, Kind::Liveness] {
                        let Some(check) = component.template.check(kind) else { continue };
                        if let Some((location, port)) = instance.begin_check(self.now, kind, check)
                        {
                            let (container, host) = (location.container, location.host().into());
                            let (key, check) = (instance.key(name, *index), check.clone());
                            let probe = Probe { key, container, kind, check, host, port };
                            self.actions.push(Action::Check(probe));
                        }
                    }
                }
            }
        }
    }

    /// Releases the components whose dependencies are ready, and gives each replica its version.
    fn follow_revisions(&mut self) {
        while let Some(name) = self.next_to_release() {
            self.saved.revisions.release(name);
        }
        let names = self.definition().components.keys();
        let names: Vec<_> =
            names.filter(|it| matches!(self.goal(it), Goal::Run(_))).cloned().collect();
        let Saved { revisions, replicas, .. } = &mut self.saved;
        for name in &names {
            if let Goal::Run(target) = revisions.goal(name) {
                let replicas = replicas.entry(name.clone()).or_default();
                for index in 0..target.component.replicas {
                    replicas.entry(index).or_default().aim_at(target.version_of(index));
                }
            }
        }
    }

    fn next_to_release(&self) -> Option<String> {
        let mut names = self.definition().components.keys();
        let revisions = &self.saved.revisions;
        let is_free =
            |name: &str| self.awaited_by(name).next().is_none() && !self.awaits_hook(name);
        names.find(|it| !revisions.is_released(it) && is_free(it)).cloned()
    }

    fn plan(&self) -> Moves {
        let mut moves = Moves::default();
        for name in self.saved.replicas.keys() {
            let spare = match self.saved.revisions.goal(name) {
                Goal::Run(Target { component, .. }) => self.spare(name, component),
                Goal::Hold => self.spare(name, &self.definition().components[name]),
                Goal::Remove => u32::MAX,
            };
            moves.spare.insert(name.clone(), spare);
        }
        // Allocs go first, since moving one replaces the replicas in it anyway.
        let (allocs, others): (Vec<_>, Vec<_>) =
            self.saved.replicas.keys().partition(|name| is_alloc(name));
        for name in allocs.into_iter().chain(others) {
            let wanted = match self.goal(name) {
                Goal::Hold => continue,
                Goal::Remove if self.saved.stopping && self.is_needed(name) => continue,
                Goal::Remove => 0,
                Goal::Run(target) => {
                    self.replace(name, target, &mut moves);
                    target.component.replicas
                }
            };
            for (index, replica) in self.replicas_of(name).filter(|(index, _)| *index >= wanted) {
                for instance in replica.staying().filter(|_| !self.is_meant_for(name, index)) {
                    let key = instance.key(name, index);
                    let mut at_stake = self.tenants(&key).chain([(name.as_str(), instance)]);
                    if !at_stake.any(|(name, it)| self.stands_in(name, it)) {
                        self.withdraw(key.clone(), &mut moves);
                    }
                }
            }
        }
        moves
    }

    fn spare(&self, name: &str, Component { replicas, update, .. }: &Component) -> u32 {
        let wanted = self.replicas_of(name).filter(|(index, _)| index < replicas);
        let available =
            wanted.filter(|(_, it)| it.staying().any(|it| it.is_available(self.now, update)));
        let expected = replicas.saturating_sub(self.excused(name).len() as u32);
        update.max_unavailable.saturating_sub(expected.saturating_sub(available.count() as u32))
    }

    /// Whether something still runs that depends on the component, or is inside it.
    fn is_needed(&self, name: &str) -> bool {
        self.saved.replicas.iter().any(|(other, replicas)| {
            let depends = self.definition().components.get(other).map(|it| &it.depends_on);
            let mut instances = replicas.values().flat_map(|it| &it.instances);
            instances.any(|it| {
                depends.is_some_and(|it| it.iter().any(|it| it == name))
                    || self.alloc_of(other, it.version) == Some(name)
            })
        })
    }

    /// Whether some replica is to run in this alloc.
    fn is_meant_for(&self, alloc: &str, index: u32) -> bool {
        is_alloc(alloc)
            && self.saved.replicas.keys().any(|name| {
                matches!(self.goal(name), Goal::Run(target) if index < target.component.replicas
                    && self.alloc_of(name, target.version_of(index)) == Some(alloc))
            })
    }

    /// The instances in an alloc.
    fn tenants<'a>(&'a self, alloc: &'a Key) -> impl Iterator<Item = (&'a str, &'a Instance)> {
        let names = self.saved.replicas.keys().filter(|_| is_alloc(&alloc.component));
        names.flat_map(move |name| {
            let instances =
                self.replica_at(name, alloc.index).into_iter().flat_map(|it| &it.instances);
            instances
                .filter(|it| self.alloc_of(name, it.version) == Some(&alloc.component))
                .map(|it| (name.as_str(), it))
        })
    }

    fn replace(&self, name: &str, target: Target, moves: &mut Moves) {
        let Component { replicas, update, .. } = target.component;
        let wanted = || self.replicas_of(name).filter(|(index, _)| index < replicas);
        let surging = wanted().filter(|(_, it)| it.instances.len() > 1).count() as u32;
        let mut surge = update.max_surge.saturating_sub(surging);
        for (index, replica) in wanted() {
            let version = target.version_of(index);
            let staying = || {
                let instances = replica.staying();
                instances.filter(|it| !moves.withdraw.contains(&it.key(name, index)))
            };
            let fresh = staying().find(|it| self.is_fresh(name, index, target, it));
            let is_stale = |it: &&Instance| fresh.is_none_or(|fresh| !std::ptr::eq(*it, fresh));
            let stale: Vec<_> = staying().filter(is_stale).collect();

            let may_surge = surge > 0 && replica.instances.len() == 1;
            let starts = fresh.is_none()
                && (replica.instances.is_empty() || may_surge)
                && self.now >= replica.not_before
                && self.has_room_in_alloc(name, index, version, moves);
            if starts {
                surge -= u32::from(may_surge);
                let twin = replica.instances.iter().any(|it| it.version == version && !it.twin);
                moves.start.push(Key { component: name.into(), index, version, twin });
            }

            // Of two stale ones, left by a surge that was overtaken, one stands in for the other.
            let successor = fresh.or(stale.get(1).copied());
            let is_relieved = successor.is_some_and(|it| it.is_available(self.now, update));
            let must_make_way = match fresh {
                Some(it) => it.location.is_none() && self.now >= it.since + SURGE_TIMEOUT,
                None => update.max_surge == 0,
            };
            for instance in stale {
                let key = instance.key(name, index);
                if !instance.ready || is_relieved && successor.is_some_and(|it| !it.is(&key)) {
                    self.withdraw(key, moves);
                } else if must_make_way
                    && !is_relieved
                    && !self.is_stranded(name, instance)
                    && instance.is_available(self.now, update)
                    && moves.spare[name] > 0
                    && self.withdraw(key, moves)
                {
                    moves.spare.entry(name.into()).and_modify(|spare| *spare -= 1);
                }
            }
        }
    }

    /// False while the service's own alloc for this replica is not there to stay.
    fn has_room_in_alloc(&self, name: &str, index: u32, version: u32, moves: &Moves) -> bool {
        let is_own = |it: &&str| it.split('/').next() == Some(&self.definition().name);
        self.alloc_of(name, version).filter(is_own).is_none_or(|alloc| {
            let mut held = self.replica_at(alloc, index).into_iter().flat_map(Replica::staying);
            held.any(|it| it.ready && !moves.withdraw.contains(&it.key(alloc, index)))
        })
    }

    /// Has an instance leave, and with an alloc all that is in it. Does nothing, and returns false,
    /// if the component of one of those cannot spare it.
    fn withdraw(&self, key: Key, moves: &mut Moves) -> bool {
        let tenants: Vec<_> = self.tenants(&key).filter(|(_, it)| !it.is_leaving()).collect();
        let mut losers = BTreeSet::new();
        for (name, tenant) in tenants.iter().filter(|(_, it)| it.ready) {
            let component = self.definition().components.get(*name);
            if let Some(Component { update, .. }) = component.filter(|it| key.index < it.replicas) {
                if moves.spare[*name] == 0 || !tenant.is_available(self.now, update) {
                    return false;
                }
                losers.insert(*name);
            }
        }
        for name in losers {
            moves.spare.entry(name.into()).and_modify(|spare| *spare -= 1);
        }
        moves.withdraw.extend(tenants.iter().map(|(name, it)| it.key(name, key.index)));
        moves.withdraw.insert(key);
        true
    }

    fn carry_out(&mut self, moves: Moves) {
        for key in &moves.withdraw {
            if let Some(it) = self.instance(key) {
                it.withdraw();
            }
        }
        for key in moves.start {
            let mut instance = Instance::new(self.now, key.version, key.twin);
            instance.pin = self.pin(&key).cloned();
            if let Some(it) = self.replica(&key) {
                it.instances.push(instance);
            }
            self.actions.push(Action::Start(key));
        }
    }

    fn stop_departed(&mut self) {
        let mut due = Vec::new();
        for name in self.saved.replicas.keys() {
            for (index, replica) in self.replicas_of(name) {
                let is_due =
                    |it: &&Instance| matches!(it.departure, Departure::Due(at) if at <= self.now);
                due.extend(replica.instances.iter().filter(is_due).map(|it| it.key(name, index)));
            }
        }
        due.retain(|key| self.tenants(key).next().is_none());
        for key in due {
            if let Some(it) = self.instance(&key) {
                it.departure = Departure::Stopped;
            }
            self.actions.push(Action::Stop(key));
        }
    }

    /// Notes that an update has ended, and forgets what is no longer needed.
    fn tidy(&mut self) {
        let is_stable = self.state() == State::Stable;
        let Saved { revisions, replicas, last_failures, failed_at, stopping, homes, hooks, .. } =
            &mut self.saved;
        if is_stable {
            revisions.mark_stable();
        }
        replicas.retain(|name, replicas| {
            let component = revisions.definition().components.get(name).filter(|_| !*stopping);
            let wanted = match revisions.goal(name) {
                Goal::Run(target) if component.is_some() => target.component.replicas,
                Goal::Run(_) | Goal::Hold | Goal::Remove => 0,
            };
            replicas.retain(|index, it| *index < wanted || !it.instances.is_empty());
            !replicas.is_empty()
        });
        // A later version has mended what an earlier one failed of.
        let is_mended = |name: &String| {
            is_stable && failed_at.get(name).map(|it| it.1) < revisions.current_version(name)
        };
        last_failures.retain(|name, _| replicas.contains_key(name) && !is_mended(name));
        failed_at.retain(|name, _| last_failures.contains_key(name));
        homes.retain(|name, index| {
            let component = revisions.definition().components.get(name);
            component.is_some_and(|it| index < it.replicas)
                || replicas.get(name).is_some_and(|it| it.contains_key(&index))
        });
        let running =
            hooks.iter().filter_map(|(name, it)| Some((name.as_str(), it.version_in_use()?)));
        let mut in_use: BTreeSet<_> = running.collect();
        for (name, replicas) in &*replicas {
            let instances = replicas.values().flat_map(|it| &it.instances);
            in_use.extend(instances.map(|it| (name.as_str(), it.version)));
        }
        revisions.prune(in_use);
        self.prune_hooks();
    }

    fn deadline(&self) -> Option<Duration> {
        let mut times = vec![self.measures_at];
        for name in self.saved.replicas.keys() {
            let policy = match self.goal(name) {
                Goal::Run(target) => target.component.update.clone(),
                Goal::Hold | Goal::Remove => Default::default(),
            };
            for (_, replica) in self.replicas_of(name) {
                times.push(replica.not_before);
                for instance in &replica.instances {
                    times.extend(instance.deadlines(&policy));
                    times.extend(
                        instance.location.is_none().then(|| instance.since + SURGE_TIMEOUT),
                    );
                }
            }
        }
        times.into_iter().filter(|at| *at > self.now).min()
    }
}

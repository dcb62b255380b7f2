//! When a waiting request starts, if every task runs until its time limit and nothing new comes.
//!
//! It plays the ends of containers forward on a copy of the nodes, and gives the room to the requests
//! that wait, in about the order of their turns. It leaves out preemption and the limits of queues.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::time::Duration;

use ryarn_common::{Reason, Time, format_duration};
use ryarn_config::{Ordering, Policy};

use crate::amounts::{Amounts, GPU};
use crate::ledger::{Count, Devices, Group, Ledger};
use crate::placement::capacity;
use crate::table::{AppKey, NodeKey, RequestKey};

/// How many nodes and requests one forecast looks at.
const MOST_WORK: usize = 300_000;

/// Why there is no estimate.
enum Unknown {
    NoNodes,
    NoLimit,
    TooFar,
}

pub(crate) fn estimate(ledger: &Ledger, app: AppKey) -> Option<Reason> {
    let request = ledger.branches(app).find_map(|it| ledger.apps()[it].heads().next())?;
    let group = ledger.group_of(request);
    let start = match group.held {
        _ if group.id.is_for_offers() => return None,
        _ if !capacity::fits(ledger, &group.id.demand, |_, node| capacity::when_empty(node)) => {
            Err(Unknown::NoNodes)
        }
        0 => Forecast::new(ledger, request).run(),
        _ => ledger.expected_start(request).ok_or(Unknown::NoLimit),
    };
    let subject = match group.id.demand.count {
        _ if group.id.master => "its master",
        1 => "its next task",
        _ => "its gang",
    };
    Some(match start {
        Ok(start) => Reason::new(
            "start-estimate",
            format!(
                "by the time limits of the tasks ahead of it, {subject} starts in about {}, or \
                 sooner if they end early",
                roughly(start.since(ledger.now()))
            ),
        ),
        Err(unknown) => {
            let cause = match unknown {
                Unknown::NoLimit => "containers in its way have no time limit (`--time-limit`)",
                Unknown::NoNodes => "it needs a node that is not taking work",
                Unknown::TooFar => "too many tasks are ahead of it",
            };
            Reason::new("start-unknown", format!("when {subject} starts is not known: {cause}"))
        }
    })
}

/// To the second or, from three minutes on, to the minute.
pub(super) fn roughly(time: Duration) -> String {
    let unit = if time.as_secs() < 180 { 1 } else { 60 };
    let units = (time.as_secs_f64() / unit as f64).round().max(1.0) as u64;
    format_duration(Duration::from_secs(units.saturating_mul(unit)))
}

/// The copy of a node.
struct Site {
    taken: Amounts,
    devices: Devices,
}

/// Room that an application has on a node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Stay {
    node: NodeKey,
    app: AppKey,
    size: Amounts,
    slot: Option<u32>,
}

struct Waiter<'a> {
    group: &'a Group,
    /// How many more containers it wants.
    wanted: u64,
    /// What its queue, its user and its application hold.
    has: [Amounts; 3],
}

struct Forecast<'a> {
    ledger: &'a Ledger,
    own: &'a Group,
    now: Time,
    sites: BTreeMap<NodeKey, Site>,
    ends: BinaryHeap<Reverse<(Time, Stay)>>,
    line: Vec<Waiter<'a>>,
    work: usize,
}

impl<'a> Forecast<'a> {
    fn new(ledger: &'a Ledger, request: RequestKey) -> Self {
        let own = ledger.group_of(request);
        let partition = ledger.partition_of(own.app);
        let nodes =
            ledger.nodes().iter().filter(|(_, it)| it.is_open() && it.partition == partition);
        let (mut sites, mut ends) = (BTreeMap::new(), BinaryHeap::new());
        let mut starts = BTreeMap::new();
        for (key, node) in nodes {
            sites.insert(key, Site { taken: node.reserved + node.held, devices: node.devices() });
            for it in node.residents.iter().map(|it| &ledger.containers()[it.container]) {
                let grace_ends = it.noticed_at + it.terms.grace.unwrap_or_default();
                let end =
                    if it.leaving { Some(grace_ends.max(ledger.now())) } else { it.deadline() };
                let stay = Stay { node: key, app: it.app, size: it.reservation, slot: it.slot };
                ends.extend(end.map(|end| Reverse((end, stay))));
            }
            for it in node.holds.iter().map(|it| &ledger.holds()[it]) {
                let group = ledger.group_of(it.request);
                let start =
                    starts.entry(it.request).or_insert_with(|| ledger.expected_start(it.request));
                let stay = Stay { node: key, app: group.app, size: it.amounts, slot: it.slot };
                let end = start.zip(group.id.terms.time_limit).map(|(start, limit)| start + limit);
                ends.extend(end.map(|end| Reverse((end, stay))));
            }
        }
        let competes = |group: &&Group| {
            let is_allowed = |it| ledger.within_limits(it, 1, Count::All).is_ok();
            ledger.partition_of(group.app) == partition
                && group.wanted > group.held
                && !group.id.is_hidden()
                && !group.id.is_for_offers()
                && (std::ptr::eq(*group, own) || group.requests().next().is_some_and(is_allowed))
        };
        let line = ledger.groups().iter().map(|(_, group)| group).filter(competes).map(|group| {
            let app = &ledger.apps()[group.app];
            let sums = [&ledger.queues()[app.queue].usage, ledger.usage_of_user(app), &app.usage];
            Waiter { group, wanted: group.wanted - group.held, has: sums.map(|it| it.standing()) }
        });
        Self { ledger, own, now: ledger.now(), sites, ends, line: line.collect(), work: 0 }
    }

    fn run(mut self) -> Result<Time, Unknown> {
        let mut freed: Vec<_> = self.sites.keys().copied().collect();
        loop {
            while let Some(group) = self.serve_next(&freed)? {
                if std::ptr::eq(group, self.own) {
                    return Ok(self.now);
                }
            }
            let Reverse((end, _)) = *self.ends.peek().ok_or(Unknown::NoLimit)?;
            self.now = self.now.max(end);
            freed.clear();
            while let Some(&Reverse((end, stay))) = self.ends.peek()
                && end <= self.now
            {
                self.ends.pop();
                self.occupy(&stay, false);
                self.charge(&stay, false);
                freed.push(stay.node);
            }
        }
    }

    /// The least is served first.
    fn rank(&self, waiter: &Waiter) -> impl Ord + use<> {
        let (ledger, band) = (self.ledger, waiter.group.id.band);
        let app = &ledger.apps()[waiter.group.app];
        let [queue, user, own] = &waiter.has;
        let ordering = ledger.queues()[app.queue].config.ordering;
        let shares = f64::from(ledger.config().policy != Policy::Fifo);
        let evens = shares * f64::from(ordering != Ordering::Fifo);
        let weight = ledger.share(app.queue).weight.max(f64::EPSILON);
        let [queue, user, own] = [
            shares * ledger.load_in(app.queue, Ordering::Drf, queue) / weight,
            evens * (ledger.load_of_user(app, user) + ledger.handicap_of_user(app)),
            evens * ledger.load_in(app.queue, ordering, own),
        ]
        .map(f64::to_bits);
        let tier = Reverse(band.is_prod().then_some(band));
        (tier, queue, Reverse(band), user, Reverse(app.priority.number), own, app.id)
    }

    /// Starts the first in line that has room. A single container is tried only on `freed` nodes.
    fn serve_next(&mut self, freed: &[NodeKey]) -> Result<Option<&'a Group>, Unknown> {
        let mut line = std::mem::take(&mut self.line);
        line.sort_by_cached_key(|waiter| self.rank(waiter));
        self.work += line.len();
        self.line = line;
        for at in 0..self.line.len() {
            if self.work > MOST_WORK {
                return Err(Unknown::TooFar);
            }
            let group = self.line[at].group;
            let Some(stays) = self.place(group, freed) else { continue };
            self.line[at].wanted = self.line[at].wanted.saturating_sub(stays.len() as u64);
            self.line.retain(|waiter| waiter.wanted > 0);
            for stay in stays {
                self.charge(&stay, true);
                self.ends
                    .extend(group.id.terms.time_limit.map(|it| Reverse((self.now + it, stay))));
            }
            return Ok(Some(group));
        }
        Ok(None)
    }

    /// Takes the room for a group's demand, or changes nothing.
    fn place(&mut self, group: &Group, freed: &[NodeKey]) -> Option<Vec<Stay>> {
        let (ledger, demand) = (self.ledger, &group.id.demand);
        let (size, count) = (ledger.classes()[demand.class].amounts, demand.count as usize);
        let nodes = if count > 1 { self.sites.keys().copied().collect() } else { freed.to_vec() };
        let is_apart = demand.rules.as_ref().is_some_and(|it| it.apart().is_some());
        let mut stays = Vec::new();
        for node in nodes {
            self.work += 1;
            let most = if is_apart { count.min(stays.len() + 1) } else { count };
            while let Site { taken, devices } = &self.sites[&node]
                && stays.len() < most
                && size.fits_beside(taken, &ledger.nodes()[node].capacity)
                && size[GPU] <= devices.largest()
                && ledger.may_run_on(group, node)
            {
                let stay = Stay { node, app: group.app, size, slot: devices.slot_for(&size) };
                self.occupy(&stay, true);
                stays.push(stay);
                self.work += 1;
            }
            if stays.len() == count {
                return Some(stays);
            }
        }
        stays.iter().for_each(|stay| self.occupy(stay, false));
        None
    }

    fn occupy(&mut self, stay: &Stay, up: bool) {
        self.sites.entry(stay.node).and_modify(|site| {
            site.taken = if up { site.taken + stay.size } else { site.taken.less(&stay.size) };
            site.devices.note(&stay.size, stay.slot, up);
        });
    }

    /// Counts a container for the waiters of its queue, its user and its application, or stops.
    fn charge(&mut self, stay: &Stay, up: bool) {
        let owner = &self.ledger.apps()[stay.app];
        for waiter in &mut self.line {
            let app = &self.ledger.apps()[waiter.group.app];
            let same = [app.queue == owner.queue, app.member == owner.member, app.id == owner.id];
            for (has, _) in waiter.has.iter_mut().zip(same).take_while(|(_, same)| *same) {
                *has = if up { *has + stay.size } else { has.less(&stay.size) };
            }
        }
        self.work += self.line.len();
    }
}

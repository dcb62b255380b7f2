//! The ended containers of an application that has not been retired, and their pieces in the store.
//!
//! Invariant: the pieces are few, and each container is written only a few times, however long the
//! application runs and however often it is saved.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use ryarn_common::{ApplicationId, ContainerId, ContainerReport, ExitStatus};

use super::tasks::{TaskQuery, Tasks};
use crate::records::{Pieces, TaskPage, TaskVerdicts, Write};

/// The most containers in one piece.
const PIECE: u64 = 1024;
/// The verdicts can take megabytes, so they are stored only when this many pieces are to go.
const PIECES_PER_VERDICTS: usize = 32;
/// So many of the live containers are recent, and as many of the ended ones.
const RECENT: usize = 50;

/// Containers are numbered in the order of their ends, and a piece is named by its first.
#[derive(Default)]
pub(crate) struct EndedContainers {
    reports: VecDeque<ContainerReport>,
    /// The number of the first of `reports`. Those before it have been dropped.
    first: u64,
    pieces: VecDeque<Range<u64>>,
    /// The exits that were read from the store. Nodes tell of some of them again.
    restored: HashMap<ContainerId, ExitStatus>,
    /// What the dropped ones said of their tasks. It is stored before their pieces are deleted.
    dropped: TaskVerdicts,
    tasks: Tasks,
}

fn exit_status(report: &ContainerReport) -> Option<ExitStatus> {
    report.exit.as_ref().map(|it| it.status)
}

impl EndedContainers {
    /// Pieces overlap if a crash cut a merge short, and a damaged one leaves a gap.
    pub(crate) fn restore(pieces: Pieces, dropped: TaskVerdicts) -> Self {
        let (mut ended, mut next) = (Self { dropped, ..Self::default() }, 0u64);
        for (start, reports) in pieces {
            let (end, seen) = (start + reports.len() as u64, next.saturating_sub(start));
            ended.reports.extend(reports.into_iter().skip(seen as usize));
            next = next.max(end);
            ended.pieces.push_back(start..next);
        }
        ended.first = next - ended.reports.len() as u64;
        ended.restored =
            ended.reports.iter().filter_map(|it| Some((it.id, exit_status(it)?))).collect();
        ended.tasks = Tasks::from_verdicts(&ended.dropped);
        ended
            .reports
            .iter()
            .zip(ended.first..)
            .for_each(|(it, number)| ended.tasks.add(it, number));
        ended
    }

    /// A page of the tasks of these containers and of the `live` ones.
    pub(crate) fn page(&self, query: &TaskQuery, live: &[&ContainerReport]) -> TaskPage {
        let find = |number: u64| self.reports.get(number.checked_sub(self.first)? as usize);
        let masters = self
            .tasks
            .masters()
            .filter_map(find)
            .chain(live.iter().copied().filter(|it| it.master));
        let latest =
            self.reports.iter().rev().take(RECENT).chain(live.iter().copied().rev().take(RECENT));
        let mut recent: Vec<_> = masters.chain(latest.filter(|it| !it.master)).cloned().collect();
        recent.sort_by_key(|it| it.id);
        let containers = self.first + (self.reports.len() + live.len()) as u64;
        TaskPage { recent, containers, ..self.tasks.page(query, live, find) }
    }

    pub(crate) fn iter(
        &self,
    ) -> impl DoubleEndedIterator<Item = &ContainerReport> + ExactSizeIterator {
        self.reports.iter()
    }

    /// What the containers that are no longer listed said of their tasks.
    pub(crate) fn dropped(&self) -> &TaskVerdicts {
        &self.dropped
    }

    pub(super) fn has_unsaved(&self) -> bool {
        self.pieces.back().map_or(0, |it| it.end) < self.first + self.reports.len() as u64
    }

    /// Whether an earlier ResourceManager has recorded this very end.
    pub(super) fn knows(&self, report: &ContainerReport) -> bool {
        self.restored.get(&report.id).is_some_and(|it| Some(*it) == exit_status(report))
    }

    /// Keeps the last `limit`, and of the others their verdicts if the tasks are `numbered`.
    pub(super) fn push(&mut self, report: ContainerReport, limit: usize, numbered: bool) {
        if self.knows(&report) {
            return;
        }
        self.tasks.add(&report, self.first + self.reports.len() as u64);
        self.reports.push_back(report);
        while self.reports.len() > limit
            && let Some(oldest) = self.reports.pop_front()
        {
            self.tasks.drop_run(&oldest, self.first, numbered);
            if numbered {
                self.dropped.add(&oldest);
            }
            self.first += 1;
        }
    }

    /// The writes that bring the store up to date. A new piece takes in the last ones while they
    /// are no larger than it, so small saves do not make many pieces.
    pub(super) fn save(&mut self, id: ApplicationId) -> Vec<Write> {
        let (mut writes, last) = (Vec::new(), self.first + self.reports.len() as u64);
        let saved = self.pieces.back().map_or(0, |it| it.end);
        let expired = self.pieces.partition_point(|it| it.end <= self.first);
        let drops = self.dropped.is_empty() || saved < self.first || expired >= PIECES_PER_VERDICTS;
        if drops && !self.dropped.is_empty() {
            writes.push(Write::Verdicts(id, Some(self.dropped.clone())));
        }
        let mut start = saved.max(self.first);
        while start < last {
            let (end, mut merged) = (last.min(start + PIECE), Vec::new());
            while let Some(piece) = self.pieces.pop_back_if(|it| {
                it.start >= self.first
                    && it.end - it.start <= end - start
                    && end - it.start <= PIECE
            }) {
                merged.push(piece.start);
                start = piece.start;
            }
            let places = (start - self.first) as usize..(end - self.first) as usize;
            let reports = self.reports.range(places).cloned().collect();
            writes.push(Write::Ended(id, start, Some(reports)));
            merged.retain(|it| *it != start);
            writes.extend(merged.into_iter().map(|it| Write::Ended(id, it, None)));
            self.pieces.push_back(start..end);
            start = end;
        }
        while let Some(piece) = self.pieces.pop_front_if(|it| drops && it.end <= self.first) {
            writes.push(Write::Ended(id, piece.start, None));
        }
        writes
    }

    /// The writes that delete the pieces.
    pub(super) fn discard(&self, id: ApplicationId) -> Vec<Write> {
        let verdicts = (!self.dropped.is_empty()).then_some(Write::Verdicts(id, None));
        let pieces = self.pieces.iter().map(|it| Write::Ended(id, it.start, None));
        verdicts.into_iter().chain(pieces).collect()
    }

    /// The writes that put one record in the history in the pieces' place.
    pub(super) fn retire(self, id: ApplicationId) -> Vec<Write> {
        let deletions = self.discard(id);
        // A longer list would take a noticeable time to read.
        let first_page = (self.reports.len() as u64 > PIECE)
            .then(|| Write::FirstTasks(id, Some(Box::new(self.page(&TaskQuery::default(), &[])))));
        let verdicts = Some(self.dropped).filter(|it| !it.is_empty());
        let verdicts = verdicts.map(|it| Write::RetiredVerdicts(id, Some(it)));
        let containers = Write::Containers(id, Some(self.reports.into()));
        verdicts.into_iter().chain(first_page).chain([containers]).chain(deletions).collect()
    }
}

#[cfg(test)]
mod tests {
    use ryarn_common::{Exit, TaskTag};

    use super::*;

    fn numbers(ended: &EndedContainers) -> Vec<u32> {
        ended.iter().map(|it| it.pid.unwrap()).collect()
    }

    #[test]
    fn no_verdict_is_lost_with_the_containers_that_are_dropped_whatever_write_a_crash_follows() {
        for (seed, most_at_once) in [(1, 30), (2, 400)] {
            let (mut random, id) = (fastrand::Rng::with_seed(seed), ApplicationId::default());
            let (mut ended, mut pieces) = (EndedContainers::default(), Pieces::new());
            let (mut stored, mut truth) = (TaskVerdicts::default(), TaskVerdicts::default());
            let mut serials = 0..;
            for _ in 0..150 {
                let mut unsaved = Vec::new();
                for serial in serials.by_ref().take(random.usize(1..most_at_once)) {
                    let (mut report, mut task) = (ContainerReport::default(), TaskTag::default());
                    task.key.index = serial / 2 + random.u64(..3);
                    let status = ExitStatus([0, 0, 7, 1, -102][random.usize(..5)]);
                    (report.id.serial, report.task) = (serial, Some(task));
                    report.exit = Some(Exit::new(status, ""));
                    truth.add(&report);
                    unsaved.push(report);
                }
                loop {
                    unsaved.iter().for_each(|it| ended.push(it.clone(), 100, true));
                    let (writes, crashes) = (ended.save(id), random.u8(..10) == 0);
                    let durable =
                        if crashes { random.usize(..=writes.len()) } else { writes.len() };
                    for write in writes.into_iter().take(durable) {
                        match write {
                            Write::Ended(_, start, Some(piece)) => _ = pieces.insert(start, piece),
                            Write::Ended(_, start, None) => _ = pieces.remove(&start),
                            Write::Verdicts(_, Some(verdicts)) => stored = verdicts,
                            other => panic!("{other:?}"),
                        }
                    }
                    if !crashes {
                        break;
                    }
                    // The nodes tell again of what no checkpoint has covered.
                    ended = EndedContainers::restore(pieces.clone(), stored.clone());
                }
            }
            let bytes = crate::records::encode(&stored);
            let mut found: TaskVerdicts = crate::records::decode(&bytes).unwrap();
            assert!(!found.is_empty(), "seed {seed}");
            EndedContainers::restore(pieces, found.clone()).iter().for_each(|it| found.add(it));
            let failed = |all: &TaskVerdicts| all.clone().failures().map(|it| it.0);
            assert!(failed(&found).eq(failed(&truth)), "seed {seed}");
            assert!(found.successes().eq(truth.successes()), "seed {seed}");
        }
    }

    #[test]
    fn any_prefix_of_the_writes_holds_all_that_was_saved_before_and_the_cost_is_linear() {
        for (seed, most_at_once, limit) in [(1, 1, 5000), (2, 40, 1500), (3, 1500, 2000)] {
            let (mut random, id) = (fastrand::Rng::with_seed(seed), ApplicationId::default());
            let (mut ended, mut store) = (EndedContainers::default(), Pieces::new());
            let (mut count, mut written) = (0, 0);
            while count < 4000 {
                let saved = count;
                for _ in 0..random.u32(1..=most_at_once) {
                    let mut report = ContainerReport::default();
                    (report.pid, count) = (Some(count), count + 1);
                    ended.push(report, limit, false);
                }
                let writes = ended.save(id);
                let crashes = random.u32(..200) < most_at_once;
                let durable = if crashes { random.usize(..=writes.len()) } else { writes.len() };
                for write in writes.into_iter().take(durable) {
                    let Write::Ended(_, start, piece) = write else { panic!("{write:?}") };
                    written += piece.as_ref().map_or(0, Vec::len);
                    _ = piece.map_or(store.remove(&start), |it| store.insert(start, it));
                }
                if crashes {
                    ended = EndedContainers::restore(store.clone(), Default::default());
                    count = numbers(&ended).last().map_or(0, |it| it + 1);
                    assert!(count >= saved, "seed {seed}");
                    let kept = numbers(&ended);
                    assert!(kept.windows(2).all(|it| it[0] + 1 == it[1]), "seed {seed}");
                    assert!(kept.len() >= limit.min(count as usize), "seed {seed}");
                }
                assert!(store.len() <= 40, "seed {seed}: {} pieces", store.len());
            }
            assert!(written <= 12 * count as usize, "seed {seed}: {written} were written");
            let restored = EndedContainers::restore(store.clone(), Default::default());
            assert!(numbers(&restored).ends_with(&[count - 1]));
            assert_eq!(ended.discard(id).len(), store.len(), "seed {seed}");
        }
    }
}

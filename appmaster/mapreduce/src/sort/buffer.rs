//! The map's sort buffer.
//!
//! Records lie in an arena, and what is sorted is one 128-bit number for each, which holds its
//! partition, eight bytes of its key and its place. So the sort compares integers and never follows
//! a pointer; only records that tie are looked at again, eight bytes further on. A record that
//! repeats a recent one just raises that one's count.

use std::hash::{BuildHasher, Hasher};

use anyhow::{Result, ensure};

use super::allocator::large_buffer;
use crate::records::{Record, Records, prefix};

/// The count, the key's length and the value's, each a `u32`.
const HEADER_BYTES: usize = 12;
/// From this far into the keys, ties are settled by comparing all the rest at once.
const DEEPEST_PREFIX: usize = 64;
const MAX_RECORD_BYTES: usize = 2 << 30;
/// With the largest record, this keeps every place within 32 bits.
pub(super) const MAX_BUDGET_BYTES: usize = (2 << 30) - (1 << 20);

/// From the top: the partition (24 bits), eight bytes of the key, how many bytes the key has from
/// there on (8 bits, with 9 for more than 8), and the record's place in the arena (32 bits).
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Entry(u128);

impl Entry {
    fn new(partition: u32, key_rest: &[u8], place: usize) -> Self {
        let (bytes, length) = (u128::from(prefix(key_rest)), key_rest.len().min(9) as u128);
        Self(u128::from(partition) << 104 | bytes << 40 | length << 32 | place as u128)
    }

    fn partition(self) -> u32 {
        (self.0 >> 104) as u32
    }

    fn place(self) -> usize {
        self.0 as u32 as usize
    }

    /// Whether only more of their keys can order the two.
    fn is_undecided_with(self, other: Self) -> bool {
        self.0 >> 32 == other.0 >> 32 && (self.0 >> 32) as u8 == 9
    }
}

pub(super) struct SortBuffer {
    arena: Vec<u8>,
    entries: Vec<Entry>,
    budget: usize,
    recent: Recent,
}

impl SortBuffer {
    pub(super) fn new(budget: usize) -> Self {
        // Reserved, not touched: only what is used counts against the container.
        let (arena, entries) = (large_buffer(budget), large_buffer(budget / 28));
        Self { arena, entries, budget, recent: Recent::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether this record can be pushed. An empty buffer takes one of any size.
    #[inline]
    pub(super) fn has_room_for(&self, key: &[u8], value: &[u8]) -> bool {
        let used = self.arena.len() + (self.entries.len() + 1) * size_of::<Entry>();
        used + HEADER_BYTES + key.len() + value.len() <= self.budget || self.is_empty()
    }

    #[inline]
    pub(super) fn push(
        &mut self,
        key: &[u8],
        value: &[u8],
        partition: impl FnOnce() -> u32,
    ) -> Result<()> {
        let place = self.arena.len();
        if self.recent.count_repeat(&mut self.arena, key, value) {
            return Ok(());
        }
        ensure!(key.len() + value.len() <= MAX_RECORD_BYTES, "a record is larger than 2 GiB");
        let header = [1, key.len() as u32, value.len() as u32].map(u32::to_ne_bytes);
        self.arena.extend_from_slice(header.as_flattened());
        self.arena.extend_from_slice(key);
        self.arena.extend_from_slice(value);
        self.entries.push(Entry::new(partition(), key, place));
        Ok(())
    }

    /// Sorts, and yields each partition that has records. Equal keys keep their order.
    pub(super) fn sorted(&mut self) -> impl Iterator<Item = (u32, SortedPart<'_>)> {
        self.entries.sort_unstable();
        settle_ties(&self.arena, &mut self.entries, 8);
        let parts = self.entries.chunk_by(|a, b| a.partition() == b.partition());
        parts.map(|entries| {
            (entries[0].partition(), SortedPart { arena: &self.arena, entries, next: 0 })
        })
    }

    pub(super) fn clear(&mut self) {
        // The next filling may divide the budget differently, so pages beyond it go back.
        let touched = self.arena.len() + self.entries.len() * size_of::<Entry>();
        if touched > self.budget / 2 {
            *self = Self::new(self.budget);
        } else {
            self.arena.clear();
            self.entries.clear();
            self.recent.forget();
        }
    }
}

#[inline]
fn record_at(arena: &[u8], place: usize) -> Record<'_> {
    let (header, rest) = arena[place..].split_at(HEADER_BYTES);
    let word = |at: usize| u32::from_ne_bytes(header.as_chunks().0[at]);
    let (key, rest) = rest.split_at(word(1) as usize);
    Record { key, value: &rest[..word(2) as usize], count: word(0) }
}

/// Orders each stretch of entries whose keys agree in their first `depth` bytes and go on.
fn settle_ties(arena: &[u8], entries: &mut [Entry], depth: usize) {
    for tied in entries.chunk_by_mut(|a, b| a.is_undecided_with(*b)).filter(|it| it.len() > 1) {
        let rest = |entry: &Entry| &record_at(arena, entry.place()).key[depth..];
        if depth >= DEEPEST_PREFIX {
            tied.sort_unstable_by(|a, b| rest(a).cmp(rest(b)).then(a.cmp(b)));
            continue;
        }
        tied.iter_mut().for_each(|it| *it = Entry::new(it.partition(), rest(it), it.place()));
        tied.sort_unstable();
        settle_ties(arena, tied, depth + 8);
    }
}

/// One partition of a sorted buffer.
pub(super) struct SortedPart<'a> {
    arena: &'a [u8],
    entries: &'a [Entry],
    next: usize,
}

impl Records for SortedPart<'_> {
    #[inline]
    fn advance(&mut self) -> Result<bool> {
        const BATCH: usize = 16;
        // Sorted records lie all over the arena. Touching a batch in one loop lets the processor
        // wait for their cache lines together.
        if self.next.is_multiple_of(BATCH) {
            let ahead = self.entries.iter().skip(self.next).take(BATCH);
            let lines = ahead.flat_map(|it| [it.place(), it.place() + 64]);
            std::hint::black_box(
                lines.filter_map(|at| self.arena.get(at)).fold(0, |sum, it| sum ^ it),
            );
        }
        self.next += 1;
        Ok(self.next <= self.entries.len())
    }

    #[inline]
    fn current(&self) -> Record<'_> {
        record_at(self.arena, self.entries[self.next - 1].place())
    }
}

/// A small cache of where recent records are. It rests while too few records repeat to pay for it.
struct Recent {
    /// Two places for each hash, the newer first.
    sets: Vec<[u32; 2]>,
    misses: u32,
    hits: u64,
    resting: u32,
}

impl Recent {
    const SETS: usize = 1 << 16;
    const NOWHERE: u32 = u32::MAX;
    const MISSES_PER_VERDICT: u32 = 1 << 15;
    const RECORDS_PER_REST: u32 = 1 << 20;

    fn new() -> Self {
        Self { sets: vec![[Self::NOWHERE; 2]; Self::SETS], misses: 0, hits: 0, resting: 0 }
    }

    fn forget(&mut self) {
        self.sets.fill([Self::NOWHERE; 2]);
    }

    /// Counts the record if it is known. If not, notes that it will be at the arena's end.
    #[inline]
    fn count_repeat(&mut self, arena: &mut [u8], key: &[u8], value: &[u8]) -> bool {
        if self.resting > 0 {
            self.resting -= 1;
            return false;
        }
        let mut hasher = foldhash::fast::FixedState::default().build_hasher();
        hasher.write(key);
        hasher.write(value);
        let set = &mut self.sets[hasher.finish() as usize % Self::SETS];
        for place in set.map(|it| it as usize).into_iter().filter(|it| *it < arena.len()) {
            let known = record_at(arena, place);
            if known.key == key && known.value == value && known.count < u32::MAX {
                let count = known.count + 1;
                arena[place..place + 4].copy_from_slice(&count.to_ne_bytes());
                self.hits += 1;
                return true;
            }
        }
        *set = [arena.len() as u32, set[0]];
        self.misses += 1;
        if self.misses == Self::MISSES_PER_VERDICT {
            if self.hits < u64::from(self.misses / 4) {
                self.resting = Self::RECORDS_PER_REST;
            }
            (self.hits, self.misses) = (0, 0);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::records::testing::{awkward_key, drain};

    #[test]
    fn it_sorts_by_partition_and_key_and_keeps_the_order_of_equal_keys() {
        for seed in 0..20 {
            let (mut random, mut buffer) =
                (fastrand::Rng::with_seed(seed), SortBuffer::new(1 << 20));
            let mut expected = Vec::new();
            for serial in 0..2000u32 {
                let (partition, key) = (random.u32(..3) * 99, awkward_key(&mut random));
                buffer.push(&key, &serial.to_be_bytes(), || partition).unwrap();
                expected.push((partition, (key, serial.to_be_bytes().to_vec())));
            }
            expected.sort();
            let sorted = buffer.sorted().flat_map(|(partition, mut records)| {
                drain(&mut records).unwrap().into_iter().map(move |it| (partition, it))
            });
            assert!(sorted.eq(expected), "seed {seed}");
        }
    }

    #[test]
    fn repeats_take_no_room() {
        let mut buffer = SortBuffer::new(200);
        for (key, value) in [("a", "bc"), ("ab", "c")].repeat(1000) {
            assert!(buffer.has_room_for(key.as_bytes(), value.as_bytes()));
            buffer.push(key.as_bytes(), value.as_bytes(), || 0).unwrap();
        }
        let records = drain(&mut buffer.sorted().next().unwrap().1).unwrap();
        assert_eq!(
            (records.len(), &records[999].0[..], &records[1000].0[..]),
            (2000, &b"a"[..], &b"ab"[..])
        );
    }
}

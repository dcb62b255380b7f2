//! Decides how one output is written as rotating segments. A `SegmentWrite` does the writing.
//!
//! Invariant: while an output is held, no byte goes that has not been acknowledged; and every byte
//! that could not be written is counted. No file is open between two writes, and none is made
//! before the first, so a silent container costs nothing.

use std::ffi::CString;
use std::io;
use std::path::PathBuf;

use ryarn_common::protocol::LogStream;
use ryarn_common::{ContainerId, Size};

use super::segment_write::SegmentWrite;
use super::segments::{ACK_BYTES, Extent, OutputId, segment_name};
use crate::files::c_path;
use crate::layout::Layout;

/// So between three quarters of the cap and all of it is kept.
const SEGMENTS: u64 = 4;
const LEAST_SEGMENT_BYTES: u64 = 4 << 10;
/// However small the cap, a reader must get far enough to acknowledge something.
const LEAST_LEAD_BYTES: u64 = 4 * ACK_BYTES;

pub(crate) struct LogWriter {
    layout: Layout,
    output: OutputId,
    cap: u64,
    /// It counts only the writes that have ended.
    extent: Extent,
    /// The bytes that no write has taken yet, and how many the write under way has.
    pending: Vec<u8>,
    writing: Option<usize>,
    /// The segments that have left the extent, and that the next write removes.
    rotated: Vec<CString>,
    acknowledged: u64,
    /// How many bytes could not be written, and why the last could not.
    lost: Option<(u64, io::Error)>,
}

impl LogWriter {
    pub(crate) fn new(
        layout: Layout,
        container: ContainerId,
        stream: LogStream,
        cap: Size,
    ) -> Self {
        Self {
            layout,
            output: (container, stream),
            cap: cap.bytes(),
            extent: Extent::default(),
            pending: Vec::new(),
            writing: None,
            rotated: Vec::new(),
            acknowledged: 0,
            lost: None,
        }
    }

    pub(crate) fn extent(&self) -> &Extent {
        &self.extent
    }

    /// Takes in what another keeper has written of this output.
    pub(crate) fn follow(&mut self, extent: Extent) {
        self.extent = extent;
    }

    pub(crate) fn acknowledge(&mut self, offset: u64) {
        self.acknowledged = self.acknowledged.max(offset.min(self.extent.end));
    }

    /// Whether more output would pass the cap, unless something unacknowledged were dropped.
    pub(crate) fn is_far_ahead(&self) -> bool {
        let lead = self.cap.saturating_sub(self.segment_bytes()).max(LEAST_LEAD_BYTES);
        self.extent.end + self.unwritten() as u64 - self.acknowledged >= lead
    }

    /// Says what could not be written, if anything.
    pub(crate) fn loss(&self) -> Option<String> {
        self.lost.as_ref().map(|(bytes, error)| {
            format!(
                "{} of its {} was lost, as the node could not write to {}: {error}; make room there",
                Size::from_bytes(*bytes),
                self.output.1,
                self.layout.logs().display()
            )
        })
    }

    /// How many bytes it holds in memory.
    pub(crate) fn unwritten(&self) -> usize {
        self.pending.len() + self.writing.unwrap_or(0)
    }

    /// Whether the disk is as the extent says, with nothing more to come.
    pub(crate) fn is_flushed(&self) -> bool {
        self.writing.is_none() && self.pending.is_empty() && self.rotated.is_empty()
    }

    pub(crate) fn push(&mut self, bytes: &[u8]) {
        self.pending.extend_from_slice(bytes);
    }

    /// The next write, if one is needed and none is under way. It must be given to `end_write`.
    pub(crate) fn begin_write(&mut self) -> Option<SegmentWrite> {
        if self.writing.is_some() || self.is_flushed() {
            return None;
        }
        let (end, most) = (self.extent.end, self.segment_bytes());
        let open = self.extent.segments.last().filter(|it| it.end == end && end - it.start < most);
        let start = open.map_or(end, |it| it.start);
        let room = usize::try_from(start + most - end).unwrap_or(usize::MAX);
        let rest = self.pending.split_off(room.min(self.pending.len()));
        let bytes = std::mem::replace(&mut self.pending, rest);
        self.writing = Some(bytes.len());
        Some(SegmentWrite {
            rotated: std::mem::take(&mut self.rotated),
            path: self.path(start),
            length: end - start,
            bytes,
            outcome: Ok(Some(0)),
        })
    }

    pub(crate) fn end_write(&mut self, write: SegmentWrite, is_held: bool) {
        let SegmentWrite { length, mut bytes, outcome, .. } = write;
        let Extent { segments, end } = &mut self.extent;
        let taken = match outcome {
            Ok(Some(0)) => 0,
            Ok(Some(written)) => {
                match segments.last_mut() {
                    Some(last) if length > 0 => last.end += written as u64,
                    _ => segments.push(*end..*end + written as u64),
                }
                written
            }
            Ok(None) => {
                // Somebody has emptied or removed the segment, so the next write begins another.
                segments.pop_if(|_| length > 0);
                0
            }
            Err(error) => {
                let earlier = self.lost.as_ref().map_or(0, |(bytes, _)| *bytes);
                self.lost = Some((earlier + bytes.len() as u64, error));
                bytes.len()
            }
        };
        *end += taken as u64;
        if taken < bytes.len() {
            self.pending.splice(..0, bytes.drain(taken..));
        }
        self.writing = None;
        self.rotate(is_held);
    }

    fn segment_bytes(&self) -> u64 {
        (self.cap / SEGMENTS).max(LEAST_SEGMENT_BYTES)
    }

    fn folder(&self) -> PathBuf {
        self.layout.logs_of(self.output.0.application())
    }

    fn path(&self, start: u64) -> CString {
        c_path(self.folder().join(segment_name(self.output, start)))
    }

    fn rotate(&mut self, is_held: bool) {
        while let [oldest, .., newest] = &self.extent.segments[..]
            && newest.end - oldest.start > self.cap
            && (!is_held || oldest.end <= self.acknowledged)
        {
            self.rotated.push(self.path(oldest.start));
            self.extent.segments.remove(0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::collect::Outputs;

    impl LogWriter {
        pub(crate) fn append(&mut self, bytes: &[u8], is_held: bool) {
            self.push(bytes);
            while let Some(mut write) = self.begin_write() {
                write.perform();
                self.end_write(write, is_held);
            }
        }
    }

    fn writer(root: &tempfile::TempDir, cap: u64) -> LogWriter {
        let layout = Layout::create(root.path(), false).unwrap();
        LogWriter::new(layout, ContainerId::default(), LogStream::Stdout, Size::from_bytes(cap))
    }

    #[test]
    fn what_is_kept_is_the_true_tail_under_the_cap_and_nothing_unacknowledged_goes() {
        for seed in 0..20 {
            let (mut random, root) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
            let (cap, is_held) = (random.u64(16 << 10..64 << 10), random.bool());
            let (mut log, mut all) = (writer(&root, cap), Vec::new());
            for _ in 0..40 {
                let bytes = vec![random.u8(..); random.usize(1..10_000)];
                log.append(&bytes, is_held);
                all.extend(bytes);
                let first = log.extent.segments[0].start;
                if is_held {
                    assert!(first <= log.acknowledged, "seed {seed}");
                } else {
                    let kept = log.extent.end - first;
                    assert!(kept <= cap && (first == 0 || kept >= cap * 3 / 4), "seed {seed}");
                }
                log.acknowledge(random.u64(..=log.extent.end));
            }
            let listed = Outputs::list(&log.folder()).unwrap();
            assert_eq!(listed.extent(log.output), Some(&log.extent), "seed {seed}");
            for segment in &log.extent.segments {
                let bytes = fs::read(log.folder().join(segment_name(log.output, segment.start)));
                assert_eq!(bytes.unwrap(), all[segment.start as usize..segment.end as usize]);
            }
        }
    }

    #[test]
    fn nothing_is_appended_to_a_segment_that_was_emptied_or_removed() {
        let root = tempfile::tempdir().unwrap();
        let mut log = writer(&root, 1 << 20);
        let segment = |log: &LogWriter, start| log.folder().join(segment_name(log.output, start));
        log.append(b"one", false);
        fs::write(segment(&log, 0), "").unwrap();
        log.append(b"two", false);
        assert_eq!(fs::read(segment(&log, 3)).unwrap(), b"two");
        fs::remove_dir_all(log.layout.logs()).unwrap();
        log.append(b"three", false);
        assert_eq!(fs::read(segment(&log, 6)).unwrap(), b"three");
        assert_eq!((log.extent.segments.first(), log.loss()), (Some(&(6..11)), None));
    }

    #[test]
    fn what_cannot_be_written_leaves_a_gap_and_is_owned_up_to() {
        let root = tempfile::tempdir().unwrap();
        let mut log = writer(&root, 1 << 20);
        fs::write(log.folder(), "in the way").unwrap();
        log.append(b"lost", false);
        fs::remove_file(log.folder()).unwrap();
        log.append(b"kept", false);
        assert_eq!((log.extent.segments.first(), log.extent.end), (Some(&(4..8)), 8));
        assert!(log.loss().unwrap().starts_with("4 B of its stdout was lost"));
    }
}

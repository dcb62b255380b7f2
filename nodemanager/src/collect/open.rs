//! The logs of the applications that have not finished, until they move to the history.
//!
//! Invariant: the logs of one application's ended containers stay under `log_total_size`, oldest
//! first, except for what an attached reader has yet to acknowledge.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::time::Instant;

use ryarn_common::protocol::{ContainerStatus, LogCursor};
use ryarn_common::{ApplicationId, Size};

use super::ends::EndsWriter;
use super::holds::{Holds, READER_TIMEOUT};
use super::index::{LogIndex, Outputs};
use super::segments::segment_name;
use crate::files::make_private_dir;
use crate::layout::Layout;
use crate::release::Janitor;

pub(crate) struct OpenLogs {
    layout: Layout,
    janitor: Janitor,
    cap: Size,
    indexes: HashMap<ApplicationId, LogIndex>,
    attached_readers: HashMap<ApplicationId, usize>,
    holds: Holds,
    ends: EndsWriter,
}

impl OpenLogs {
    pub(crate) fn new(layout: Layout, janitor: Janitor, cap: Size) -> Self {
        let (indexes, attached_readers, holds, ends) = Default::default();
        Self { layout, janitor, cap, indexes, attached_readers, holds, ends }
    }

    /// Takes up what an earlier NodeManager left, whose reader may be about to come back. Of the
    /// containers whose exits the keeper still has, it may have noted some and not others.
    pub(crate) fn adopt(
        &mut self,
        application: ApplicationId,
        outputs: Outputs,
        exited: Vec<ContainerStatus>,
    ) {
        let noted: HashSet<_> = outputs.ends.iter().map(|it| it.container).collect();
        self.indexes.insert(application, LogIndex::new(outputs));
        self.expect_reader(application);
        exited
            .into_iter()
            .filter(|it| !noted.contains(&it.container))
            .for_each(|it| self.ended(it));
    }

    pub(crate) fn index(&mut self, application: ApplicationId) -> &LogIndex {
        self.indexes.entry(application).or_default()
    }

    pub(crate) fn expect_reader(&mut self, application: ApplicationId) {
        self.holds.expect(application, Instant::now());
    }

    /// Counts an attached reader in or out, and returns whether the application has one.
    pub(crate) fn count_reader(&mut self, application: ApplicationId, has_come: bool) -> bool {
        let count = self.attached_readers.remove(&application).unwrap_or(0);
        let count = if has_come { count + 1 } else { count.saturating_sub(1) };
        self.attached_readers.extend((count > 0).then_some((application, count)));
        if self.indexes.contains_key(&application) {
            self.holds.set_connected(application, count > 0, Instant::now());
        }
        count > 0
    }

    pub(crate) fn with_reader(&self) -> impl Iterator<Item = ApplicationId> {
        self.attached_readers.keys().copied().filter(|it| self.indexes.contains_key(it))
    }

    pub(crate) fn acknowledge(&self, LogCursor { container, stream, offset }: LogCursor) {
        let index = self.indexes.get(&container.application());
        index.inspect(|it| it.acknowledge((container, stream), offset));
    }

    pub(crate) fn ended(&mut self, ContainerStatus { container, task, exit, .. }: ContainerStatus) {
        let (Some(exit), application) = (exit, container.application()) else { return };
        let index = self.index(application).clone();
        // On a full disk a late reader gets the same from the ResourceManager.
        let _ = self.ends.append(&self.layout, &index.ended(container, task, exit.status));
        let is_held = self.holds.is_held(application, Instant::now());
        while let Some((output, extent)) = index.shed(self.cap.bytes(), is_held) {
            let path = |start| self.layout.logs_of(application).join(segment_name(output, start));
            // An empty segment at the end tells later readers how much is missing.
            self.janitor.touch(path(extent.end));
            let dropped = extent.segments.iter().filter(|it| !it.is_empty());
            dropped.for_each(|it| self.janitor.remove(path(it.start)));
        }
    }

    /// Call it each heartbeat.
    pub(crate) fn close_files(&mut self) {
        self.ends.close_files();
    }

    /// Ends the followers' streams, and moves the logs to the history if anything ran here.
    pub(crate) fn close(&mut self, application: ApplicationId, has_run: bool) {
        self.indexes.remove(&application).inspect(|it| it.close());
        if self.holds.is_held(application, Instant::now()) {
            // Its reader may have yet to connect, or to connect again.
            let pin = self.janitor.pin_logs(application);
            tokio::spawn(async move {
                tokio::time::sleep(READER_TIMEOUT).await;
                drop(pin);
            });
        }
        self.holds.remove(application);
        // Done here and now, so that a reader never finds a closed application out of place. An
        // empty folder tells a silent application from one whose logs have gone.
        let (open, history) =
            (self.layout.logs_of(application), self.layout.history_of(application));
        let retire = || fs::rename(&open, &history);
        let anew = |_| make_private_dir(&history).map(|()| _ = retire());
        if has_run && retire().or_else(anew).is_ok() {
            self.janitor.retire(application);
        }
    }
}

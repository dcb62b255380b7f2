//! How each numbered task of a job has gone, in a few bits for each.

use std::collections::BTreeMap;
use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use roaring::{RoaringBitmap, RoaringTreemap};
use ryarn_common::{ContainerReport, ExitStatus};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::task_page::TaskState;

/// It is stored in Roaring's portable format, in base64.
#[derive(Clone, Debug, Default, PartialEq)]
struct Indexes(RoaringBitmap);

impl Serialize for Indexes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut compact, mut bytes) = (self.0.clone(), Vec::new());
        compact.optimize();
        compact.serialize_into(&mut bytes).map_err(ser::Error::custom)?;
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }
}

impl<'de> Deserialize<'de> for Indexes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        let bytes = bytes.map_err(de::Error::custom)?;
        RoaringBitmap::deserialize_from(&*bytes).map(Self).map_err(de::Error::custom)
    }
}

/// By exit status. A success stands, because after a restart nodes tell of exits in any order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TaskVerdicts(BTreeMap<i32, Indexes>);

/// The task that a container ran, and its status, if that says how the task has gone.
pub(crate) fn verdict_of(container: &ContainerReport) -> Option<(u32, ExitStatus)> {
    let (key, status) = (&container.task.as_ref()?.key, container.exit.as_ref()?.status);
    let was_stopped = TaskState::after(status) == TaskState::Stopped;
    let index = key.index.try_into().ok().filter(|_| key.group.is_empty() && !was_stopped)?;
    Some((index, status))
}

impl TaskVerdicts {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn add(&mut self, container: &ContainerReport) {
        let Some((index, status)) = verdict_of(container) else { return };
        if self.0.get(&ExitStatus::SUCCESS.0).is_some_and(|it| it.0.contains(index)) {
            return;
        }
        self.0.values_mut().for_each(|it| _ = it.0.remove(index));
        self.0.entry(status.0).or_default().0.insert(index);
    }

    pub(crate) fn by_status(&self) -> impl Iterator<Item = (ExitStatus, RoaringTreemap)> {
        let widen = |it: &Indexes| RoaringTreemap::from_bitmaps([(0, it.0.clone())]);
        self.0
            .iter()
            .filter(|it| !it.1.0.is_empty())
            .map(move |(status, it)| (ExitStatus(*status), widen(it)))
    }

    pub(crate) fn successes(mut self) -> impl Iterator<Item = Range<u64>> {
        let mut indexes = self.0.remove(&ExitStatus::SUCCESS.0).unwrap_or_default().0.into_iter();
        std::iter::from_fn(move || indexes.next_range())
            .map(|it| u64::from(*it.start())..u64::from(*it.end()) + 1)
    }

    /// In the order of indexes.
    pub(crate) fn failures(mut self) -> impl Iterator<Item = (u32, ExitStatus)> {
        self.0.remove(&ExitStatus::SUCCESS.0);
        let all = self.0.values().fold(RoaringBitmap::new(), |all, it| all | &it.0);
        all.into_iter().filter_map(move |index| {
            let (status, _) = self.0.iter().find(|(_, it)| it.0.contains(index))?;
            Some((index, ExitStatus(*status)))
        })
    }
}

//! Measures and removes the outputs of applications that are still running.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use ryarn_common::{ApplicationId, ContainerId};

use crate::files::names_in;
use crate::layout::Layout;
use crate::tree::Total;

/// The segments of one or more containers' outputs.
#[derive(Clone, Default)]
pub(super) struct Outputs {
    pub(super) files: Vec<PathBuf>,
    pub(super) total: Total,
}

impl Outputs {
    pub(super) fn add(&mut self, other: Self) {
        self.files.extend(other.files);
        self.total += other.total;
    }
}

pub(super) fn by_container(layout: &Layout) -> HashMap<ContainerId, Outputs> {
    let mut all = HashMap::<_, Outputs>::new();
    let folders = names_in::<ApplicationId>(&layout.logs()).into_iter();
    for entry in folders.flat_map(|it| fs::read_dir(layout.logs_of(it))).flatten().flatten() {
        let name = entry.file_name();
        let container = name.to_str().and_then(|it| it.split_once('.')?.0.parse().ok());
        if let Some((container, metadata)) = container.zip(entry.metadata().ok()) {
            let outputs = Outputs { files: vec![entry.path()], total: Total::of_file(&metadata) };
            all.entry(container).or_default().add(outputs);
        }
    }
    all
}

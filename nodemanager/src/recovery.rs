//! Rebuilds the node's state from the keeper's records and the folders on disk.

use std::collections::HashMap;

use ryarn_common::ApplicationId;
use ryarn_config::RmConfig;

use crate::collect::Outputs;
use crate::core::Core;
use crate::cores::CoreBook;
use crate::event_loop::{EventLoop, Parts};
use crate::files::names_in;
use crate::gpus::Gpu;
use crate::keeper::protocol::Record;
use crate::layout::Folder;
use crate::run::Link;

/// It blocks.
pub(crate) fn recover(
    mut parts: Parts,
    keeper: Link,
    mut records: Vec<Record>,
    gpus: Vec<Gpu>,
    cores: CoreBook,
    has_old_keeper: bool,
) -> std::io::Result<EventLoop> {
    let layout = parts.layout.clone();
    let last_folder = names_in::<u64>(&layout.run()).into_iter().max().unwrap_or(0);
    let defaults = RmConfig::default();
    let mut core = Core::new(gpus, Folder(last_folder + 1), defaults.grace);
    (core.cores, core.has_old_keeper) = (cores, has_old_keeper);

    let mut outputs = HashMap::<ApplicationId, Outputs>::new();
    let mut exited = HashMap::<ApplicationId, Vec<_>>::new();
    for application in names_in(&layout.logs()) {
        outputs
            .insert(application, Outputs::list(&layout.logs_of(application)).unwrap_or_default());
        core.adopt_application(application, false);
    }
    for application in names_in(&layout.kept()) {
        core.adopt_application(application, true);
        parts.disk.keeps_files(application);
    }
    let undelivered = parts.deliveries.resume(&mut records, &outputs);
    parts.preparers.recover(&records);
    for record in records {
        let (id, has_ended) = (record.sandbox.container(), record.exit.is_some());
        let is_delivering = undelivered.contains(&id);
        outputs.entry(id.application()).or_default().correct(
            id,
            record.extents.clone(),
            has_ended || is_delivering,
        );
        if !has_ended && !is_delivering {
            parts.disk.started(&record.sandbox, record.pid);
        }
        core.adopt(record);
        if is_delivering {
            core.delivering(id);
        }
        exited.entry(id.application()).or_default().extend(core.status(id).filter(|_| has_ended));
    }
    for (id, outputs) in outputs {
        parts.logs.adopt(id, outputs, exited.remove(&id).unwrap_or_default());
    }
    parts.cache.trim();
    parts.disk.start_guards()?;
    let mut event_loop = EventLoop::new(parts, core, keeper, defaults.heartbeat);
    event_loop.take_out_failed_gpus();
    Ok(event_loop)
}

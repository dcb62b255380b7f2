//! Measuring the load, storing it, and answering with its past.

use std::collections::BTreeMap;
use std::sync::Mutex;

use ryarn_common::{QueueReport, Reservation, Resources, Time};
use ryarn_process::sync::lock;

use super::{Api, Load, Refusal};
use crate::charts::{CLUSTER, Charts, Level, Levels, Span};
use crate::engine::Handle;

/// A crash loses so many measurements at most, or the second number while the load stays the same.
const SAVE_EVERY: (u32, u32) = (5, 30);

#[derive(Default)]
pub(super) struct Recorder(Mutex<Recording>);

/// The charts as of one epoch. Another ResourceManager may have added to the stored ones since.
#[derive(Default)]
struct Recording {
    epoch: Option<u32>,
    charts: Charts,
    last_saved: BTreeMap<String, Levels>,
    unsaved: u32,
}

fn gpus(it: &Resources) -> f32 {
    it.milli_gpus() as f32 / 1000.0
}

/// `amounts` are the capacity, the limits, the reservations and the use.
fn levels(amounts: [Reservation; 4], gpu_capacity: f32, queue: &QueueReport) -> Levels {
    let level = |read: fn(Reservation) -> f32| {
        let [capacity, limits, reserved, used] = amounts.map(read);
        Level { capacity, limits, reserved, used, wanted: read((&queue.pending).into()) }
    };
    let (held, wanted) = (gpus(&queue.allocated), gpus(&queue.pending));
    Levels {
        memory: level(|it| it.memory.mib() as f32),
        cpu: level(|it| it.vcores.as_f64() as f32),
        gpu: Level { capacity: gpu_capacity, limits: held, reserved: held, used: 0.0, wanted },
    }
}

fn levels_of(queue: &QueueReport, load: &Load) -> Levels {
    if queue.path == CLUSTER {
        let amounts = [load.capacity, load.limits, load.reservations, load.used];
        return levels(amounts, gpus(&queue.maximum), queue);
    }
    let used = (&Resources::new(queue.usage.memory, queue.usage.vcores)).into();
    levels(
        [Reservation::default(), (&queue.allocated).into(), (&queue.reserved).into(), used],
        0.0,
        queue,
    )
}

impl Recorder {
    async fn open(&self, engine: &Handle, epoch: u32) -> Result<(), Refusal> {
        if lock(&self.0).epoch != Some(epoch) {
            let charts = Charts::restore(engine.with_store(|it| it.get(&Charts::keys())).await?);
            let mut recording = lock(&self.0);
            if recording.epoch < Some(epoch) {
                *recording = Recording { epoch: Some(epoch), charts, ..Recording::default() };
            }
        }
        Ok(())
    }

    /// Measures the load once. `engine` must be that of one term.
    pub(super) async fn record(&self, engine: &Handle) -> Result<(), Refusal> {
        let ((epoch, measured), fault) =
            engine.ask(|core| (core.load_to_chart(), core.store_fault())).await?;
        let Some((load, queues)) = measured else { return Ok(()) };
        self.open(engine, epoch).await?;
        let levels = queues.iter().map(|it| (it.path.clone(), levels_of(it, &load))).collect();
        let records = {
            let Recording { charts, last_saved, unsaved, .. } = &mut *lock(&self.0);
            charts.add(load.time, &levels);
            *unsaved += 1;
            let due = if levels == *last_saved { SAVE_EVERY.1 } else { SAVE_EVERY.0 };
            // Writes would only pile up behind those that fail.
            if *unsaved < due || fault.is_some() {
                return Ok(());
            }
            (*last_saved, *unsaved) = (levels, 0);
            charts.take_unsaved()
        };
        let save = |store: &mut crate::store::Records| {
            records.into_iter().for_each(|(key, value)| store.put((key, Some(value))));
            Ok(())
        };
        engine.with_store(save).await
    }

    async fn series(
        &self,
        engine: &Handle,
        span: Span,
        path: &str,
    ) -> Result<Vec<(Time, Levels)>, Refusal> {
        let (epoch, now) = engine.ask(|core| core.epoch_and_time()).await?;
        self.open(engine, epoch).await?;
        Ok(lock(&self.0).charts.series(span, path, now))
    }
}

impl Api {
    /// The load on the nodes that take work, now.
    pub async fn load(&self) -> Result<Load, Refusal> {
        self.engine.ask(|core| core.load()).await
    }

    /// The past of a queue's load, where that of `root` is the cluster's. Each time begins a period.
    pub async fn chart(&self, span: Span, path: &str) -> Result<Vec<(Time, Levels)>, Refusal> {
        self.shared.recorder.series(&self.engine.of_this_term(), span, path).await
    }
}

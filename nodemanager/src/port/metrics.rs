//! A node's figures, in Prometheus's format and in Hadoop's.

use ryarn_common::{Reservation, Vcores};
use ryarn_server::jmx::Beans;
use ryarn_server::metrics::{Scrape, Timings};
use serde_json::json;

use crate::figures::Figures;

pub(super) fn scrape(it: &Figures, calls: &Timings) -> String {
    let (mut scrape, capacity) = (Scrape::default(), Reservation::from(&it.capacity));
    let amounts = [
        ("capacity", capacity),
        ("limit", it.limits),
        ("reservation", it.reservations),
        ("used", it.used),
    ];
    let memory = amounts.map(|(kind, it)| ([kind], it.memory.bytes() as f64));
    scrape.gauge(
        "node_memory_bytes",
        "The node's size, and its containers' memory.",
        ["kind"],
        memory,
    );
    let vcores = amounts.map(|(kind, it)| ([kind], it.vcores.as_f64()));
    scrape.gauge("node_vcores", "The node's size, and its containers' CPU.", ["kind"], vcores);
    scrape.single("node_containers", "Containers that have not ended.", it.containers);
    scrape.counter("node_starts", "Containers that were started.", [], [([], it.counts.started)]);
    let ends = [
        (["evicted"], it.counts.evicted),
        (["over-memory"], it.counts.over_memory),
        (["failed"], it.counts.failed),
    ];
    scrape.counter("node_bad_exits", "Containers that did not end well.", ["cause"], ends);
    scrape.single(
        "node_healthy",
        "Whether its keeper, its disk and its health scripts are well.",
        it.problems.is_empty(),
    );
    scrape.single("node_dropped_disks", "Disks that are full or have failed.", it.dropped_disks);
    scrape.single("node_connected", "Whether it has a ResourceManager.", it.is_connected);
    scrape.gauge("node_isolation", "Always 1.", ["isolation"], [([it.isolation.name()], 1.)]);
    scrape.timings(calls);
    scrape.into_text()
}

/// What ryarn does not count is left out.
pub(super) fn beans(it: &Figures) -> Beans {
    let host = nix::unistd::gethostname().unwrap_or_default();
    let mut beans = Beans::new("NodeManager", &host.to_string_lossy());
    let cores = |vcores: Vcores| vcores.millis().div_ceil(1000);
    let free = it.capacity.memory.mib().saturating_sub(it.reservations.memory.mib());
    beans.add(
        "NodeManagerMetrics",
        json!({
            "ContainersLaunched": it.counts.started,
            "ContainersFailed": it.counts.failed + it.counts.over_memory,
            "ContainersRunning": it.containers,
            "BadLocalDirs": it.dropped_disks,
            "AllocatedContainers": it.containers,
            // Hadoop rounds what is taken up, and what is free down.
            "AllocatedGB": it.limits.memory.mib().div_ceil(1024),
            "AvailableGB": free / 1024,
            "ContainerUsedMemGB": it.used.memory.mib() / 1024,
            "AllocatedVCores": cores(it.limits.vcores),
            "AvailableVCores": cores(it.capacity.vcores).saturating_sub(cores(it.reservations.vcores)),
        }),
    );
    beans
}

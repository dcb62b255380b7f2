//! ryarn's reports in Hadoop's terms, for IPC, REST and the `yarn` command alike.

use std::collections::BTreeMap;

use chrono::{DateTime, Local, TimeZone};
use ryarn_common::{
    AppReport, AppState, AttemptId, AttemptReport, ContainerReport, ContainerState, NodeReport,
    NodeState, PartitionReport, QueueReport, Resources, Time, Vcores, format_labels, gib,
};

/// The release whose dialect this is. Clients choose their features by it.
pub(crate) const HADOOP_VERSION: &str = "3.4.2";
pub(crate) const OWN_VERSION: &str = concat!("ryarn ", env!("CARGO_PKG_VERSION"));
/// In Hadoop's order, which its messages show. ryarn's applications begin at `ACCEPTED`.
pub(crate) const APP_STATES: [&str; 8] =
    ["NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING", "FINISHED", "FAILED", "KILLED"];
pub(crate) const NODE_STATES: [&str; 8] = [
    "NEW",
    "RUNNING",
    "UNHEALTHY",
    "DECOMMISSIONED",
    "LOST",
    "REBOOTED",
    "DECOMMISSIONING",
    "SHUTDOWN",
];
/// Hadoop's only kind of timeout.
pub(crate) const LIFETIME: &str = "LIFETIME";
/// Java's `yyyy-MM-dd'T'HH:mm:ss.SSSZ`.
const EXPIRY_FORMAT: &str = "%Y-%m-%dT%H:%M:%S%.3f%z";
pub(crate) const EXPIRY_EXAMPLE: &str = "a time such as 2030-01-31T12:00:00.000+0000";
/// Hadoop's name for the partition of the nodes that are in no other.
pub(crate) const DEFAULT_PARTITION: &str = "<DEFAULT_PARTITION>";

/// The items of a list with commas.
pub(crate) fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|it| !it.is_empty())
}

/// Those of `known` that are named, in any letter case; or else the name that is not known.
pub(crate) fn states_named<'a>(
    known: [&'static str; 8],
    names: impl IntoIterator<Item = &'a str>,
) -> Result<Vec<&'static str>, &'a str> {
    let names: Vec<_> = names.into_iter().collect();
    match names.iter().find(|name| !known.iter().any(|it| it.eq_ignore_ascii_case(name))) {
        Some(unknown) => Err(unknown),
        None => Ok(known
            .into_iter()
            .filter(|it| names.iter().any(|name| it.eq_ignore_ascii_case(name)))
            .collect()),
    }
}

/// Hadoop counts whole cores, so a part of one counts as one.
pub(crate) fn cores(vcores: Vcores) -> u64 {
    vcores.millis().div_ceil(1000)
}

/// Hadoop's word for "not yet" is 0.
pub(crate) fn millis(time: Option<Time>) -> u64 {
    time.map_or(0, Time::millis)
}

pub(crate) fn local_time(time: Time) -> DateTime<Local> {
    let millis = i64::try_from(time.millis()).unwrap_or(i64::MAX);
    Local.timestamp_millis_opt(millis).single().unwrap_or_default()
}

/// When an application's time is up, and the seconds until then.
pub(crate) fn expiry(app: &AppReport) -> (String, i64) {
    let Some(deadline) = app.deadline else { return ("UNLIMITED".into(), -1) };
    let left = if app.state.is_final() { 0 } else { deadline.since(Time::wall()).as_secs() };
    (local_time(deadline).format(EXPIRY_FORMAT).to_string(), left as i64)
}

pub(crate) fn parse_expiry(text: &str) -> Option<Time> {
    let millis = DateTime::parse_from_str(text.trim(), EXPIRY_FORMAT).ok()?.timestamp_millis();
    Some(Time::from_millis(millis.try_into().unwrap_or(0)))
}

/// Hadoop counts a master that ends its application as done, however that went.
pub(crate) fn progress(app: &AppReport) -> f32 {
    if app.state == AppState::Finished { 1.0 } else { app.progress }
}

/// Hadoop counts from a master's start, whether or not it has registered.
pub(crate) fn launched_at(app: &AppReport) -> Option<Time> {
    let placed = app.attempts.last().filter(|it| it.container.is_some());
    app.launched_at.or(placed.map(|it| it.started_at))
}

/// Its name and number. A copy that works is made as soon as the containers have gone.
pub(crate) fn log_status(app: &AppReport) -> (&'static str, i32) {
    match (app.state.is_final(), app.running_containers) {
        _ if !app.has_log_store => ("DISABLED", 1),
        (false, _) => ("NOT_START", 2),
        (true, _) if app.may_lack_stored_logs => ("RUNNING_WITH_FAILURE", 7),
        (true, 0) => ("SUCCEEDED", 4),
        (true, _) => ("RUNNING", 3),
    }
}

pub(crate) fn attempt_state(attempt: &AttemptReport) -> &'static str {
    match (attempt.state, attempt.container) {
        (AppState::Accepted, None) => "SCHEDULED",
        (AppState::Accepted, Some(_)) => "LAUNCHED",
        (state, _) => state.name(),
    }
}

pub(crate) fn or_not_available(text: &str) -> &str {
    if text.is_empty() { "N/A" } else { text }
}

pub(crate) fn rpc_port(attempt: &AttemptReport) -> i32 {
    attempt.endpoint.port.map_or(-1, |it| it as i32)
}

/// What still runs belongs to the latest attempt, whichever one started it.
pub(crate) fn live_containers(
    app: &AppReport,
    attempt: AttemptId,
    mut all: Vec<ContainerReport>,
) -> Vec<ContainerReport> {
    all.retain(|it| attempt.number == app.attempt && it.state != ContainerState::Complete);
    all
}

pub(crate) fn container_state(container: &ContainerReport) -> &'static str {
    if container.state == ContainerState::Complete { "COMPLETE" } else { "RUNNING" }
}

/// As a label expression names them: `ssd`, `zone=a`.
pub(crate) fn node_labels(node: &NodeReport) -> Vec<String> {
    items(&format_labels(&node.labels)).map(String::from).collect()
}

/// Each label, and whether it keeps other work off its nodes, as only a partition can.
pub(crate) fn cluster_labels<'a>(
    nodes: impl IntoIterator<Item = &'a NodeReport>,
    partitions: &[PartitionReport],
) -> BTreeMap<String, bool> {
    let plain = nodes.into_iter().flat_map(node_labels).map(|it| (it, false));
    plain.chain(partitions.iter().map(|it| (it.name.clone(), it.exclusive))).collect()
}

/// Only a node that takes no work has something to report.
pub(crate) fn health_report(node: &NodeReport) -> &str {
    node.notes.first().filter(|_| node.state == NodeState::Unhealthy).map_or("", String::as_str)
}

/// One that is awaited after a restart counts, since it is likely to come.
pub(crate) fn is_serving(node: &NodeReport) -> bool {
    matches!(node.state, NodeState::Running | NodeState::New)
}

/// The most that any node has of each resource.
pub(crate) fn largest_container(nodes: &[NodeReport]) -> Resources {
    let sizes = nodes.iter().filter(|it| is_serving(it)).map(|it| it.capacity.clone());
    let largest = sizes.reduce(|mut largest, mut beyond| {
        beyond -= &largest;
        largest += &beyond;
        largest
    });
    // Clients refuse to submit what is larger, though the nodes may be yet to come.
    largest.unwrap_or(Resources::new(gib(8), Vcores::cores(4)))
}

pub(crate) fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { 100.0 * part / whole } else { 0.0 }
}

/// A queue among the others. Hadoop states its shares as percentages of its parent's.
#[derive(Clone, Copy)]
pub(crate) struct Queue<'a> {
    all: &'a [QueueReport],
    pub(crate) report: &'a QueueReport,
}

impl<'a> Queue<'a> {
    /// By its full path, or by its last name if no other queue has that.
    pub(crate) fn named(all: &'a [QueueReport], name: &str) -> Option<Self> {
        let queues = || all.iter().map(|report| Self { all, report });
        let mut alike = queues().filter(|it| it.name() == name);
        let only = alike.next().filter(|_| alike.next().is_none());
        queues().find(|it| it.report.path == name).or(only)
    }

    pub(crate) fn name(self) -> &'a str {
        self.report.path.rsplit('.').next().unwrap_or_default()
    }

    pub(crate) fn children(self) -> impl Iterator<Item = Self> {
        let is_child = move |it: &&QueueReport| {
            it.path.rsplit_once('.').is_some_and(|(parent, _)| parent == self.report.path)
        };
        self.all.iter().filter(is_child).map(move |report| Self { report, ..self })
    }

    /// It and all that is beneath it, each before its children.
    pub(crate) fn subtree(self) -> Vec<Self> {
        [self].into_iter().chain(self.children().flat_map(Self::subtree)).collect()
    }

    fn parent(self) -> &'a QueueReport {
        let path = self.report.path.rsplit_once('.').map(|(parent, _)| parent);
        self.all.iter().find(|it| Some(it.path.as_str()) == path).unwrap_or(self.report)
    }

    pub(crate) fn capacity(self) -> f64 {
        percent(self.report.guaranteed_percent, self.parent().guaranteed_percent)
    }

    pub(crate) fn maximum_capacity(self) -> f64 {
        percent(self.report.maximum_percent, self.parent().maximum_percent)
    }

    /// Of its own guarantee, so it may pass 100.
    pub(crate) fn used_capacity(self) -> f64 {
        percent(self.report.used_percent, self.report.guaranteed_percent)
    }

    pub(crate) fn max_parallel_apps(self) -> u32 {
        self.report.max_running_applications.unwrap_or(u32::MAX).min(i32::MAX as u32)
    }
}

//! The cluster as a whole, its nodes and their labels.

use std::collections::BTreeMap;

use axum::extract::{Path, State};
use axum::{Extension, Json};
use ryarn_common::protocol::NodeChange;
use ryarn_common::{NodeReport, Resources, Vcores, mib};
use ryarn_resourcemanager::api::{Api, Caller, Refusal};
use serde_json::{Value, json};

use super::answer::{Answer, BASE, Failure, not_found};
use super::json::{Body, as_from_xml, list, object, resource};
use super::queues::Shares;
use crate::http::Params;
use crate::view::{
    self, HADOOP_VERSION, NODE_STATES, OWN_VERSION, cores, items, millis, node_labels, percent,
};

/// Clients tell the active ResourceManager by this page's 200.
pub(super) async fn probe(State(api): State<Api>) -> Answer<String> {
    api.overview().await?;
    Ok(format!("This is ryarn's active ResourceManager. Its REST API is under {BASE}.\n"))
}

/// The one route that a standby answers itself.
pub(super) async fn info(State(api): State<Api>) -> Answer {
    let (state, started) = match api.overview().await {
        Ok(overview) => ("ACTIVE", Some(overview.started_at)),
        Err(Refusal::Standby { .. }) => ("STANDBY", None),
        Err(refusal) => return Err(refusal.into()),
    };
    Ok(Json(json!({ "clusterInfo": {
        "id": millis(started),
        "startedOn": millis(started),
        "state": "STARTED",
        "haState": state,
        "resourceManagerVersion": HADOOP_VERSION,
        "resourceManagerBuildVersion": OWN_VERSION,
        "hadoopVersion": HADOOP_VERSION,
        "hadoopBuildVersion": OWN_VERSION,
    } })))
}

/// By reservations, so what containers leave unused is on offer again.
fn available(node: &NodeReport) -> Resources {
    let (whole, taken) = (&node.capacity, &node.allocated);
    let memory = mib(whole.memory.mib().saturating_sub(node.reserved.memory.mib()));
    let vcores = Vcores::cores(cores(whole.vcores).saturating_sub(cores(node.reserved.vcores)));
    whole.named.iter().fold(Resources::new(memory, vcores), |free, (name, amount)| {
        free.with(name, amount.saturating_sub(taken.get(name)))
    })
}

pub(super) async fn metrics(State(api): State<Api>) -> Answer {
    let (Shares { overview, queues }, nodes) = (Shares::read(&api).await?, api.nodes().await?);
    let root = queues.into_iter().next().unwrap_or_default();
    let in_state = |state: &'static str| nodes.iter().filter(move |it| it.state.name() == state);
    let (mut free, mut allocated, mut used) = <(Resources, Resources, Resources)>::default();
    in_state("RUNNING").for_each(|node| free += &available(node));
    let mut whole = overview.capacity.clone();
    for node in &nodes {
        // As in Hadoop, a node that takes no work counts for as much as it still runs.
        if node.state.name() != "RUNNING" {
            whole += &node.allocated;
        }
        allocated += &node.allocated;
        used += &Resources::new(node.usage.memory, node.usage.vcores);
    }
    let (whole, count) = (&whole, |state| in_state(state).count());
    let applications = json!({
        "appsSubmitted": overview.submitted,
        "appsCompleted": overview.finished,
        "appsFailed": overview.failed,
        "appsKilled": overview.killed,
        "appsPending": root.pending_applications,
        "appsRunning": root.running_applications,
        "containersAllocated": root.containers,
        "containersPending": root.pending_containers,
        "containersReserved": overview.holds,
    });
    let amounts = [
        ("total", whole),
        ("available", &free),
        ("allocated", &allocated),
        ("pending", &root.pending),
        ("reserved", &root.held),
        ("utilized", &used),
    ];
    let amounts = amounts.iter().flat_map(|(name, it)| {
        [(format!("{name}MB"), it.memory.mib()), (format!("{name}VirtualCores"), cores(it.vcores))]
    });
    let rest = json!({
        "utilizedMBPercent": percent(used.memory.mib() as f64, whole.memory.mib() as f64) as u64,
        "utilizedVirtualCoresPercent": percent(used.vcores.as_f64(), whole.vcores.as_f64()) as u64,
        "totalNodes": nodes.len() - count("NEW"),
        "activeNodes": count("RUNNING"),
        "unhealthyNodes": count("UNHEALTHY"),
        "decommissioningNodes": count("DECOMMISSIONING"),
        "decommissionedNodes": count("DECOMMISSIONED"),
        "lostNodes": count("LOST"),
        "rebootedNodes": count("REBOOTED"),
        "shutdownNodes": count("SHUTDOWN"),
        "totalClusterResourcesAcrossPartition": resource(whole),
        "totalUsedResourcesAcrossPartition": resource(&allocated),
        "totalReservedResourcesAcrossPartition": resource(&root.held),
        "totalAllocatedContainersAcrossPartition": root.containers,
    });
    Ok(Json(json!({ "clusterMetrics": object([applications, amounts.collect(), rest]) })))
}

fn describe(node: &NodeReport) -> Value {
    let (free, usage, whole) = (available(node), node.usage, &node.capacity);
    object([json!({
        "id": node.id,
        "nodeHostName": node.id.host(),
        "nodeHTTPAddress": node.id,
        "rack": node.rack,
        "state": node.state,
        "lastHealthUpdate": millis(node.heard_at),
        "healthReport": view::health_report(node),
        "numContainers": node.containers,
        "usedMemoryMB": node.allocated.memory.mib(),
        "usedVirtualCores": cores(node.allocated.vcores),
        "availMemoryMB": free.memory.mib(),
        "availableVirtualCores": cores(free.vcores),
        "usedResource": resource(&node.allocated),
        "availableResource": resource(&free),
        "totalResource": resource(whole),
        "memUtilization": percent(usage.memory.bytes() as f64, whole.memory.bytes() as f64),
        "cpuUtilization": percent(usage.vcores.as_f64(), whole.vcores.as_f64()),
        "resourceUtilization": {
            "aggregatedContainersPhysicalMemoryMB": usage.memory.mib(),
            "containersCPUUsage": usage.vcores.as_f64(),
        },
        "nodeLabels": Some(node_labels(node)).filter(|it| !it.is_empty()),
    })])
}

pub(super) async fn nodes(State(api): State<Api>, params: Params) -> Answer {
    let states = view::states_named(NODE_STATES, params.all("states").flat_map(items));
    let states = states.map_err(|name| {
        let known = NODE_STATES.join(", ");
        Failure::IllegalArgument(format!("`{name}` is not a node's state; use one of {known}"))
    })?;
    let mut nodes = api.nodes().await?;
    nodes.retain(|node| states.is_empty() || states.contains(&node.state.name()));
    Ok(Json(json!({ "nodes": list("node", nodes.iter().map(describe)) })))
}

async fn find(api: &Api, id: &str) -> Answer<NodeReport> {
    if !id.contains(':') {
        return Err(Failure::IllegalArgument(format!(
            "`{id}` is not a node's id; write HOST:PORT"
        )));
    }
    let node = api.nodes().await?.into_iter().find(|node| node.id.as_str() == id);
    node.ok_or_else(|| not_found(format!("there is no node {id}; {BASE}/nodes lists them")))
}

pub(super) async fn node(State(api): State<Api>, Path(id): Path<String>) -> Answer {
    Ok(Json(json!({ "node": describe(&find(&api, &id).await?) })))
}

pub(super) async fn resize_node(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    body: Body,
) -> Answer {
    let (size, mut change) = (body.root().get("resource"), NodeChange::default());
    change.memory = size.get("memory").number::<u32>()?.map(|it| mib(it.into()));
    change.vcores = size.get("vCores").number::<u32>()?.map(|it| Vcores::cores(it.into()));
    if change == NodeChange::default() {
        return Err(size.must_be("given, with `memory` or `vCores`"));
    }
    api.change_node(&caller, &find(&api, &id).await?.id, change).await?;
    Ok(Json(json!({ "resourceInfo": resource(&find(&api, &id).await?.capacity) })))
}

/// A label that is no partition keeps nothing off its nodes.
fn label(partitions: &[ryarn_common::PartitionReport], name: String) -> Value {
    json!({ "exclusivity": partitions.iter().any(|it| it.exclusive && it.name == name), "name": name })
}

fn label_list(
    partitions: &[ryarn_common::PartitionReport],
    names: impl IntoIterator<Item = String>,
) -> Value {
    list("nodeLabelInfo", names.into_iter().map(|name| label(partitions, name)))
}

fn map(entries: impl Iterator<Item = (Value, Value)>) -> Value {
    let entries: Vec<_> =
        entries.map(|(key, value)| json!({ "key": key, "value": value })).collect();
    if entries.is_empty() { Value::Null } else { json!({ "entry": entries }) }
}

fn by_label(nodes: &[NodeReport]) -> BTreeMap<String, Vec<&str>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for node in nodes {
        node_labels(node)
            .into_iter()
            .for_each(|it| found.entry(it).or_default().push(node.id.as_str()));
    }
    found
}

pub(super) async fn labels(State(api): State<Api>) -> Answer {
    let (nodes, partitions) = (api.nodes().await?, api.partitions().await?);
    let found = view::cluster_labels(&nodes, &partitions);
    Ok(Json(as_from_xml(label_list(&partitions, found.into_keys()))))
}

pub(super) async fn labels_of_node(State(api): State<Api>, Path(id): Path<String>) -> Answer {
    let names = node_labels(&find(&api, &id).await?);
    Ok(Json(as_from_xml(label_list(&api.partitions().await?, names))))
}

pub(super) async fn labels_by_node(State(api): State<Api>) -> Answer {
    let nodes = api.nodes().await?;
    let labelled = nodes.iter().filter(|node| !node_labels(node).is_empty());
    let partitions = api.partitions().await?;
    let entries = labelled.map(|node| (json!(node.id), label_list(&partitions, node_labels(node))));
    Ok(Json(as_from_xml(json!({ "nodeToLabels": map(entries) }))))
}

pub(super) async fn nodes_by_label(State(api): State<Api>, params: Params) -> Answer {
    let (nodes, asked) = (api.nodes().await?, params.all("labels").collect::<Vec<_>>());
    let found =
        by_label(&nodes).into_iter().filter(|(it, _)| asked.is_empty() || asked.contains(&&**it));
    let partitions = api.partitions().await?;
    let entries = found.map(|(name, nodes)| (label(&partitions, name), json!({ "nodes": nodes })));
    Ok(Json(as_from_xml(json!({ "labelsToNodes": map(entries) }))))
}

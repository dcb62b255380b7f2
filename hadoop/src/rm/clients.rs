//! ApplicationClientProtocol.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use ryarn_common::{
    AppReport, ApplicationId, AttemptId, ContainerId, ContainerState, PartitionReport, Time,
};
use ryarn_resourcemanager::api::{AppFilter, Caller, Refusal};

use super::client_token::client_token;
use super::reports::{self, Cluster};
use super::{Server, submit};
use crate::credentials::MASTER_KIND;
use crate::exception::{Answer, Class};
use crate::ipc::{Call, reply};
use crate::submission::largest_container;
use crate::view;
use crate::wire::{
    self, AboutApplication, AboutAttempt, AboutContainer, ApplicationFilter, ApplicationReports,
    AttemptReport, AttemptReports, ContainerReports, Done, Empty, ExpiryRequest, ExpiryResponse,
    Labels, LabelsToNodes, MoveRequest, NewApplication, NodeFilter, NodeReports, NodesToLabels,
    Priority, PriorityRequest, PriorityResponse, QueueRequest, QueueResponse, QueueRights,
    ResourceTypes, SubmitRequest, Token, labels, labels_to_nodes, nodes_to_labels, queue_rights,
};

/// A longer list would pass the 128 MiB that Hadoop's client takes in one answer.
const MAX_LISTED: usize = 100_000;
const OWN_SCOPE: i32 = 2;

impl Server {
    pub(super) async fn serve_client(&self, caller: &Caller, call: Call<'_>) -> Answer<Vec<u8>> {
        let api = &self.api;
        let about = || call.read().map(|it: AboutApplication| ApplicationId::from(it.id));
        let nodes = async || api.nodes().await.map(Cluster::of);
        match call.method {
            "getNewApplication" => {
                let id = api.new_application(caller).await?.into();
                reply(NewApplication { id, largest: (&largest_container(api, None).await?).into() })
            }
            "submitApplication" => {
                submit(api, caller, call.read::<SubmitRequest>()?.context).await?;
                reply(Empty {})
            }
            "getApplicationReport" => reply(self.application(caller, about()?).await?),
            "getApplications" => reply(self.applications(caller, call.read()?).await?),
            "forceKillApplication" => {
                api.kill(caller, about()?).await?;
                reply(Done { done: true })
            }
            "moveApplicationAcrossQueues" => {
                let MoveRequest { id, queue } = call.read()?;
                api.move_to_queue(caller, id.into(), queue).await?;
                reply(Empty {})
            }
            "updateApplicationPriority" => {
                let PriorityRequest { id, priority } = call.read()?;
                let report = match api.set_priority(caller, id.into(), priority.number).await {
                    // Hadoop answers with the priority that it had when it ended.
                    Err(Refusal::Conflict(_)) => api.application(caller, id.into()).await?,
                    changed => changed?,
                };
                reply(PriorityResponse { priority: Priority { number: report.priority.number } })
            }
            "updateApplicationTimeouts" => {
                let ExpiryRequest { id, expiries } = call.read()?;
                let deadline = expiries.first().and_then(|it| view::parse_expiry(&it.time));
                let deadline = deadline.ok_or_else(|| {
                    Class::Yarn.says(format!("the expiry must be {}", view::EXPIRY_EXAMPLE))
                })?;
                let report = api.set_deadline(caller, id.into(), deadline).await?;
                reply(ExpiryResponse { expiries: vec![reports::expiry(&report)] })
            }
            "getApplicationAttempts" => {
                let report = api.application(caller, about()?).await?;
                let reports = report.attempts.iter().map(|it| reports::attempt(it, &api.links()));
                reply(AttemptReports { reports: reports.collect() })
            }
            "getApplicationAttemptReport" => {
                let id = call.read::<AboutAttempt>()?.id.into();
                reply(AttemptReports { reports: vec![self.attempt(caller, id).await?] })
            }
            "getContainers" => {
                reply(self.containers(caller, call.read::<AboutAttempt>()?.id.into()).await?)
            }
            "getContainerReport" => {
                reply(self.container(caller, call.read::<AboutContainer>()?.id.into()).await?)
            }
            "getClusterNodes" => {
                let NodeFilter { states } = call.read()?;
                let mut reports: Vec<_> = api.nodes().await?.iter().map(reports::node).collect();
                reports.retain(|it| states.is_empty() || states.contains(&it.state));
                reply(NodeReports { reports })
            }
            "getClusterMetrics" => reply(nodes().await?.metrics()),
            "getResourceTypeInfo" => {
                reply(ResourceTypes { types: nodes().await?.resource_types() })
            }
            "getClusterNodeLabels" => reply(labels(&nodes().await?, &api.partitions().await?)),
            "getNodeToLabels" => reply(nodes_to_labels(&nodes().await?)),
            "getLabelsToNodes" => {
                reply(labels_to_nodes(&nodes().await?, &call.read::<Labels>()?.names))
            }
            "getQueueInfo" => reply(self.queue(caller, call.read()?).await?),
            "getQueueUserAcls" => reply(self.queue_rights(caller).await?),
            // Clients ask whether or not they use profiles, and go on only after this class.
            "getResourceProfiles" | "getResourceProfile" => {
                Err(Class::FeatureNotEnabled.says(call.unsupported().message))
            }
            _ => Err(call.unsupported()),
        }
    }

    async fn application(&self, caller: &Caller, id: ApplicationId) -> Answer<ApplicationReports> {
        let native = self.api.application(caller, id).await?;
        self.api.followers().note(caller, &native);
        let mut report = reports::application(&native, &self.api.links());
        report.client_token = client_token(&self.api, caller, &native).await?;
        if native.unmanaged && native.user == caller.user && !native.state.is_final() {
            let token = self.api.master_token(caller, id).await?;
            report.master_token = Some(Token::new(&token, MASTER_KIND, ""));
        }
        Ok(ApplicationReports { reports: vec![report] })
    }

    async fn applications(
        &self,
        caller: &Caller,
        asked: ApplicationFilter,
    ) -> Answer<ApplicationReports> {
        let mut filter = AppFilter::default();
        filter.states = asked.states.iter().filter_map(|it| reports::state_from(*it)).collect();
        (filter.kinds, filter.queues, filter.tags) = (asked.kinds, asked.queues, asked.tags);
        (filter.users, filter.name) = (asked.users, asked.name);
        filter.submitted = period(asked.started_from, asked.started_to);
        filter.finished = period(asked.finished_from, asked.finished_to);
        // No application is ever seen in Hadoop's states before ACCEPTED.
        let mut is_empty = filter.states.is_empty() && !asked.states.is_empty();
        if asked.scope == OWN_SCOPE {
            is_empty |= !filter.users.is_empty() && !filter.users.contains(&caller.user);
            filter.users = vec![caller.user.clone()];
        }
        let limit = asked.limit.map_or(usize::MAX, |it| it.max(0) as usize);
        let limit = if is_empty { 0 } else { limit.min(MAX_LISTED + 1) };
        let found = self.api.first_applications(caller, &filter, limit).await?;
        if found.len() > MAX_LISTED {
            return Err(Class::Yarn.says(format!(
                "more than {MAX_LISTED} applications match; set a limit, or narrow the request"
            )));
        }
        Ok(ApplicationReports { reports: reports::applications(&found, &self.api.links()) })
    }

    async fn attempt(&self, caller: &Caller, id: AttemptId) -> Answer<AttemptReport> {
        let AppReport { attempts, .. } = self.api.application(caller, id.application).await?;
        let found = attempts.iter().find(|it| it.id == id);
        found.map(|it| reports::attempt(it, &self.api.links())).ok_or_else(|| {
            Class::AttemptNotFound
                .says(format!("ApplicationAttempt with id '{id}' doesn't exist in RM."))
        })
    }

    /// As in Hadoop, those that have not ended, of which only the latest attempt has any.
    async fn containers(&self, caller: &Caller, id: AttemptId) -> Answer<ContainerReports> {
        let is_over = self.attempt(caller, id).await?.finished_at > 0;
        let mut all = self.api.containers(caller, id.application).await?;
        all.retain(|it| !is_over && it.state != ContainerState::Complete);
        Ok(ContainerReports { reports: reports::containers(&all, &self.api.links()) })
    }

    async fn container(&self, caller: &Caller, id: ContainerId) -> Answer<ContainerReports> {
        let all = self.api.containers(caller, id.application()).await?;
        let found = all.iter().find(|it| it.id == id).ok_or_else(|| {
            Class::ContainerNotFound.says(format!("Container with id '{id}' doesn't exist in RM."))
        })?;
        Ok(ContainerReports { reports: reports::containers([found], &self.api.links()) })
    }

    async fn queue(&self, caller: &Caller, asked: QueueRequest) -> Answer<QueueResponse> {
        let all = self.api.queues().await?;
        let Some(found) = view::Queue::named(&all, &asked.name) else {
            return Ok(QueueResponse { queue: None });
        };
        let depth = if asked.recursive { usize::MAX } else { 1 };
        let mut queue = reports::queue(found, if asked.children { depth } else { 0 });
        if asked.applications {
            let mut live =
                self.api.first_applications(caller, &AppFilter::unended(), MAX_LISTED).await?;
            live.retain(|it| {
                format!("{}.", it.queue).starts_with(&format!("{}.", found.report.path))
            });
            queue.applications = reports::applications(&live, &self.api.links());
        }
        Ok(QueueResponse { queue: Some(queue) })
    }

    async fn queue_rights(&self, caller: &Caller) -> Answer<QueueRights> {
        let entry = |(queue, rights): (String, [bool; 2])| queue_rights::Entry {
            queue,
            rights: (1..).zip(rights).filter(|(_, has)| *has).map(|(right, _)| right).collect(),
        };
        Ok(QueueRights {
            queues: self.api.queue_rights(caller).await?.into_iter().map(entry).collect(),
        })
    }
}

fn period(from: Option<i64>, to: Option<i64>) -> Option<RangeInclusive<Time>> {
    let time = |millis: i64| Time::from_millis(millis.max(0) as u64);
    from.or(to).map(|_| time(from.unwrap_or(0))..=time(to.unwrap_or(i64::MAX)))
}

fn labels(cluster: &Cluster, partitions: &[PartitionReport]) -> Labels {
    let all = view::cluster_labels(cluster.nodes.values(), partitions);
    let names = all.keys().cloned().collect();
    let labels = all.into_iter().map(|(name, exclusive)| labels::Label { name, exclusive });
    Labels { labels: labels.collect(), names }
}

fn nodes_to_labels(cluster: &Cluster) -> NodesToLabels {
    let labelled = cluster.nodes.values().filter(|it| !it.labels.is_empty());
    let entries = labelled
        .map(|it| nodes_to_labels::Entry { node: (&it.id).into(), labels: view::node_labels(it) });
    NodesToLabels { nodes: entries.collect() }
}

fn labels_to_nodes(cluster: &Cluster, wanted: &[String]) -> LabelsToNodes {
    let mut by_label = BTreeMap::<String, Vec<wire::NodeId>>::new();
    for node in cluster.nodes.values() {
        for label in view::node_labels(node) {
            by_label.entry(label).or_default().push((&node.id).into());
        }
    }
    by_label.retain(|label, _| wanted.is_empty() || wanted.contains(label));
    let entries =
        by_label.into_iter().map(|(label, nodes)| labels_to_nodes::Entry { label, nodes });
    LabelsToNodes { labels: entries.collect() }
}

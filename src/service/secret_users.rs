//! The running services that have a secret, and waiting for them to take its new value.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ryarn_client::{Client, ServiceReport};
use ryarn_service::{Accepted, Definition, KIND, Request, Status};

use super::{COMMAND_TIMEOUT, Service};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct SecretUsers(Vec<(Service, Held)>);

impl SecretUsers {
    pub(crate) async fn find(client: &Client, secret: &str) -> Result<Self> {
        let mut users = Vec::new();
        let me = client.user();
        let is_own = |it: &ServiceReport| it.running && Some(&it.user) == me.as_ref();
        for report in client.services().await?.into_iter().filter(is_own) {
            let application = client.application(report.application).await?;
            // A master that has never run has no replicas, and will start them with the latest value.
            if application.kind == KIND && application.launched_at.is_some() {
                let service = Service { client: client.clone(), report };
                users.extend(service.holding(secret).await?.map(|held| (service, held)));
            }
        }
        Ok(Self(users))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(service, _)| service.report.name.as_str())
    }

    /// Returns when each has replaced its replicas, and fails if one has rolled back.
    pub(crate) async fn await_updates(self, secret: &str, stored: u64, is_new: bool) -> Result<()> {
        for (service, before) in self.0.into_iter().filter(|it| it.1.version != stored) {
            ensure!(
                is_new || !before.has_rolled_back,
                "service {} still has an earlier value, since its update was rolled back",
                service.report.name
            );
            let begun = async {
                loop {
                    let status: Status = service.ask(Request::Status, COMMAND_TIMEOUT).await?;
                    let has_given_up =
                        status.rolled_back.as_ref().is_some_and(|it| it.revision > before.revision);
                    if has_given_up || service.version_of(secret).await? != Some(before.version) {
                        break;
                    }
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
                service.ask::<Status>(Request::Status, COMMAND_TIMEOUT).await
            };
            let name = &service.report.name;
            let status =
                tokio::time::timeout(COMMAND_TIMEOUT, begun).await.with_context(|| {
                    format!(
                        "service {name} has not begun to take it; see `ryarn service status {name}`"
                    )
                })??;
            let given_up =
                status.rolled_back.map(|it| it.revision).filter(|it| *it > before.revision);
            let revision = given_up.unwrap_or(status.revision);
            service.settle(Some(Accepted { generation: status.generation, revision })).await?;
        }
        Ok(())
    }
}

/// What a service had before the secret changed.
struct Held {
    version: u64,
    /// The latest that it had tried.
    revision: u32,
    has_rolled_back: bool,
}

impl Service {
    async fn version_of(&self, secret: &str) -> Result<Option<u64>> {
        let definition: Definition = self.ask(Request::Definition, COMMAND_TIMEOUT).await?;
        let mut launches = definition.components.values().map(|it| &it.template.launch);
        Ok(launches.find_map(|it| it.secrets.get(secret)).copied())
    }

    async fn holding(&self, secret: &str) -> Result<Option<Held>> {
        let Some(version) = self.version_of(secret).await? else { return Ok(None) };
        let status: Status = self.ask(Request::Status, COMMAND_TIMEOUT).await?;
        let has_rolled_back = status.rolled_back.is_some();
        let revision = status.rolled_back.map_or(0, |it| it.revision).max(status.revision);
        Ok(Some(Held { version, revision, has_rolled_back }))
    }
}

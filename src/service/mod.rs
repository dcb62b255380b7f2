//! What `ryarn service` is made of: the file, checks against the cluster, and talking to a master.

mod file;
mod inside;
mod progress;
mod secret_users;
mod show;
mod up;

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
pub(crate) use file::ServiceFile;
pub(crate) use inside::NodeNames;
use ryarn_client::{AppState, ApplicationId, Client, ErrorKind, Logs, NodeReport, ServiceReport};
use ryarn_common::{Holdings, Volume, VolumeQuery};
use ryarn_service::{Accepted, Answer, Command, Definition, Request, Status, feasible};
pub(crate) use secret_users::SecretUsers;
use serde::de::DeserializeOwned;
pub(crate) use show::{Overview, describe_folder, print_replicas, print_services};

use crate::output::note;

/// Long enough for a master that has just died to be replaced.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(60);
/// After this, what the master last published will do.
const STATUS_TIMEOUT: Duration = Duration::from_secs(3);
/// After this, the service is killed instead.
const STOP_TIMEOUT: Duration = Duration::from_secs(15);

/// A service that the cluster knows.
pub(crate) struct Service {
    client: Client,
    pub(crate) report: ServiceReport,
}

impl Service {
    pub(crate) async fn find(client: &Client, name: &str, user: Option<&str>) -> Result<Self> {
        let report = client.service(&name.trim().to_ascii_lowercase(), user).await?;
        Ok(Self { client: client.clone(), report })
    }

    pub(crate) fn running(&self) -> Result<ApplicationId> {
        let ServiceReport { name, application, running, .. } = &self.report;
        if !running {
            bail!("service {name} is stopped; start it with `ryarn service start {name}`");
        }
        Ok(*application)
    }

    async fn ask<T: DeserializeOwned>(&self, request: Request, timeout: Duration) -> Result<T> {
        let text = serde_json::to_string(&request)?;
        let answer = self.client.send_message(self.running()?, &text, timeout).await?;
        let answer: Answer<T> = serde_json::from_str(&answer)
            .context("cannot read its master's answer; was it started by `ryarn service up`?")?;
        answer.map_err(|refusal| anyhow!(refusal))
    }

    pub(crate) async fn command(&self, command: Command) -> Result<Accepted> {
        self.ask(Request::Do(command), COMMAND_TIMEOUT).await
    }

    pub(crate) async fn flex(&self, component: &str, replicas: u32) -> Result<Accepted> {
        let component = component.trim().to_ascii_lowercase();
        let before: Definition = self.ask(Request::Definition, COMMAND_TIMEOUT).await?;
        feasible::check_flex(&self.client, &self.report, &before, &component, replicas).await?;
        let has_range = before.components.get(&component).is_some_and(|it| it.range.is_some());
        let accepted = self.command(Command::Flex { component, replicas }).await?;
        if has_range {
            note("the replicas go on following their use of CPU from that number");
        }
        Ok(accepted)
    }

    pub(crate) async fn start(&mut self) -> Result<()> {
        self.report = self.client.start_service(&self.report.name, Some(&self.report.user)).await?;
        Ok(())
    }

    /// Returns when its last container has gone.
    pub(crate) async fn stop(&mut self) -> Result<()> {
        let Ok(id) = self.running() else { return Ok(()) };
        let has_run = self.client.application(id).await?.launched_at.is_some();
        let nodes = self.client.nodes().await?;
        let containers = self.client.containers(id).await?;
        let holds_one = |node: &&NodeReport| {
            containers.iter().any(|it| it.node == node.id && it.exit.is_none())
        };
        for node in nodes.iter().filter(|it| !it.connected).filter(holds_one) {
            note(format!(
                "node {} does not answer, so this waits until it is back or lost; its replicas may \
                 run on until it is back",
                node.id
            ));
        }
        let stop = || self.ask::<Accepted>(Request::Do(Command::Stop), STOP_TIMEOUT);
        if !has_run || stop().await.is_err() {
            let was_killed = self.client.kill(id).await?.state == AppState::Killed;
            if has_run && was_killed {
                note("its master did not answer, so all its replicas are stopped at once");
            }
        }
        let mut watch = self.client.watch(id, Logs::None);
        while watch.next().await?.is_some() {}
        self.report.running = false;
        Ok(())
    }

    pub(crate) async fn destroy(&mut self) -> Result<()> {
        self.stop().await?;
        Ok(self.client.destroy_service(&self.report.name, Some(&self.report.user)).await?)
    }

    /// A ResourceManager of the last release knows of none.
    pub(crate) async fn holdings(&self) -> Holdings {
        let mut all = self.client.holdings().await.unwrap_or_default();
        let own = (&self.report.user, &self.report.name);
        all.volumes.retain(|it| (&it.user, &it.service) == own);
        all.folders.retain(|it| (&it.user, &it.service) == own);
        all
    }

    /// Removes the volumes of a service that may have been destroyed.
    pub(crate) async fn remove_volumes(
        client: &Client,
        name: &str,
        user: Option<&str>,
    ) -> Result<Vec<Volume>> {
        let (user, service) = (user.map(String::from), name.trim().to_ascii_lowercase());
        Ok(client.remove_volumes(&VolumeQuery { user, service, ..VolumeQuery::default() }).await?)
    }

    /// Waits until the service has done what was accepted, or else has started.
    pub(crate) async fn settle(&self, accepted: Option<Accepted>) -> Result<()> {
        progress::follow(&self.client, &self.report, accepted).await
    }

    /// The service's state as its master last published it.
    pub(crate) async fn published(client: &Client, report: ServiceReport) -> Result<Overview> {
        let application = match client.application(report.application).await {
            // The history of ended applications is shorter than a stopped service's memory.
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            application => Some(application?),
        };
        let status = Status::published(&report, application.as_ref());
        let master_runs = application.as_ref().is_some_and(|it| it.state == AppState::Running);
        let sizing = application.as_ref().map(|it| it.sizing.clone()).unwrap_or_default();
        let sizes = application.map(|it| show::sizes_by_component(it.sizes, status.as_ref()));
        Ok(Overview {
            report,
            status,
            master_runs,
            sizes: sizes.unwrap_or_default(),
            sizing,
            waits: Vec::new(),
            folders: Vec::new(),
        })
    }

    /// Its state as its master has it now, or else as last published.
    pub(crate) async fn current(&self) -> Result<Overview> {
        let mut overview = Self::published(&self.client, self.report.clone()).await?;
        if overview.master_runs {
            match self.ask(Request::Status, STATUS_TIMEOUT).await {
                Ok(status) => overview.status = Some(status),
                Err(error) => match error.downcast_ref().map(ryarn_client::Error::kind) {
                    Some(ErrorKind::Unanswered | ErrorKind::Refused) => {
                        overview.master_runs = false
                    }
                    _ => return Err(error),
                },
            }
        }
        Ok(overview)
    }

    /// The same, with what it waits for and the folders that it has left.
    pub(crate) async fn overview(&self) -> Result<Overview> {
        let mut overview = self.current().await?;
        if self.report.running {
            let reasons = self.client.why(self.report.application).await?;
            overview.waits = reasons.into_iter().map(|it| it.message).collect();
        }
        overview.folders = self.holdings().await.folders;
        Ok(overview)
    }
}

//! `ryarn service up`: checks a file against the cluster, and then creates or updates its service.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail};
use ryarn_client::{ApplicationId, Client, ErrorKind, Time};
use ryarn_common::Volume;
use ryarn_config::Setting;
use ryarn_service::feasible::{self, Proposal};
use ryarn_service::{Accepted, Command, Definition, Request, Status, application};

use super::{COMMAND_TIMEOUT, Service, ServiceFile};
use crate::readiness::{require_new_nodes, require_secrets};

impl Service {
    /// Creates the service or updates it. A file that is refused changes nothing.
    pub(crate) async fn up(
        client: &Client,
        mut file: ServiceFile,
        user: Option<&str>,
    ) -> Result<(Self, Option<Accepted>)> {
        let name = file.definition.name.clone();
        let existing = match client.service(&name, user).await {
            Err(error) if error.kind() == ErrorKind::NotFound && user.is_none() => None,
            report => Some(Self { client: client.clone(), report: report? }),
        };
        if user.is_some() {
            existing.iter().try_for_each(|it| it.running().map(drop))?;
        }
        let owner = user.map(String::from).or_else(|| client.user());
        let running = existing.filter(|it| it.report.running);
        file.open_images().await?;
        if file.has_images() || file.definition.needs_state() {
            require_new_nodes(client).await?;
            if let Some(service) = &running {
                service.require_new_master().await?;
            }
            let held = client.holdings().await?.volumes;
            let is_own = |it: &&Volume| it.service == name && Some(&it.user) == owner.as_ref();
            check_no_volume_is_replaced(&file.definition, held.iter().filter(is_own))?;
        }
        // An admin cannot list another user's.
        require_secrets(client, file.definition.secrets().filter(|_| user.is_none())).await?;
        let mut spec = application(&name, file.definition.clone());
        spec.timeout = file.lifetime;
        spec.queue = file.queue.as_ref().map(|it| it.value.clone());
        let report = running.as_ref().map(|it| &it.report);
        let (definition, origins) = (&file.definition, &file.origins);
        Proposal { running: report, spec: &spec, definition, origins }.check(client).await?;
        if let Some((queue, service)) = file.queue.as_ref().zip(report) {
            check_queue(client, service.application, queue).await?;
        }
        file.upload(client).await?;
        if let Some(service) = running {
            let accepted = service.command(Command::Apply(file.definition)).await?;
            if let Some(lifetime) = file.lifetime {
                client.set_deadline(service.running()?, Time::wall() + lifetime).await?;
            }
            return Ok((service, Some(accepted)));
        }
        spec.expected_asks = feasible::asks(&file.definition).map(|(_, ask)| ask).collect();
        (spec.config, spec.labels) = (application(&name, file.definition).config, file.labels);
        client.submit(spec).await?;
        Ok((Self::find(client, &name, None).await?, None))
    }

    async fn require_new_master(&self) -> Result<()> {
        let name = &self.report.name;
        // A master that does not answer at all must not pass for an old one.
        self.ask::<Status>(Request::Status, COMMAND_TIMEOUT).await?;
        self.ask(Request::KnowsState, COMMAND_TIMEOUT).await.map_err(|_| {
            anyhow!(
                "the master of {name} was started by an earlier ryarn, which lacks a setting that \
                 this file uses; run `ryarn service stop {name}`, and then this again"
            )
        })
    }
}

/// An update cannot move a service to another queue.
async fn check_queue(client: &Client, id: ApplicationId, queue: &Setting<String>) -> Result<()> {
    let (wanted, present) = (&queue.value, client.application(id).await?.queue);
    let is_wanted = |path: &str| path == wanted || path.ends_with(&format!(".{wanted}"));
    if !client.queues().await?.iter().any(|it| is_wanted(&it.path)) {
        let cause = format!("there is no queue {wanted}; see `ryarn queue list`");
        bail!(queue.origin.error(cause));
    }
    if !is_wanted(&present) {
        bail!(queue.origin.error(format!(
            "the service runs in {present}; run `ryarn application move {id} {wanted}` first"
        )));
    }
    Ok(())
}

/// A file that drops one volume and adds another most likely renames it, and would start empty.
fn check_no_volume_is_replaced<'a>(
    definition: &Definition,
    held: impl Iterator<Item = &'a Volume>,
) -> Result<()> {
    let held: BTreeSet<_> = held.map(|it| (&it.component, &it.name)).collect();
    let components = definition.components.iter();
    let named = components
        .flat_map(|(name, it)| it.template.volumes.iter().map(move |it| (name, &it.name)));
    let named: BTreeSet<_> = named.collect();
    match named.difference(&held).next().zip(held.difference(&named).next()) {
        None => Ok(()),
        Some(((component, new), (old_component, old))) => bail!(
            "the volume `{new}` of {component} would start empty, and the data in the volume `{old}` of \
             {old_component} would go unused; keep those names in the file, or first delete that \
             data with `ryarn volume remove`"
        ),
    }
}

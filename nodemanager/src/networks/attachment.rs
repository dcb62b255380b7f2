//! One network namespace that the plugins have attached, and its record.

use std::fs;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result};
use ryarn_network::{Cni, Member, Namespace};
use serde::{Deserialize, Serialize};

use crate::files::{make_private_dir, names_in, read_json};
use crate::layout::Layout;

/// How each id, and so each record's name, begins.
const PREFIX: &str = "ryarn-";

pub(super) struct Attachment {
    record: Record,
    /// It is unset for one of an earlier NodeManager's, which only its container holds.
    namespace: Option<Namespace>,
}

#[derive(Serialize, Deserialize)]
struct Record {
    id: String,
    cni: Cni,
    result: serde_json::Value,
    address: Option<IpAddr>,
    user: String,
    mark: u32,
    ports: Vec<u16>,
}

impl Attachment {
    pub(super) async fn make(layout: &Layout, cni: Cni, user: &str, mark: u32) -> Result<Self> {
        let made = tokio::task::spawn_blocking(Namespace::create).await?;
        let namespace = made.context("cannot make a network namespace")?;
        let (id, path) = (format!("{PREFIX}{:016x}", fastrand::u64(..)), namespace.path());
        let (result, address, ports) = Default::default();
        let record = Record { id, cni, result, address, user: user.into(), mark, ports };
        let mut attachment = Self { record, namespace: Some(namespace) };
        attachment.save(layout)?;
        let added = attachment.record.cni.add(&attachment.record.id, &path).await;
        let saved = added.and_then(|(address, result)| {
            (attachment.record.address, attachment.record.result) = (Some(address), result);
            attachment.save(layout)
        });
        if let Err(error) = saved {
            attachment.undo(layout).await;
            return Err(error);
        }
        Ok(attachment)
    }

    pub(super) fn recorded(layout: &Layout) -> Vec<Self> {
        let names =
            names_in::<String>(&layout.networks()).into_iter().filter(|it| it.starts_with(PREFIX));
        let records = names.filter_map(|it| read_json(&layout.networks().join(it)));
        records.map(|record| Self { record, namespace: None }).collect()
    }

    fn save(&self, layout: &Layout) -> Result<()> {
        let (folder, draft) =
            (layout.networks(), layout.networks().join(format!("draft-{}", self.record.id)));
        let save = || {
            make_private_dir(&folder)?;
            fs::write(&draft, serde_json::to_vec(&self.record)?)?;
            fs::rename(&draft, folder.join(&self.record.id))
        };
        save().with_context(|| format!("cannot write in {}", folder.display()))
    }

    /// Notes the ports that are open to other users.
    pub(super) fn open(&mut self, layout: &Layout, ports: Vec<u16>) -> Result<()> {
        self.record.ports = ports;
        if self.record.ports.is_empty() { Ok(()) } else { self.save(layout) }
    }

    pub(super) fn user(&self) -> &str {
        &self.record.user
    }

    pub(super) fn address_and_namespace(&self) -> (String, PathBuf) {
        let address = self.record.address.map(|it| it.to_string());
        (
            address.unwrap_or_default(),
            self.namespace.as_ref().map(Namespace::path).unwrap_or_default(),
        )
    }

    /// Others may remember the address of one that had ports, and must not find another task there.
    pub(super) fn is_reusable(&self) -> bool {
        self.namespace.is_some() && self.record.ports.is_empty()
    }

    pub(super) fn member(&self) -> Option<Member> {
        let Record { address: Some(IpAddr::V4(address)), mark, ports, .. } = &self.record else {
            return None;
        };
        Some(Member { address: *address, mark: *mark, ports: ports.clone() })
    }

    /// A record that the plugins fail on stays, for the next NodeManager to try again.
    pub(super) async fn undo(self, layout: &Layout) {
        let (Record { id, cni, result, address, .. }, path) =
            (&self.record, self.namespace.as_ref().map(Namespace::path));
        match cni.del(id, path.as_deref(), result).await {
            Err(error) if address.is_some() => {
                tracing::warn!("cannot release the address of {id}: {error:#}")
            }
            Ok(()) | Err(_) => _ = fs::remove_file(layout.networks().join(id)),
        }
    }
}

//! What the simulation's checks ask of the core and of the store.

use ryarn_common::{
    AppReport, ApplicationId, Digest, FinalStatus, NameQuery, NodeReport, PartitionReport,
    PoolReport, QueueReport, Replica, ScheduleReport, Time,
};

use super::{Manager, Records, admin};
use crate::core::{HistoryFilter, SCHEDULED_TIME};
use crate::records::{self, Holder, Stored, Write};

/// The time and the id of the schedule's job that this stored value is the record of, if it is one.
pub fn scheduled_job(key: &str, value: &[u8]) -> Option<(Time, ApplicationId)> {
    let mut stored = Stored::default();
    key.starts_with("live/app/").then(|| stored.add(key, value))?.ok()?;
    let record = stored.apps.pop()?;
    let time: jiff::Timestamp = record.labels.get(SCHEDULED_TIME.0)?.parse().ok()?;
    Some((Time::from_millis(time.as_millisecond() as u64), record.id))
}

pub fn has_description(records: &Records, id: ApplicationId) -> bool {
    records.contains_key(&records::description_key(id))
}

pub fn has_machine(records: &Records, name: &str) -> bool {
    records.contains_key(&Write::Machine(name.into(), None).encode().0)
}

impl Manager {
    /// How an application is said to have gone, or `None` if it is unknown. Cheaper than a report.
    pub fn final_status(&self, id: ApplicationId) -> Option<FinalStatus> {
        let view = self.view();
        let outcome = view.outcome(view.record(id).ok()?);
        Some(outcome.map_or(FinalStatus::Undefined, |it| it.final_status))
    }

    pub fn application(&self, id: ApplicationId) -> Option<AppReport> {
        self.view().application(&admin(), id).ok()
    }

    /// Every application, as a user would page through them. `None` until the archive is indexed.
    pub fn listed(&self) -> Option<Vec<ApplicationId>> {
        let (all, mut listed) = (HistoryFilter::default(), Vec::new());
        loop {
            let cursor = listed.last().copied().into();
            let ids = self.core.view().archived_ids(&all, cursor, 1);
            let read: Vec<_> =
                self.archive.iter().filter(|it| ids.contains(&it.id)).cloned().collect();
            let view = self.core.view().with_archived(&read);
            match view.page_with_archived(&admin(), &all, cursor).ok()? {
                Some(page) if !page.is_empty() => listed.extend(page.iter().map(|it| it.id)),
                Some(_) | None => return Some(listed),
            }
        }
    }

    /// Whether the core would let an application's logs be removed, as one that it has forgotten.
    pub fn has_forgotten(&self, id: ApplicationId) -> bool {
        self.view().has_forgotten(id)
    }

    /// Whether the upload that [`Request::Stage`] put at this path is still kept.
    pub fn keeps_staged(&self, path: &str) -> bool {
        self.view().needed_files().contains(&Digest::of(path.as_bytes()))
    }

    /// The id of the key that signs.
    pub fn key_id(&self) -> u32 {
        self.cluster.key.id
    }

    pub fn has_delegation(&self, id: &str) -> bool {
        self.view().delegation(id).is_ok()
    }

    pub fn is_link_spent(&self, nonce: &str) -> bool {
        self.view().is_link_spent(nonce)
    }

    pub fn has_secret(&self, name: &str) -> bool {
        self.view().latest_secret(&admin().user, name).is_some()
    }

    pub fn has_volume(&self, id: &str) -> bool {
        self.view().holdings(&admin()).volumes.iter().any(|it| it.id == id)
    }

    pub fn is_revoked(&self, user: &str) -> bool {
        self.cluster.revoked.after(0).contains_key(&Holder::User(user.into()).entry())
    }

    /// Whether the admin has a right to the upload with this content.
    pub fn may_use_upload(&self, content: &str) -> bool {
        self.view().may_use_upload(&admin().user, Digest::of(content.as_bytes()))
    }

    /// Whether the core would let an ended job be run again.
    pub fn can_rerun(&self, id: ApplicationId) -> bool {
        self.view().require_description(&admin(), id).is_ok()
    }

    pub fn schedules(&self) -> Vec<ScheduleReport> {
        self.view().schedules(&admin())
    }

    pub fn has_services(&self) -> bool {
        !self.view().services().is_empty()
    }

    pub fn archived(&self) -> usize {
        self.archive.len()
    }

    pub fn nodes(&self) -> Vec<NodeReport> {
        self.view().nodes()
    }

    pub fn pools(&self) -> Vec<PoolReport> {
        self.view().pools(true)
    }

    pub fn partitions(&self) -> Vec<PartitionReport> {
        self.view().partitions()
    }

    /// The names of all services.
    pub fn names(&self) -> Vec<Replica> {
        self.view().lookup("", &NameQuery::default()).unwrap_or_default()
    }

    pub fn queues(&self) -> Vec<QueueReport> {
        self.view().queues()
    }

    /// Whether no application or container is live.
    pub fn is_idle(&self) -> bool {
        self.view().is_idle()
    }
}

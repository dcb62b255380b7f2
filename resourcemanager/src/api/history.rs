//! Reading the history from the store, so that no caller can tell the archived from the recent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use ryarn_common::{AppReport, ApplicationId, ContainerReport};

use super::filter::{AppFilter, AppPage};
use super::{Api, Caller, Refusal};
use crate::core::{CoreView, Cursor, HistoryFilter, Index, Input, Maintenance, Row};
use crate::records::{self, AppRecord, KeyDigest};
use crate::store::{KEYS_PER_READ, Records};

pub(super) fn set_aside(what: String) -> String {
    format!(
        "the stored record of {what} was damaged, and has been set aside; see `ryarn rmadmin damaged`"
    )
}

/// Of a container that was given up as lost and came back after a restart, the last word counts.
pub(super) fn by_id(containers: Vec<ContainerReport>) -> Vec<ContainerReport> {
    BTreeMap::from_iter(containers.into_iter().map(|it| (it.id, it))).into_values().collect()
}

impl Api {
    /// Asks the core about one application, and again with its record if that is archived.
    pub(super) async fn ask_about<T: Send + 'static>(
        &self,
        id: ApplicationId,
        question: impl Fn(CoreView<'_>) -> Result<T, Refusal> + Send + 'static,
    ) -> Result<T, Refusal> {
        let (answer, question) = self.engine.ask(move |core| (question(core), question)).await?;
        if !matches!(answer, Err(Refusal::NotFound(_))) {
            return answer;
        }
        let find = move |records: &mut Records| {
            let record = records.get_one(records::archived_key(id))?;
            let is_lost = record.is_none() && records.has_set_aside("app", id)?;
            Ok((record, is_lost))
        };
        match self.engine.with_store(find).await? {
            (Some(record), _) => {
                self.engine.ask(move |core| question(core.with_archived(&[record]))).await?
            }
            (None, true) => Err(Refusal::NotFound(set_aside(id.to_string()))),
            (None, false) => answer,
        }
    }

    /// The application that has ended and was submitted with this key. One that ends just after
    /// this look is still recent when the submission reaches the core, which finds it then.
    pub(super) async fn ended_with_key(
        &self,
        caller: &Caller,
        key: &str,
    ) -> Result<Option<ApplicationId>, Refusal> {
        if key.is_empty() {
            return Ok(None);
        }
        let key = KeyDigest::of(&caller.user, key).key();
        self.engine.with_store(|records| records.get_one(key)).await
    }

    pub(super) async fn stored_containers(
        &self,
        id: ApplicationId,
    ) -> Result<Vec<ContainerReport>, Refusal> {
        let read = move |records: &mut Records| {
            Ok(match records.get_one(records::containers_key(id))? {
                None => (!records.has_set_aside("containers", id)?).then(Vec::new),
                containers => containers,
            })
        };
        let lost = || Refusal::Internal(set_aside(format!("the containers of {id}")));
        self.engine.with_store(read).await?.ok_or_else(lost)
    }

    /// One page of the applications after this id. It is empty only at the end.
    pub async fn applications(
        &self,
        caller: &Caller,
        filter: &AppFilter,
        after: Option<ApplicationId>,
    ) -> Result<AppPage, Refusal> {
        self.applications_by(caller, filter, after, None).await
    }

    /// The same, but at the deadline it returns an empty page, and says where to go on.
    pub async fn applications_by(
        &self,
        caller: &Caller,
        filter: &AppFilter,
        after: Option<ApplicationId>,
        deadline: Option<Instant>,
    ) -> Result<AppPage, Refusal> {
        let mut cursor = Cursor { after, newest_first: filter.newest_first };
        let coarse = Arc::new(filter.for_history());
        loop {
            let (viewer, caller, coarse) = (caller.clone(), caller.clone(), coarse.clone());
            let page = if filter.admits_ended() {
                self.index_history().await?;
                self.page_with_archived(caller, coarse, cursor).await?
            } else {
                let page = self.engine.ask(move |core| core.applications(&caller, false, cursor));
                Some(page.await?).filter(|it| !it.is_empty())
            };
            let Some(mut reports) = page else { return Ok(AppPage::default()) };
            cursor.after = reports.last().map(|report| report.id).or(cursor.after);
            reports.retain(|report| filter.admits(report));
            let reports = self.engine.ask(move |core| core.keep_visible(&viewer, reports)).await?;
            if !reports.is_empty()
                || (cursor.after != after && deadline.is_some_and(|it| it <= Instant::now()))
            {
                return Ok(AppPage { reports, next: cursor.after });
            }
        }
    }

    /// Reads the next archived records that may pass the filter, and has the core make a page with them.
    async fn page_with_archived(
        &self,
        caller: Caller,
        filter: Arc<HistoryFilter>,
        cursor: Cursor,
    ) -> Result<Option<Vec<AppReport>>, Refusal> {
        let wanted = filter.clone();
        let mut ids =
            self.engine.ask(move |core| core.archived_ids(&wanted, cursor, KEYS_PER_READ)).await?;
        let keys: Vec<_> = ids.iter().copied().map(records::archived_key).collect();
        let found: Vec<AppRecord> = match keys.is_empty() {
            true => Vec::new(),
            false => self
                .engine
                .with_store(move |it| it.get(&keys))
                .await?
                .into_iter()
                .flatten()
                .collect(),
        };
        if found.len() < ids.len() {
            ids.retain(|id| found.iter().all(|record| record.id != *id));
            self.engine.send(Input::Maintenance(Maintenance::ArchiveLacks(ids))).await?;
        }
        self.engine
            .ask(move |core| {
                core.with_archived(&found).page_with_archived(&caller, &filter, cursor)
            })
            .await?
    }

    /// Reads the whole archive, a little at a time, unless that has been done in this epoch.
    pub(crate) async fn index_history(&self) -> Result<(), Refusal> {
        let _alone = self.shared.indexing.lock().await;
        let Some(epoch) = self.engine.ask(|core| core.wants_index()).await? else { return Ok(()) };
        let mut rows = Vec::new();
        for folder in records::archive_folders() {
            for keys in self
                .engine
                .with_store(move |records| records.list(&folder))
                .await?
                .chunks(KEYS_PER_READ)
            {
                let keys = keys.to_vec();
                let read = move |records: &mut Records| {
                    Ok(records
                        .get::<AppRecord>(&keys)?
                        .iter()
                        .flatten()
                        .filter_map(Row::of)
                        .collect::<Vec<_>>())
                };
                rows.extend(self.engine.with_store(read).await?);
            }
        }
        tracing::info!(applications = rows.len(), "the history is indexed");
        let index: Index = rows.into_iter().collect();
        self.engine.send(Input::Maintenance(Maintenance::ArchiveIndexed { epoch, index })).await
    }

    /// The keys of the records that have been set aside. `discard` deletes them for good.
    pub(crate) async fn damaged_records(&self, discard: bool) -> Result<Vec<String>, Refusal> {
        self.engine
            .with_store(
                move |records| if discard { records.discard_damaged() } else { records.damaged() },
            )
            .await
    }
}

//! Questions about applications and their containers.

use std::collections::BTreeMap;

use ryarn_common::protocol::{AppUpdate, NodeAccess};
use ryarn_common::{AppReport, AppSpec, ApplicationId, ContainerReport, NodeId, Reason, Time};

use super::CoreView;
use crate::caller::Caller;
use crate::core::access::{Identity, Right};
use crate::core::applications::{self, App, EndedContainers, Phase};
use crate::core::history::{Cursor, HistoryFilter};
use crate::records::AppRecord;
use crate::refusal::Refusal;

/// A page of applications ends at whichever of these comes first, to keep turns and messages short.
const PAGE_APPLICATIONS: usize = 1000;

const PAGE_EXPLANATIONS: usize = 50;
const PAGE_BYTES: usize = 1 << 20;

/// The applications that wait, as one caller sees them.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Waiting {
    /// The first that were submitted.
    pub oldest: Vec<AppReport>,
    /// How many others the caller may see.
    pub more: u64,
    /// How many the caller may not see.
    pub hidden: u64,
}

impl CoreView<'_> {
    pub(crate) fn application(
        &self,
        caller: &Caller,
        id: ApplicationId,
    ) -> Result<AppReport, Refusal> {
        self.require_seeing(caller, id)?;
        Ok(self.report(&self.access.identify(caller), self.record(id)?, &self.reasons(id)))
    }

    fn report(&self, who: &Identity, record: &AppRecord, reasons: &[Reason]) -> AppReport {
        let may_read = self.access.right_to(self.cell, who, record) >= Right::Read;
        let (live, lacks_logs) =
            (self.apps.get(record.id), self.nodes.may_have_uncopied(record.id));
        applications::report(self.cx, record, live, reasons, may_read, lacks_logs)
    }

    /// A page of the applications that are at hand, whether or not the caller may see them.
    pub(crate) fn applications(
        &self,
        caller: &Caller,
        include_ended: bool,
        cursor: impl Into<Cursor>,
    ) -> Vec<AppReport> {
        let cursor = cursor.into();
        let is_listed = |app: &&App| match app.phase() {
            Phase::Submitting => false,
            Phase::Active(_) | Phase::Ending => true,
            Phase::Ended => include_ended,
        };
        let live = self.apps.iter_from(cursor).filter(is_listed).map(App::record);
        let mut records: Vec<_> = live.take(PAGE_APPLICATIONS).collect();
        if include_ended {
            records.extend(self.history.recent_from(cursor).take(PAGE_APPLICATIONS));
            records.extend(self.archived.iter().filter(|it| !self.is_in_memory(it.id)));
        }
        records.sort_by_key(|record| record.id);
        let (who, mut page) = (self.access.identify(caller), Vec::new());
        let (mut explained, mut bytes) = (0, 0);
        for record in cursor.order(records.into_iter()).take(PAGE_APPLICATIONS) {
            let reasons = self.reasons(record.id);
            let mut report = self.report(&who, record, &reasons);
            report.status = String::new();
            report.attempts.drain(..report.attempts.len().saturating_sub(1));
            explained += usize::from(!reasons.is_empty());
            bytes += text_bytes(&report);
            page.push(report);
            if explained >= PAGE_EXPLANATIONS || bytes >= PAGE_BYTES {
                break;
            }
        }
        page
    }

    fn is_in_memory(&self, id: ApplicationId) -> bool {
        self.apps.get(id).is_some() || self.history.recent(id).is_some()
    }

    /// The epoch, if the archive is yet to be indexed in it.
    pub(crate) fn wants_index(&self) -> Option<u32> {
        (!self.history.is_indexed()).then_some(self.cx.epoch)
    }

    /// The next archived applications that may belong in a list.
    pub(crate) fn archived_ids(
        &self,
        filter: &HistoryFilter,
        cursor: Cursor,
        limit: usize,
    ) -> Vec<ApplicationId> {
        self.history.archived(filter, cursor).take(limit).collect()
    }

    /// The next page of a list, in a view that has the records which [`Self::archived_ids`] named.
    /// The page stops short of any that has been archived since. `None` is the end of the list.
    pub(crate) fn page_with_archived(
        &self,
        caller: &Caller,
        filter: &HistoryFilter,
        cursor: Cursor,
    ) -> Result<Option<Vec<AppReport>>, Refusal> {
        if !self.history.is_indexed() {
            return Err(Refusal::Unavailable("the history is being read; try again".into()));
        }
        let unread = self.history.archived(filter, cursor).find(|id| self.record(*id).is_err());
        let mut page = self.applications(caller, true, cursor);
        page.retain(|report| unread.is_none_or(|unread| cursor.is_before(report.id, unread)));
        Ok((unread.is_some() || !page.is_empty()).then_some(page))
    }

    pub(crate) fn keep_visible(
        &self,
        caller: &Caller,
        mut reports: Vec<AppReport>,
    ) -> Vec<AppReport> {
        let who = self.access.identify(caller);
        let right = |it: &AppReport| match self.record(it.id) {
            Ok(record) => self.access.right_to(self.cell, &who, record),
            // The archive's own ACLs are not at hand, so those open an application only by its id.
            Err(_) => self.access.right(self.cell, &who, &it.user, &it.queue),
        };
        reports.retain(|it| right(it) >= Right::See);
        reports
    }

    /// Whether it is certain that nothing is remembered of an application.
    pub(crate) fn has_forgotten(&self, id: ApplicationId) -> bool {
        self.apps.get(id).is_none() && self.history.lacks(id)
    }

    /// Whether an application's logs have been in the log store for as long as they are kept.
    pub(crate) fn has_expired_logs(&self, id: ApplicationId) -> bool {
        let expiry = self.history.finish_of(id).and_then(|it| self.log_expiry(it));
        expiry.is_some_and(|it| it <= self.cx.now)
    }

    /// The applications for which that has become so after `since`, and the time now.
    pub(crate) fn logs_expired_since(&self, since: Option<Time>) -> (Vec<ApplicationId>, Time) {
        let now = self.cx.now;
        let Some(since) = since.filter(|_| self.cx.config.log_store_retention.is_some()) else {
            return (Vec::new(), now);
        };
        let is_due =
            |(_, end): &(_, Time)| self.log_expiry(*end).is_some_and(|it| since < it && it <= now);
        (self.history.finishes().filter(is_due).map(|(id, _)| id).collect(), now)
    }

    fn log_expiry(&self, finished_at: Time) -> Option<Time> {
        Some(self.cx.clock.when_aged(finished_at, self.cx.config.log_store_retention?))
    }

    /// The oldest `limit` of the waiting applications that the caller may see.
    pub(crate) fn waiting(&self, caller: &Caller, limit: usize) -> Waiting {
        let (who, mut waiting) = (self.access.identify(caller), Waiting::default());
        for record in self.apps.iter().filter(|it| self.is_waiting(it)).map(App::record) {
            if self.access.right_to(self.cell, &who, record) < Right::See {
                waiting.hidden += 1;
            } else if waiting.oldest.len() < limit {
                waiting.oldest.push(self.report(&who, record, &self.reasons(record.id)));
            } else {
                waiting.more += 1;
            }
        }
        waiting
    }

    /// The state for a watcher. `told` is what it knows of nodes, if it may and wants to know.
    pub(crate) fn app_update(
        &self,
        caller: &Caller,
        id: ApplicationId,
        told: Option<&BTreeMap<NodeId, bool>>,
    ) -> Result<AppUpdate, Refusal> {
        let record = self.record(id)?;
        self.require_seeing(caller, id)?;
        let mut nodes = Vec::new();
        if let Some(told) = told {
            self.require_reading(caller, id)?;
            let is_news = |node: &&NodeId| told.get(*node) != Some(&self.nodes.is_reachable(node));
            let news = record.nodes.iter().filter(is_news);
            nodes.extend(news.map(|node| self.reader_access(caller, record, node)));
        }
        let has_waited = self.apps.get(id).is_some_and(|app| app.has_waited_noticeably(self.cx));
        let reasons = if has_waited { self.reasons(id) } else { Vec::new() };
        let report = self.report(&self.access.identify(caller), record, &reasons);
        Ok(AppUpdate { report, reasons, nodes })
    }

    /// The way for an application's master to one of its nodes.
    pub(crate) fn node_access(&self, app: ApplicationId, node: &NodeId) -> NodeAccess {
        self.nodes.access(node, self.keys.application_token(self.cx, app, node))
    }

    fn reader_access(&self, caller: &Caller, app: &AppRecord, node: &NodeId) -> NodeAccess {
        let access = self.nodes.access(node, self.keys.reader_token(self.cx, caller, app, node));
        NodeAccess { may_have_forerunners: !self.pools.is_empty(), ..access }
    }

    pub(crate) fn access_to_logs(
        &self,
        caller: &Caller,
        id: ApplicationId,
        node: &NodeId,
    ) -> Result<NodeAccess, Refusal> {
        self.require_reading(caller, id)?;
        let record = self.record(id)?;
        (record.nodes.contains(node))
            .then(|| self.reader_access(caller, record, node))
            .ok_or_else(|| Refusal::Invalid(format!("{id} has not run on {node}")))
    }

    pub(crate) fn live_ids(&self) -> Vec<ApplicationId> {
        self.apps.ids().collect()
    }

    pub(crate) fn spec(&self, caller: &Caller, id: ApplicationId) -> Option<&AppSpec> {
        let app = self.apps.active(id)?;
        let right = self.access.right_to(self.cell, &self.access.identify(caller), app.record());
        (right == Right::Modify).then(|| app.spec())
    }

    /// `None` if the application has been retired, so that its containers are in the store.
    pub(crate) fn containers_of(&self, id: ApplicationId) -> Option<Vec<ContainerReport>> {
        self.read_containers(id, |ended, live| {
            ended.iter().chain(live.iter().copied()).cloned().collect()
        })
    }

    /// Reads an application's ended and live containers. `None` if it has been retired.
    pub(crate) fn read_containers<T>(
        &self,
        id: ApplicationId,
        read: impl FnOnce(&EndedContainers, &[&ContainerReport]) -> T,
    ) -> Option<T> {
        let app = self.apps.get(id)?;
        let live = app.containers().iter().map(|id| self.containers[*id].report());
        Some(read(app.ended(), &live.collect::<Vec<_>>()))
    }
}

/// The size of a report's fields that have no fixed size.
fn text_bytes(report: &AppReport) -> usize {
    let labels = report.labels.iter().flat_map(|(key, value)| [key, value]);
    let texts = [&report.diagnostics, &report.name, &report.kind]
        .into_iter()
        .chain(&report.tags)
        .chain(labels);
    report.tracking_url().len() + texts.map(String::len).sum::<usize>()
}

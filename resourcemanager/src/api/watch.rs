//! Watching an application or services' names. A watcher pulls the state when it can take it, so
//! it never holds up the core.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ryarn_common::protocol::AppUpdate;
use ryarn_common::{AppReport, ApplicationId, NameQuery, Replica};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::{Api, Caller, Refusal};
use crate::core::Topic;

/// How soon progress, counts and reasons show. An end or a new node is sent at once.
const REFRESH: Duration = Duration::from_millis(200);

/// The same while the application waits, because explaining that is the costly part.
const REFRESH_WHILE_WAITING: Duration = Duration::from_secs(1);

/// Changes of names that follow each other more closely than this reach a watcher as one.
const NAMES_PAUSE: Duration = Duration::from_millis(20);

type Watcher<T> = mpsc::Sender<Result<T, Refusal>>;

impl Api {
    /// Sends each new state until the application is over, or the watcher has left. With `logs`,
    /// the updates also give the way to each of its nodes.
    pub(crate) async fn watch_application(
        &self,
        caller: Caller,
        id: ApplicationId,
        logs: bool,
        watcher: &Watcher<AppUpdate>,
    ) -> Result<(), Refusal> {
        let (caller, mut changes) =
            (Arc::new(caller), self.engine.subscribe(Topic::Application(id)).await?);
        let (mut told, mut last) = (logs.then(|| Arc::new(BTreeMap::new())), None);
        loop {
            let (caller, known) = (caller.clone(), told.clone());
            let update = self
                .ask_about(id, move |core| core.app_update(&caller, id, known.as_deref()))
                .await?;
            let AppUpdate { report, reasons, nodes } = &update;
            let is_over = report.state.is_final() && report.running_containers == 0;
            let refresh = if reasons.is_empty() { REFRESH } else { REFRESH_WHILE_WAITING };
            if let Some(told) = &mut told {
                Arc::make_mut(told).extend(nodes.iter().map(|it| (it.node.clone(), it.reachable)));
            }
            let state = Some((report.clone(), reasons.clone()));
            if state != last || !nodes.is_empty() {
                last = state;
                watcher.send(Ok(update)).await.map_err(Refusal::stopping)?;
            }
            if is_over {
                return Ok(());
            }
            tokio::select! {
                changed = changes.changed() => changed.map_err(Refusal::stopping)?,
                () = tokio::time::sleep(refresh) => {}
                () = watcher.closed() => return Ok(()),
            }
        }
    }

    /// The application's report once it has ended, or else after `patience`.
    pub async fn await_application(
        &self,
        caller: &Caller,
        id: ApplicationId,
        patience: Duration,
    ) -> Result<AppReport, Refusal> {
        let deadline = Instant::now() + patience;
        let mut changes = self.engine.subscribe(Topic::Application(id)).await?;
        loop {
            let report = self.application(caller, id).await?;
            if report.state.is_final() || Instant::now() >= deadline {
                return Ok(report);
            }
            if let Ok(changed) = timeout_at(deadline, changes.changed()).await {
                changed.map_err(Refusal::stopping)?;
            }
        }
    }

    /// Sends each new list of the query's replicas until the term ends, or the watcher has left.
    pub(crate) async fn watch_names(
        &self,
        caller: Caller,
        query: NameQuery,
        watcher: &Watcher<Vec<Replica>>,
    ) -> Result<(), Refusal> {
        let api = self.of_this_term();
        let (mut changes, mut last) = (api.engine.subscribe(Topic::ServiceNames).await?, None);
        loop {
            let replicas = match api.lookup(&caller, query.clone()).await {
                Err(Refusal::NotFound(_)) => Vec::new(),
                replicas => replicas?,
            };
            if last.as_ref() != Some(&replicas) {
                watcher.send(Ok(last.insert(replicas).clone())).await.map_err(Refusal::stopping)?;
            }
            tokio::time::sleep(NAMES_PAUSE).await;
            tokio::select! {
                changed = changes.changed() => changed.map_err(Refusal::stopping)?,
                () = watcher.closed() => return Ok(()),
            }
        }
    }
}

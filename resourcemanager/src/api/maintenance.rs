//! The work that nobody calls for. It goes on through every term, and a standby's engine refuses it.

use std::time::Duration;

use ryarn_common::Time;
use ryarn_common::token::{Issue, Subject};
use ryarn_net::probe::WAITS;
use ryarn_storage::LogStore;
use tokio::time::{Instant, sleep};

use super::{Api, Caller, Refusal};
use crate::blocking::blocking;
use crate::core::requests::{TakeForgotten, TakeOrders};
use crate::core::{Input, Maintenance, Order, Topic};
use crate::pool_command;

/// How soon after a start the history is indexed, and the schedules' owners are looked up.
const TICK: Duration = Duration::from_secs(1);
/// One bucket of the log store is swept each time, so all of it takes about an hour.
const TICKS_PER_SWEEP: u32 = 15;
/// The shortest and the longest time between two sweeps of the outputs.
const SWEEP_INTERVALS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(600));
/// How soon a ResourceManager that has become active runs pools' commands.
const ORDERS_TICK: Duration = Duration::from_millis(200);
const SAMPLE_INTERVAL: Duration = Duration::from_secs(2);
/// A store's file that is removed can be made again only while this process lives.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// A crash loses at most this much of running applications' usage and ended containers.
const SAVE_INTERVAL: Duration = Duration::from_secs(30);

/// It never returns.
pub(crate) async fn run_maintenance(api: &Api) {
    tokio::join!(
        keep_history_indexed(api),
        maintain_logs(api),
        maintain_outputs(api),
        look_up_owners(api),
        run_pool_commands(api),
        end_revoked_calls(api),
        sample_load(api),
        monitor_health(api),
        save_progress(api)
    );
}

/// News for a term that is over is dropped.
async fn tell_core(api: &Api, news: Maintenance) {
    let _ = api.engine.send(Input::Maintenance(news)).await;
}

async fn keep_history_indexed(api: &Api) {
    let mut before = Ok(());
    loop {
        sleep(TICK).await;
        let outcome = api.index_history().await;
        if let Err(Refusal::Unavailable(cause) | Refusal::Conflict(cause)) = &outcome
            && outcome != before
        {
            tracing::warn!("the history is not indexed yet: {cause}");
        }
        before = outcome;
    }
}

/// Keeps the log store in step with the history.
async fn maintain_logs(api: &Api) {
    // From anywhere, so that frequent restarts leave no bucket out.
    let mut buckets = (0..LogStore::BUCKETS).cycle().skip(std::process::id() as usize % 256);
    let mut pruned_at = None;
    for tick in (0..TICKS_PER_SWEEP).cycle() {
        sleep(TICK).await;
        let bucket = (tick == 0).then(|| buckets.next()).flatten();
        if let Ok(Err(error)) = prune_logs(api, bucket, &mut pruned_at).await {
            tracing::warn!("cannot tidy the log store (resourcemanager.log_store): {error:#}");
        }
    }
}

/// The sweep of a bucket finds what a crash, an outage or a late copy has left.
async fn prune_logs(
    api: &Api,
    bucket: Option<u32>,
    pruned_at: &mut Option<Time>,
) -> Result<anyhow::Result<()>, Refusal> {
    let store = api.log_store().await?.0.clone();
    // Logs that a damaged history does not know may be wanted when a good copy is put back.
    let is_in_doubt = bucket.is_some()
        && api.damaged_records(false).await?.iter().any(|it| crate::store::is_a_file(it));
    let (lister, bucket) = (store.clone(), bucket.filter(|_| !is_in_doubt));
    let swept = blocking(move || bucket.map_or(Ok(Vec::new()), |it| lister.applications(it)));
    let mut swept = match swept.await? {
        Ok(swept) => swept,
        Err(error) => return Ok(Err(error)),
    };
    let since = *pruned_at;
    let due = api.engine.ask(move |core| {
        swept.retain(|id| core.has_forgotten(*id) || core.has_expired_logs(*id));
        (swept, core.logs_expired_since(since))
    });
    let (mut doomed, (expired, now)) = due.await?;
    *pruned_at = Some(now);
    doomed.extend(expired);
    doomed.extend(api.request(&Caller::itself(), TakeForgotten {}).await?);
    blocking(move || doomed.into_iter().try_for_each(|id| store.remove(id))).await
}

/// Removes outputs once their time is up.
async fn maintain_outputs(api: &Api) {
    let retention = api.shared.output_retention;
    loop {
        sleep((retention / 2).clamp(SWEEP_INTERVALS.0, SWEEP_INTERVALS.1)).await;
        if let Ok(Err(error)) = sweep_outputs(api, retention).await {
            tracing::warn!("cannot tidy the tasks' outputs: {error:#}");
        }
    }
}

async fn sweep_outputs(api: &Api, retention: Duration) -> Result<anyhow::Result<()>, Refusal> {
    api.require_active()?;
    let kept = match api.shared.archives.applications().await? {
        Ok(kept) => kept,
        Err(error) => return Ok(Err(error)),
    };
    // A damaged history may be put back, and a clock that has just been set may be set again.
    if !api.damaged_records(false).await?.is_empty() || !api.auth().cluster().clock.is_settled() {
        return Ok(Ok(()));
    }
    let now = api.auth().now();
    for id in kept {
        let is_due = match api.application(&Caller::itself(), id).await {
            Ok(report) => report.finished_at.is_some_and(|it| it + retention <= now),
            Err(Refusal::NotFound(_)) => api.engine.ask(move |core| core.has_forgotten(id)).await?,
            Err(refusal) => return Err(refusal),
        };
        if is_due && let Err(error) = api.shared.archives.remove(id).await? {
            return Ok(Err(error));
        }
    }
    Ok(Ok(()))
}

/// Keeps the core's knowledge of the schedules' owners fresh.
async fn look_up_owners(api: &Api) {
    loop {
        for user in api.engine.ask(|core| core.owners_to_look_up()).await.unwrap_or_default() {
            let standing = api.auth().standing(&user).await;
            tell_core(api, Maintenance::OwnerLookedUp(user, standing)).await;
        }
        sleep(TICK).await;
    }
}

/// Runs each term's commands, and tells that term alone how they went.
async fn run_pool_commands(api: &Api) {
    loop {
        let _ = take_orders(&api.of_this_term()).await;
        sleep(ORDERS_TICK).await;
    }
}

async fn take_orders(api: &Api) -> Result<(), Refusal> {
    let mut changes = api.engine.subscribe(Topic::Orders).await?;
    loop {
        // Should this process be paused now, its successor counts on this time running.
        let asked_at = Instant::now();
        for order in api.request(&Caller::itself(), TakeOrders {}).await? {
            tokio::spawn(carry_out(api.clone(), order, asked_at));
        }
        changes.changed().await.map_err(Refusal::stopping)?;
    }
}

async fn carry_out(api: Api, order: Order, asked_at: Instant) {
    let (auth, id) = (api.auth(), Some(Issue::id_to_join(&order.machine)));
    // The token ends with the machine's start, which a failover may prolong.
    let lifetime = ryarn_common::token::LONG_LIFETIME;
    let token = order.starts.then(|| auth.issue_as(id, &Subject::Join, lifetime));
    let outcome = pool_command::run(&order, &auth.addresses(), token, asked_at).await;
    tell_core(&api, Maintenance::CommandEnded(order.machine, outcome)).await;
}

/// Ends the calls whose tokens are revoked or retired, as that happens.
async fn end_revoked_calls(api: &Api) {
    let mut changes = api.auth().cluster_changes();
    while changes.changed().await.is_ok() {
        api.shared.limiter.end_revoked_calls(&api.auth().cluster());
    }
    std::future::pending().await
}

/// Measures the load, and has the core note why applications wait.
async fn sample_load(api: &Api) {
    loop {
        sleep(SAMPLE_INTERVAL).await;
        tell_core(api, Maintenance::NoteWaits).await;
        let _ = api.shared.recorder.record(&api.engine.of_this_term()).await;
        api.release_idle_tasks();
    }
}

/// Mends what can be, and logs the rest as it begins.
async fn monitor_health(api: &Api) {
    let mut before = Vec::new();
    loop {
        sleep(PROBE_INTERVAL).await;
        let faults = api.probe().await;
        // The election logs its own.
        let news = faults.iter().filter(|it| !before.contains(*it) && !it.starts_with(WAITS));
        news.for_each(|fault| tracing::error!("{fault}"));
        before = faults;
    }
}

async fn save_progress(api: &Api) {
    loop {
        sleep(SAVE_INTERVAL).await;
        tell_core(api, Maintenance::SaveProgress).await;
    }
}

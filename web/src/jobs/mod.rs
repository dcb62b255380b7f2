//! `/api/v1/…`: what `ryarn run` does, for programs. `docs/reference/http.md` is the contract.

mod request;
mod results;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Path, Query, State};
use axum::routing::{get, post};
use axum::{Extension, Json, Router};
use request::{JobRequest, RerunRequest, StatusQuery};
use ryarn_client::json;
use ryarn_resourcemanager::api::{Api, Caller, Refusal};
use ryarn_resourcemanager::web::Site;
use ryarn_shell::{Counts, describe_rerun};
use serde_json::json;
use tokio_stream::StreamExt;

use crate::answer::{Answer, parse};

/// A job's items are in its request.
const MAX_REQUEST_BYTES: usize = 16 << 20;

pub(crate) struct Jobs;

impl Site for Jobs {
    fn routes(&self, api: &Api) -> Router {
        Router::new()
            .route("/api/v1/files", post(upload))
            .route("/api/v1/files/{digest}", get(find_file))
            .route("/api/v1/jobs", post(submit).layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES)))
            .route("/api/v1/jobs/{app}", get(status))
            .route("/api/v1/jobs/{app}/kill", post(kill))
            .route("/api/v1/jobs/{app}/rerun", post(rerun))
            .route("/api/v1/jobs/{app}/failures", get(results::failures))
            .route("/api/v1/jobs/{app}/tasks", get(results::tasks))
            .route("/api/v1/jobs/{app}/outputs", get(results::list_outputs))
            .route("/api/v1/pools", get(pools))
            .route("/api/v1/outputs/{container}/{task}", get(results::read_outputs))
            .route("/api/v1/logs/{node}/{container}/{stream}", get(results::read_log))
            .with_state(api.clone())
    }
}

async fn upload(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    body: Body,
) -> Answer {
    let (mut upload, mut pieces) = (api.upload(&caller).await?, body.into_data_stream());
    while let Some(piece) = pieces.next().await {
        let cut_short = |error| Refusal::Invalid(format!("the upload was cut short: {error}"));
        upload = upload.append(piece.map_err(cut_short)?).await?;
    }
    let size = upload.size();
    Ok(Json(json!({ "size": size, "digest": upload.commit().await? })))
}

async fn find_file(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(digest): Path<String>,
) -> Answer {
    match api.missing_files(&caller, vec![parse(&digest)?]).await?[..] {
        [] => Ok(Json(json!({ "digest": digest }))),
        _ => Err(Refusal::NotFound("you have no such upload; send it to /api/v1/files".into())),
    }
}

async fn submit(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    body: Bytes,
) -> Answer {
    let request = request::read::<JobRequest>(&body)?;
    let key = request.key.clone();
    let spec = request.describe(&api, &caller).await?;
    Ok(Json(json!({ "id": api.submit(&caller, key, spec).await? })))
}

async fn status(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    Query(query): Query<StatusQuery>,
) -> Answer {
    let report = match query.patience()? {
        Some(patience) => api.await_application(&caller, parse(&id)?, patience).await?,
        None => api.application(&caller, parse(&id)?).await?,
    };
    let counts = Counts::of(&report);
    let Counts { tasks, running, succeeded, failed, .. } = counts.unwrap_or_default();
    let running = if report.state.is_final() { 0 } else { running };
    let mut job = json::application(&report);
    job["tasks"] =
        json!({ "count": tasks, "running": running, "succeeded": succeeded, "failed": failed });
    Ok(Json(job))
}

async fn kill(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Answer {
    Ok(Json(json::application(&api.kill(&caller, parse(&id)?).await?)))
}

async fn rerun(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
    body: Bytes,
) -> Answer {
    let (id, RerunRequest { failed, key }) = (parse(&id)?, request::read(&body)?);
    let (mut spec, report) =
        (api.description(&caller, id).await?, api.application(&caller, id).await?);
    let successes =
        if failed { Some(Vec::from_iter(api.successes(&caller, id).await?)) } else { None };
    describe_rerun(&report, &mut spec, successes.as_deref()).map_err(Refusal::Conflict)?;
    spec.attached = false;
    Ok(Json(json!({ "id": api.submit(&caller, key, spec).await? })))
}

async fn pools(State(api): State<Api>, Extension(caller): Extension<Caller>) -> Answer {
    Ok(Json(
        json!({ "pools": api.pools(&caller).await?.iter().map(json::pool).collect::<Vec<_>>() }),
    ))
}

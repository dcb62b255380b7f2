//! What a job has produced: its tasks' ends, their logs and their outputs.
//!
//! Invariant: an answer that cannot be whole is refused, or breaks off before its end.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::extract::{Path, State};
use axum::http::header;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use ryarn_client::json;
use ryarn_common::protocol::{LogCursor, MAX_ENDED_CONTAINERS};
use ryarn_common::{ContainerReport, Exit, TaskOutputs};
use ryarn_resourcemanager::api::{Api, Caller, Refusal};
use ryarn_resourcemanager::web::outputs::{Outputs, Wanted};
use serde_json::{Value, json};
use tokio_stream::StreamExt;

use crate::answer::{Answer, parse, streamed};

/// Each task's run that counts, which is a successful one, or else its latest.
pub(super) async fn tasks(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Answer {
    let mut runs = api.containers(&caller, parse(&id)?).await?;
    if runs.len() >= MAX_ENDED_CONTAINERS {
        let cause = format!("only {MAX_ENDED_CONTAINERS} containers of a job are listed");
        return Err(Refusal::Conflict(format!("{cause}; use `ryarn logs`")));
    }
    runs.sort_by_key(|it| (it.exit.as_ref().is_some_and(Exit::is_success), it.id));
    let keyed = runs.iter().filter_map(|it| Some((&it.task.as_ref()?.key, it)));
    let describe = |(key, ContainerReport { id, node, exit, .. }): (_, &ContainerReport)| {
        let exit = exit.as_ref();
        json!({
            "task": ToString::to_string(key),
            "container": id,
            "node": node,
            "exitStatus": exit.map(|it| it.status),
            "diagnostics": exit.map_or("", |it| &it.diagnostics),
            "stdoutBytes": exit.and_then(|it| it.stdout_bytes),
            "stderrBytes": exit.and_then(|it| it.stderr_bytes),
        })
    };
    let counted = keyed.fold(BTreeMap::new(), |mut all, (key, run)| {
        all.insert(key, run);
        all
    });
    Ok(Json(json!({ "tasks": counted.into_iter().map(describe).collect::<Value>() })))
}

pub(super) async fn failures(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Result<Response, Refusal> {
    let mut separator = "";
    let entries = api.failures(&caller, parse(&id)?).await?.map(move |page| {
        let entry =
            |it| format!("{}{}", std::mem::replace(&mut separator, ","), json::failure(&it));
        page.map(|page| page.into_iter().map(entry).collect::<String>())
    });
    let [start, end] = ["{\"failures\":[", "]}"].map(|it| tokio_stream::once(Ok(it.to_owned())));
    let body = Body::from_stream(start.chain(entries).chain(end));
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

pub(super) async fn read_log(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path((node, container, stream)): Path<(String, String, String)>,
) -> Result<Body, Refusal> {
    let start = LogCursor { container: parse(&container)?, stream: parse(&stream)?, offset: 0 };
    let id = start.container.application();
    let mut log = Outputs::open((&api, &caller), id, parse(&node)?, Wanted::Output(start)).await?;
    Ok(streamed(|out| async move {
        let mut at = 0;
        while let Some(chunks) = log.next().await?.filter(|_| !out.is_closed()) {
            for chunk in chunks {
                if chunk.offset != at {
                    return Err(Refusal::Conflict("a part of the log is no longer kept".into()));
                }
                at += chunk.data.len() as u64;
                let _ = out.send(Ok(chunk.data)).await;
            }
        }
        Ok(())
    }))
}

pub(super) async fn list_outputs(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(id): Path<String>,
) -> Answer {
    let kept = api.outputs(&caller, parse(&id)?).await?;
    let describe = |it: &TaskOutputs| json!({ "task": it.task, "container": it.container, "size": it.size.bytes() });
    let outputs: Value = kept.tasks.iter().map(describe).collect();
    Ok(Json(json!({ "outputs": outputs, "obstacle": kept.obstacle })))
}

pub(super) async fn read_outputs(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path((container, task)): Path<(String, String)>,
) -> Result<Response, Refusal> {
    let archive = api.read_outputs(&caller, task, parse(&container)?).await?;
    Ok(([(header::CONTENT_TYPE, "application/gzip")], Body::from_stream(archive)).into_response())
}

//! A container's log files by their names, at the paths that a Hadoop node has for them.
//!
//! An output is read once for the lengths of its files, and again for the part that was asked for.
//! So nothing is held, however long it is.

use std::collections::BTreeMap;
use std::ops::Range;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::request::Parts;
use axum::http::{Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use ryarn_common::protocol::LogCursor;
use ryarn_common::token::{Secret, Subject};
use ryarn_common::{AppReport, ContainerId, NodeId, printable};
use ryarn_process::log_files::stream_of;
use ryarn_resourcemanager::api::{Api, Caller, Refusal};
use ryarn_resourcemanager::web::Site;
use ryarn_resourcemanager::web::outputs::{LogFiles, Outputs, Wanted};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::answer::{Answer, parse, streamed};
use crate::linked;

/// A container's output can name any number of files.
const MAX_FILES: usize = 100_000;
/// Says how many bytes of the outputs that were read have been rotated away or lost.
const MISSING_BYTES: &str = "ryarn-missing-bytes";

type Params = Query<BTreeMap<String, String>>;

pub(crate) struct ContainerLogs;

#[async_trait::async_trait]
impl Site for ContainerLogs {
    fn routes(&self, api: &Api) -> Router {
        let routes = [
            ("/node/containerlogs/{container}", get(list)),
            ("/node/containerlogs/{container}/{user}", get(list)),
            ("/node/containerlogs/{container}/{user}/{file}", get(read)),
            ("/ws/v1/node/containers/{container}/logs", get(list_as_json)),
            ("/ws/v1/node/containers/{container}/logs/{file}", get(read)),
            ("/ws/v1/node/containerlogs/{container}/{file}", get(read)),
        ];
        let add = |router: Router<Api>,
                   (path, methods): (&str, axum::routing::MethodRouter<Api>)| {
            router.route(&format!("{path}/"), methods.clone()).route(path, methods)
        };
        routes.into_iter().fold(Router::new(), add).with_state(api.clone())
    }

    async fn identify(
        &self,
        api: &Api,
        _: &Uri,
        token: Option<Secret>,
    ) -> Result<Subject, Refusal> {
        linked::identify(api, token)
    }

    fn refuse_request(&self, head: &Parts, refusal: Refusal) -> Response {
        linked::refuse(head, refusal)
    }
}

#[derive(Deserialize)]
struct Place {
    container: String,
    #[serde(default)]
    file: String,
}

/// One container's files.
struct Folder {
    api: Api,
    caller: Caller,
    app: AppReport,
    container: ContainerId,
    node: NodeId,
}

struct Listing {
    lengths: BTreeMap<String, u64>,
    missing: u64,
}

impl Folder {
    async fn find(api: Api, caller: Caller, container: &str) -> Result<Self, Refusal> {
        let container: ContainerId = parse(container)?;
        let app = api.application(&caller, container.application()).await?;
        let found =
            api.containers(&caller, app.id).await?.into_iter().find(|it| it.id == container);
        let unknown = || Refusal::NotFound(format!("{} has no container {container}", app.id));
        Ok(Self { node: found.ok_or_else(unknown)?.node, api, caller, app, container })
    }

    /// With a name, only the output that carries that file.
    async fn open(&self, name: Option<&str>) -> Result<LogFiles, Refusal> {
        let Self { api, caller, app, container, node } = self;
        let start = |name| LogCursor { container: *container, stream: stream_of(name), offset: 0 };
        let wanted = name.map_or(Wanted::Container(*container), |it| Wanted::Output(start(it)));
        Ok(LogFiles::new(app, Outputs::open((api, caller), app.id, node.clone(), wanted).await?))
    }

    async fn list(&self, name: Option<&str>) -> Result<Listing, Refusal> {
        let mut lengths = BTreeMap::from(["stdout", "stderr"].map(|it| (it.to_owned(), 0)));
        let mut files = self.open(name).await?;
        while let Some(pieces) = files.next().await? {
            for (_, piece) in pieces {
                let is_named = name == Some(&piece.name) || lengths.contains_key(&piece.name);
                if is_named || lengths.len() < MAX_FILES {
                    *lengths.entry(piece.name).or_default() += piece.data.len() as u64;
                }
            }
        }
        Ok(Listing { lengths, missing: files.missing.values().sum() })
    }

    /// The stream ends with an error if the part is no longer all there.
    async fn read(&self, name: String, part: Range<u64>, missing: u64) -> Result<Body, Refusal> {
        let mut files = self.open(Some(&name)).await?;
        Ok(streamed(|out| async move {
            let (mut at, moved) = (0, "the log was rotated while it was read; try again");
            while at < part.end && !out.is_closed() {
                let pieces = files.next().await?;
                let has_moved = missing < files.missing.values().sum();
                let pieces =
                    pieces.filter(|_| !has_moved).ok_or(Refusal::Conflict(moved.into()))?;
                for (_, piece) in pieces.into_iter().filter(|(_, it)| it.name == name) {
                    let length = piece.data.len() as u64;
                    let [from, to] =
                        [part.start, part.end].map(|it| it.saturating_sub(at).min(length));
                    at += length;
                    if from < to {
                        let data = Bytes::from(piece.data).slice(from as usize..to as usize);
                        let _ = out.send(Ok(data)).await;
                    }
                }
            }
            Ok(())
        }))
    }
}

/// A line for each file, with its length.
async fn list(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(place): Path<Place>,
) -> Result<String, Refusal> {
    let listing = Folder::find(api, caller, &place.container).await?.list(None).await?;
    Ok(listing
        .lengths
        .iter()
        .map(|(name, length)| format!("{}\t{length}\n", printable(name)))
        .collect())
}

async fn list_as_json(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(place): Path<Place>,
) -> Answer {
    let folder = Folder::find(api, caller, &place.container).await?;
    let describe =
        |(name, length): (_, u64)| json!({ "fileName": name, "fileSize": length.to_string() });
    Ok(Json(json!({ "containerLogsInfo": {
        "containerId": folder.container,
        "nodeId": folder.node,
        "logAggregationType": if folder.app.state.is_final() { "AGGREGATED" } else { "LOCAL" },
        "containerLogInfo": folder.list(None).await?.lengths.into_iter().map(describe).collect::<Value>(),
    } })))
}

/// Hadoop's page takes `start` and `end`, and its REST API takes `size`. Below 0, each counts from
/// the file's end.
fn part_of(length: u64, params: &BTreeMap<String, String>) -> Result<Range<u64>, Refusal> {
    let number = |name: &str| {
        let unfit = |_| Refusal::Invalid(format!("{name} must be a whole number of bytes"));
        params.get(name).map(|it| it.trim().parse::<i64>().map_err(unfit)).transpose()
    };
    let place =
        |it: i64| if it < 0 { length.saturating_add_signed(it) } else { length.min(it as u64) };
    let size = number("size")?;
    let start = number("start")?.or(size.filter(|it| *it < 0)).map_or(0, place);
    let end = number("end")?.or(size.filter(|it| *it >= 0)).map_or(length, place);
    Ok(start.min(end)..end)
}

async fn read(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(Place { container, file }): Path<Place>,
    Query(params): Params,
) -> Result<Response, Refusal> {
    let folder = Folder::find(api, caller, &container).await?;
    let Listing { lengths, missing } = folder.list(Some(&file)).await?;
    let part = part_of(length_of(&file, &lengths)?, &params)?;
    let headers = [
        (header::CONTENT_TYPE.as_str(), "text/plain; charset=utf-8".into()),
        (header::CONTENT_LENGTH.as_str(), (part.end - part.start).to_string()),
        (MISSING_BYTES, missing.to_string()),
    ];
    Ok((headers, folder.read(file, part, missing).await?).into_response())
}

fn length_of(name: &str, lengths: &BTreeMap<String, u64>) -> Result<u64, Refusal> {
    lengths.get(name).copied().ok_or_else(|| {
        let others = Vec::from_iter(lengths.keys().map(printable)).join(", ");
        Refusal::NotFound(format!(
            "the container has written nothing to `{}`; try {others}",
            printable(name)
        ))
    })
}

//! `/download/…`: a whole log file, or a job's outputs, which a browser saves as they arrive.
//!
//! A browser adds no token to a download, so the address holds one. That is good for one application,
//! from one machine, and for a minute. Invariant: a download that cannot be whole breaks off, or marks
//! what it lacks.

use std::io::{self, BufWriter, Cursor, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use flate2::read::GzDecoder;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use ryarn_common::token::{Secret, Subject};
use ryarn_common::{ApplicationId, ContainerId, Size};
use ryarn_resourcemanager::api::{Api, Caller, Download, Peer, Refusal};
use ryarn_resourcemanager::web::{self, Site, viewers};
use serde::Deserialize;
use serde_json::json;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use crate::answer::{Answer, Sender, answer, parse, streamed};
use crate::linked::without_prompt;
use crate::log::{Indexes, Log, LogFile};

const LIFETIME: Duration = Duration::from_secs(60);

pub(crate) struct Downloads(pub(crate) Arc<Indexes>);

#[async_trait::async_trait]
impl Site for Downloads {
    fn routes(&self, api: &Api) -> Router {
        Router::new()
            .route("/download/{app}/outputs", get(outputs))
            .route("/download/{app}/logs/{node}/{container}", get(log_file))
            .layer(Extension(self.0.clone()))
            .with_state(api.clone())
    }

    fn token_in(&self, uri: &Uri) -> Option<Secret> {
        Query::<Wanted>::try_from_uri(uri).ok()?.0.token.map(Secret::new)
    }

    fn heeds_authorization(&self, _: &HeaderMap) -> bool {
        false
    }

    async fn identify(
        &self,
        api: &Api,
        uri: &Uri,
        token: Option<Secret>,
    ) -> Result<Subject, Refusal> {
        let asked: ApplicationId = parse(uri.path().split('/').nth(2).unwrap_or_default())?;
        crate::linked::identify_viewer(api, token, asked, "files")
    }

    fn serves_viewers(&self) -> bool {
        true
    }

    fn refuse(&self, refusal: Refusal) -> Response {
        without_prompt(refusal.into_response())
    }
}

#[derive(Deserialize)]
struct Wanted {
    token: Option<String>,
    file: Option<String>,
    task: Option<String>,
}

/// The token for the address.
pub(crate) async fn grant(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Extension(peer): Extension<Peer>,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Answer {
    let id = parse(&id)?;
    api.explain_outputs(&caller, id).await?;
    let token = viewers::viewer_token(
        &api,
        &web::token(&headers).unwrap_or_default(),
        id,
        &peer,
        LIFETIME,
    )?;
    answer(json!({ "token": token.expose() }))
}

fn attachment(name: &str, content: Body) -> Response {
    let name = utf8_percent_encode(name, NON_ALPHANUMERIC);
    let headers = [
        (header::CONTENT_TYPE, "application/octet-stream".into()),
        (header::CONTENT_DISPOSITION, format!("attachment; filename*=UTF-8''{name}")),
        // The usual policy's sandbox would forbid the download.
        (header::CONTENT_SECURITY_POLICY, "default-src 'none'; frame-ancestors 'none'".into()),
    ];
    (headers, content).into_response()
}

async fn log_file(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Extension(indexes): Extension<Arc<Indexes>>,
    Path((app, node, container)): Path<(String, String, String)>,
    Query(Wanted { file, .. }): Query<Wanted>,
) -> Result<Response, Refusal> {
    let (container, name): (ContainerId, _) = (parse(&container)?, file.unwrap_or("stdout".into()));
    if container.application() != parse(&app)? {
        return Err(Refusal::Denied(format!("{container} is not of {app}")));
    }
    let log = Log::open(api, caller, &indexes, parse(&node)?, container).await?;
    let file = log.file(&name).await?;
    let unnamed_loss = if file.is_whole_output() { 0 } else { log.list().await?.unnamed_loss };
    let content = streamed(|out| copy_log(file, unnamed_loss, out));
    Ok(attachment(&format!("{container}-{name}.log"), content))
}

async fn copy_log(file: LogFile, unnamed_loss: u64, out: Sender) -> Result<(), Refusal> {
    let mark = async |bytes: u64, what: &str| {
        if bytes > 0 {
            let line =
                format!("[ryarn: {} of {what} is no longer kept]\n", Size::from_bytes(bytes));
            let _ = out.send(Ok(line.into())).await;
        }
    };
    mark(unnamed_loss, "this container's log files").await;
    let (mut reader, mut at) = (file.read_from(0), 0);
    while let Some((offset, data)) = reader.next().await? {
        mark(offset - at, "this file").await;
        at = offset + data.len() as u64;
        if out.send(Ok(data)).await.is_err() {
            return Ok(());
        }
    }
    mark(file.length - at, "this file").await;
    Ok(())
}

/// One tar with a folder for each task, as `ryarn fetch` lays them out.
async fn outputs(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Path(app): Path<String>,
    Query(Wanted { task, .. }): Query<Wanted>,
) -> Result<Response, Refusal> {
    let id: ApplicationId = parse(&app)?;
    let mut tasks = api.outputs(&caller, id).await?.tasks;
    tasks.retain(|it| task.as_ref().is_none_or(|task| *task == it.task));
    if tasks.is_empty() {
        return Err(Refusal::NotFound(format!("the cluster has no such outputs of {id}")));
    }
    let ((out, content), runtime) = (mpsc::channel(1), tokio::runtime::Handle::current());
    // A thread of its own, since a slow reader would hold one of the few that do the disk's work.
    let pack = move || {
        let mut archive =
            tar::Builder::new(BufWriter::with_capacity(64 << 10, Outlet(out.clone())));
        let packed = tasks.into_iter().try_for_each(|it| {
            let files = runtime.block_on(api.read_outputs(&caller, it.task.clone(), it.container));
            add_folder(&mut archive, &it.task, files.map_err(io::Error::other)?)
        });
        if let Err(error) =
            packed.and_then(|()| archive.finish()).and_then(|()| archive.get_mut().flush())
        {
            let _ = out.blocking_send(Err(Refusal::Internal(error.to_string())));
        }
    };
    let spawned = std::thread::Builder::new().spawn(pack);
    spawned.map_err(|error| Refusal::Busy(format!("cannot start a thread: {error}; try again")))?;
    let name = task.map_or(format!("{id}-outputs.tar"), |it| format!("{id}-outputs-{it}.tar"));
    Ok(attachment(&name, Body::from_stream(ReceiverStream::new(content))))
}

fn add_folder(
    archive: &mut tar::Builder<impl Write>,
    folder: &str,
    files: Download,
) -> io::Result<()> {
    let mut source =
        tar::Archive::new(GzDecoder::new(Inlet(files.into_inner(), Cursor::default())));
    for entry in source.entries()? {
        let entry = entry?;
        let (mut header, path) =
            (entry.header().clone(), std::path::Path::new(folder).join(entry.path()?));
        match entry.link_name()?.map(|it| it.into_owned()) {
            Some(target) if header.entry_type().is_hard_link() => {
                archive.append_link(&mut header, path, std::path::Path::new(folder).join(target))?
            }
            Some(target) => archive.append_link(&mut header, path, target)?,
            None => archive.append_data(&mut header, path, entry)?,
        }
    }
    // The checksum is at the end.
    io::copy(&mut source.into_inner(), &mut io::sink()).map(drop)
}

struct Inlet(mpsc::Receiver<Result<Bytes, Refusal>>, Cursor<Bytes>);

impl Read for Inlet {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.1.position() == self.1.get_ref().len() as u64 {
            let Some(next) = self.0.blocking_recv() else { return Ok(0) };
            self.1 = Cursor::new(next.map_err(io::Error::other)?);
        }
        self.1.read(buffer)
    }
}

struct Outlet(Sender);

impl Write for Outlet {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let sent = self.0.blocking_send(Ok(Bytes::copy_from_slice(data)));
        sent.map(|()| data.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

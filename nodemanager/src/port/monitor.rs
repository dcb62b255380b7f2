//! `/metrics`, `/jmx`, `/healthz`, `/readyz` and links to logs, on the node's port.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ryarn_common::Digest;
use ryarn_common::links::Links;
use ryarn_common::token::{Secret, TokenError, claims};
use ryarn_net::locator::Locator;
use ryarn_net::transport::authorized;
use ryarn_proto::v1::credentials_client::CredentialsClient;
use ryarn_proto::{Wire, v1};
use ryarn_server::audit::Entry;
use ryarn_server::connection::{Connection, Peer, Privacy};
use ryarn_server::guard::NEEDS_TLS;
use ryarn_server::http::{self, Parts, Response, StatusCode, serve_once};
use tokio::sync::Mutex;

use super::metrics;
use super::server::Server;
use crate::figures::{Figures, SHUTTING_DOWN};
use crate::inbox::Input;

const BELIEVED_FOR: Duration = Duration::from_secs(60);
const CHECK_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_READERS: usize = 64;
const LOG_PATHS: [&str; 3] =
    ["/node/containerlogs/", "/ws/v1/node/containerlogs/", "/ws/v1/node/containers/"];

type Answer = (StatusCode, String);

pub(super) struct Monitor {
    server: Server,
    locator: Locator,
    /// When the ResourceManager last vouched for each token. It is asked about one at a time.
    readers: Mutex<HashMap<Digest, Instant>>,
}

impl Monitor {
    pub(super) fn new(server: Server, locator: Locator) -> Self {
        Self { server, locator, readers: Mutex::default() }
    }

    pub(super) async fn serve(self: Arc<Self>, connection: Connection) {
        let (this, peer) = (&*self, &connection.peer().clone());
        serve_once(connection, |head| async move {
            let (status, text) = match this.answer(&head, peer).await {
                Ok(response) => return response,
                Err(refusal) => refusal,
            };
            if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
                let (from, action) = (Some(peer.address()), head.uri.path());
                let entry = Entry { who: None, from, action, outcome: &text };
                this.server.authenticator.audit.refusal(entry);
            }
            http::text(status, text + "\n")
        })
        .await;
    }

    /// Hadoop's programs link to a container's logs on its node. People log in at the
    /// ResourceManager, which also has the logs after the node has gone.
    fn lead_to_logs(&self, head: &Parts) -> Response<String> {
        let has_tls = claims(&self.locator.token()).is_some_and(|it| it.authority.is_some());
        let links = Links::new(&self.locator.target().address, has_tls);
        let path = head.uri.path_and_query().map_or("", |it| it.as_str());
        http::redirect(&format!("{}{path}", links.origin()))
    }

    async fn answer(&self, head: &Parts, peer: &Peer) -> Result<Response<String>, Answer> {
        let (path, token) = (head.uri.path(), http::token(&head.headers));
        let is_exposed = peer.privacy() == Privacy::Exposed;
        if LOG_PATHS.iter().any(|it| path.starts_with(it)) && !(is_exposed && token.is_some()) {
            return Ok(self.lead_to_logs(head));
        }
        let unavailable = |cause: &str| (StatusCode::SERVICE_UNAVAILABLE, cause.to_owned());
        let figures =
            async || self.server.ask(Input::Figures).await.map_err(|it| unavailable(it.message()));
        let text = match path {
            _ if is_exposed => {
                return Err((StatusCode::FORBIDDEN, NEEDS_TLS.into()));
            }
            "/healthz" => figures().await.map(|_| "ok\n".into())?,
            "/readyz" => match figures().await? {
                Figures { problems, .. } if problems.iter().any(|it| it == SHUTTING_DOWN) => {
                    return Err(unavailable(SHUTTING_DOWN));
                }
                Figures { is_connected: false, .. } => {
                    return Err(unavailable("it has no ResourceManager"));
                }
                Figures { problems, .. } if !problems.is_empty() => {
                    return Err(unavailable(&format!("it is unhealthy: {}", problems.join("; "))));
                }
                _ => "ok\n".into(),
            },
            "/metrics" => {
                self.check(token).await?;
                metrics::scrape(&figures().await?, &self.server.authenticator.calls)
            }
            "/jmx" => {
                self.check(token).await?;
                return Ok(metrics::beans(&figures().await?).answer(head.uri.query()));
            }
            _ => {
                return Err((
                    StatusCode::NOT_FOUND,
                    "a node has /metrics, /jmx, /healthz and /readyz".into(),
                ));
            }
        };
        Ok(http::text(StatusCode::OK, text))
    }

    /// A node cannot verify such a token. While nobody can, one that was good still is.
    async fn check(&self, token: Option<Secret>) -> Result<(), Answer> {
        let refuse = |cause: &dyn ToString| (StatusCode::UNAUTHORIZED, cause.to_string());
        let token = token.ok_or_else(|| refuse(&TokenError::Missing))?;
        // Only the ResourceManager knows whether its clock has been set since it made the token.
        let expires = claims(&token).ok_or_else(|| refuse(&TokenError::Malformed))?.expires;
        let seems_expired = expires <= self.server.authenticator.readers.now();
        let (digest, mut readers) =
            (Digest::of(token.expose().as_bytes()), self.readers.lock().await);
        if !seems_expired && readers.get(&digest).is_some_and(|it| it.elapsed() < BELIEVED_FOR) {
            return Ok(());
        }
        let request =
            authorized(v1::CheckReaderRequest { token: token.to_wire() }, &self.locator.token());
        let mut client = CredentialsClient::new(self.locator.target().channel);
        match tokio::time::timeout(CHECK_TIMEOUT, client.check_reader(request)).await {
            Ok(Err(status)) if status.code() == tonic::Code::InvalidArgument => {
                readers.remove(&digest);
                return Err(refuse(&status.message()));
            }
            Ok(Ok(_)) if readers.len() >= MAX_READERS => readers.clear(),
            Ok(Ok(_)) => {}
            _ if seems_expired => return Err(refuse(&TokenError::Expired)),
            _ if readers.contains_key(&digest) => {}
            _ => {
                return Err((
                    StatusCode::SERVICE_UNAVAILABLE,
                    "no ResourceManager can check the token".into(),
                ));
            }
        }
        readers.insert(digest, Instant::now());
        Ok(())
    }
}

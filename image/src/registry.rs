//! Pulling from a registry, by the OCI distribution protocol.
//!
//! Invariant: credentials go only to the registry and to the token server that it names, and over
//! plain HTTP only on loopback.

use std::path::PathBuf;

use anyhow::{Context, Error, Result, anyhow, ensure};
use bytes::{Bytes, BytesMut};
use reqwest::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use reqwest::{Client, RequestBuilder, Response, StatusCode, Url};
use ryarn_common::{Digest, printable};
use serde_json::Value;
use tokio::sync::{Mutex, mpsc};

use crate::blob::{Blob, PIECE_BYTES, check_document_size, damage};
use crate::credentials::{self, Login};
use crate::download::{Download, MAX_SILENCE, unreachable};
use crate::reference::{DOCKER_HUB, Remote, is_loopback};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

pub(crate) struct Registry {
    image: Remote,
    uses_logins: bool,
    session: Mutex<Session>,
}

#[derive(Clone)]
struct Session {
    client: Client,
    has_tls: bool,
    proof: Option<Proof>,
}

#[derive(Clone)]
enum Proof {
    Basic(String, String),
    Bearer(String),
}

impl Session {
    /// Without TLS the system's certificates are not read, which takes longer than a whole job.
    fn new(has_tls: bool) -> Result<Self> {
        ryarn_process::tls::install_provider();
        let builder = Client::builder().referer(false).user_agent("ryarn");
        let builder = builder.connect_timeout(MAX_SILENCE).read_timeout(MAX_SILENCE);
        let builder =
            if has_tls { builder.https_only(true) } else { builder.tls_certs_only([]).no_proxy() };
        let client = builder.build().context("cannot read the system's certificates")?;
        Ok(Self { client, has_tls, proof: None })
    }
}

fn prove(request: RequestBuilder, proof: Option<&Proof>) -> RequestBuilder {
    match proof {
        Some(Proof::Basic(user, password)) => request.basic_auth(user, Some(password)),
        Some(Proof::Bearer(token)) => request.bearer_auth(token),
        None => request,
    }
}

fn api_root(Remote { host, .. }: &Remote, has_tls: bool) -> String {
    let host = if host == DOCKER_HUB { "registry-1.docker.io" } else { host };
    format!("http{}://{host}/v2/", if has_tls { "s" } else { "" })
}

fn is_of_registry(url: &Url, image: &Remote) -> bool {
    let root = Url::parse(&api_root(image, url.scheme() == "https"));
    root.is_ok_and(|root| url.as_str().starts_with(root.as_str()))
}

async fn document(response: Response) -> Result<Vec<u8>> {
    let (mut download, mut bytes) = (Download::of(response), Vec::new());
    while let Some(piece) = download.next().await? {
        bytes.extend(piece);
        check_document_size(bytes.len() as u64)?;
    }
    Ok(bytes)
}

impl Registry {
    pub(crate) fn new(image: Remote, uses_logins: bool) -> Result<Self> {
        let session = Mutex::new(Session::new(!image.is_on_loopback())?);
        Ok(Self { image, uses_logins, session })
    }

    /// That of the image's tag or digest, or else one that an index names.
    pub(crate) async fn manifest(&self, inner: Option<Digest>) -> Result<Vec<u8>> {
        let digest = inner.or(self.image.digest);
        let name = digest.map_or(self.image.tag.clone(), |it| format!("sha256:{it}"));
        let bytes = document(self.get(&format!("manifests/{name}")).await?).await?;
        match digest {
            Some(digest) => Blob { digest, size: 0 }.check(bytes),
            None => Ok(bytes),
        }
    }

    pub(crate) async fn document(&self, blob: Blob) -> Result<Vec<u8>> {
        document(self.get(&format!("blobs/sha256:{}", blob.digest)).await?).await
    }

    pub(crate) async fn copy(&self, blob: Blob, to: mpsc::Sender<Bytes>) -> Result<()> {
        let mut download = Download::of(self.get(&format!("blobs/sha256:{}", blob.digest)).await?);
        let (mut piece, mut left) = (BytesMut::new(), blob.size);
        while let Some(bytes) = download.next().await? {
            left = left.checked_sub(bytes.len() as u64).with_context(|| damage(blob.digest))?;
            piece.extend_from_slice(&bytes);
            let is_due = piece.len() >= PIECE_BYTES || left == 0;
            if is_due && to.send(piece.split().freeze()).await.is_err() {
                return Ok(());
            }
        }
        ensure!(left == 0, damage(blob.digest));
        Ok(())
    }

    async fn send(&self, path: &str) -> Result<Response, reqwest::Error> {
        let Session { client, has_tls, proof } = self.session.lock().await.clone();
        let url = format!("{}{}/{path}", api_root(&self.image, has_tls), self.image.repository);
        prove(client.get(url).header(ACCEPT, MANIFEST_TYPES), proof.as_ref()).send().await
    }

    async fn get(&self, path: &str) -> Result<Response> {
        let mut sent = self.send(path).await;
        // A registry on loopback that has TLS answers plain HTTP with 400, or hangs up.
        let may_want_tls = match &sent {
            Ok(response) => response.status() == StatusCode::BAD_REQUEST,
            Err(error) => !error.is_timeout(),
        };
        if may_want_tls && !self.session.lock().await.has_tls {
            *self.session.lock().await = Session::new(true)?;
            sent = self.send(path).await;
        }
        let (mut response, mut source) = (sent.map_err(unreachable)?, None);
        // A token expires, so any request may be challenged.
        if response.status() == StatusCode::UNAUTHORIZED {
            let image = self.image.clone();
            let found = match self.uses_logins {
                true => tokio::task::spawn_blocking(move || credentials::find(&image)).await??,
                false => None,
            };
            let login;
            (login, source) = found.unzip();
            if let Some(proof) = self.answer(&response, login).await? {
                self.session.lock().await.proof = Some(proof);
                response = self.send(path).await.map_err(unreachable)?;
            }
        }
        match response.status() {
            StatusCode::OK => Ok(response),
            _ => Err(self.refusal(path, response, source).await),
        }
    }

    /// `source` is the file whose login was tried.
    async fn refusal(&self, path: &str, response: Response, source: Option<PathBuf>) -> Error {
        let host = &self.image.host;
        match (response.status(), source) {
            (StatusCode::NOT_FOUND, _) if path.starts_with("manifests") => {
                anyhow!("{host} has no such image; check its name and its tag")
            }
            (StatusCode::NOT_FOUND, _) => {
                anyhow!(
                    "{host} lacks its part {}; push the image again",
                    path.trim_start_matches("blobs/")
                )
            }
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, Some(file)) => anyhow!(
                "{host} refused the credentials from {}, or has no such image for them; check the \
                 name, or run `docker login {host}`",
                file.display()
            ),
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, None) if self.uses_logins => {
                anyhow!(
                    "{host} has no such image, or shows it only after a login; check the name, or run \
                 `docker login {host}`"
                )
            }
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, None) => {
                anyhow!("{host} has no such image, or shows it only after a login")
            }
            (status, _) => {
                let said = document(response).await.unwrap_or_default();
                let said: Value = serde_json::from_slice(&said).unwrap_or_default();
                let may_pass = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
                let remedy = if may_pass { "try again" } else { "check that it is a registry" };
                let said = printable(said["errors"][0]["message"].as_str().unwrap_or(remedy));
                anyhow!("{host} answered {status} for {path}: {said:.200}")
            }
        }
    }

    /// What meets a challenge. There is nothing if the token server has refused the login.
    async fn answer(&self, challenged: &Response, login: Option<Login>) -> Result<Option<Proof>> {
        // After a redirect, the challenge may be another server's.
        if !is_of_registry(challenged.url(), &self.image) {
            return Ok(None);
        }
        let header = challenged.headers().get(WWW_AUTHENTICATE).and_then(|it| it.to_str().ok());
        let challenges =
            http_auth::parse_challenges(header.unwrap_or_default()).unwrap_or_default();
        let basic = match &login {
            Some(Login::Password { user, password }) => {
                Some(Proof::Basic(user.clone(), password.clone()))
            }
            Some(Login::Identity(_)) | None => None,
        };
        let Some(bearer) = challenges.iter().find(|it| it.scheme.eq_ignore_ascii_case("bearer"))
        else {
            return Ok(basic);
        };
        let parameter = |name: &str| {
            let found = bearer.params.iter().find(|it| it.0.eq_ignore_ascii_case(name));
            found.map(|it| it.1.to_unescaped()).unwrap_or_default()
        };
        let mut realm =
            Url::parse(&parameter("realm")).context("its registry names no token server")?;
        let has_tls =
            !(realm.scheme() == "http" && is_loopback(&realm) && self.image.is_on_loopback());
        let client = Session::new(has_tls)?.client;
        let scope = format!("repository:{}:pull", self.image.repository);
        realm.query_pairs_mut().extend_pairs([("service", parameter("service")), ("scope", scope)]);
        let request = match login {
            Some(Login::Identity(token)) => {
                let mut form = realm.clone();
                let grant = [("grant_type", "refresh_token"), ("client_id", "ryarn")];
                form.query_pairs_mut().extend_pairs(grant).append_pair("refresh_token", &token);
                realm.set_query(None);
                let request = client.post(realm).body(form.query().unwrap_or_default().to_owned());
                request.header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            }
            Some(Login::Password { .. }) | None => prove(client.get(realm), basic.as_ref()),
        };
        let response = request.send().await.map_err(unreachable)?;
        ensure!(
            !response.status().is_server_error(),
            "its registry's token server fails; try again"
        );
        let granted: Value = serde_json::from_slice(&document(response).await?).unwrap_or_default();
        let token = granted["token"].as_str().or(granted["access_token"].as_str());
        Ok(token.map(|it| Proof::Bearer(it.into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_registry_itself_may_name_a_token_server() {
        for (image, url, is_own) in [
            ("debian", "https://registry-1.docker.io/v2/library/debian/manifests/1", true),
            ("reg.example:443/a", "https://reg.example/v2/a/manifests/1", true),
            ("localhost:5000/a", "http://localhost:5000/v2/a/manifests/1", true),
            ("localhost:5000/a", "http://localhost:5001/v2/a/manifests/1", false),
            ("reg.example/a", "https://mirror.example/v2/a/manifests/1", false),
            ("reg.example/a", "https://reg.example/store/1", false),
        ] {
            let (parsed, image) = (Url::parse(url).unwrap(), image.parse().unwrap());
            assert_eq!(is_of_registry(&parsed, &image), is_own, "{url}");
        }
    }
}

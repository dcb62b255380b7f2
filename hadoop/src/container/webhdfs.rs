//! Downloads over WebHDFS: from the ResourceManagers' staging, or from a real HDFS.
//!
//! Invariant: a token is shown only to the server that it is for.

use std::cell::{Cell, OnceCell};
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use backon::{ConstantBuilder, Retryable};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, Response, redirect};
use ryarn_common::Time;
use serde_json::Value;

use crate::client_conf::{Certificates, Cluster, NAME_SERVICE};
use crate::credentials::{
    Credentials, SECURE_STAGING_SERVICE, STAGING_SERVICE, SWEBHDFS_KIND, WEBHDFS_KIND,
};

/// How long no server may answer, as in a failover, before the container fails.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(90);
/// The pause after each round of all the servers.
const PAUSE: Duration = Duration::from_millis(250);
const MAX_SILENCE: Duration = Duration::from_secs(30);
const MAX_JSON_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 64;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'_').remove(b'-');

pub(super) struct WebHdfs<'a> {
    pub(super) cluster: &'a Cluster<'a>,
    pub(super) trusted: &'a Certificates,
    pub(super) credentials: &'a Credentials,
    pub(super) user: &'a str,
}

/// A failure that another server, or a later try, may not have.
#[derive(Debug)]
struct Passing(String);

impl std::fmt::Display for Passing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Passing {}

fn passing(cause: impl ToString) -> anyhow::Error {
    Passing(cause.to_string()).into()
}

struct Server<'a> {
    client: &'a Client,
    /// `http://HOST:PORT`, or the same with `https`.
    origin: String,
    /// The parameter that says who we are.
    identity: &'a str,
}

impl WebHdfs<'_> {
    /// Copies a file or a folder, if `accept` agrees to its time of writing.
    pub(super) fn download(
        &self,
        scheme: &str,
        server: &str,
        path: &str,
        to: &Path,
        accept: impl Fn(Option<Time>) -> Result<()>,
    ) -> Result<()> {
        let rm = self.cluster.addresses;
        let is_staged = server == NAME_SERVICE || rm.contains(&server);
        let has_tls = scheme == "swebhdfs" || is_staged && self.cluster.encrypts();
        let (transport, kind, staging) = match has_tls {
            true => ("https", SWEBHDFS_KIND, SECURE_STAGING_SERVICE),
            false => ("http", WEBHDFS_KIND, STAGING_SERVICE),
        };
        let (addresses, service) = if is_staged { (rm, staging) } else { (&[server][..], server) };
        let mut tokens = self.credentials.tokens.values();
        let identity = match tokens.find(|it| it.kind == kind && it.service == service) {
            Some(token) => format!("delegation={}", token.to_url_string()),
            None => format!("user.name={}", utf8_percent_encode(self.user, ESCAPED)),
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = client(has_tls.then_some(self.trusted))?;
        let (tries, failing_since) = (Cell::new(0), OnceCell::new());
        let download = || async {
            let address = addresses[tries.replace(tries.get() + 1) % addresses.len()];
            let server = Server {
                client: &client,
                origin: format!("{transport}://{address}"),
                identity: &identity,
            };
            let copy = async {
                ensure!(
                    has_port(address),
                    "{address} has no port; write {scheme}://HOST:PORT/PATH"
                );
                let status = &server.ask(path, "GETFILESTATUS").await?["FileStatus"];
                accept(status["modificationTime"].as_u64().map(Time::from_millis))?;
                server.copy(path, status, to, 0).await
            };
            copy.await.with_context(|| format!("{scheme}://{address}{path}"))
        };
        let may_pass = |error: &anyhow::Error| {
            error.is::<Passing>()
                && failing_since.get_or_init(Instant::now).elapsed() <= OUTAGE_TIMEOUT
        };
        let is_round_over = || tries.get().is_multiple_of(addresses.len());
        let retries = download
            .retry(ConstantBuilder::new().with_delay(PAUSE).without_max_times())
            .when(may_pass)
            .adjust(|_, pause| if is_round_over() { pause } else { Some(Duration::ZERO) });
        runtime.block_on(retries)
    }
}

/// It follows one redirect, to a DataNode. It names no referrer, since that URL holds the token.
fn client(trusted: Option<&Certificates>) -> Result<Client> {
    ryarn_process::tls::install_provider();
    let roots = trusted.into_iter().flatten().flat_map(|it| reqwest::Certificate::from_der(it));
    let builder = Client::builder().tls_certs_only(roots).https_only(trusted.is_some());
    let builder = builder.no_proxy().referer(false);
    let builder = builder.redirect(redirect::Policy::limited(1));
    Ok(builder.connect_timeout(MAX_SILENCE).read_timeout(MAX_SILENCE).build()?)
}

fn has_port(address: &str) -> bool {
    address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok())
}

/// The error loses its URL, which holds the token.
fn network_failure(error: reqwest::Error) -> anyhow::Error {
    let is_lasting = error.is_builder() || error.is_redirect();
    let error = anyhow::Error::from(error.without_url());
    if is_lasting { error } else { passing(error.root_cause()) }
}

impl Server<'_> {
    async fn copy(&self, path: &str, status: &Value, to: &Path, depth: usize) -> Result<()> {
        if status["type"] != "DIRECTORY" {
            return self.copy_file(path, status["length"].as_u64(), to).await;
        }
        ensure!(depth < MAX_DEPTH, "its folders are more than {MAX_DEPTH} deep; pack it");
        fs::create_dir_all(to)?;
        let listed = self.ask(path, "LISTSTATUS").await?;
        for child in listed["FileStatuses"]["FileStatus"].as_array().into_iter().flatten() {
            let name = child["pathSuffix"].as_str().unwrap_or_default();
            let is_plain = !matches!(name, "" | "." | "..") && !name.contains('/');
            ensure!(is_plain, "the server lists the impossible name `{}`", name.escape_debug());
            Box::pin(self.copy(&format!("{path}/{name}"), child, &to.join(name), depth + 1))
                .await?;
        }
        Ok(())
    }

    async fn copy_file(&self, path: &str, length: Option<u64>, to: &Path) -> Result<()> {
        let mut body = self.open(path, "OPEN").await?;
        let (mut file, mut copied) = (File::create(to)?, 0);
        while let Some(data) = body.chunk().await.map_err(network_failure)? {
            file.write_all(&data).with_context(|| format!("cannot write {}", to.display()))?;
            copied += data.len() as u64;
        }
        if length != Some(copied) {
            return Err(passing(format!("the download ended after {copied} bytes")));
        }
        Ok(())
    }

    async fn ask(&self, path: &str, operation: &str) -> Result<Value> {
        json(self.open(path, operation).await?).await
    }

    async fn open(&self, path: &str, operation: &str) -> Result<Response> {
        let (Self { client, origin, identity }, path) = (self, utf8_percent_encode(path, ESCAPED));
        let url = format!("{origin}/webhdfs/v1{path}?op={operation}&{identity}");
        let response = client.get(url).send().await.map_err(network_failure)?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let refusal = &json(response).await.unwrap_or_default()["RemoteException"];
        let message = refusal["message"].as_str().map_or_else(|| status.to_string(), String::from);
        let class = refusal["exception"].as_str().unwrap_or_default();
        if status.is_server_error() || matches!(class, "StandbyException" | "RetriableException") {
            return Err(passing(message));
        }
        bail!(message)
    }
}

async fn json(mut response: Response) -> Result<Value> {
    let mut bytes = Vec::new();
    while let Some(data) = response.chunk().await.map_err(network_failure)? {
        bytes.extend(data);
        ensure!(bytes.len() <= MAX_JSON_BYTES, "the server's answer is too long; pack the folder");
    }
    serde_json::from_slice(&bytes).map_err(|_| anyhow!("the server does not speak WebHDFS"))
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader};
    use std::net::TcpListener;

    use super::*;

    /// Gives these answers, one to each connection, and then returns the requests.
    fn serve(answers: Vec<(String, &'static str)>) -> (String, std::thread::JoinHandle<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let answer = move |(head, body): (String, &str)| {
            let mut socket = listener.accept().unwrap().0;
            let lines = BufReader::new(&socket).lines().map(Result::unwrap);
            let request: String = lines.take_while(|it| !it.is_empty()).collect();
            let length = body.len();
            write!(
                socket,
                "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
            )
            .unwrap();
            request
        };
        (address, std::thread::spawn(move || answers.into_iter().map(answer).collect()))
    }

    #[test]
    fn a_standby_is_passed_over_and_a_redirect_learns_nothing_of_who_asked() {
        let refusal = r#"{"RemoteException":{"exception":"StandbyException","message":"no"}}"#;
        let (standby, _) = serve(vec![("403 Forbidden".into(), refusal)]);
        let (data_node, heard) = serve(vec![("200 OK".into(), "bytes")]);
        let (active, _) = serve(vec![
            ("200 OK".into(), r#"{"FileStatus":{"type":"FILE","length":5}}"#),
            (format!("307 Temporary Redirect\r\nlocation: http://{data_node}/block"), ""),
            ("404 Not Found".into(), r#"{"RemoteException":{"message":"no such file"}}"#),
        ]);
        let (folder, credentials) = (tempfile::tempdir().unwrap(), Credentials::default());
        let to = folder.path().join("copy");
        let cluster = &Cluster { addresses: &[&standby, &active], tls: None };
        let client =
            WebHdfs { cluster, trusted: &Vec::new(), credentials: &credentials, user: "ada" };
        client.download("webhdfs", NAME_SERVICE, "/file", &to, |_| Ok(())).unwrap();
        assert_eq!(fs::read(&to).unwrap(), b"bytes");
        let heard = heard.join().unwrap();
        assert!(heard.starts_with("GET /block ") && !heard.contains("ada"), "{heard}");

        let client = WebHdfs { cluster: &Cluster { addresses: &[], tls: None }, ..client };
        let error = client.download("webhdfs", &active, "/gone", &to, |_| Ok(())).unwrap_err();
        assert_eq!(format!("{error:#}"), format!("webhdfs://{active}/gone: no such file"));
    }
}

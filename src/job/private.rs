//! A cluster for one job: a real ResourceManager and NodeManager inside the command's own process.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use anyhow::{Context, Result};
use ryarn_client::Client;
use ryarn_common::token::Secret;
use ryarn_config::Config;
use ryarn_nodemanager::{NodeManager, NodeOptions};
use ryarn_process::supervisor::{Group, Stop};
use ryarn_resourcemanager::ResourceManager;
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::{Global, daemon, local, output};

const ANY_PORT: &str = "127.0.0.1:0";

pub(crate) struct PrivateCluster {
    pub(crate) address: String,
    pub(crate) token: Secret,
    pub(super) client: Client,
    stop: Stop,
    running: JoinHandle<Result<()>>,
    /// If this process is killed, the keeper removes it.
    folder: TempDir,
}

/// Leaves out the stores, ports, nodes, pools, certificates and keytabs of the cluster that `config` is really about.
fn for_a_private_cluster(mut config: Config) -> Config {
    let rm = &mut config.resourcemanager;
    (rm.zookeeper, rm.uploads, rm.log_store) = (None, None, None);
    (rm.web_address, rm.dns_address) = (None, None);
    (rm.include_file, rm.exclude_file) = (None, None);
    (config.tls, config.kerberos, config.exposures, config.pools) = Default::default();
    config
}

impl PrivateCluster {
    pub(crate) async fn start(global: &Global) -> Result<Self> {
        let config = for_a_private_cluster(global.config()?);
        let folder = tempfile::Builder::new()
            .prefix("ryarn-private-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir()
            .with_context(|| {
                format!(
                    "cannot make a folder in {}; set TMPDIR to one with room",
                    std::env::temp_dir().display()
                )
            })?;
        let (node_config, reclamation) = (config.nodemanager.clone(), config.reclamation.clone());
        let rm = ResourceManager::builder(folder.path().join("resourcemanager"))
            .listen(ANY_PORT)
            .config_reader(move || Ok(config.clone()))
            .start()
            .await?;
        let address = rm.address().to_owned();
        let token = Secret::new(rm.admin_token(&daemon::own_user()));
        let client = Client::new(&address, token.expose())?;
        let node = NodeManager::start(NodeOptions {
            config: node_config,
            reclamation,
            address: ANY_PORT.into(),
            work_dirs: vec![folder.path().join("node")],
            rm: vec![rm.address().into()],
            token: Secret::new(rm.node_token("127.0.0.1")),
            private_dir: Some(folder.path().into()),
            ordinal: 0,
        })
        .await?;
        output::note(format!(
            "no cluster is set up, so this job gets a private cluster ({}, {} vcores); \
             `ryarn cluster start` makes one that stays",
            node.info().capacity.memory,
            node.info().capacity.vcores
        ));
        node.info().warnings.iter().for_each(|warning| output::note(format!("warning: {warning}")));
        let (mut parts, stop) = (Group::default(), Stop::new());
        parts.start("the private ResourceManager", |stop| async {
            Ok(rm.serve_until(stop.cancelled_owned()).await?)
        });
        parts.start("the private NodeManager", |stop| node.run(stop));
        Ok(Self {
            address,
            token,
            client,
            running: tokio::spawn(parts.run(stop.clone())),
            stop,
            folder,
        })
    }

    /// Where the ResourceManager keeps each application's outputs.
    pub(super) fn outputs_folder(&self) -> std::path::PathBuf {
        self.folder.path().join("resourcemanager/uploads/outputs")
    }

    /// Runs `job` once the node has joined, and then takes the cluster down.
    pub(crate) async fn host<T>(mut self, job: impl Future<Output = Result<T>>) -> Result<T> {
        let job = async {
            // With the node known, a job that is too large is refused instead of left waiting.
            local::await_nodes(&self.client, Duration::ZERO, |nodes| Ok(!nodes.is_empty())).await?;
            job.await
        };
        let outcome = tokio::select! {
            outcome = job => outcome,
            ended = &mut self.running => return Err(ended?.err().context("the private cluster stopped")?),
        };
        self.stop.cancel();
        if let Err(error) = self.running.await? {
            output::note(format!("warning: {error:#}"));
        }
        drop(self.folder);
        outcome
    }
}

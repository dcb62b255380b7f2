//! Starting a ResourceManager: its ports, its store or its election, and then its servers.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Context;
use ryarn_config::RmConfig;
use ryarn_net::tls::{Identity, host_of};
use ryarn_net::transport;
use ryarn_process::home::create_private_dir;
use ryarn_process::supervisor::{Group, Stop};
use ryarn_server::waiting;
use tokio::net::TcpListener;

use super::{Builder, STORE_FILE};
use crate::api::{self, Api, Authenticator};
use crate::dns;
use crate::engine::{EngineSlot, Handle};
use crate::handlers::Handlers;
use crate::lifecycle::Lifecycle;
use crate::manager::{DEFAULT_ADDRESS, ResourceManager};
use crate::store::EmbeddedStore;
use crate::trust::{self, Tls};
use crate::uploads::Uploads;
use crate::zookeeper::{Election, Settings};

/// Until then callers wait in the listener's queue, which is the quickest way through a usual start.
const QUIET_WAIT: Duration = Duration::from_secs(1);

impl Builder {
    pub(super) async fn assemble(self) -> anyhow::Result<ResourceManager> {
        let (config, settings) = self.configure()?;
        let Self { state_dir, policy, reload, mut ports, chores, .. } = self;
        config.exposure().map_or(Ok(()), |it| Err(anyhow::anyhow!(it)))?;
        config.brief_findings().iter().for_each(|warning| tracing::warn!("{warning}"));
        let started_with = config.resourcemanager.clone();
        let OwnPort { listener, known, address } = listen(&settings).await?;
        let identity = Identity::new(&config.tls)?;
        let tls = match identity.supplied() {
            Some(files) => Tls::Supplied(files.digest()?),
            None if config.tls.on_loopback || !known.ip().is_loopback() => Tls::Own,
            None => Tls::Off,
        };
        let lifecycle = Lifecycle::new(config.clone(), reload.clone(), policy, tls)?;
        let addresses = addresses_for_tokens(&settings, &address);
        let mut hosts: Vec<_> =
            addresses.split(',').map(|it| host_of(it.trim()).to_owned()).collect();
        hosts.extend([host_of(&address).into(), known.ip().to_string()]);
        let tickets = crate::tickets::Tickets::new(&config.kerberos, host_of(&address))?;
        if let Some(own) = tickets.as_ref().and_then(|it| it.keytab(ryarn_kerberos::Purpose::Hdfs))
        {
            ryarn_storage::log_in(own.principal(), own.file());
        }
        ports.bind(known, &settings).await?;
        let dns = match &settings.dns_address {
            Some(address) => Some(dns::Sockets::bind(address).await?),
            None => None,
        };

        create_private_dir(&state_dir)?;
        settings.log_store.iter().for_each(|it| api::close_log_store(it));
        let (slot, engine) = EngineSlot::new(&address);
        let (mut parts, mut cluster) = (Group::default(), lifecycle.cluster());
        let (own, folder) = (settings.clone(), state_dir.clone());
        let uploads = tokio::task::spawn_blocking(move || Uploads::open(&own, &folder)).await??;
        let auth = Authenticator::new(
            &config,
            engine.clone(),
            lifecycle.cluster(),
            identity.clone(),
            addresses,
            tickets,
        );
        let api =
            Api::new(&config, &state_dir, engine.clone(), auth, lifecycle.meters.clone(), uploads);
        if let Some(zookeeper) = Settings::read(&config, &settings, &state_dir, &address)? {
            warn_of_local_state(&settings, &state_dir);
            let election = Election::new(zookeeper, &address, lifecycle, slot);
            parts.start("the ResourceManager's election", |stop| election.run(stop));
        } else {
            let store = state_dir.join(STORE_FILE);
            let first =
                (lifecycle.recover(Box::new(EmbeddedStore::open(&store)?))?, slot.begin_term(0));
            parts.start("the ResourceManager's core", |stop| async move {
                lifecycle.serve_alone(first, (slot, &store), &stop).await
            });
        }
        let has_key = tokio::select! {
            biased;
            known = cluster.wait_for(Option::is_some) => known.is_ok(),
            Err(error) = explain_waiting(&listener, ports.web_listener(), &identity, &engine) => {
                return Err(error);
            }
        };
        if !has_key {
            return Err(parts.run(Stop::new()).await.err().context("it stopped as it started")?);
        }
        if identity.supplied().is_none() {
            parts.start("the ResourceManager's certificate", |stop| async move {
                let kept = trust::keep_certified(identity, hosts, cluster);
                stop.run_until_cancelled(kept).await.unwrap_or(Ok(()))
            });
        }
        tracing::info!(address, tls = tls != Tls::Off, "the ResourceManager is up");
        if let Some(sockets) = dns {
            let (api, domain) = (api.clone(), settings.dns_domain.clone());
            parts
                .start("the ResourceManager's DNS server", |stop| sockets.serve(api, domain, stop));
        }
        for chore in chores {
            start_endless(&mut parts, "a plugin's work", chore(api.clone()));
        }
        let maintained = api.clone();
        let maintenance = async move { api::run_maintenance(&maintained).await };
        start_endless(&mut parts, "the ResourceManager's maintenance", maintenance);
        let handlers = Handlers {
            rotation: Default::default(),
            api: api.clone(),
            reload,
            started_with,
            trees: Default::default(),
        };
        let grpc = ports.serve(listener, handlers.api.clone(), &mut parts);
        parts.start("the ResourceManager's server", |stop| async move {
            Ok(stop.run_until_cancelled(handlers.serve(grpc)).await.unwrap_or(Ok(()))?)
        });
        Ok(ResourceManager::new(address, api, parts))
    }
}

fn start_endless(
    parts: &mut Group,
    name: &'static str,
    work: impl Future<Output = ()> + Send + 'static,
) {
    parts.start(name, |stop| async move {
        stop.run_until_cancelled(work).await;
        Ok(())
    });
}

/// Where tokens say that the ResourceManagers are. This one is at `own`.
fn addresses_for_tokens(settings: &RmConfig, own: &str) -> String {
    // Told to listen somewhere else, it may be that nobody is at the configured addresses.
    let is_named =
        |all: &str| settings.listen.is_none() || all.split(',').any(|it| it.trim() == own);
    let configured = settings.address.as_deref();
    configured.filter(|it| is_named(it) && !it.ends_with(":0")).unwrap_or(own).into()
}

/// With ZooKeeper, what only this machine has is of no use to a successor.
fn warn_of_local_state(settings: &RmConfig, state_dir: &Path) {
    if settings.uploads.is_none() {
        tracing::warn!(
            "uploaded files are kept in {}: unless every ResourceManager sees that folder, a \
             failover fails the jobs that need them; set resourcemanager.uploads",
            state_dir.display()
        );
    }
    if state_dir.join(STORE_FILE).exists() {
        tracing::warn!(
            "{} is not read, because the state is in ZooKeeper; `ryarn rmadmin export` and \
             `import` move it there",
            state_dir.join(STORE_FILE).display()
        );
    }
}

/// Tells the log and the probes why the start has not ended yet.
async fn explain_waiting(
    own: &TcpListener,
    web: Option<&TcpListener>,
    identity: &Identity,
    engine: &Handle,
) -> anyhow::Result<()> {
    tokio::time::sleep(QUIET_WAIT).await;
    let engine = engine.clone();
    let cause = move || {
        let trouble = engine.leadership().trouble;
        trouble.unwrap_or("the cluster's state has yet to be read there".into())
    };
    tracing::warn!("{}: {}", ryarn_net::probe::WAITS, cause());
    let serve = |listener| waiting::serve(listener, identity, cause.clone());
    match web {
        Some(web) => tokio::try_join!(serve(own), serve(web)).map(drop),
        None => serve(own).await,
    }
}

struct OwnPort {
    listener: TcpListener,
    /// Where others reach it.
    known: SocketAddr,
    /// The same, as they are to name it.
    address: String,
}

async fn listen_at(address: &str, settings: &RmConfig) -> anyhow::Result<OwnPort> {
    let (listener, known) =
        transport::listen_behind(address, settings.bind_host.as_deref()).await?;
    // An operator's certificate is for the name.
    let host = address.rsplit_once(':').filter(|_| !known.ip().is_loopback());
    let address = host.map_or(known.to_string(), |(host, _)| format!("{host}:{}", known.port()));
    Ok(OwnPort { listener, known, address })
}

/// The addresses of which this ResourceManager has one.
pub(super) fn candidate_addresses(settings: &RmConfig) -> &str {
    settings.listen.as_deref().or(settings.address.as_deref()).unwrap_or(DEFAULT_ADDRESS)
}

/// Of several addresses, its own is the first that is this machine's and free.
async fn listen(settings: &RmConfig) -> anyhow::Result<OwnPort> {
    let addresses = candidate_addresses(settings);
    if !addresses.contains(',') {
        return listen_at(addresses, settings).await;
    }
    anyhow::ensure!(
        settings.zookeeper.is_some(),
        "the configuration names several addresses ({addresses}) but no ZooKeeper to elect one of \
         them; name one with --zookeeper, or run a lone ResourceManager with --listen"
    );
    let mut causes = Vec::new();
    for address in addresses.split(',') {
        // Only binding the address itself shows that it is this machine's.
        match transport::listen(address.trim()).await.map(drop) {
            Ok(()) => return listen_at(address.trim(), settings).await,
            Err(error) => causes.push(format!("{error:#}")),
        }
    }
    anyhow::bail!("none of the addresses is free for this ResourceManager:\n{}", causes.join("\n"))
}

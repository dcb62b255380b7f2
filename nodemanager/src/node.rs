//! Puts a NodeManager together, and runs it.
//!
//! Invariant: one NodeManager at a time has a work folder. Only an orderly stop ends containers;
//! after any other end they are there for the next one to adopt.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use ryarn_common::protocol::NodeInfo;
use ryarn_common::token::Secret;
use ryarn_common::{Resources, Size};
use ryarn_config::{NodeConfig, ReclamationConfig, TlsConfig};
use ryarn_net::tls::Identity;
use ryarn_process::supervisor::Stop;
use ryarn_server::connection::Peer;
use ryarn_server::dialects::{RawStream, Serving};
use tokio::sync::{mpsc, watch};

use crate::accounts::Accounts;
use crate::annexes::Annexes;
use crate::cache::Cache;
use crate::collect::{Deliveries, LogCopier, OpenLogs};
use crate::cores::CoreBook;
use crate::disk::{DiskWatch, SpillDisks};
use crate::event_loop::{EventLoop, Parts};
use crate::gpus::{GpuSettings, Inventory};
use crate::health::Health;
use crate::hierarchy::machine_size;
use crate::inbox::Input;
use crate::jail::{IMAGE_IDS, Powers};
use crate::keeper::io_weight;
use crate::keeper::protocol::{ProgramId, Setup, Succession};
use crate::layout::Layout;
use crate::names::Names;
use crate::networks::{self, Networks};
use crate::port::{Api, HadoopDialects, IpcStream, Port, Server};
use crate::prepare::{Means, Preparers};
use crate::recovery::recover;
use crate::release::Janitor;
use crate::run::{Environment, Link, with_leftovers};
use crate::space::Space;
use crate::state::{LeftFolders, Volumes};
use crate::tracker::Expelled;
use crate::tree::remove_tree;
use crate::upkeep::Upkeep;
use crate::work_dirs;

/// Callers wait while this many inputs do.
const QUEUED_INPUTS: usize = 1024;
const LONGER_THAN_ANY: std::time::Duration = std::time::Duration::from_secs(1000 * 366 * 86_400);

/// Why a node has stopped by itself. Its next start takes a work folder on another disk.
#[derive(Debug, thiserror::Error)]
#[error("the disk of the work folder has failed")]
pub struct WorkDiskFailed;

/// What a NodeManager is started with.
pub struct NodeOptions {
    /// Its settings. The address and folders in there are not read; the fields below are.
    pub config: NodeConfig,
    /// How it lends what its containers leave unused.
    pub reclamation: ReclamationConfig,
    /// `HOST:PORT`, where port 0 picks one. The node's id is the host with the bound port.
    pub address: String,
    /// A folder on each disk. One of them holds its containers' folders, its logs and its cache.
    pub work_dirs: Vec<PathBuf>,
    /// The addresses of the ResourceManagers.
    pub rm: Vec<String>,
    /// A node token.
    pub token: Secret,
    /// Marks a private cluster: if this process dies, the keeper kills every container and removes
    /// this folder. After an orderly stop the folder is the caller's to remove.
    pub private_dir: Option<PathBuf>,
    /// How many nodes of a local cluster come before this one, and so have their GPUs first.
    pub ordinal: u32,
}

/// A node that is ready to meet its ResourceManager.
pub struct NodeManager {
    lock: [File; 2],
    port: Port,
    event_loop: EventLoop,
    inbox: mpsc::Receiver<Input>,
    server: Server,
    hadoop: HadoopDialects,
    gpu_warnings: Vec<String>,
}

impl NodeManager {
    /// Binds the address, locks the work folder, and starts the keeper or adopts its containers.
    pub async fn start(options: NodeOptions) -> anyhow::Result<Self> {
        let NodeOptions {
            config,
            reclamation,
            address,
            work_dirs,
            rm,
            token,
            private_dir,
            ordinal,
        } = options;
        let accounts = Accounts::new(&config, private_dir.is_some())?;
        let is_shared = accounts.are_several();
        let (layout, others) = work_dirs::choose(&work_dirs, is_shared).await?;
        let lock = work_dirs::lock(&layout).await?;
        let port = Port::open(&address, &rm, token, &layout, &config).await?;
        let id = port.id().clone();
        check(&config, ordinal)?;
        let janitor = Janitor::start(&layout, &config).context("cannot start a thread")?;
        let holdings = watch::Sender::default();
        let volumes = Volumes::open(layout.clone(), id.clone(), janitor.clone(), holdings.clone());
        let (mut inventory, gpus) =
            Inventory::discover(&GpuSettings::read(&config, ordinal)?).await;
        let offered = inventory.offered.clone();
        let mut capacity = capacity(&config, &layout)?.with(Resources::GPU, offered.len() as u64);
        // What they take is not free, but the scheduler books it to their replicas.
        if config.disk.is_none() {
            capacity.disk = Size::from_bytes(capacity.disk.bytes() + volumes.used().bytes());
        }
        let setup = Setup {
            isolation: config.isolation,
            capacity,
            max_processes: config.max_processes,
            log_size: config.log_size,
            reclamation,
            orphans: Vec::new(),
            succession: Succession::None,
            gpu_devices: inventory.device_numbers(),
        };
        let (keeper, snapshot) =
            Link::attach_to_own(&layout, private_dir.as_deref(), &setup).await?;

        let spill = SpillDisks::open(others, &layout, is_shared, config.min_free_disk).await;
        let spill = spill.context("cannot start a thread")?;
        let (sender, inbox) = mpsc::channel(QUEUED_INPUTS);
        let (source, key) = (port.source(), port.key());
        let server = port.server(layout.clone(), spill.clone(), janitor.clone(), sender);
        inventory.note_fence(snapshot.fence);
        let (mut warnings, gpu_warnings) = (snapshot.warnings, inventory.warnings.clone());
        warnings.extend(gpu_warnings.iter().cloned());
        let mut capacity = setup.capacity.clone();
        let (cores, fewer_cores) = CoreBook::offer(&mut capacity, snapshot.cpus);
        warnings.extend(fewer_cores);
        warnings.extend(oversold(&setup.capacity).into_iter().chain(accounts.warning()));
        if !accounts.is_personal() {
            warnings.extend(io_weight::warning(layout.root(), snapshot.weighs_io));
        }
        let powers = Powers::find(snapshot.program != ProgramId::own());
        warnings.extend(powers.warning().filter(|_| !accounts.is_personal() && is_shared));
        let (only_users, banned_users) = (accounts.only_users(), accounts.banned_users());
        let upkeep = Upkeep::new(layout.clone(), is_shared);
        let cache = Cache::open(layout.clone(), &config, source, janitor.clone());
        let (names, provisioning) = (Names::new(layout.clone()), port.provisioning());
        let networks = Networks::new(
            layout.clone(),
            &config,
            provisioning.clone(),
            key.subscribe(),
            powers.may_mount,
        )?;
        let left_folders =
            LeftFolders::new(layout.clone(), id.clone(), config.log_retention, holdings.clone());
        let deliveries = Deliveries::new(layout.clone(), provisioning.clone());
        let copier = LogCopier::new(layout.clone(), janitor.clone(), provisioning.clone());
        let means = Means {
            layout: layout.clone(),
            accounts,
            powers,
            provisioning,
            cache: cache.clone(),
            janitor: janitor.clone(),
            spill: spill.clone(),
            names: names.clone(),
            networks: networks.clone(),
            volumes: volumes.clone(),
            left_folders: left_folders.clone(),
        };
        let parts = Parts {
            disk: DiskWatch::new(upkeep.clone(), &config, cache.clone(), janitor.clone(), &spill),
            upkeep,
            preparers: Preparers::new(means, &config),
            names,
            networks,
            volumes,
            left_folders,
            holdings: holdings.subscribe(),
            spill,
            environment: Environment::new(
                layout.clone(),
                id.clone(),
                port.locator(),
                &config,
                inventory,
            ),
            cache,
            logs: OpenLogs::new(layout.clone(), janitor.clone(), config.log_total_size),
            copier,
            deliveries,
            health: Health::start(&config, &layout).await,
            gpus,
            info: NodeInfo {
                id,
                rack: config.rack,
                capacity,
                labels: config.labels,
                isolation: snapshot.isolation,
                warnings,
                container_limit: crate::container_limit::of_node(snapshot.container_limit),
                only_users,
                banned_users,
                knows_state: true,
                lendable: snapshot.lendable,
            },
            layout,
            private_dir,
            setup,
            janitor,
            key,
        };
        let recover = move || {
            recover(parts, keeper, snapshot.containers, offered, cores, powers.has_old_keeper)
        };
        let event_loop =
            tokio::task::spawn_blocking(recover).await?.context("cannot start a thread")?;
        Ok(Self {
            lock,
            port,
            event_loop,
            inbox,
            server,
            hadoop: HadoopDialects::default(),
            gpu_warnings,
        })
    }

    /// What the node tells the ResourceManager about itself.
    pub fn info(&self) -> &NodeInfo {
        self.event_loop.info()
    }

    /// Those of its warnings that are about GPUs, and why any GPU is out of service.
    pub fn gpu_warnings(&self) -> Vec<String> {
        self.gpu_warnings.iter().cloned().chain(self.event_loop.gpu_faults()).collect()
    }

    /// Shows the operator's certificate, if this names one.
    pub fn tls(mut self, config: &TlsConfig) -> anyhow::Result<Self> {
        self.port.identity = Identity::new(config)?;
        Ok(self)
    }

    /// Writes the node's token to this file whenever it has been renewed.
    pub fn keep_token_in(mut self, file: Option<PathBuf>) -> Self {
        self.port.token_file = file;
        self
    }

    /// How the binary serves a connection that begins with `hrpc`, still unread.
    pub fn hadoop_ipc<F>(
        mut self,
        serve: impl Fn(Api, IpcStream) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.hadoop.ipc = Some(Arc::new(move |api, stream| Box::pin(serve(api, stream))));
        self
    }

    /// How the binary serves a connection whose first bytes `recognises` takes for a shuffle's.
    /// That answers `None` if it needs more bytes. `spawn` gives the connection its thread.
    pub fn hadoop_shuffle<F>(
        mut self,
        recognises: fn(&[u8]) -> Option<bool>,
        serve: fn(Api, RawStream, Peer) -> F,
        spawn: fn(Serving),
    ) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.hadoop.shuffle = Some((
            recognises,
            Arc::new(move |api, stream, peer| Box::pin(serve(api, stream, peer))),
            spawn,
        ));
        self
    }

    /// Serves until `stop`, then ends every container and returns once the keeper has cleaned up
    /// and gone. It does the same before it returns [`WorkDiskFailed`], or that its token is revoked.
    /// Any other error leaves the containers running, for the next NodeManager to adopt.
    pub async fn run(self, stop: Stop) -> anyhow::Result<()> {
        let Self { lock: _lock, port, mut event_loop, mut inbox, server, hadoop, .. } = self;
        let _end_streams = server.stopped.clone().drop_guard();
        let _upkeep = event_loop.start_helpers();
        let (mut helpers, leave) = (port.serve(server, hadoop), stop.child_token());
        let mut cause = anyhow::Error::from(WorkDiskFailed);
        let failure = async {
            let failure =
                helpers.join_next().await.map(|it| it.unwrap_or_else(anyhow::Error::from));
            // A stop that has begun is seen through, with or without a ResourceManager.
            match failure.filter(|_| !leave.is_cancelled()) {
                // Its work is about to start elsewhere, and nobody could stop it here.
                Some(failure) if failure.is::<Expelled>() => {
                    cause = failure;
                    leave.cancel();
                }
                Some(failure) => return failure,
                None => {}
            }
            std::future::pending().await
        };
        tokio::select! {
            outcome = event_loop.run(&mut inbox, &leave) => outcome?,
            failure = failure => return Err(failure),
        }
        event_loop.shut_down(&mut inbox).await;
        if stop.is_cancelled() { Ok(()) } else { Err(cause) }
    }
}

/// Ends the keeper, containers and cgroups that a NodeManager which was killed has left in
/// `work_dir`. It does nothing if there are none, and fails if a NodeManager runs there.
pub async fn clean_up(work_dir: &Path) -> anyhow::Result<()> {
    let Some(layout) = with_leftovers(work_dir)? else { return Ok(()) };
    if work_dirs::is_abandoned(&layout) {
        return Ok(());
    }
    Layout::check_format(work_dir)?;
    let _lock = work_dirs::lock(&layout).await?;
    let capacity = capacity(&NodeConfig::default(), &layout)?;
    Link::attach(&layout, None, &Setup { capacity, ..Setup::default() }).await?.0.quit().await;
    networks::clean_up(&layout).await;
    let clear = move || {
        // No folder's time is up before a node with its own settings says so.
        let (node, holdings) = Default::default();
        LeftFolders::new(layout.clone(), node, LONGER_THAN_ANY, holdings)
            .recover(&Default::default());
        Annexes::new(layout.clone()).sweep();
        remove_tree(&layout.run())
    };
    Ok(tokio::task::spawn_blocking(clear).await??)
}

fn check(config: &NodeConfig, ordinal: u32) -> anyhow::Result<()> {
    ensure!(
        (IMAGE_IDS..u32::MAX - IMAGE_IDS).contains(&config.first_image_id),
        "`first_image_id` must begin {IMAGE_IDS} ids that no account has; leave it out"
    );
    ensure!(
        ordinal == 0 || config.resources.get(Resources::WHOLE_CORES).is_none_or(|it| *it == 0),
        "nodes on one machine cannot keep each other off whole cores; start one node, or \
         remove `whole-cores` from its resources"
    );
    Ok(())
}

fn capacity(config: &NodeConfig, layout: &Layout) -> anyhow::Result<Resources> {
    let (memory, vcores) = config.memory.zip(config.vcores).unwrap_or_else(|| {
        let (memory, vcores) = machine_size();
        let most = ryarn_common::mib(memory.mib() * 4 / 5);
        (config.memory.unwrap_or(most), config.vcores.unwrap_or(vcores))
    });
    let mut capacity = Resources::new(memory, vcores);
    capacity.disk = match config.disk {
        Some(disk) => disk,
        None => {
            let space = Space::measure(layout.root(), None).context("cannot measure the disk")?;
            Size::from_bytes(space.free.bytes)
        }
    };
    Ok(config.resources.iter().fold(capacity, |all, (name, amount)| all.with(name, *amount)))
}

/// A size that is a little off must not keep a node out of service.
fn oversold(capacity: &Resources) -> Option<String> {
    let (offered, (real, _)) = (capacity.memory, machine_size());
    (offered > real).then(|| {
        format!(
            "it offers {offered} of memory, but its machine has {real}; the kernel kills containers \
             if they really use more"
        )
    })
}

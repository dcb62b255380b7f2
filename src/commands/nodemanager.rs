//! `ryarn nodemanager`: the daemon, in the foreground.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, bail};
use ryarn_client::{Constraint, Size, Vcores};
use ryarn_common::token::{Secret, claims};
use ryarn_config::{Config, NodeConfig};
use ryarn_hadoop::shuffle;
use ryarn_nodemanager::{NodeManager, NodeOptions, WorkDiskFailed};
use ryarn_process::home::{Home, env_var, read_line, write_private};
use ryarn_process::supervisor::Stop;

use crate::machine::tokens::exchange;
use crate::machine::{Daemon, Machine};
use crate::paths::default_work_dir;
use crate::signals::{Interrupts, TERMINATED};
use crate::{Global, daemon, job};

const DEFAULT_ADDRESS: &str = "127.0.0.1:8041";

/// Run a NodeManager in the foreground
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ryarn nodemanager --rm 127.0.0.1:8032
  ryarn nodemanager --listen 127.0.0.1:8042 --memory 8G --resource gpu=2 --label zone=a

Flags override the configuration. TERM and Ctrl-C stop its containers too; after HUP or KILL they
carry on, and the next NodeManager with this work folder adopts them. With `supervised` in the
configuration, TERM leaves them running too.")]
pub(crate) struct Args {
    /// Where to listen; off loopback it uses TLS. This is also the node's id [default: 127.0.0.1:8041]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Where to keep containers' folders, logs and cached files [default: under RYARN_HOME]
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// A folder on another disk, for kept files and shuffles; it replaces a work folder that fails
    #[arg(long = "spill-dir", value_name = "DIR")]
    spill_dirs: Vec<PathBuf>,
    /// A file with a node's or an admin's token [default: RYARN_TOKEN, else the one under RYARN_HOME]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The memory to offer [default: 80% of the machine's]
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// The CPU to offer [default: all the machine's cores]
    #[arg(long, value_name = "CORES")]
    vcores: Option<Vcores>,
    /// A named resource to offer, such as gpu=2 [default: the GPUs that NVML finds]
    #[arg(long = "resource", value_name = "NAME=N", value_parser = job::named_amount)]
    resources: Vec<(String, u64)>,
    /// A label, for constraints
    #[arg(long = "label", value_name = "K[=V]", value_parser = label)]
    labels: Vec<(String, String)>,
    /// Its rack [default: /default-rack]
    #[arg(long)]
    rack: Option<String>,
    /// How many nodes of a local cluster come before this one, and so have their GPUs first
    #[arg(long, hide = true, default_value_t = 0)]
    ordinal: u32,
}

fn label(text: &str) -> Result<(String, String)> {
    let (key, value) = job::key_value(text)?;
    if !Constraint::is_word(&key) || !(value.is_empty() || Constraint::is_word(&value)) {
        bail!("use letters, digits and -_./:@+");
    }
    Ok((key, value))
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let mut interrupts = Interrupts::catch()?;
    daemon::start_logging()?;
    let Config { nodemanager: mut config, reclamation, tls, access, kerberos, .. } =
        global.config()?;
    (config.memory, config.vcores) = (args.memory.or(config.memory), args.vcores.or(config.vcores));
    config.resources.extend(args.resources);
    config.labels.extend(args.labels);
    config.rack =
        args.rack.map_or(config.rack, |rack| format!("/{}", rack.trim_start_matches('/')));
    let home = Home::find();
    let joined =
        home.as_ref().ok().map(Machine::read).transpose()?.flatten().and_then(|it| it.node);
    let address =
        args.listen.or(joined.as_ref().map(|it| it.address.clone())).or(config.address.clone());
    let address = address.unwrap_or_else(|| DEFAULT_ADDRESS.into());
    let (host, port) = address.rsplit_once(':').context("--listen must be HOST:PORT")?;
    let work_dirs = work_dirs(args.work_dir, &args.spill_dirs, &config, port)?;
    let (mut token, mut token_file) = read_token(
        args.token_file
            .or(home.ok().filter(|_| joined.is_some()).map(|it| Machine::token_file(&it))),
    )?;
    let rm = find_rm(global, joined, &token)?;
    if let Some(own) = exchange(&token, &rm, host).await? {
        // A pool's join token is good only until its node has joined, so a restart needs this one.
        token_file = token_file.filter(|_| claims(&token).is_some_and(|it| it.machine().is_some()));
        token_file.iter().try_for_each(|file| write_private(file, own.expose()))?;
        token = own;
    }
    if let Some(own) = crate::keytabs::of_node(&kerberos, host) {
        let own = own.context("cannot set up Kerberos")?;
        ryarn_storage::log_in(own.principal(), own.file());
    }
    let is_supervised = config.supervised;
    let rm = rm.split(',').map(|it| it.trim().into()).collect();
    let options = NodeOptions {
        config,
        reclamation,
        address,
        work_dirs,
        rm,
        token,
        private_dir: None,
        ordinal: args.ordinal,
    };
    let node = NodeManager::start(options).await?.tls(&tls)?.keep_token_in(token_file);
    // After the keeper has started, so that containers get the limit that this process was given.
    daemon::allow_many_connections();
    let info = node.info();
    tracing::info!(node = %info.id, capacity = %info.capacity, isolation = %info.isolation, "the NodeManager is up");
    info.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    daemon::announce(info.id.as_str());
    let stop = Stop::new();
    let stopper = stop.clone();
    tokio::spawn(async move {
        if interrupts.next().await == TERMINATED && is_supervised {
            tracing::info!(
                "leaving the containers to the next NodeManager, as `supervised` is set"
            );
            // It ends as after HUP, without a word to the keeper or the ResourceManager.
            std::process::exit(0);
        }
        stopper.cancel();
    });
    let node = node.hadoop_ipc(move |api, stream| {
        ryarn_hadoop::node::serve(api, stream, access.hadoop_protection)
    });
    match node.hadoop_shuffle(shuffle::recognises, shuffle::serve, shuffle::spawn).run(stop).await {
        Err(error) if error.is::<WorkDiskFailed>() => {
            tracing::error!("{error}, so its containers were stopped; starting again on another");
            Err(start_again()).context("cannot start again; start the NodeManager yourself")
        }
        ended => ended.map(|()| ExitCode::SUCCESS),
    }
}

/// The work folder, and then those on other disks.
fn work_dirs(
    work_dir: Option<PathBuf>,
    spill_dirs: &[PathBuf],
    config: &NodeConfig,
    port: &str,
) -> Result<Vec<PathBuf>> {
    // The nodes of one machine share a configuration, and are told apart by their work folders.
    let has_own_folders = work_dir.is_some() || !spill_dirs.is_empty();
    let spill_dirs = if has_own_folders { spill_dirs } else { &config.spill_dirs };
    let work_dir = match work_dir.or(config.work_dir.clone()) {
        Some(folder) => folder,
        None => default_work_dir(&Home::find()?, port),
    };
    let all = [&work_dir].into_iter().chain(spill_dirs);
    Ok(all.map(std::path::absolute).collect::<Result<_, _>>()?)
}

/// `joined` is this machine's node, if `ryarn cluster join` has set one up.
fn find_rm(global: &Global, joined: Option<Daemon>, token: &Secret) -> Result<String> {
    let named = claims(token).and_then(|it| it.issue?.rm);
    let rm = match joined {
        Some(Daemon { rm: Some(given), .. }) if global.rm.is_none() => {
            Some([given].into_iter().chain(named).collect::<Vec<_>>().join(","))
        }
        Some(_) => global.rm.clone().or(named),
        None => global.cluster_address()?.or(named),
    };
    Ok(rm.unwrap_or_else(|| ryarn_resourcemanager::DEFAULT_ADDRESS.into()))
}

/// Replaces this process, which lets go of every file on the failed disk.
fn start_again() -> std::io::Error {
    let mut words = std::env::args_os();
    Command::new(words.next().unwrap_or_default()).args(words).exec()
}

/// The token, and the file that it is from.
fn read_token(file: Option<PathBuf>) -> Result<(Secret, Option<PathBuf>)> {
    let (file, missing) = match (file, env_var("RYARN_TOKEN")) {
        (Some(file), _) => (file.clone(), format!("there is no file {}", file.display())),
        (None, Some(token)) => return Ok((Secret::new(token), None)),
        (None, None) => (
            Home::find()?.node_token_file(),
            "this node has no token; start the ResourceManager first, run `ryarn cluster join`, or \
             make one with `ryarn token create --node HOST` and pass it with --token-file"
                .into(),
        ),
    };
    Ok((Secret::new(read_line(&file)?.context(missing)?), Some(file)))
}

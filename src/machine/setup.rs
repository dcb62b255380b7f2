//! `ryarn cluster init` and `ryarn cluster join`.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use ryarn_client::Client;
use ryarn_common::token::{Secret, Subject};
use ryarn_config::{Config, FILE_NAME};
use ryarn_process::home::{self, Home};
use serde_json::json;

use super::tokens::{JOIN_LIFETIME, exchange};
use super::{Daemon, MANAGER, Machine, NODE};
use crate::local::LocalCluster;
use crate::local::process::end_all;
use crate::output::{note, print, print_json};
use crate::paths::{ADMIN_TOKEN_FILE, default_state_dir};
use crate::secret::read_token;
use crate::{Global, configuration};

#[derive(clap::Args)]
pub(crate) struct Init {
    /// Where other machines reach this one [default: the configuration's, else its host name and 8032]
    #[arg(long, value_name = "HOST[:PORT]")]
    address: Option<String>,
    /// Serve Spark, Flink and Hadoop's other clients, whose protocols are not encrypted
    #[arg(long)]
    unencrypted_hadoop: bool,
    /// Leave the daemon for systemd to start
    #[arg(long)]
    no_start: bool,
}

#[derive(clap::Args)]
pub(crate) struct Join {
    /// Read the join token from this file [default: stdin]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Where other machines reach this one [default: its address toward the ResourceManager, and 8041]
    #[arg(long, value_name = "HOST[:PORT]")]
    address: Option<String>,
    /// Leave the daemon for systemd to start
    #[arg(long)]
    no_start: bool,
}

fn resolve(address: &str) -> Result<SocketAddr> {
    let found =
        address.to_socket_addrs().ok().and_then(|all| all.min_by_key(|it| !it.ip().is_loopback()));
    found.with_context(|| format!("`{address}` is not a known HOST or HOST:PORT"))
}

/// `HOST:PORT`, unless the host is a name that only looks as if others could reach it.
fn own_address(given: &str, port: u16) -> Result<String> {
    let given = given.trim();
    let has_port = given.rsplit_once(':').is_some_and(|(_, it)| it.parse::<u16>().is_ok());
    let address = if has_port { given.into() } else { format!("{given}:{port}") };
    let (resolved, is_name) = (resolve(&address)?, address.parse::<SocketAddr>().is_err());
    ensure!(resolved.port() != 0, "others cannot reach port 0; name another");
    ensure!(
        !(is_name && resolved.ip().is_loopback()) || address.starts_with("localhost:"),
        "on this machine {address} means loopback ({}), which no other machine reaches; give \
         --address this machine's IP address",
        resolved.ip()
    );
    Ok(address)
}

/// The port 21 above the ResourceManager's, which is 8053 beside 8032, or else the next that is free.
/// It is on loopback, because a DNS query carries no token.
fn dns_beside(address: &str) -> Option<String> {
    let ports = (resolve(address).ok()?.port().checked_add(21)?..=u16::MAX).take(100);
    let mut addresses = ports.map(|port| format!("127.0.0.1:{port}"));
    addresses.find(|it| TcpListener::bind(it).is_ok() && UdpSocket::bind(it).is_ok())
}

fn machine(home: &Home) -> Result<Machine> {
    ensure!(
        !home.address_file().exists(),
        "a local cluster is running here; run `ryarn cluster stop` first"
    );
    Ok(Machine::read(home)?.unwrap_or_default())
}

/// The configuration's folder, and what it says if it has files. An operator's are never changed.
fn configuration(home: &Home, global: &Global) -> Result<(PathBuf, Option<Config>)> {
    let folder = std::path::absolute(global.conf_dir().unwrap_or_else(|| home.join("conf")))?;
    let mut names = ryarn_hadoop::config::FILE_NAMES.into_iter().chain([FILE_NAME]);
    let has_files = folder.is_file() || names.any(|name| folder.join(name).exists());
    let config = has_files.then(|| configuration::load(&folder)).transpose()?;
    Ok((folder, config))
}

fn write_configuration(folder: &std::path::Path, config: &Config) -> Result<PathBuf> {
    let file = folder.join(FILE_NAME);
    let written =
        std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&file, config.to_toml()));
    written.with_context(|| {
        format!("cannot write {}; name another folder with --conf", file.display())
    })?;
    Ok(file)
}

pub(crate) async fn init(args: Init, global: &Global) -> Result<()> {
    let home = Home::find()?;
    let (mut machine, (conf, config)) = (machine(&home)?, configuration(&home, global)?);
    let before = machine.resourcemanager.clone();
    let configured = config
        .as_ref()
        .and_then(|it| it.resourcemanager.listen.clone().or(it.resourcemanager.address.clone()));
    let host_name = || anyhow::Ok(nix::unistd::gethostname()?.to_string_lossy().into_owned());
    let address = args.address.or(before.as_ref().map(|it| it.address.clone())).or(configured);
    let address = address.map_or_else(host_name, Ok)?;
    ensure!(
        !address.contains(','),
        "the configuration names several ResourceManagers; choose this one's with --address"
    );
    let address = own_address(&address, 8032)?;
    let running = before.as_ref().and_then(Daemon::running);
    if let Some(other) = before.as_ref().filter(|it| running.is_some() && it.address != address) {
        bail!("a ResourceManager runs here at {}; run `ryarn cluster stop` first", other.address);
    }
    let mut written = None;
    let config = match config {
        Some(config) => config,
        None => {
            let mut config = Config::default();
            config.resourcemanager.address = Some(address.clone());
            config.resourcemanager.dns_address = dns_beside(&address);
            config.tls.on_loopback = resolve(&address)?.ip().is_loopback();
            config.access.unencrypted_hadoop = args.unencrypted_hadoop;
            written = Some(write_configuration(&conf, &config)?);
            config
        }
    };
    ensure!(
        config.access.unencrypted_hadoop || !args.unencrypted_hadoop,
        "{} is yours, and is left as it is; set access.unencrypted_hadoop = true in ryarn.toml, or \
         ryarn.unencrypted-hadoop in yarn-site.xml",
        conf.display()
    );
    // Without TLS a token does not name its cluster, so nobody could join with it.
    let has_tls = config.tls.on_loopback || config.tls.certificate.is_some();
    ensure!(
        has_tls || !resolve(&address)?.ip().is_loopback(),
        "{address} is on loopback, which no other machine reaches; give --address this machine's IP \
         address. To stay on it, use `ryarn cluster start`, or set tls.on_loopback = true in {}",
        conf.join(FILE_NAME).display()
    );
    machine.resourcemanager = Some(Daemon {
        address: address.clone(),
        rm: None,
        conf: Some(conf.clone()),
        process: running,
    });
    if let Err(error) = machine.start_one(&home, MANAGER).await {
        // A second try with another address must not find this one's.
        written.iter().for_each(|file| _ = std::fs::remove_file(file));
        let started = machine.resourcemanager.iter().filter_map(Daemon::running);
        end_all(started.collect()).await;
        machine.resourcemanager = before;
        machine.write_or_remove(&home)?;
        return Err(error);
    }
    let state_dir = config.resourcemanager.state_dir.unwrap_or_else(|| default_state_dir(&home));
    let admin = home::read_line(&state_dir.join(ADMIN_TOKEN_FILE))?.unwrap_or_default();
    let token = Client::new(&address, &admin)?.create_join_token(JOIN_LIFETIME).await?;
    if args.no_start && running.is_none() {
        Machine { node: None, ..machine }.stop(&home).await?;
    }
    note(format!(
        "the ResourceManager is set up at {address}, with its configuration in {}.\n  \
         On each machine that is to run jobs: `ryarn cluster join`, with the token below, within a day.\n  \
         For each user: `ryarn token create --user NAME` here, and `ryarn login` there.",
        conf.display()
    ));
    if let Some(dns) = &config.resourcemanager.dns_address {
        note(format!("it answers DNS queries for services at {dns} (resourcemanager.dns_address)"));
    }
    if global.json {
        print_json(&json!({ "rm": address, "joinToken": token }))
    } else {
        print(token)
    }
}

pub(crate) async fn join(args: Join, global: &Global) -> Result<()> {
    // The token may come from a `cluster init` on this machine, which needs the lock first.
    let token = read_token("join token", args.token_file.as_deref());
    let (_lock, home) = (LocalCluster::open()?, Home::find()?);
    let (mut machine, (conf, config)) = (machine(&home)?, configuration(&home, global)?);
    if let Some(node) = machine.node.as_ref().filter(|it| it.running().is_some()) {
        bail!(
            "this machine's node runs already, as {}; run `ryarn cluster stop` first",
            node.address
        );
    }
    let (token, claims) = token?;
    let rm = global.rm.clone().or(claims.issue.and_then(|it| it.rm));
    let rm = rm
        .context("the token is from a cluster on loopback; set one up with `ryarn cluster init`")?;
    let named = match claims.subject {
        Subject::Node { name } => Some(name),
        _ => None,
    };
    let configured = config.as_ref().and_then(|it| it.nodemanager.address.clone());
    let port = configured.as_ref().and_then(|it| it.rsplit_once(':')?.1.parse().ok());
    let port = port.filter(|it| *it != 0).unwrap_or(8041);
    // Hadoop's files say 0.0.0.0, which counts as loopback.
    let configured = configured.filter(|it| resolve(it).is_ok_and(|it| !it.ip().is_loopback()));
    let address =
        args.address.or(named).or(configured).map_or_else(|| address_toward(&rm, port), Ok)?;
    let address = own_address(&address, port)?;
    let host = address.rsplit_once(':').unwrap_or_default().0;
    let own: Secret = exchange(&token, &rm, host).await?.unwrap_or(token);
    home::write_private(&Machine::token_file(&home), own.expose())?;
    if config.is_none() {
        write_configuration(&conf, &Config::default())?;
    }
    machine.node = Some(Daemon {
        address: address.clone(),
        rm: global.rm.clone(),
        conf: Some(conf),
        process: None,
    });
    machine.write(&home)?;
    if !args.no_start {
        machine.start_one(&home, NODE).await?;
    }
    note(format!("this machine has joined the cluster at {rm}, as node {address}"));
    if global.json { print_json(&json!({ "rm": rm, "node": address })) } else { Ok(()) }
}

/// The address that the system would send from. Nothing is sent.
fn address_toward(rm: &str, port: u16) -> Result<String> {
    let rm = resolve(rm.split(',').next().unwrap_or_default().trim())?;
    let socket = UdpSocket::bind(if rm.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })?;
    socket.connect(rm).with_context(|| format!("this machine has no route to {rm}"))?;
    Ok(SocketAddr::new(socket.local_addr()?.ip(), port).to_string())
}

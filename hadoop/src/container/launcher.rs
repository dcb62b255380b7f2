//! What runs first in a container: it lays out the folder, the tokens and the variables.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use ryarn_common::token::{Secret, Subject, claimed_subject};
use ryarn_common::{ContainerId, ExitStatus, NodeId, vars};
use ryarn_nodemanager::user_cache;
use ryarn_process::home::{create_private_dir, env_var, read_line};

use super::copies::Copies;
use super::job_settings::{self, has_word};
use super::spec::{LAUNCHER, SUBMIT_TIME, TLS_VARIABLE, TOKEN_VARIABLE, context_in};
use super::webhdfs::WebHdfs;
use super::{hdfs_tokens, resources, script, spark_master, supervise};
use crate::client_conf::{
    self, Cluster, TRUST_STORE_FILE, TRUST_STORE_VARIABLE, write_for_one_run,
};
use crate::credentials::{Credentials, MASTER_KIND, STAGING_SERVICE, is_delegation};
use crate::format::FORMAT;
use crate::services::{self, LOCAL_FOLDER};
use crate::wire::{FETCH_FAILURE, LaunchContext, Token};

/// In Hadoop's own distribution these are all one folder.
const HADOOP_HOMES: [&str; 5] = [
    "HADOOP_HOME",
    "HADOOP_COMMON_HOME",
    "HADOOP_HDFS_HOME",
    "HADOOP_YARN_HOME",
    "HADOOP_MAPRED_HOME",
];

/// The launcher. It ends as the container's command does.
pub fn main() -> ExitCode {
    let ran = prepare().and_then(|(command, log_dir, _held)| supervise::run(command, log_dir));
    ran.unwrap_or_else(|error| {
        eprintln!("ryarn: cannot start the container: {error:#}");
        ExitCode::from(ExitStatus::CANNOT_RUN.0 as u8)
    })
}

/// A link to the container's folder. In YARN that lies in `LOCAL_DIRS`, and skein looks for it there.
struct Alias(PathBuf);

impl Alias {
    fn make(folder: &Path, link: PathBuf) -> Result<Self> {
        let made = std::os::unix::fs::symlink(folder, &link);
        made.with_context(|| format!("cannot make {}", link.display())).map(|()| Self(link))
    }
}

impl Drop for Alias {
    fn drop(&mut self) {
        // Otherwise it goes with the application's other files.
        let _ = fs::remove_file(&self.0);
    }
}

fn from_node(name: &str) -> Result<String> {
    env_var(name).with_context(|| format!("{name} is not set; only a node can run {LAUNCHER}"))
}

fn prepare() -> Result<(Command, PathBuf, (Copies, Alias))> {
    let format = std::env::args().nth(2).and_then(|it| it.parse().ok()).unwrap_or(FORMAT);
    ensure!(format <= FORMAT, "its launch context has format {format}; upgrade this node's ryarn");
    let mut command = Command::new("bash");
    let mut context = context_in(|name| {
        command.env_remove(name);
        env_var(name)
    })?;
    let (folder, kept) = (std::env::current_dir()?, PathBuf::from(from_node(vars::KEPT_DIR)?));
    let (own, local_dir) = (folder.join(client_conf::OWN_FOLDER), kept.join(LOCAL_FOLDER));
    let [conf_dir, log_dir, token_file, script] =
        ["conf", "logs", "tokens", "launch.sh"].map(|name| own.join(name));
    [&log_dir, &local_dir].into_iter().try_for_each(|it| create_private_dir(it))?;
    let local_dirs = with_other_disks(&local_dir);

    let alias = Alias::make(&folder, local_dir.join(from_node(vars::CONTAINER_ID)?))?;

    let addresses = from_node(vars::RM)?;
    let addresses: Vec<_> = addresses.split(',').collect();
    let tls = env_var(TLS_VARIABLE).map(|it| serde_json::from_str(&it)).transpose()?;
    let cluster = Cluster { addresses: &addresses, tls: tls.as_ref() };
    let trusted = client_conf::write_for_container(&conf_dir, &cluster, &kept)?;
    command.env_remove(TLS_VARIABLE);
    command.envs(cluster.tls.map(|_| (TRUST_STORE_VARIABLE, conf_dir.join(TRUST_STORE_FILE))));
    context.environment.remove(TOKEN_VARIABLE);
    let credentials = credentials(&context, &cluster)?;
    write_for_one_run(&token_file, &credentials.to_bytes())?;

    let user = from_node("USER")?;
    hdfs_tokens::provide(&credentials, &context.resources, &own.join("hdfs-tokens"))?;
    let sources = resources::Sources::new(WebHdfs {
        cluster: &cluster,
        trusted: &trusted,
        credentials: &credentials,
        user: &user,
    });
    let copies = Copies::take(&kept.join("resources"), user_cache(&kept, &user))?;
    for (name, resource) in &context.resources {
        let linked = sources.link(resource, &copies, &folder, name);
        linked.with_context(|| format!("{FETCH_FAILURE} `{name}`"))?;
    }
    let container: ContainerId = from_node(vars::CONTAINER_ID)?.parse()?;
    job_settings::apply(&context, &folder, container.attempt, &cluster)?;
    spark_master::keep_staged_files(&mut context, &folder, container.attempt);
    if !folder.join("tmp").exists() {
        fs::create_dir(folder.join("tmp"))?;
    }

    let node = crate::wire::NodeId::from(&from_node(vars::NODE)?.parse::<NodeId>()?);
    services::join(&mut context, &kept, node.port)?;
    let facts: [(&str, OsString); 9] = [
        ("CONTAINER_ID", from_node(vars::CONTAINER_ID)?.into()),
        ("NM_HOST", node.host.into()),
        ("NM_PORT", node.port.to_string().into()),
        ("NM_HTTP_PORT", node.port.to_string().into()),
        ("LOCAL_DIRS", local_dirs),
        ("LOG_DIRS", log_dir.clone().into()),
        ("HADOOP_TOKEN_FILE_LOCATION", token_file.into()),
        ("USER", user.into()),
        ("PWD", folder.into()),
    ];
    let fixed = facts.each_ref().map(|(name, _)| *name);
    write_for_one_run(
        &script,
        script::write(&context, &log_dir.to_string_lossy(), &fixed).as_bytes(),
    )?;
    // Without the last, a JVM's many threads each take memory of their own from malloc.
    command.arg(script).envs(facts).env("HADOOP_CONF_DIR", conf_dir).env("MALLOC_ARENA_MAX", "4");
    if env_var(SUBMIT_TIME).is_some() {
        let base = format!("/proxy/{}", from_node(vars::APPLICATION_ID)?);
        command.env("APPLICATION_WEB_PROXY_BASE", base);
    }
    find_java_and_hadoop(&mut command, &context);
    Ok((command, log_dir, (copies, alias)))
}

/// The context's tokens in the forms that this cluster needs, and a master's own.
fn credentials(context: &LaunchContext, cluster: &Cluster) -> Result<Credentials> {
    let mut credentials = Credentials::read(&context.tokens).map_err(anyhow::Error::msg)?;
    // A context that was stored before an upgrade may still hold what its client passed on.
    credentials.keep_own_only_if(|it| {
        is_delegation(it) || matches!(claimed_subject(it), Some(Subject::Staging { .. }))
    });
    let staging = credentials.tokens.extract_if(.., |_, it| it.service == STAGING_SERVICE).last();
    if let Some((_, token)) = staging {
        cluster.staging_tokens(&token.secret()).for_each(|it| credentials.add(it));
    }
    if let Some(token) = env_var(vars::SECRET_FILE).map_or(Ok(None), |it| read_line(it.as_ref()))? {
        // The submitter may be a master on one of Hadoop's clusters, and have passed its own on.
        credentials.tokens.retain(|_, it| it.kind != MASTER_KIND);
        let token = Secret::new(token);
        credentials.add(Token::new(&token, MASTER_KIND, ""));
        if !credentials.tokens.values().any(|it| is_delegation(&it.secret())) {
            credentials.add(client_conf::client_token(&token, cluster.addresses));
        }
    }
    Ok(credentials)
}

fn find_java_and_hadoop(command: &mut Command, context: &LaunchContext) {
    if env_var("JAVA_HOME").is_none() {
        command.envs(home_of("java").map(|home| ("JAVA_HOME", home)));
    }
    // From Java 16 on, Tez's master hangs without this. Java 8 does not read the variable.
    if has_word(context, "DAGAppMaster") {
        command.env("JDK_JAVA_OPTIONS", "--add-opens=java.base/java.lang=ALL-UNNAMED");
    }
    let hadoop_home = HADOOP_HOMES.into_iter().find_map(env_var).map(PathBuf::from);
    if let Some(home) = hadoop_home.or_else(|| home_of("hadoop")) {
        command.envs(HADOOP_HOMES.iter().filter(|it| env_var(it).is_none()).map(|it| (it, &home)));
    } else if has_word(context, "MRAppMaster") {
        eprintln!(
            "ryarn: this node has no Hadoop; unless the job brings it in \
             mapreduce.application.framework.path, start the node with HADOOP_HOME set"
        );
    }
}

/// Programs take turns among these from the first, so each container begins with another.
fn with_other_disks(local_dir: &Path) -> OsString {
    let others = env_var(vars::SPILL_DIRS).unwrap_or_default();
    let others = others.split_terminator(',').map(|it| Path::new(it).join(LOCAL_FOLDER));
    let others = others.filter(|it| create_private_dir(it).is_ok());
    let mut all: Vec<_> =
        [local_dir.into()].into_iter().chain(others.map(OsString::from)).collect();
    fastrand::shuffle(&mut all);
    all.join(",".as_ref())
}

/// The installation of a program in `PATH`. Commands and class paths name those of Java and Hadoop
/// by variables that few machines set.
fn home_of(program: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH")?;
    let found = std::env::split_paths(&path).find_map(|it| it.join(program).canonicalize().ok())?;
    found.parent().and_then(Path::parent).map(Path::to_owned)
}

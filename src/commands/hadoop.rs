//! `ryarn hadoop`: pointing Hadoop's own clients at this cluster.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use ryarn_client::{ErrorKind, ManagerReport};
use ryarn_common::Digest;
use ryarn_common::token::{Subject, claimed_subject};
use ryarn_hadoop::client_conf::{self, Cluster, Tls};
use ryarn_process::home::{Home, env_var, write_private};
use serde_json::json;

use crate::Global;
use crate::output::{note, print, print_json};

const SPARK_OPTIONS: &str = "SPARK_SUBMIT_OPTS";

/// Let MapReduce, Tez, Spark, Flink and other clients of Hadoop's use this cluster
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  eval \"$(ryarn hadoop env)\"
  spark-submit --master yarn --deploy-mode cluster job.py

If HADOOP_CONF_DIR is set already, its settings are kept, and so is its default file system. If it
names none, the ResourceManager is that, so that staging needs neither HDFS nor a shared mount.")]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write a client configuration and your token file, and print the variables that name them
    Env {
        /// Write them to DIR/conf and DIR/tokens [default: under RYARN_HOME]
        #[arg(long, value_name = "DIR")]
        dir: Option<PathBuf>,
        /// The default file system, where clients stage their files: hdfs://NAME, file:///
        /// or webhdfs://ryarn
        #[arg(long, value_name = "URL")]
        default_fs: Option<String>,
    },
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let Action::Env { dir, default_fs } = args.action;
    // Asking also shows a bad token now, and not inside a Java stack trace.
    let client = global.client()?;
    let ask =
        async { Ok((client.resourcemanagers().await?, client.authority_for_hadoop().await?)) };
    let found: Result<_, ryarn_client::Error> = ask.await;
    let found = match found {
        Err(error) if error.kind() != ErrorKind::Unreachable => return Err(error.into()),
        found => found,
    };
    let (named, token) =
        (global.cluster_address()?.unwrap_or_default(), Home::token()?.unwrap_or_default());
    let Some(Subject::User { name, .. }) = claimed_subject(&token) else {
        bail!("that is not a user's token; get one with `ryarn token create --user NAME`");
    };
    if default_fs.as_ref().is_some_and(|url| !url.contains(":/")) {
        bail!("--default-fs takes a URL, such as hdfs://HOST:PORT or file:///");
    }

    let base = client_conf::base_from_env()?;
    if let Some(missing) = env_var("HADOOP_CONF_DIR").filter(|it| !Path::new(it).is_dir()) {
        note(format!(
            "warning: HADOOP_CONF_DIR names {missing}, which is no folder, so no setting of yours is kept"
        ));
    }
    let folder = match dir {
        Some(folder) => std::path::absolute(folder)?,
        // One shell's settings must not change under it when another chooses differently.
        None => {
            let choices = format!("{named} {name} {base:?} {default_fs:?}");
            Home::find()?.join("hadoop").join(&Digest::of(choices.as_bytes()).to_string()[..12])
        }
    };
    // Spark ships all that is in the configuration's folder, so the token lies beside it.
    let (conf_dir, token_file) = (folder.join("conf"), folder.join("tokens"));
    require_own(&conf_dir, &token_file)?;
    match found {
        Ok((elected, authority)) => {
            let tls = authority.map(|(authority, is_required)| Tls { authority, is_required });
            let mut addresses = addresses(&named, &elected);
            // Java checks the host in a certificate, so another name for the same one would not do.
            if tls.as_ref().is_some_and(|it| it.is_required) {
                addresses.retain(|it| elected.iter().any(|known| known.address == *it));
            }
            let cluster = Cluster { addresses: &addresses, tls: tls.as_ref() };
            let chosen =
                client_conf::write(&conf_dir, &cluster, base.as_deref(), default_fs.as_deref())?;
            if default_fs.is_none() && chosen.starts_with("file:") {
                note(
                    "the default file system stays the local one, so nodes must see your home \
                     folder; --default-fs webhdfs://ryarn stages on the ResourceManager instead",
                );
            }
            write_private(&token_file, client_conf::token_file(&token, &cluster))?;
        }
        // Without the variables, a script's next job would go to another cluster, or run locally.
        Err(error) if token_file.exists() => {
            note(format!("these are the files from before: {error}"))
        }
        Err(error) => return Err(error.into()),
    }

    let variables = [
        ("HADOOP_CONF_DIR", conf_dir.to_string_lossy()),
        ("YARN_CONF_DIR", conf_dir.to_string_lossy()),
        ("HADOOP_TOKEN_FILE_LOCATION", token_file.to_string_lossy()),
        ("HADOOP_USER_NAME", name.into()),
        (SPARK_OPTIONS, spark_options(client_conf::encrypts(&conf_dir)?).into()),
    ];
    if global.json {
        print_json(&variables.iter().map(|(name, value)| (*name, json!(value))).collect())?;
    } else {
        for (name, value) in &variables {
            print(format!("export {name}={}", shlex::try_quote(value)?))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Only what an earlier run has written may be replaced.
fn require_own(conf_dir: &Path, token_file: &Path) -> Result<()> {
    let has_files = conf_dir.read_dir().is_ok_and(|mut it| it.next().is_some());
    let taken = has_files.then_some(conf_dir).or(token_file.exists().then_some(token_file));
    match taken.filter(|_| !client_conf::is_own(conf_dir)) {
        Some(path) => bail!(
            "{} exists, and `ryarn hadoop env` did not write it; give --dir a new folder",
            path.display()
        ),
        None => Ok(()),
    }
}

/// Those that the user named, and then the others that they know of.
fn addresses<'a>(named: &'a str, elected: &'a [ManagerReport]) -> Vec<&'a str> {
    let own: Vec<_> = named.split(',').map(str::trim).collect();
    let others = elected.iter().map(|it| it.address.as_str()).filter(|it| !own.contains(it));
    own.iter().copied().chain(others).collect()
}

/// Without a secret, anybody could read an application's blocks from its executors and from the
/// nodes. On YARN, Spark makes the secret itself. Spark's own settings override this.
fn spark_options(encrypts: bool) -> String {
    let own = env_var(SPARK_OPTIONS).unwrap_or_default();
    let wanted = ["-Dspark.authenticate="].into_iter();
    let wanted = wanted.chain(encrypts.then_some("-Dspark.network.crypto.enabled="));
    let added: String =
        wanted.filter(|it| !own.contains(it)).map(|it| format!(" {it}true")).collect();
    format!("{own}{added}").trim_start().into()
}

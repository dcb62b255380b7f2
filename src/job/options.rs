//! The options of every kind of job, and shipping the files that they name.

use std::env::temp_dir;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ryarn_client::{
    AppSpec, ApplicationId, AutoSize, Client, FileKind, LaunchSpec, Priority, Resources,
    ShippedFile, Size, Vcores, gib,
};
use ryarn_common::{Constraint, parse_duration, parse_gpus};
use ryarn_storage::{Access, Location, Storage};
use tempfile::TempDir;

const COPY: &str = "copy";

#[derive(clap::Args)]
#[command(next_help_heading = "The job")]
pub(crate) struct JobOptions {
    /// A name for lists [default: its program]
    #[arg(long)]
    pub(crate) name: Option<String>,
    /// The queue [default: by the cluster's rules]
    #[arg(long)]
    pub(crate) queue: Option<String>,
    /// monitoring, production, batch or best-effort; with a rank in the band, batch:5
    #[arg(long, value_name = "BAND", default_value = "batch", allow_negative_numbers = true)]
    pub(crate) priority: Priority,
    /// The memory limit of each task (for submit: of the master), such as 512M, 2G or auto
    #[arg(long, value_name = "SIZE", default_value = "1G", value_parser = or_auto(memory), allow_hyphen_values = true)]
    memory: Limit<Size>,
    /// The CPU of each task (for submit: of the master), down to 0.001, or auto
    #[arg(long, value_name = "CORES", default_value = "1", allow_hyphen_values = true)]
    #[arg(value_parser = or_auto(|it| Ok(it.parse::<Vcores>()?)))]
    vcores: Limit<Vcores>,
    /// In place of --vcores: cores that no other container may run on, for production work
    #[arg(long, value_name = "N", conflicts_with = "vcores")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    whole_cores: Option<u32>,
    /// The most that each task's folder may hold (for submit: the master's)
    #[arg(long, value_name = "SIZE")]
    pub(crate) disk: Option<Size>,
    /// A named resource, such as gpu=2; gpu=0.5 is a part of one device
    #[arg(long = "resource", value_name = "NAME=N", value_parser = wanted_resource)]
    resources: Vec<Resources>,
    /// A label, for finding the application again
    #[arg(long = "label", value_name = "K=V", value_parser = key_value)]
    pub(crate) labels: Vec<(String, String)>,
    /// A file or folder to put in each container's folder: local, s3:// or hdfs://
    #[arg(long = "file", value_name = "PATH[#NAME]")]
    pub(crate) files: Vec<String>,
    /// A tar, tar.gz or zip, unpacked into a folder of the archive's name
    #[arg(long = "archive", value_name = "PATH[#NAME]")]
    pub(crate) archives: Vec<String>,
    /// A variable for the containers; K alone passes on your own
    #[arg(long, value_name = "K=V", value_parser = variable)]
    pub(crate) env: Vec<(String, String)>,
    /// Wait in the cluster until this application has succeeded, and fail if it does not
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub(crate) after: Vec<ApplicationId>,
    /// Have the cluster kill the job this long after it was submitted, such as 90s or 5m
    #[arg(long, value_name = "TIME", value_parser = timeout)]
    pub(crate) timeout: Option<Duration>,
    /// How often the master may fail [default: 3]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) attempts: Option<u32>,
    /// Print the application's id and return, instead of following it
    #[arg(long)]
    pub(crate) detach: bool,
    /// The way to remote files, where the job's own settings add to the variables.
    #[arg(skip)]
    pub(crate) storage: Option<Storage>,
}

/// `None` leaves it to the cluster. With a name of its own, clap does not take it for an optional flag.
type Limit<T> = Option<T>;

fn or_auto<T>(parse: fn(&str) -> Result<T>) -> impl Fn(&str) -> Result<Limit<T>> + Clone {
    move |text| (!AutoSize::is_named_by(text)).then(|| parse(text)).transpose()
}

pub(crate) fn memory(text: &str) -> Result<Size> {
    let size: Size = text.parse()?;
    if size.mib() == 0 {
        bail!("no process can start in {size}; ask for at least 1M");
    }
    Ok(size)
}

pub(crate) fn timeout(text: &str) -> Result<Duration> {
    Some(parse_duration(text)?)
        .filter(|it| !it.is_zero())
        .context("no job ends in no time; leave it out for no limit")
}

/// `K=V`, or `K` for an empty value.
pub(crate) fn key_value(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    if key.trim().is_empty() {
        bail!("the name is missing; write NAME=VALUE");
    }
    Ok((key.trim().into(), value.into()))
}

fn variable(text: &str) -> Result<(String, String)> {
    let (name, value) = key_value(text)?;
    if text.contains('=') {
        return Ok((name, value));
    }
    let own =
        std::env::var(&name).with_context(|| format!("write {name}=VALUE, or set {name} here"))?;
    Ok((name, own))
}

pub(crate) fn named_amount(text: &str) -> Result<(String, u64)> {
    let (name, amount) = key_value(text)?;
    let name = name.to_ascii_lowercase();
    if let Some(flag) =
        ["memory", "vcores", "disk"].iter().find(|it| name.trim_end_matches("-mb") == **it)
    {
        bail!("set that with --{flag}");
    }
    let amount = amount.trim().parse::<u32>().ok().filter(|_| Constraint::is_word(&name));
    Ok((name, amount.context("write a name and a whole number, such as gpu=1")?.into()))
}

/// Only a GPU comes in parts. An amount of 0 is kept, so that it overrides an earlier flag.
fn wanted_resource(text: &str) -> Result<Resources> {
    let (mut wanted, (name, amount)) = (Resources::default(), key_value(text)?);
    if name.eq_ignore_ascii_case(Resources::GPU) {
        return Ok(wanted.with_milli_gpus(parse_gpus(&amount).map_err(anyhow::Error::msg)?));
    }
    wanted.named.extend([named_amount(text)?]);
    Ok(wanted)
}

/// Splits `PATH#NAME`. A path that exists is taken whole, whatever it holds.
pub(crate) fn path_and_name(text: &str) -> Result<(PathBuf, String)> {
    if !Path::new(text).exists()
        && let Some((path, name)) = text.rsplit_once('#')
    {
        return Ok((path.into(), name.into()));
    }
    let path = Path::new(text);
    let name = path
        .file_name()
        .map(Into::into)
        .or_else(|| Some(path.canonicalize().ok()?.file_name()?.to_owned()));
    let name =
        name.with_context(|| format!("cannot ship `{text}`: it has no name; write PATH#NAME"))?;
    Ok((path.into(), name.to_string_lossy().into()))
}

impl JobOptions {
    pub(crate) fn auto(&self) -> AutoSize {
        AutoSize::new(self.memory.is_none(), self.vcores.is_none())
    }

    /// An automatic limit has its default here, which the cluster replaces.
    pub(crate) fn size(&self) -> Resources {
        let mut size =
            Resources::new(self.memory.unwrap_or(gib(1)), self.vcores.unwrap_or(Vcores::cores(1)));
        size.disk = self.disk.unwrap_or_default();
        for wanted in &self.resources {
            size = match wanted.named.first_key_value() {
                Some((name, amount)) if name != Resources::GPU => size.with(name, *amount),
                _ => size.with_milli_gpus(wanted.milli_gpus()),
            };
        }
        self.whole_cores.into_iter().fold(size, Resources::with_whole_cores)
    }

    /// Uploads the files, and describes the application. `command` is its name unless it has one.
    pub(crate) async fn spec(
        &self,
        client: &Client,
        kind: &str,
        command: &str,
        master: LaunchSpec,
        master_size: Resources,
    ) -> Result<AppSpec> {
        if kind == "mapreduce" && !self.after.is_empty() {
            bail!(
                "a MapReduce job cannot have --after, because its input is listed when it is \
                 submitted; put `ryarn application wait ID &&` before it"
            );
        }
        if kind == "mapreduce" && !self.auto().is_off() {
            bail!(
                "a MapReduce task sizes its sort buffer by its limit, so that cannot be auto; give \
                 a size, of which a recurring job reserves only what it uses"
            );
        }
        super::show_uploads(client);
        let name = self.name.clone().unwrap_or_else(|| format!("{command:.60}"));
        let mut spec = AppSpec::new(name, master, master_size);
        (spec.kind, spec.queue, spec.priority) = (kind.into(), self.queue.clone(), self.priority);
        (spec.timeout, spec.max_attempts, spec.attached) =
            (self.timeout, self.attempts, !self.detach);
        spec.after.clone_from(&self.after);
        spec.labels.extend(self.labels.iter().cloned());
        spec.task_env.extend(self.env.iter().cloned());
        let files = self.files.iter().map(|it| (it, FileKind::File));
        for (text, kind) in files.chain(self.archives.iter().map(|it| (it, FileKind::Archive))) {
            let (path, name) = path_and_name(text)?;
            let (path, _copy) = self.local_copy(client, &path).await?;
            let file = match kind {
                FileKind::Archive => client.upload_archive(path, &name).await?,
                _ => client.upload(path, &name).await?,
            };
            ship(&mut spec.task_files, file);
        }
        Ok(spec)
    }

    /// The path itself, or that of a copy which lasts as long as the folder does.
    pub(super) async fn local_copy(
        &self,
        client: &Client,
        path: &Path,
    ) -> Result<(PathBuf, Option<TempDir>)> {
        let copy = self.download(client, path).await?;
        Ok((copy.as_ref().map_or(path.into(), |folder| folder.path().join(COPY)), copy))
    }

    /// For a path with a scheme, such as s3://, a folder that holds a copy of it.
    async fn download(&self, client: &Client, path: &Path) -> Result<Option<TempDir>> {
        let Some(url) = path.to_str().filter(|it| Location::has_scheme(it)) else {
            return Ok(None);
        };
        let from_env = || Storage::new(Access::from_env(&Default::default()));
        let storage = self.storage.clone().unwrap_or_else(from_env);
        let cannot_ship = || format!("cannot ship {url}");
        let from: Location = url.parse().with_context(cannot_ship)?;
        let (store, file) = (storage.clone(), from.clone());
        let found = tokio::task::spawn_blocking(move || store.stat(&file)).await?;
        let size = found.with_context(cannot_ship)?.map_or(0, |it| it.size);
        client.check_upload_size(url, Some(size)).await?;
        let folder = TempDir::new().with_context(|| {
            format!("{}: TMPDIR ({}) cannot take a copy", cannot_ship(), temp_dir().display())
        })?;
        let copy =
            move || storage.download(&from, &folder.path().join(COPY)).map(|()| Some(folder));
        tokio::task::spawn_blocking(copy).await?.with_context(cannot_ship)
    }
}

/// Naming the same file twice is harmless.
pub(crate) fn ship(files: &mut Vec<ShippedFile>, file: ShippedFile) {
    files.retain(|it| it.name != file.name || it.digest != file.digest);
    files.push(file);
}

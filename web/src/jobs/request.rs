//! A job as a program describes it in JSON, with the names and the defaults of `ryarn run`.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Duration;

use ryarn_common::{
    AppSpec, AutoSize, Constraint, Digest, FileKind, Labels, LaunchSpec, Ports, Program, Resources,
    ShippedFile, Size, Vcores, decode_text, parse_duration, parse_gpus,
};
use ryarn_resourcemanager::api::{Api, Caller, Refusal};
use ryarn_shell::{ITEMS_FILE, Job, KIND, MASTER, MAX_ITEM_BYTES};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio_stream::StreamExt;

const LONGEST_WAIT: Duration = Duration::from_secs(300);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct JobRequest {
    pub(super) key: String,
    command: Vec<String>,
    tasks: Option<u32>,
    each: Option<Vec<String>>,
    name: Option<String>,
    queue: Option<String>,
    priority: Option<String>,
    memory: Option<String>,
    /// A number, or `auto`.
    vcores: Option<serde_json::Value>,
    disk: Option<String>,
    resources: BTreeMap<String, f64>,
    labels: Labels,
    env: Labels,
    files: Vec<File>,
    outputs: Vec<String>,
    image: Option<String>,
    secrets: Vec<String>,
    network: Option<String>,
    chdir: Option<String>,
    constraints: Vec<String>,
    prefer: Vec<String>,
    avoid: Vec<String>,
    tags: Vec<String>,
    ports: Ports,
    no_lending: bool,
    no_borrowing: bool,
    master_memory: Option<String>,
    attempts: Option<NonZeroU32>,
    after: Vec<String>,
    retries: u32,
    keep_going: bool,
    gang: bool,
    max_parallel: Option<u32>,
    time_limit: Option<String>,
    grace: Option<String>,
    timeout: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct RerunRequest {
    pub(super) key: String,
    pub(super) failed: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StatusQuery {
    wait: Option<String>,
}

impl StatusQuery {
    /// How long to wait for the job's end.
    pub(super) fn patience(&self) -> Result<Option<Duration>, Refusal> {
        match time("wait", &self.wait)? {
            Some(it) if it > LONGEST_WAIT => Err(wrong("wait", "it is over 5m; ask again instead")),
            patience => Ok(patience),
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    name: String,
    digest: Digest,
    size: u64,
    kind: Option<String>,
    mode: Option<u32>,
}

fn wrong(field: &str, cause: impl Display) -> Refusal {
    Refusal::Invalid(format!("{field}: {cause}"))
}

fn value<T: FromStr<Err: Display>>(field: &str, text: &str) -> Result<T, Refusal> {
    text.parse().map_err(|error| wrong(field, error))
}

fn value_or<T>(field: &str, text: &Option<String>, default: &str) -> Result<T, Refusal>
where
    T: FromStr<Err: Display>,
{
    value(field, text.as_deref().unwrap_or(default))
}

fn time(field: &str, text: &Option<String>) -> Result<Option<Duration>, Refusal> {
    text.as_deref().map(parse_duration).transpose().map_err(|error| wrong(field, error))
}

fn limit(field: &str, text: &Option<String>) -> Result<Option<Duration>, Refusal> {
    match time(field, text)? {
        Some(Duration::ZERO) => {
            Err(wrong(field, "nothing ends in no time; leave it out for no limit"))
        }
        limit => Ok(limit),
    }
}

/// No body at all leaves every field out.
pub(super) fn read<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    let text = decode_text(body).map_err(|error| wrong("the request", error))?;
    let text = if text.is_empty() { "{}" } else { &text };
    let json: serde_json::Value =
        serde_json::from_str(text).map_err(|error| wrong("the request", error))?;
    serde_path_to_error::deserialize(json).map_err(|error| wrong("the request", error))
}

impl JobRequest {
    /// Uploads the items and the image, and describes the application.
    pub(super) async fn describe(self, api: &Api, caller: &Caller) -> Result<AppSpec, Refusal> {
        let (items, mut files) = (self.items()?, self.files()?);
        let mut words = self.command.clone();
        if let Some(name) = &self.image {
            let image = api.pull_image(caller, api.new_application(caller).await?, name).await?;
            words = words_in_image(api, &image, &words).await?;
            files.extend(image);
        }
        let job = self.job(&words, items.len())?;
        let mut master = LaunchSpec::new(Program::Ryarn, [MASTER]);
        if !items.is_empty() {
            let (mut file, upload) = (ShippedFile::default(), api.upload(caller).await?);
            (file.name, file.size) = (ITEMS_FILE.into(), Size::from_bytes(job.item_bytes));
            file.digest = upload.append(items.into()).await?.commit().await?;
            master.files.push(file);
        }
        let memory = self
            .master_memory
            .as_ref()
            .map_or(Ok(job.master_memory()), |it| value("masterMemory", it))?;
        // Only the program: other users see the name, and arguments can hold secrets.
        let name = self.name.unwrap_or_else(|| format!("{:.60}", words[0]));
        let mut spec = AppSpec::new(name, master, Resources::new(memory, Vcores::ZERO));
        spec.priority = value_or("priority", &self.priority, "batch")?;
        spec.max_attempts = self.attempts.map(NonZeroU32::get);
        spec.timeout = limit("timeout", &self.timeout)?;
        spec.after = self.after.iter().map(|it| value("after", it)).collect::<Result<_, _>>()?;
        (spec.kind, spec.queue, spec.labels) = (KIND.into(), self.queue, self.labels);
        (spec.task_files, spec.task_env) = (files, self.env);
        job.describe_in(&mut spec);
        Ok(spec)
    }

    /// One on each line.
    fn items(&self) -> Result<String, Refusal> {
        let Some(items) = &self.each else { return Ok(String::new()) };
        let is_unfit = |it: &String| {
            it.is_empty() || it.len() > MAX_ITEM_BYTES || it.contains(['\n', '\r', '\0'])
        };
        match items.iter().position(is_unfit) {
            _ if self.tasks.is_some() => Err(wrong("each", "give either this or `tasks`")),
            _ if items.is_empty() => Err(wrong("each", "it is empty, so there is nothing to run")),
            Some(at) => {
                Err(wrong("each", format!("item {at} must be one line, of 1 byte to 120 KiB")))
            }
            None => Ok(items.join("\n")),
        }
    }

    fn files(&self) -> Result<Vec<ShippedFile>, Refusal> {
        let shipped = |File { name, digest, size, kind, mode }: &File| {
            let mut file = ShippedFile::default();
            (file.name, file.digest, file.mode) = (name.clone(), *digest, *mode);
            (file.size, file.kind) = (Size::from_bytes(*size), value_or("files", kind, "file")?);
            Ok(file)
        };
        self.files.iter().map(shipped).collect()
    }

    fn auto(&self) -> AutoSize {
        let vcores = self.vcores.as_ref().and_then(|it| it.as_str());
        let [memory, vcores] =
            [self.memory.as_deref(), vcores].map(|it| it.is_some_and(AutoSize::is_named_by));
        AutoSize::new(memory, vcores)
    }

    /// An automatic limit has its default here, which the cluster replaces.
    fn size(&self) -> Result<Resources, Refusal> {
        let vcores = self
            .vcores
            .as_ref()
            .filter(|_| !self.auto().vcores)
            .map_or(Some(1.0), |it| it.as_f64());
        let vcores = vcores.ok_or_else(|| wrong("vcores", "write a number, or \"auto\""))?;
        let memory = self.memory.clone().filter(|_| !self.auto().memory);
        let mut size = Resources::new(
            value_or("memory", &memory, "1G")?,
            value("vcores", &vcores.to_string())?,
        );
        size.disk = value_or("disk", &self.disk, "0B")?;
        if size.memory.mib() == 0 {
            return Err(wrong("memory", "no process can start in that; ask for at least 1M"));
        }
        let unfit = || {
            wrong("resources", "write names with whole numbers, or a part of one GPU, such as 0.5")
        };
        for (name, amount) in &self.resources {
            let is_whole = amount.fract() == 0.0 && (0.0..=u32::MAX.into()).contains(amount);
            size = match name.to_ascii_lowercase().as_str() {
                "memory" | "vcores" | "disk" => {
                    return Err(wrong("resources", format!("`{name}` is a field of its own")));
                }
                Resources::GPU => {
                    size.with_milli_gpus(parse_gpus(&amount.to_string()).map_err(|_| unfit())?)
                }
                name if is_whole && Constraint::is_word(name) => size.with(name, *amount as u64),
                _ => return Err(unfit()),
            };
        }
        Ok(size)
    }

    fn job(&self, words: &[String], item_bytes: usize) -> Result<Job, Refusal> {
        let (program, args) =
            words.split_first().ok_or_else(|| wrong("command", "name a program"))?;
        let mut job = Job {
            launch: LaunchSpec::new(Program::Command(program.clone()), args),
            resources: self.size()?,
            auto: self.auto(),
            count: self.each.as_ref().map_or(self.tasks.unwrap_or(1), |it| it.len() as u32),
            item_bytes: item_bytes as u64,
            retries: self.retries,
            gang: self.gang,
            keep_going: self.keep_going,
            no_lending: self.no_lending,
            no_borrowing: self.no_borrowing,
            max_parallel: self.max_parallel,
            grace: time("grace", &self.grace)?,
            time_limit: limit("timeLimit", &self.time_limit)?,
            ..Job::default()
        };
        let constraints = self.constraints.iter().map(|it| value("constraints", it));
        job.placement.constraints = constraints.collect::<Result<_, _>>()?;
        let (placement, launch) = (&mut job.placement, &mut job.launch);
        (placement.prefer, placement.avoid) = (self.prefer.clone(), self.avoid.clone());
        (placement.tags, launch.ports) = (self.tags.clone(), self.ports.clone());
        let mut with_variables = launch.clone();
        with_variables.env.clone_from(&self.env);
        with_variables.check().map_err(Refusal::Invalid)?;
        launch.network = value_or("network", &self.network, "host")?;
        launch.secrets.extend(self.secrets.iter().map(|it| (it.clone(), 0)));
        (launch.outputs, launch.chdir) = (self.outputs.clone(), self.chdir.clone());
        launch.reports_leftovers = true;
        let is_on_host = |it: &String| it.starts_with('/') && self.image.is_none();
        if !self.outputs.is_empty() && self.chdir.as_ref().is_some_and(is_on_host) {
            return Err(wrong(
                "chdir",
                "outputs are in the task's own folder, and this leaves that",
            ));
        }
        job.check().map(|()| job).map_err(Refusal::Invalid)
    }
}

/// The command follows the image's entry point.
async fn words_in_image(
    api: &Api,
    image: &[ShippedFile],
    command: &[String],
) -> Result<Vec<String>, Refusal> {
    let config = image.iter().find(|it| it.kind == FileKind::Image);
    let config = config.ok_or_else(|| wrong("image", "it has no configuration"))?;
    let pieces: Result<Vec<_>, _> = api.download(config.digest, 0).await?.collect().await;
    let words =
        ryarn_image::Config::parse(&pieces?.concat()).and_then(|it| it.words(None, command));
    words.map_err(|error| wrong("image", format!("{error:#}")))
}

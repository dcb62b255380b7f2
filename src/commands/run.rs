//! `ryarn run`: a command in many containers.

mod items;
mod progress;
pub(super) mod rerun;

use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use progress::Progress;
use ryarn_client::{AppSpec, Client, Constraint, LaunchSpec, Network, Program, Resources, Vcores};
use ryarn_common::parse_duration;
use ryarn_image::Config;
use ryarn_shell::{ITEMS_FILE, Job, KIND, MAX_TASKS};

use crate::Global;
use crate::handover::AWAIT_INPUT;
use crate::image::NamedImage;
use crate::job::unshipped::Unshipped;
use crate::job::{self, Attendance, ContainerOptions, Destination, JobOptions};
use crate::output::{self, WrongUsage};
use crate::readiness::require_new_nodes;
use crate::visit::Console;

/// Run a command in containers, and stream its output
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ryarn run -n 4 -- sh -c 'echo task $RYARN_TASK_INDEX on $RYARN_NODE'
  ryarn run --each words.txt --file book.txt -- sh -c 'grep -ow \"$RYARN_ITEM\" book.txt | wc -l'
  ryarn run --each rates.txt --output model.bin --to models -- ./train
  ryarn run -it -- bash
  ryarn run --image registry.example/team/report:1.4 --secret db-password
  ryarn run --memory 8G --resource gpu=1 --timeout 2h --detach -- ./train

The first task that fails for good ends the job, and its status is this command's.
Ctrl-C kills the job.")]
pub(crate) struct Args {
    /// How many tasks; each finds its number in RYARN_TASK_INDEX
    #[arg(short = 'n', long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_TASKS)))]
    tasks: u32,
    /// One task for each line of FILE (- for stdin) that is not blank, with the line in RYARN_ITEM
    #[arg(long, value_name = "FILE", conflicts_with = "tasks")]
    each: Option<PathBuf>,
    /// A file or folder that each task leaves where it started, and that is kept
    #[arg(long = "output", value_name = "PATH", value_parser = parse_output)]
    outputs: Vec<String>,
    /// Where the outputs arrive, as DIR/<index>/PATH: local, s3:// or hdfs://
    #[arg(long, value_name = "DIR", requires = "outputs")]
    to: Option<Destination>,
    #[command(flatten)]
    console: Console,
    /// How often to run a failed task again
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    /// Finish the other tasks when one has failed for good
    #[arg(long)]
    keep_going: bool,
    /// The most tasks that run at once
    #[arg(long, value_name = "N", conflicts_with = "gang")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    max_parallel: Option<u32>,
    /// The longest that one run of a task may take, such as 90s or 2h
    #[arg(long, value_name = "TIME", value_parser = job::timeout)]
    time_limit: Option<Duration>,
    /// A task's time between TERM and KILL, within its queue's cap [default: the cluster's]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    grace: Option<Duration>,
    /// Take stdout for a log: pass it on at once and from every run, not one whole run of each task
    #[arg(long)]
    live: bool,
    /// Start all tasks together, or none
    #[arg(long)]
    gang: bool,
    /// Keep each task's whole size reserved, however little of it is used
    #[arg(long)]
    no_lending: bool,
    /// Wait for room that nobody else has asked for, so that no owner's growth evicts a task
    #[arg(long)]
    no_borrowing: bool,
    /// Where tasks may run: gpu, !gpu, zone=a|b, zone!=a, affinity:rack, anti-affinity:node[:TAG]
    #[arg(long = "constraint", value_name = "EXPR", value_delimiter = ',')]
    constraints: Vec<Constraint>,
    /// A node, host or /rack to try first
    #[arg(long, value_name = "PLACE", value_delimiter = ',')]
    prefer: Vec<String>,
    /// A node, host or /rack not to use while another could do
    #[arg(long, value_name = "PLACE", value_delimiter = ',')]
    avoid: Vec<String>,
    /// A name that these tasks carry, for the affinity rules of your other jobs
    #[arg(long = "tag", value_name = "TAG")]
    tags: Vec<String>,
    /// A port for each task, in RYARN_PORT_<NAME>: a free one, or this number on a host of its own
    #[arg(long = "port", value_name = "NAME[=NUMBER]", value_parser = parse_port)]
    ports: Vec<(String, u16)>,
    /// Run task 0 inside your alloc NAME/0, and so on; a service's allocs are named SERVICE/ALLOC
    #[arg(long, value_name = "NAME", conflicts_with_all = ["gang", "constraints", "prefer", "avoid"])]
    alloc: Option<String>,
    /// host, or private for an address of each task's own
    #[arg(long, value_name = "KIND", default_value = "host", conflicts_with = "alloc")]
    network: Network,
    /// The program to run in place of the image's entry point; "" for none
    #[arg(long, value_name = "PROGRAM", requires = "image")]
    entrypoint: Option<String>,
    /// Start in this folder of the node or of the image, or in a shipped one
    #[arg(long, value_name = "DIR")]
    chdir: Option<String>,
    /// The memory limit of the job's master [default: 256M, or more for a large --each file]
    #[arg(long, value_name = "SIZE", value_parser = job::memory)]
    master_memory: Option<ryarn_client::Size>,
    /// The program, run with no shell between, and its arguments; one like ./crunch is shipped.
    /// In an image it follows the entry point [default: the image's own]
    #[arg(value_name = "CMD", required_unless_present = "image", trailing_var_arg = true)]
    command: Vec<String>,
    #[command(flatten)]
    job: JobOptions,
    #[command(flatten)]
    container: ContainerOptions,
}

impl Args {
    fn check(&self) -> Result<(), &'static str> {
        let is_attended = self.console.is_wanted();
        let is_on_host = |it: &String| Path::new(it).is_absolute() && !self.container.has_root();
        if is_attended && (self.tasks > 1 || self.each.is_some()) {
            Err("-i and -t are for a job of one task; give many their input with --file or --each")
        } else if is_attended && (self.job.detach || self.retries > 0) {
            Err(
                "the input of -i and -t is not kept, so leave out --detach and --retries, or use --file",
            )
        } else if self.job.detach && self.to.is_some() {
            Err("a detached job has no --to; its outputs wait for `ryarn fetch ID --to DIR`")
        } else if !self.outputs.is_empty() && !self.job.detach && self.to.is_none() {
            Err("say where the outputs go with --to DIR, or --detach and use `ryarn fetch` later")
        } else if !self.outputs.is_empty() && self.chdir.as_ref().is_some_and(is_on_host) {
            Err("--output is for files in the task's own folder, and --chdir leaves that; drop one")
        } else {
            Ok(())
        }
    }

    /// Checks the flags, and returns the number of tasks and their items.
    fn read_tasks(&self) -> Result<(u32, Option<String>)> {
        self.check().map_err(|it| WrongUsage(it.into()))?;
        self.console.check()?;
        let items = self.each.as_deref().map(|path| {
            items::read(path).with_context(|| format!("cannot use --each {}", path.display()))
        });
        let items = items.transpose()?;
        let count = items.as_ref().map_or(self.tasks, |items| items.lines().count() as u32);
        Ok((count, items))
    }

    fn to_job(&self, mut launch: LaunchSpec, count: u32, item_bytes: usize) -> Result<Job> {
        (launch.network, launch.outputs) = (self.network, self.outputs.clone());
        launch.reports_leftovers = true;
        self.container.apply(&mut launch);
        for (name, number) in &self.ports {
            if launch.ports.insert(name.clone(), *number).is_some() {
                bail!(WrongUsage(format!("--port {name} is given twice; name each port once")));
            }
        }
        let mut job = Job {
            launch,
            resources: self.job.size(),
            auto: self.job.auto(),
            count,
            item_bytes: item_bytes as u64,
            retries: self.retries,
            gang: self.gang,
            keep_going: self.keep_going,
            no_lending: self.no_lending,
            no_borrowing: self.no_borrowing,
            alloc: self.alloc.clone(),
            grace: self.grace,
            time_limit: self.time_limit,
            max_parallel: self.max_parallel,
            attended: self.console.is_wanted(),
            ..Job::default()
        };
        let placement = &mut job.placement;
        (placement.constraints, placement.tags) = (self.constraints.clone(), self.tags.clone());
        (placement.prefer, placement.avoid) = (self.prefer.clone(), self.avoid.clone());
        job.check().map_err(WrongUsage)?;
        Ok(job)
    }
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let (count, items) = args.read_tasks()?;
    let mut progress = Progress {
        count,
        retries: args.retries,
        is_gang: args.gang,
        keeps_going: args.keep_going,
        is_live: args.live,
        unshipped: args.chdir.is_none().then(|| Unshipped::find(&args.command, &args.job)),
        attendance: Attendance { console: args.console, has_root: args.container.has_root() },
        destination: args.to.clone(),
        ..Progress::default()
    };
    let status = job::execute(global, args.job.detach, &mut progress, async |client| {
        if let Some(to) = &args.to {
            to.prepare(0..count.into()).await?;
        }
        describe(client, &args, count, items).await
    });
    let status = status.await?;
    if count == 1 && !args.job.detach && !args.console.interactive {
        job::explain_missing_input(&args.command).into_iter().for_each(output::note);
    }
    Ok(status)
}

/// Uploads and describes a job that the cluster will submit when nobody is waiting for it.
pub(crate) async fn describe_for_later(client: &Client, mut args: Args) -> Result<AppSpec> {
    if args.console.is_wanted() || args.to.is_some() {
        let rule = "nobody waits for a scheduled job, so it has no -i, -t or --to";
        bail!(WrongUsage(format!("{rule}; `ryarn fetch` gets its outputs")));
    }
    args.job.detach = true;
    let (count, items) = args.read_tasks()?;
    describe(client, &args, count, items).await
}

async fn describe(
    client: &Client,
    args: &Args,
    count: u32,
    items: Option<String>,
) -> Result<AppSpec> {
    let image = args.container.open(client, args.network).await?;
    let config = image.as_ref().map(NamedImage::config);
    let entrypoint = args.entrypoint.as_ref().map(std::slice::from_ref);
    let words =
        config.map_or(Ok(args.command.clone()), |it| it.words(entrypoint, &args.command))?;
    let (program, arguments) = words.split_first().context("name a program to run")?;
    if !args.outputs.is_empty()
        || args.console.is_wanted()
        || args.grace.or(args.time_limit).is_some()
    {
        require_new_nodes(client).await?;
    }
    let launch = LaunchSpec::new(Program::Command(program.clone()), arguments);
    let mut job = args.to_job(launch, count, items.as_ref().map_or(0, String::len))?;

    let mut master = LaunchSpec::new(Program::Ryarn, [ryarn_shell::MASTER]);
    if let Some(items) = items {
        master.files.push(client.upload_bytes(items.into_bytes(), ITEMS_FILE).await?);
    }
    let master_size =
        Resources::new(args.master_memory.unwrap_or(job.master_memory()), Vcores::ZERO);
    // Only the program: other users see the name, and arguments can hold secrets.
    let mut spec = args.job.spec(client, KIND, program, master, master_size).await?;
    args.container.ship(client, &args.job, image.as_ref(), &mut spec).await?;
    if let Some(folder) = &args.chdir {
        job.launch.chdir = Some(start_folder(folder, &spec, image.is_some())?);
    } else if config.is_none_or(starts_among_shipped_files) {
        job.launch.program = Program::Command(ship_if_local(client, program, &mut spec).await?);
    }
    if job.attended
        && let Program::Command(program) =
            std::mem::replace(&mut job.launch.program, Program::Ryarn)
    {
        job.launch.args.splice(..0, [AWAIT_INPUT.into(), program]);
    }
    job.describe_in(&mut spec);
    Ok(spec)
}

fn is_shipped(path: &Path, spec: &AppSpec) -> bool {
    spec.task_files.iter().any(|file| path.starts_with(&file.name))
}

/// What `--chdir` means in a container.
fn start_folder(folder: &str, spec: &AppSpec, has_image: bool) -> Result<String> {
    let folder = match inside_folder(folder).filter(|it| is_shipped(it, spec)) {
        Some(shipped) => shipped,
        // This machine's current folder means nothing in an image.
        None if has_image => folder.into(),
        None => std::path::absolute(folder).context("cannot use --chdir")?,
    };
    Ok(folder.to_string_lossy().into())
}

/// Ships a program such as `./crunch`. Returns what the task calls it.
async fn ship_if_local(client: &Client, program: &str, spec: &mut AppSpec) -> Result<String> {
    let path = Path::new(program);
    if !(program.contains('/') && path.is_relative() && path.is_file()) {
        return Ok(program.into());
    }
    let name =
        inside_folder(program).unwrap_or_else(|| path.file_name().unwrap_or_default().into());
    if !is_shipped(&name, spec) {
        spec.task_files.push(client.upload(path, &name.to_string_lossy()).await?);
    }
    Ok(format!("./{}", name.display()))
}

/// Otherwise a relative program is one of the image's.
fn starts_among_shipped_files(image: &Config) -> bool {
    image.folder.as_ref().is_none_or(|it| it == "/") && image.entrypoint.is_empty()
}

/// `./out/` is `out`. The launch's own check refuses what is left wrong.
fn parse_output(text: &str) -> Result<String, std::convert::Infallible> {
    let plain = inside_folder(text.trim()).filter(|it| *it != Path::new(""));
    Ok(plain.map_or(text.into(), |it| it.to_string_lossy().into()))
}

fn parse_port(text: &str) -> Result<(String, u16), String> {
    let (name, number) = text.split_once('=').unwrap_or((text, "0"));
    match number.trim().parse() {
        Ok(number) if name.parse::<u32>().is_err() => Ok((name.trim().into(), number)),
        _ => {
            Err("write a name, or a name and a port's number, such as `http` or `http=8080`".into())
        }
    }
}

/// The path without its `./`, if it could name something in a container's folder.
fn inside_folder(path: &str) -> Option<PathBuf> {
    let parts = Path::new(path).components().filter(|part| *part != Component::CurDir);
    parts.map(|part| matches!(part, Component::Normal(_)).then_some(part)).collect()
}

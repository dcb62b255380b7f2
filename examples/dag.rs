//! Runs stages that depend on each other in a few containers that are used again and again, in the
//! manner of Tez.
//!
//!     cargo build --example dag
//!     ryarn submit [--file PLAN] -- target/debug/examples/dag [PLAN [CONTAINERS]]
//!
//! Each line of a plan is `STAGE TASKS [EARLIER-STAGE…]: COMMAND`. A stage starts once those that
//! it names are done. Its tasks read their output, dealt out so that lines with the same first word
//! meet in one task. What no stage reads is printed.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use ryarn_appmaster::channel::{Connection, Listener};
use ryarn_appmaster::{AppMaster, Error, Event, Task, mib};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

const PALINDROMIC_PRIMES: &str = r#"
numbers 4: seq $((TASK + 1)) $TASKS 10000
primes 4 numbers: factor | awk 'NF == 2 { print $2 }'
mirrored 2 numbers: awk '{ r = ""; for (n = $1; n; n = int(n / 10)) r = r n % 10 } r == $1'
both 3 primes mirrored: sort | uniq -d
report 1 both: sort -n | xargs echo palindromic primes:
"#;
/// A task's input and output pass through the master's memory, each as one message of JSON.
const MAX_MESSAGE: usize = 64 << 20;

struct Stage {
    name: String,
    tasks: usize,
    after: Vec<usize>,
    command: String,
    outputs: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Work {
    stage: usize,
    index: usize,
    tasks: usize,
    command: String,
    input: String,
}

/// A task's output, or why it failed.
type Output = Result<String, String>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    if std::env::var_os("DAG_WORKER").is_some() {
        return work().await;
    }
    let mut master = AppMaster::from_env().await?;
    match lead(&mut master).await {
        Ok(()) => Ok(master.succeed().await?),
        Err(error) => Ok(master.fail(format!("{error:#}")).await?),
    }
}

async fn lead(master: &mut AppMaster) -> Result<()> {
    let args: Vec<String> = std::env::args().collect();
    let plan = args.get(1).map_or(Ok(PALINDROMIC_PRIMES.into()), std::fs::read);
    let plan = plan.context("cannot read the plan; ship it with --file")?;
    let (plan, _, is_malformed) = encoding_rs::UTF_8.decode(&plan);
    ensure!(!is_malformed, "the plan is not UTF-8 text");
    let mut stages = parse(&plan)?;
    let containers = args.get(2).map_or(Ok(3), |text| text.parse::<u64>()).ok();
    let containers = containers.filter(|it| (1..=500).contains(it));

    let mut listener = Listener::bind(master).await?;
    let worker = Task::command(&args[0]).env("DAG_WORKER", 1).memory(mib(256)).vcores(0);
    let worker = listener.admit(worker);
    // An earlier attempt's workers end with their connections, so these have keys of their own.
    let group = format!("worker-{}", master.attempt());
    for index in 0..containers.context("CONTAINERS must be 1 to 500")? {
        master.start((&*group, index), worker.clone());
    }

    let is_done = |stage: &Stage| stage.outputs.len() == stage.tasks;
    let mut unstarted: Vec<usize> = (0..stages.len()).collect();
    let (mut ready, mut idle) = (VecDeque::new(), Vec::<(_, Connection)>::new());
    let mut running = JoinSet::new();
    while !stages.iter().all(is_done) {
        let may_start = |at: &mut usize| stages[*at].after.iter().all(|it| is_done(&stages[*it]));
        ready.extend(unstarted.extract_if(.., may_start).flat_map(|at| deal(&stages, at)));
        let pairs = ready.len().min(idle.len());
        for (work, (container, mut connection)) in ready.drain(..pairs).zip(idle.drain(..pairs)) {
            let stage = &stages[work.stage].name;
            ensure!(
                work.input.len() <= MAX_MESSAGE / 2,
                "a task of {stage} would read over 32 MiB; use more tasks"
            );
            running.spawn(async move {
                let output = async {
                    connection.sender.send(&work).await?;
                    connection.receiver.receive::<Output>(MAX_MESSAGE).await
                };
                let output = output.await;
                (work, (container, connection), output)
            });
        }
        tokio::select! {
            (from, connection) = listener.accept() => idle.push((from.container, connection)),
            Some(ended) = running.join_next() => match ended? {
                (work, (container, connection), Ok(output)) => {
                    let stage = &mut stages[work.stage];
                    let task = format!("task {} of {} in {container}", work.index, stage.name);
                    stage.outputs.push(output.map_err(anyhow::Error::msg).context(task.clone())?);
                    eprintln!("{task} is done");
                    idle.push((container, connection));
                    master.set_progress(stages.iter().filter(|it| is_done(it)).count() as f32 / stages.len() as f32);
                }
                // Its container is gone, so another takes the task.
                (work, _, Err(_)) => ready.push_front(work),
            },
            event = master.wait() => {
                if let Event::Exited { key, exit } = event? && master.retry(&key).is_err() {
                    bail!("worker {} failed {exit}", key.index);
                }
            }
        }
    }
    let is_read = |at| stages.iter().any(|it| it.after.contains(&at));
    (0..stages.len())
        .filter(|at| !is_read(*at))
        .for_each(|at| print!("{}", stages[at].outputs.concat()));
    Ok(())
}

/// A stage may name only those above it, so there can be no cycle.
fn parse(plan: &str) -> Result<Vec<Stage>> {
    let mut stages = Vec::<Stage>::new();
    let lines = plan.lines().map(str::trim);
    for line in lines.filter(|it| !it.is_empty() && !it.starts_with('#')) {
        let form = || format!("`{line}` is not `STAGE TASKS [EARLIER-STAGE…]: COMMAND`");
        let (head, command) = line.split_once(':').with_context(form)?;
        let words: Vec<&str> = head.split_whitespace().collect();
        let [name, tasks, after @ ..] = &words[..] else { bail!(form()) };
        let tasks = tasks.parse().ok().filter(|it| (1..=100_000).contains(it));
        let tasks = tasks.with_context(|| format!("{name} must have 1 to 100000 tasks"))?;
        let find = |name: &str| stages.iter().position(|it| it.name == name);
        ensure!(find(name).is_none(), "two stages are called {name}; rename one");
        let above = |it: &&str| find(it).with_context(|| format!("put a stage {it} above {name}"));
        let after = after.iter().map(above).collect::<Result<_>>()?;
        stages.push(Stage {
            name: name.to_string(),
            tasks,
            after,
            command: command.into(),
            outputs: Vec::new(),
        });
    }
    ensure!(!stages.is_empty(), "the plan has no stage");
    Ok(stages)
}

fn deal(stages: &[Stage], stage: usize) -> Vec<Work> {
    let Stage { tasks, after, command, .. } = &stages[stage];
    let task = |index| Work {
        stage,
        index,
        tasks: *tasks,
        command: command.clone(),
        input: String::new(),
    };
    let mut work: Vec<Work> = (0..*tasks).map(task).collect();
    for line in
        after.iter().flat_map(|it| &stages[*it].outputs).flat_map(|it| it.split_terminator('\n'))
    {
        let mut hasher = DefaultHasher::new();
        line.split_whitespace().next().hash(&mut hasher);
        work[hasher.finish() as usize % tasks].input.extend([line, "\n"]);
    }
    work
}

/// The same program in a worker's container: it runs one task after another.
async fn work() -> Result<()> {
    let mut master = match Connection::to_master().await {
        // The other workers have done it all.
        Err(Error::Disconnected(_)) => return Ok(()),
        master => master?,
    };
    loop {
        let work: Work = match master.receiver.receive(MAX_MESSAGE).await {
            Err(Error::Disconnected(_)) => return Ok(()),
            work => work.context("cannot read a task's input; use more tasks")?,
        };
        let output: Output = run(&work).map_err(|error| format!("{error:#}"));
        master.sender.send(&output).await?;
    }
}

fn run(work: &Work) -> Result<String> {
    std::fs::write("task-input", &work.input)?;
    let ran = Command::new("sh")
        .args(["-c", &work.command])
        .envs([("TASK", work.index.to_string()), ("TASKS", work.tasks.to_string())])
        .stdin(std::fs::File::open("task-input")?)
        .stderr(std::io::stderr())
        .output()?;
    ensure!(ran.stdout.len() <= MAX_MESSAGE / 8, "it printed over 8 MiB; use more tasks");
    ensure!(ran.status.success(), "it ended with {}", ran.status);
    String::from_utf8(ran.stdout).context("its output is not UTF-8 text")
}

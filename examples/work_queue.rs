//! A work queue. Three workers ask the master for numbered items, and run a command on each. Every
//! item is done at least once, whichever process dies, and one result of each is printed.
//!
//!     cargo build --example work_queue
//!     ryarn submit -- target/debug/examples/work_queue 100 'factor $ITEM'

use std::collections::{BTreeMap, HashMap};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use ryarn_appmaster::Event::{Exited, Interrupted};
use ryarn_appmaster::channel::{Call, Caller, Channel};
use ryarn_appmaster::{AppMaster, Task, mib};

/// A worker's request: the item that it has just done, and the result. The reply is its next item.
type Done = Option<(u32, String)>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().collect();
    let [program, items, command] = &args[..] else { bail!("usage: work_queue ITEMS COMMAND") };
    if items == "--worker" {
        return work(command).await;
    }
    let items: u32 = items.parse().context("ITEMS must be a number")?;
    let mut master = AppMaster::from_env().await?;
    let mut channel = Channel::<Done, u32>::open(&mut master).await?;
    let worker = Task::command(program).args(["--worker", command]).memory(mib(256)).vcores(0);
    // After a restart this adopts the workers, and their calls come to this master.
    (0..3).for_each(|index| master.start(index, channel.admit(worker.clone())));
    let mut results: BTreeMap<u32, String> =
        serde_json::from_str(master.restored().unwrap_or("{}"))?;
    let mut leases = HashMap::new();
    while results.len() < items as usize {
        tokio::select! {
            Call { from, request, reply, .. } = channel.next() => {
                leases.remove(&from.container);
                if let Some((item, result)) = request {
                    results.entry(item).or_insert(result);
                    master.checkpoint(&serde_json::to_string(&results)?)?;
                }
                // If no item is free, `reply` is dropped, and the worker calls again.
                let mut undone = (0..items).filter(|it| !results.contains_key(it));
                if let Some(item) = undone.find(|it| leases.values().all(|leased| leased != it)) {
                    leases.insert(from.container, item);
                    reply.send(&item)?;
                }
            }
            event = master.wait() => {
                let (Exited { key, exit } | Interrupted { key, exit }) = event? else { continue };
                exit.ran.as_ref().map(|it| leases.remove(&it.container));
                if master.retry(&key).is_err() {
                    return Ok(master.fail_task(&key, &exit).await?);
                }
            }
        }
    }
    results.values().for_each(|result| print!("{result}"));
    Ok(master.succeed().await?)
}

async fn work(command: &str) -> Result<()> {
    let (mut master, mut done) = (Caller::<Done, u32>::from_env().await?, None);
    loop {
        let item = master.call(&done).await?;
        let ran =
            Command::new("sh").args(["-c", command]).env("ITEM", item.to_string()).output()?;
        let (status, errors) = (ran.status, String::from_utf8_lossy(&ran.stderr));
        ensure!(status.success(), "item {item} ended with {status}: {errors}");
        done = Some((item, String::from_utf8(ran.stdout)?));
    }
}

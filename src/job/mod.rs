//! What `run`, `submit` and `mapreduce` share: their options, and seeing one job through.

mod attend;
mod collect;
mod container;
mod delivery;
mod destination;
mod follow;
pub(crate) mod lines;
mod options;
mod outcome;
mod presenter;
mod private;
mod spool;
mod submitted;
mod terminal;
pub(crate) mod unshipped;
mod uploading;

use std::process::ExitCode;

use anyhow::Result;
pub(crate) use attend::{Attendance, explain_missing_input};
pub(crate) use collect::mentioning_obstacles;
pub(crate) use container::{ContainerOptions, secret_name};
pub(crate) use delivery::Tasks;
pub(crate) use destination::Destination;
pub(crate) use options::{
    JobOptions, key_value, memory, named_amount, path_and_name, ship, timeout,
};
pub(crate) use presenter::Presenter;
pub(crate) use private::PrivateCluster;
use ryarn_client::{AppSpec, Client};
use serde_json::json;
use submitted::Submitted;
pub(crate) use uploading::show_uploads;

use crate::Global;
use crate::output::{self, WrongUsage};
use crate::signals::Interrupts;

/// Submits the job that `prepare` uploads and describes, and follows it unless it is detached.
pub(crate) async fn execute(
    global: &Global,
    detach: bool,
    presenter: &mut dyn Presenter,
    prepare: impl AsyncFnOnce(&Client) -> Result<AppSpec>,
) -> Result<ExitCode> {
    let mut interrupts = Interrupts::catch()?;
    let address = global.cluster_address()?;
    let (client, private) = match &address {
        Some(address) => (Client::with_saved_token(address)?, None),
        None if detach => {
            let message = "--detach needs a cluster that outlives this command; \
                           start one with `ryarn cluster start`";
            return Err(WrongUsage(message.into()).into());
        }
        None => {
            // The job cannot outlive this process, so it is ended in good order.
            interrupts.catch_hang_up()?;
            let private = PrivateCluster::start(global).await?;
            (private.client.clone(), Some(private))
        }
    };
    let private_outputs = private.as_ref().map(PrivateCluster::outputs_folder);
    let job = async {
        let spec = tokio::select! {
            spec = prepare(&client) => spec?,
            status = interrupts.next() => return Ok(ExitCode::from(status)),
        };
        // Not interrupted: only with the id in hand can the job be killed.
        let id = client.submit(spec).await?;
        if detach {
            output::print(if global.json {
                json!({ "id": id }).to_string()
            } else {
                id.to_string()
            })?;
            return Ok(ExitCode::SUCCESS);
        }
        if let Some(address) = &address {
            output::note(format!("Submitted application {id} to the cluster at {address}"));
        }
        let job = Submitted { client: &client, id, as_json: global.json, private_outputs };
        outcome::see_through(&job, presenter, &mut interrupts).await
    };
    match private {
        Some(private) => private.host(job).await,
        None => job.await,
    }
}

//! `ryarn ui`.

use std::process::ExitCode;

use anyhow::Result;
use ryarn_client::ApplicationId;
use serde_json::json;

use crate::Global;
use crate::output::{note, print, print_json};

/// Print a link to the web page, which logs you in
#[derive(clap::Args)]
#[command(
    after_help = "The link works once, within five minutes, and the page then stays logged in for twelve hours."
)]
pub(crate) struct Args {
    /// Open the page of this application
    id: Option<ApplicationId>,
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let place = args.id.map(|id| format!("#/applications/{id}")).unwrap_or_default();
    let url = global.client()?.link_to_page().await? + &place;
    if url.starts_with("https") {
        note(
            "your browser must trust the cluster's authority; get it with `ryarn rmadmin authority`",
        );
    }
    if global.json {
        print_json(&json!({ "url": url }))?
    } else {
        print(url)?
    }
    Ok(ExitCode::SUCCESS)
}

//! `ryarn exec`: a command in a running container.

use std::process::ExitCode;

use anyhow::Result;
use ryarn_client::Bytes;

use crate::Global;
use crate::output::note;
use crate::signals::Interrupts;
use crate::target::Target;
use crate::visit::{Console, has_unread_input};

/// Run a command in a running container
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  ryarn exec -it shop/db/0 -- psql
  ryarn exec shop/db/0 -- pg_dump shop > shop.sql
  ryarn exec container_e01_1700000000000_0007_01_000002 -- ps aux

The command has the container's user, files, variables and limits, and its status is this one's.")]
pub(crate) struct Args {
    #[command(flatten)]
    console: Console,
    /// Whose service it is [default: yours]
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// A container's id, or SERVICE/COMPONENT/INDEX
    target: Target,
    /// The program, run with no shell between, and its arguments
    #[arg(value_name = "CMD", required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

pub(crate) async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    args.console.check()?;
    let client = global.client()?;
    let container = args.target.find(&client, args.user.as_deref()).await?;
    let visit = args.console.visit(&client, container, args.command).await?;
    let mut interrupts = Interrupts::catch()?;
    let status = tokio::select! {
        status = visit.relay(Bytes::copy_from_slice) => status?,
        status = interrupts.next() => status,
    };
    if !args.console.interactive && has_unread_input() {
        note("the command did not get this one's stdin; -i passes it on");
    }
    Ok(ExitCode::from(status))
}

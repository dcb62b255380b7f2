//! `ryarn doctor`.

mod cluster;
mod findings;
mod host;
mod kerberos;

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::Result;
use findings::Findings;
use findings::Verdict::{self, Failed, Warning};
use ryarn_process::home::Home;
use ryarn_resourcemanager::WAITS;

use crate::Global;
use crate::machine::Machine;

/// Check the configuration, cgroups, disks, ports, clocks, your Kerberos ticket and the way to the cluster
#[derive(clap::Args)]
#[command(
    after_help = "Run it on the machine in question, as the user who runs ryarn there. It exits with 1 if a check fails."
)]
pub(crate) struct Args {}

pub(crate) async fn run(_: Args, global: &Global) -> Result<ExitCode> {
    let (mut findings, home) = (Findings::default(), Home::find()?);
    let machine = Machine::read(&home)?.unwrap_or_default();
    let folder = global.conf_dir().or_else(|| machine.conf_dir());
    let config = findings.configuration(folder.as_deref()).unwrap_or_default();
    findings.cgroups(&config).await;
    findings.disks(&config, &home);
    findings.own_node(&machine, &home).await;
    let (mut ours, mut knows_daemons, mut leader) = (Vec::new(), true, None);
    let has_token = Home::token().is_ok_and(|it| it.is_some());
    match global.cluster_address() {
        Ok(address) if machine.node.is_some() && (address.is_none() || !has_token) => findings.add("cluster", Warning, "this node's cluster is not checked without a user's token; run `ryarn login`"),
        Ok(None) => findings.add("cluster", Verdict::Ok, "none is set up, so each job gets a private one; `ryarn cluster start` makes one that stays"),
        Ok(Some(_)) => match async { findings.cluster(&global.client()?, &mut leader).await }.await {
            Ok(found) => ours = found,
            Err(error) => {
                findings.add("cluster", Failed, format!("{error:#}"));
                knows_daemons = !findings.mention(WAITS);
            }
        },
        Err(_) => findings.add("cluster", Warning, "not checked, as the configuration cannot be read"),
    }
    findings.keytabs(&config, &machine).await;
    findings.kerberos(&config, leader).await;
    // Daemons that run but cannot be asked would pass for strangers on their own ports.
    if knows_daemons {
        let members = machine.members(&home);
        ours.extend(members.iter().filter(|it| it.pid.is_some()).map(|it| it.address.clone()));
        let named = [
            config.resourcemanager.address,
            config.nodemanager.address,
            global.cluster_address().ok().flatten(),
        ];
        let mut addresses: BTreeSet<_> =
            named.iter().flatten().flat_map(|it| it.split(',')).map(str::trim).collect();
        addresses.extend(members.iter().map(|it| it.address.as_str()));
        addresses.into_iter().for_each(|address| findings.port(address, &ours));
    }
    findings.print(global.json)?;
    Ok(ExitCode::from(u8::from(findings.has_failure())))
}

//! The checks of this machine's keytabs, and of this user's ticket.

use std::net::TcpListener;

use ryarn_client::Time;
use ryarn_common::token::claims;
use ryarn_config::Config;
use ryarn_kerberos::Trouble;
use ryarn_process::home::Home;
use ryarn_storage::Access;

use super::findings::Findings;
use super::findings::Verdict::{self, Failed, Warning};
use crate::machine::Machine;
use crate::{keytabs, ticket, ticket_check};

/// An active ResourceManager that has a principal.
pub(super) struct Leader {
    pub(super) address: String,
    pub(super) principal: String,
}

impl Findings {
    /// Those of a ResourceManager whose address is this machine's, and of this machine's node.
    pub(super) async fn keytabs(&mut self, config: &Config, machine: &Machine) {
        let host_of = |address: &str| address.trim().rsplit_once(':').map(|it| it.0.to_owned());
        let own = machine.resourcemanager.iter().map(|it| &*it.address);
        let named = own.chain(config.resourcemanager.address.iter().flat_map(|it| it.split(',')));
        let is_here = |host: &String| TcpListener::bind(format!("{host}:0")).is_ok();
        let manager = named.filter_map(host_of).find(is_here);
        let of_manager =
            manager.iter().flat_map(|it| keytabs::of_resourcemanager(&config.kerberos, it));
        let node = machine.node.as_ref().and_then(|it| host_of(&it.address));
        let of_node = node.and_then(|it| keytabs::of_node(&config.kerberos, &it));
        // Only the daemons' account should be able to read them, and not every KDC lets a service log in.
        let may_be_right = |error: &anyhow::Error| {
            error.to_string().contains("Permission denied")
                || Trouble::of(error) == Some(Trouble::UnknownClient)
        };
        for keytab in of_manager.chain(of_node) {
            match async { ticket_check::check_keytab(keytab?).await }.await {
                Ok(found) => self.add("kerberos", Verdict::Ok, found),
                Err(error) if may_be_right(&error) => {
                    self.add("kerberos", Warning, format!("{error:#}"))
                }
                Err(error) => self.add("kerberos", Failed, format!("{error:#}")),
            }
        }
    }

    /// Only the ResourceManager can tell whether its keytab, on another machine, opens a ticket.
    async fn login(&mut self, active: &str, principal: &str) {
        // A user whom the cluster does not admit by a ticket has a token, and lacks nothing.
        let refusal = ticket::trade(active, principal).await.err().map(|it| format!("{it:#}"));
        if let Some(cause) = refusal.filter(|it| it.contains("refuses the ticket")) {
            self.add("kerberos", Failed, cause);
        }
    }

    /// `leader` is unset too if the cluster could not be asked.
    pub(super) async fn kerberos(&mut self, config: &Config, leader: Option<Leader>) {
        let principal = leader.as_ref().map(|it| it.principal.clone());
        let is_used = principal.is_some()
            || config.kerberos.keytab.is_some()
            || Access::from_env(&Default::default()).has_kerberos();
        // A login ends with its ticket, and then the cluster cannot be asked whether it takes any.
        let token = Home::token().ok().flatten().and_then(|it| claims(&it));
        if !is_used && token.is_none_or(|it| it.expires > Time::wall()) {
            return;
        }
        match ticket_check::check(principal).await.map_err(|it| (Trouble::of(&it), it)) {
            Ok(found) => {
                self.add("kerberos", Verdict::Ok, found);
                if let Some(Leader { address, principal }) = leader {
                    self.login(&address, &principal).await;
                }
            }
            Err((None | Some(Trouble::NoTicket), _)) if !is_used => {}
            Err((Some(Trouble::NoTicket), _)) => self.add(
                "kerberos",
                Warning,
                "you have no ticket, so the KDC is not checked; run `kinit`",
            ),
            Err((_, error)) => self.add("kerberos", Failed, format!("{error:#}")),
        }
    }
}

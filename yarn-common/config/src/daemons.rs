//! The settings with which a daemon could not work, whichever file said them.

use ryarn_common::{Constraint, Size, Vcores};

use crate::words::{COUNTABLE, WORDS, is_countable, is_label};
use crate::{Config, Ensemble, RmConfig};

impl Config {
    /// The first setting with which a daemon could not work: its table, its key and the cause.
    pub fn daemon_fault(&self) -> Option<(&'static str, &'static str, &'static str)> {
        const RM: &str = "resourcemanager";
        const NODE: &str = "nodemanager";
        const ADDRESS: &str = "it must be host:port, such as 127.0.0.1:8032";
        const POSITIVE: &str = "it must be more than 0";
        const EXPIRY: &str = "it must be longer than the heartbeat";
        const LENDING: &str = "reclamation";
        const PART: &str = "it must be from 0 to 1, such as 0.1 or \"10%\"";
        let (rm, node) = (&self.resourcemanager, &self.nodemanager);
        let is_address = |text: &str| {
            text.trim().rsplit_once(':').is_some_and(|(host, port)| {
                Constraint::is_word(host) && !host.contains('/') && port.parse::<u16>().is_ok()
            })
        };
        let (limits, tls) = (&self.limits, &self.tls);
        let files = [&tls.certificate, &tls.key, &tls.authority].map(Option::is_some);
        let checks = [
            (limits.calls_per_second > 0, "limits", "calls_per_second", POSITIVE),
            (limits.connections_per_user > 0, "limits", "connections_per_user", POSITIVE),
            (limits.applications_per_user > 0, "limits", "applications_per_user", POSITIVE),
            (limits.upload_per_hour > Size::ZERO, "limits", "upload_per_hour", POSITIVE),
            (limits.audit_size > Size::ZERO, "limits", "audit_size", POSITIVE),
            (
                !(self.access.trust_claimed_names && self.kerberos.keytab.is_some()),
                "access",
                "trust_claimed_names",
                "it would let anybody past Kerberos; remove it",
            ),
            (
                files == [files[0]; 3],
                "tls",
                "certificate",
                "set certificate, key and authority together",
            ),
            (
                rm.address.iter().flat_map(|it| it.split(',')).all(is_address),
                RM,
                "address",
                ADDRESS,
            ),
            (rm.listen.as_deref().is_none_or(is_address), RM, "listen", ADDRESS),
            (
                rm.zookeeper.iter().all(|it| it.parse::<Ensemble>().is_ok()),
                RM,
                "zookeeper",
                Ensemble::FORM,
            ),
            (
                RmConfig::ZOOKEEPER_TIMEOUTS.contains(&rm.zookeeper_timeout),
                RM,
                "zookeeper_timeout",
                "it must be from 100ms to 10m",
            ),
            (
                rm.uploads.iter().all(|it| it.starts_with('/') || it.contains(":/")),
                RM,
                "uploads",
                "it must be a full path, s3://BUCKET/KEY or hdfs://SERVER/PATH",
            ),
            (rm.dns_address.as_deref().is_none_or(is_address), RM, "dns_address", ADDRESS),
            (
                rm.dns_domain.len() <= 100
                    && rm
                        .dns_domain
                        .trim_matches('.')
                        .split('.')
                        .all(|it| ryarn_common::check_dns_label(&it.to_ascii_lowercase()).is_ok()),
                RM,
                "dns_domain",
                "it must be a DNS name of at most 100 letters, such as east.example.internal",
            ),
            (!rm.heartbeat.is_zero(), RM, "heartbeat", POSITIVE),
            (!rm.resize_interval.is_zero(), RM, "resize_interval", POSITIVE),
            (rm.max_auto_memory.mib() >= 128, RM, "max_auto_memory", "it must be at least 128M"),
            (rm.node_expiry > rm.heartbeat, RM, "node_expiry", EXPIRY),
            (rm.master_expiry > rm.heartbeat, RM, "master_expiry", EXPIRY),
            (!rm.grant_expiry.is_zero(), RM, "grant_expiry", POSITIVE),
            (rm.max_attempts > 0, RM, "max_attempts", POSITIVE),
            (rm.topology_script_args > 0, RM, "topology_script_args", POSITIVE),
            (
                rm.topology_script.is_none() || rm.topology_table.is_none(),
                RM,
                "topology_table",
                "set either it or topology_script",
            ),
            (node.address.as_deref().is_none_or(is_address), NODE, "address", ADDRESS),
            (node.memory != Some(Size::ZERO), NODE, "memory", POSITIVE),
            (node.vcores != Some(Vcores::ZERO), NODE, "vcores", POSITIVE),
            (node.max_processes > 0, NODE, "max_processes", POSITIVE),
            (!node.health_interval.is_zero(), NODE, "health_interval", POSITIVE),
            (!node.health_timeout.is_zero(), NODE, "health_timeout", POSITIVE),
            (!rm.history_retention.is_zero(), RM, "history_retention", POSITIVE),
            (
                rm.log_store.as_ref().is_none_or(|it| {
                    let starts = ["/", "file:/", "hdfs://", "s3://", "s3a://"];
                    starts.iter().any(|start| it.to_ascii_lowercase().starts_with(start))
                }),
                RM,
                "log_store",
                "every node writes there, so it must be a full path, s3:// or hdfs://",
            ),
            (node.log_size > Size::ZERO, NODE, "log_size", POSITIVE),
            (self.reclamation.margin <= 1.0, LENDING, "margin", PART),
            (self.reclamation.memory_headroom <= 1.0, LENDING, "memory_headroom", PART),
            (self.reclamation.cpu_headroom <= 1.0, LENDING, "cpu_headroom", PART),
            (node.labels.iter().all(is_label), NODE, "labels", WORDS),
            (node.resources.keys().all(|it| is_countable(it)), NODE, "resources", COUNTABLE),
            (
                node.rack.starts_with('/') && Constraint::is_word(&node.rack),
                NODE,
                "rack",
                "it is one word that starts with /, such as /rack-1",
            ),
        ];
        checks
            .into_iter()
            .find(|(holds, ..)| !holds)
            .map(|(_, table, key, cause)| (table, key, cause))
    }
}

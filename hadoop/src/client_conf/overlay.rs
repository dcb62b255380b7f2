//! The keys that are laid over a site's own, so that its clients reach this cluster.

use std::path::Path;

use anyhow::Result;
use ryarn_config::RmConfig;

use super::cluster::{Cluster, NAME_SERVICE, is_staging};
use super::site::{SITES, Site, read_site};
use super::trust::trust_of_tasks;

const NAME_SERVICES: &str = "dfs.nameservices";
const HTTP_TRIES: &str = "dfs.http.client.retry.max.attempts";
pub(super) const HISTORY_ADDRESS: &str = "mapreduce.jobhistory.address";
pub(super) const SHUFFLE_TLS: &str = "mapreduce.shuffle.ssl.enabled";
pub(super) const PROTECTION: &str = "hadoop.rpc.protection";

pub(super) struct Sites {
    core: Site,
    hdfs: Site,
    yarn: Site,
    mapred: Site,
}

impl Sites {
    pub(super) fn read(base: Option<&Path>) -> Result<Self> {
        let [core, hdfs, yarn, mapred] = SITES.map(|name| read_site(base, name));
        Ok(Self { core: core?, hdfs: hdfs?, yarn: yarn?, mapred: mapred? })
    }

    pub(super) fn by_name(&self) -> impl Iterator<Item = (&str, &Site)> {
        SITES.into_iter().zip([&self.core, &self.hdfs, &self.yarn, &self.mapred])
    }

    /// `default_fs` replaces the site's own. Returns the default file system.
    pub(super) fn lead_to(
        &mut self,
        cluster: &Cluster,
        default_fs: Option<&str>,
        is_for_container: bool,
    ) -> String {
        let Self { core, hdfs, yarn, mapred } = self;
        let (addresses, scheme) = (cluster.addresses, cluster.webhdfs_scheme());
        let own_fs = core.remove("fs.defaultFS").or(core.remove("fs.default.name"));
        let own_fs = own_fs.map(|it| it.trim().to_owned()).filter(|it| !it.is_empty());
        let default_fs = default_fs.map(String::from).or(own_fs);
        let default_fs = default_fs.filter(|it| !(cluster.encrypts() && is_staging(it)));
        let default_fs = default_fs.unwrap_or(format!("{scheme}://{NAME_SERVICE}"));
        core.insert("fs.defaultFS".into(), default_fs.clone());
        if let Some(own) = hdfs.get(NAME_SERVICES).cloned().filter(|it| !it.trim().is_empty()) {
            hdfs.entry("dfs.internal.nameservices".into()).or_insert(own);
        }
        // Beside a second name service, HDFS's own tools no longer know which NameNodes are meant.
        let is_hdfs = ["hdfs:", "viewfs:"].iter().any(|it| default_fs.starts_with(it));
        let is_named = is_for_container || !is_hdfs;
        let log_server = if is_named { NAME_SERVICE } else { addresses.first().unwrap_or(&"") };
        add_logs(yarn, &format!("{scheme}://{log_server}"));
        if is_named {
            add_staging(hdfs, addresses);
            // A program that opens WebHDFS through FileContext first has yet to read hdfs-site.xml.
            let is_ours = |key: &str| {
                [NAME_SERVICES, HTTP_TRIES].contains(&key)
                    || key.split('.').any(|it| it == NAME_SERVICE)
            };
            core.extend(hdfs.clone().into_iter().filter(|(key, _)| is_ours(key)));
        }
        add_mapreduce(mapred, addresses, &default_fs);
        add_resource_managers(yarn, addresses);
        if cluster.tls.is_some() {
            // A task whose class path lacks the file that names the store looks among its job's settings.
            core.extend(trust_of_tasks());
        }
        if cluster.encrypts() {
            add_encryption(core, mapred);
        }
        default_fs
    }
}

/// Where Hadoop's own readers of logs find them.
fn add_logs(yarn: &mut Site, root: &str) {
    yarn.retain(|key, _| !key.starts_with("yarn.log-aggregation.TFile."));
    let folder = format!("{root}/.ryarn-logs");
    yarn.insert("yarn.nodemanager.remote-app-log-dir".into(), folder);
    yarn.insert("yarn.log-aggregation.file-formats".into(), "TFile".into());
}

fn add_mapreduce(mapred: &mut Site, addresses: &[&str], default_fs: &str) {
    // A site's own history server cannot read what is staged on the ResourceManager.
    let is_staged_here = is_staging(default_fs);
    let own = mapred.get(HISTORY_ADDRESS).map(|it| it.trim());
    if is_staged_here || own.is_none_or(|it| it.is_empty() || it.starts_with("0.0.0.0:")) {
        for key in [HISTORY_ADDRESS, "mapreduce.jobhistory.webapp.address"] {
            mapred.insert(key.into(), addresses.first().unwrap_or(&"").to_string());
        }
    }
    if is_staged_here {
        // Nothing would ever remove the masters' history files there. These go with the job's folder.
        let folder = "${mapreduce.job.dir}/history";
        mapred.insert("mapreduce.jobhistory.intermediate-done-dir".into(), folder.into());
    }
    // Hadoop's own pauses are 1 s and 5 s, which would be most of a small job's time.
    for (key, value) in [
        ("mapreduce.framework.name", "yarn"),
        ("yarn.app.mapreduce.am.scheduler.heartbeat.interval-ms", "250"),
        ("mapreduce.client.progressmonitor.pollinterval", "250"),
        ("mapreduce.client.completion.pollinterval", "250"),
    ] {
        mapred.entry(key.into()).or_insert(value.into());
    }
}

/// A site that turns a shuffle's encryption off would only be refused by the nodes.
fn add_encryption(core: &mut Site, mapred: &mut Site) {
    // A client takes the first that the server offers, so the site's HDFS can still be reached.
    let own = core.remove(PROTECTION).unwrap_or("authentication".into());
    let others = own.split(',').map(str::trim).filter(|it| !it.is_empty());
    let others = others.filter(|it| !it.eq_ignore_ascii_case("privacy"));
    core.insert(PROTECTION.into(), Vec::from_iter(["privacy"].into_iter().chain(others)).join(","));
    // Tez reads no file of ours but this one.
    core.insert("tez.runtime.shuffle.ssl.enable".into(), "true".into());
    mapred.insert(SHUFFLE_TLS.into(), "true".into());
}

fn ids(addresses: &[&str]) -> Vec<String> {
    (1..=addresses.len()).map(|number| format!("rm{number}")).collect()
}

fn add_staging(hdfs: &mut Site, addresses: &[&str]) {
    let services = hdfs.entry(NAME_SERVICES.into()).or_default();
    *services = format!("{services},{NAME_SERVICE}").trim_start_matches(',').into();
    hdfs.insert(format!("dfs.ha.namenodes.{NAME_SERVICE}"), ids(addresses).join(","));
    for (id, address) in ids(addresses).iter().zip(addresses) {
        for key in ["http-address", "https-address", "rpc-address"] {
            hdfs.insert(format!("dfs.namenode.{key}.{NAME_SERVICE}.{id}"), address.to_string());
        }
    }
    // Hadoop's own ten tries are over in milliseconds, long before a restart or a failover is.
    hdfs.entry(HTTP_TRIES.into()).or_insert("5000".into());
    hdfs.insert(
        format!("dfs.client.failover.proxy.provider.{NAME_SERVICE}"),
        "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider".into(),
    );
}

fn add_resource_managers(yarn: &mut Site, addresses: &[&str]) {
    const PREFIX: &str = "yarn.resourcemanager.";
    let attempts = yarn.remove("yarn.resourcemanager.am.max-attempts");
    let replaced = [
        PREFIX,
        "yarn.client.failover-",
        "yarn.timeline-service.",
        "yarn.http.policy",
        "yarn.web-proxy.",
        "yarn.log.server.",
    ];
    // Jobs name this principal as the renewer of their tokens for HDFS.
    let is_kept = |key: &str| key.starts_with("yarn.resourcemanager.principal");
    yarn.retain(|key, _| is_kept(key) || !replaced.iter().any(|prefix| key.starts_with(prefix)));
    let mut set = |key: &str, value: &str| yarn.insert(format!("{PREFIX}{key}"), value.into());
    // Spark reads it to know its last attempt.
    set("am.max-attempts", &attempts.unwrap_or(RmConfig::default().max_attempts.to_string()));
    // Hadoop's own pause is 30 s, which is longer than a restart takes.
    set("connect.retry-interval.ms", "500");
    let is_ha = addresses.len() > 1;
    if is_ha {
        set("ha.enabled", "true");
        set("ha.rm-ids", &ids(addresses).join(","));
        // Tez would look for one on its own host, and fail on finding two. Failover does not read it.
        set("ha.id", "rm1");
        set("cluster-id", NAME_SERVICE);
    }
    for (id, address) in ids(addresses).iter().zip(addresses) {
        let suffix = if is_ha { format!(".{id}") } else { String::new() };
        set(&format!("hostname{suffix}"), address.rsplit_once(':').map_or(address, |it| it.0));
        for key in ["address", "scheduler.address", "admin.address", "webapp.address"] {
            set(&format!("{key}{suffix}"), address);
        }
    }
}

//! What Hadoop's properties mean for one HDFS.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use ryarn_config::Protection;
use ryarn_site::SiteFiles;

use super::protection::{self, OF_BLOCKS, OF_CALLS};
use crate::access::{AUTHENTICATION, FALLBACK, HdfsAccess, has_kerberos, is_for_hdfs};
use crate::{Access, values};

const DEFAULT_PORT: u16 = 8020;

#[derive(Clone)]
pub(super) struct HdfsSettings {
    /// `host:port`, or a name service.
    pub(super) server: String,
    /// The `host:port` of each NameNode.
    pub(super) name_nodes: Vec<String>,
    /// With lists and addresses in the one form that hdfs-native reads.
    pub(super) properties: BTreeMap<String, String>,
    /// Unless these two are set, the server's defaults hold.
    pub(super) replication: Option<u32>,
    pub(super) block_size: Option<u64>,
    /// Whether a folder's default ACL takes the place of the umask.
    pub(super) inherits_acls: bool,
    /// Whether DataNodes are dialled by their names.
    pub(super) uses_host_names: bool,
    pub(super) has_kerberos: bool,
    /// With Kerberos, the least that NameNodes and DataNodes must agree to.
    pub(super) protection_of_calls: Protection,
    pub(super) protection_of_blocks: Protection,
    /// Whether a NameNode without Kerberos will do even so.
    pub(super) may_fall_back: bool,
    /// The name that is claimed without Kerberos.
    pub(super) user: String,
    /// With Kerberos, the user for whom the ticket's owner acts as a proxy.
    pub(super) acts_for: Option<String>,
}

impl HdfsSettings {
    pub(super) fn new(server: &str, access: &HdfsAccess) -> Result<Self> {
        let mut properties = match &access.conf_dir {
            Some(folder) => {
                SiteFiles::in_folder(folder, &Access::SITE_FILES)?.expanded(is_for_hdfs)?
            }
            None => BTreeMap::new(),
        };
        properties.extend(access.properties.clone());
        properties.values_mut().for_each(|it| *it = it.trim().into());
        properties.retain(|_, it| !it.is_empty());
        if let Some(manner) = properties.get_mut(AUTHENTICATION) {
            manner.make_ascii_lowercase();
            ensure!(
                ["simple", "kerberos"].contains(&manner.as_str()),
                "{AUTHENTICATION} is `{manner}`; choose simple or kerberos"
            );
        }
        let mut server = match server {
            "" => default_server(&properties)?,
            server => server.into(),
        };
        let name_nodes = name_service(&server, &mut properties)?.unwrap_or_else(|| {
            server = with_port(&server);
            vec![server.clone()]
        });
        let get = |key: &'static str| Some((key, properties.get(key)?.as_str()));
        let is_other = |key, usual| get(key).is_some_and(|(_, it)| !it.eq_ignore_ascii_case(usual));
        let is_on = |key| get(key).is_some_and(|(_, it)| it.eq_ignore_ascii_case("true"));
        let replication = get("dfs.replication").map(|(key, text)| {
            let count = text.parse().ok().filter(|it| *it > 0);
            count.with_context(|| format!("{key} is `{text}`; give it a number, 1 or more"))
        });
        let block_size = get("dfs.blocksize").or(get("dfs.block.size"));
        let least = |key| get(key).map(|(key, list)| protection::least(key, list)).transpose();
        Ok(Self {
            server,
            name_nodes,
            replication: replication.transpose()?,
            block_size: block_size.map(|(key, text)| values::size(key, text)).transpose()?,
            inherits_acls: !is_other("dfs.namenode.posix.acl.inheritance.enabled", "true"),
            has_kerberos: has_kerberos(&properties),
            protection_of_calls: least(OF_CALLS)?.unwrap_or_default(),
            protection_of_blocks: least(OF_BLOCKS)?.unwrap_or_default(),
            may_fall_back: is_on(FALLBACK),
            uses_host_names: is_on("dfs.client.use.datanode.hostname"),
            user: access.user.clone().unwrap_or_default(),
            acts_for: access.acts_for.clone(),
            properties,
        })
    }

    pub(super) fn is_name_service(&self) -> bool {
        !self.name_nodes.contains(&self.server)
    }
}

/// The name service that stands for a lone NameNode while that is reached through a relay.
pub(super) fn name_service_for(server: &str) -> String {
    format!("ryarn-{:.16}", ryarn_common::Digest::of(server.as_bytes()).to_string())
}

/// The `host:port` of each NameNode that these properties name.
pub(super) fn known_name_nodes(
    properties: &BTreeMap<String, String>,
) -> impl Iterator<Item = String> {
    let is_host = |it: &String| !properties.contains_key(&format!("dfs.ha.namenodes.{it}"));
    let default = default_server(properties).ok().filter(is_host);
    let listed = properties.iter().filter(|it| it.0.starts_with("dfs.namenode.rpc-address"));
    listed.map(|it| it.1.clone()).chain(default).map(|it| with_port(&it))
}

fn default_server(properties: &BTreeMap<String, String>) -> Result<String> {
    let url = properties.get("fs.defaultFS").or(properties.get("fs.default.name"));
    let server = url.and_then(|it| it.strip_prefix("hdfs://")?.split('/').next());
    let server = server.filter(|it| !it.is_empty()).map(String::from);
    server.context("it names no server, and fs.defaultFS is no HDFS; write hdfs://HOST:PORT/PATH")
}

/// The addresses of the name service, if there is one of this name.
fn name_service(
    name: &str,
    properties: &mut BTreeMap<String, String>,
) -> Result<Option<Vec<String>>> {
    let list = format!("dfs.ha.namenodes.{name}");
    let Some(ids) = properties.get(&list).cloned() else { return Ok(None) };
    let ids: Vec<&str> = ids.split(',').map(str::trim).filter(|it| !it.is_empty()).collect();
    let mut addresses = Vec::new();
    for id in &ids {
        if let Some(address) = properties.get_mut(&format!("dfs.namenode.rpc-address.{name}.{id}"))
        {
            *address = with_port(address);
            addresses.push(address.clone());
        }
    }
    ensure!(
        !addresses.is_empty(),
        "no NameNode of {list} has an address; set dfs.namenode.rpc-address.{name}.ID"
    );
    properties.insert(list, ids.join(","));
    Ok(Some(addresses))
}

fn with_port(server: &str) -> String {
    let server = server.trim_start_matches("hdfs://").trim_end_matches('/');
    match server.ends_with(']') || !server.contains(':') {
        true => format!("{server}:{DEFAULT_PORT}"),
        false => server.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_in_a_key_for_security_is_refused() {
        for key in [AUTHENTICATION, OF_CALLS, OF_BLOCKS] {
            let properties = [(key.into(), "kerbros".into())].into();
            let access = HdfsAccess { properties, ..HdfsAccess::default() };
            assert!(HdfsSettings::new("host", &access).err().unwrap().to_string().starts_with(key));
        }
    }

    #[test]
    fn servers_are_found_as_hadoop_finds_them() {
        let properties = [
            ("fs.defaultFS", "hdfs://pair/"),
            ("dfs.ha.namenodes.pair", " nn1, nn2\n"),
            ("dfs.namenode.rpc-address.pair.nn1", "a:1"),
            ("dfs.namenode.rpc-address.pair.nn2", " b "),
        ];
        let properties = properties.map(|(key, value)| (key.into(), value.into())).into();
        let access = HdfsAccess { properties, ..HdfsAccess::default() };
        let read = |server| HdfsSettings::new(server, &access).unwrap();
        for (server, expected) in [
            ("host", "host:8020"),
            ("host:9000", "host:9000"),
            ("[::1]", "[::1]:8020"),
            ("pair", "a:1 b:8020"),
            ("", "a:1 b:8020"),
        ] {
            assert_eq!(read(server).name_nodes.join(" "), expected);
        }
        assert_eq!(read("pair").properties["dfs.ha.namenodes.pair"], "nn1,nn2");
        assert!(HdfsSettings::new("", &HdfsAccess::default()).is_err());
    }
}

//! How to reach the stores, and how to write in them. It is read once, where the job is submitted,
//! and travels with the job: a container has none of the submitter's variables and files.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use ryarn_common::token::Secret;
use ryarn_kerberos::{Rules, default_realm, own_principal};
use ryarn_site::SiteFiles;
use serde::{Deserialize, Serialize};

use crate::hdfs::HdfsToken;
use crate::location::Store;
use crate::{Location, values};

/// The starts of the keys that a client of HDFS reads. The others are for its servers.
const HDFS_KEYS: [&str; 14] = [
    "dfs.block.size",
    "dfs.blocksize",
    "dfs.client.",
    "dfs.data.transfer.protection",
    "dfs.ha.namenodes.",
    "dfs.namenode.kerberos.principal",
    "dfs.namenode.posix.acl.inheritance.enabled",
    "dfs.namenode.rpc-address",
    "dfs.replication",
    "dfs.user.home.dir.prefix",
    "fs.default",
    "hadoop.rpc.protection",
    AUTHENTICATION,
    FALLBACK,
];
pub(crate) const FALLBACK: &str = "ipc.client.fallback-to-simple-auth-allowed";
pub(crate) const AUTHENTICATION: &str = "hadoop.security.authentication";
const AUTH_TO_LOCAL: &str = "hadoop.security.auth_to_local";
pub(crate) const KEY_STORE: &str = "hadoop.security.credential.provider.path";
const UMASK: &str = "fs.permissions.umask-mode";
const LOCAL_BLOCK_SIZE: &str = "fs.local.block.size";

/// Addresses, keys and permissions. Its `Debug` shows no key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    pub(crate) s3: S3Access,
    pub(crate) hdfs: HdfsAccess,
    /// The permissions that new files and folders do not get, if a job names them.
    pub(crate) umask: Option<u32>,
    pub(crate) local_block_size: Option<u64>,
    /// The rules by which the submitter's principal names a home on HDFS.
    #[serde(skip)]
    auth_to_local: Option<String>,
    /// Why Hadoop's files could not be read. A daemon hears of it only when it needs a remote store.
    #[serde(skip)]
    pub(crate) unreadable: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct S3Access {
    /// Hadoop's `fs.s3a.*`. The other fields are from the variables of AWS, and count for less.
    pub(crate) properties: BTreeMap<String, Secret>,
    pub(crate) endpoint: Option<String>,
    pub(crate) region: Option<String>,
    pub(crate) key_id: Option<Secret>,
    pub(crate) key: Option<Secret>,
    pub(crate) session_token: Option<Secret>,
    /// A job of format 1 has its list of credential providers here.
    pub(crate) provider: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct HdfsAccess {
    pub(crate) user: Option<String>,
    pub(crate) properties: BTreeMap<String, String>,
    /// A job of format 1 names the folder that has the rest of its properties.
    pub(crate) conf_dir: Option<PathBuf>,
    /// By the server, as the job's URLs name it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) tokens: BTreeMap<String, HdfsToken>,
    /// The user for whom the submitter acts as a proxy. The tokens are then that user's.
    #[serde(skip)]
    pub(crate) acts_for: Option<String>,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty())
}

pub(crate) fn is_for_hdfs(key: &str) -> bool {
    HDFS_KEYS.iter().any(|start| key.starts_with(start))
}

pub(crate) fn has_kerberos(properties: &BTreeMap<String, String>) -> bool {
    let value = properties.get(AUTHENTICATION);
    value.is_some_and(|it| !it.is_empty() && !it.eq_ignore_ascii_case("simple"))
}

fn is_for_s3(key: &str) -> bool {
    key.starts_with("fs.s3a.") || key == KEY_STORE
}

impl Access {
    /// Those of Hadoop's files that describe storage.
    pub const SITE_FILES: [&str; 2] = ["core-site.xml", "hdfs-site.xml"];

    /// These files in `HADOOP_CONF_DIR`, or else beneath `HADOOP_HOME`.
    pub fn read_site(names: &[&str]) -> Result<SiteFiles> {
        let folder = variable("HADOOP_CONF_DIR")
            .or_else(|| variable("HADOOP_HOME").map(|home| format!("{home}/etc/hadoop")));
        let files = folder.map(|it| SiteFiles::in_folder(it.as_ref(), names));
        Ok(files.transpose()?.unwrap_or_default())
    }

    /// Reads these properties, then Hadoop's files, and then the variables of AWS and Hadoop.
    pub fn from_env(properties: &BTreeMap<String, String>) -> Self {
        match Self::over_site(properties) {
            Ok(all) => Self::new(&all),
            Err(error) => Self { unreadable: Some(format!("{error:#}")), ..Self::default() },
        }
    }

    /// The same, with the settings that Hadoop applies to a job's files in every store.
    pub fn for_job(properties: &BTreeMap<String, String>) -> Result<Self> {
        let all = Self::over_site(properties)?;
        let get = |key| all.get(key).map(|it| it.trim()).filter(|it| !it.is_empty());
        Ok(Self {
            umask: get(UMASK).map(|it| values::umask(UMASK, it)).transpose()?,
            local_block_size: get(LOCAL_BLOCK_SIZE)
                .map(|it| values::size(LOCAL_BLOCK_SIZE, it))
                .transpose()?,
            ..Self::new(&all)
        })
    }

    fn over_site(properties: &BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
        let mut site = Self::read_site(&Self::SITE_FILES)?;
        properties.iter().for_each(|(key, value)| site.set(key, value));
        site.expanded(|key| {
            is_for_hdfs(key)
                || is_for_s3(key)
                || [UMASK, LOCAL_BLOCK_SIZE, AUTH_TO_LOCAL].contains(&key)
        })
    }

    fn new(all: &BTreeMap<String, String>) -> Self {
        let select = |is_wanted: fn(&str) -> bool| {
            let wanted = all.iter().filter(move |(key, _)| is_wanted(key));
            wanted.map(|(key, value)| (key.clone(), value.trim().to_owned()))
        };
        let first = |names: &[&str]| names.iter().find_map(|it| variable(it));
        let s3 = S3Access {
            properties: select(is_for_s3).map(|(key, value)| (key, Secret::new(value))).collect(),
            endpoint: first(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"]),
            region: first(&["AWS_REGION", "AWS_DEFAULT_REGION"]),
            key_id: variable("AWS_ACCESS_KEY_ID").map(Secret::new),
            key: variable("AWS_SECRET_ACCESS_KEY").map(Secret::new),
            session_token: variable("AWS_SESSION_TOKEN").map(Secret::new),
            provider: None,
        };
        let login = || Some(nix::unistd::User::from_uid(nix::unistd::getuid()).ok()??.name);
        let hdfs = HdfsAccess {
            user: variable("HADOOP_USER_NAME").or_else(login),
            properties: select(is_for_hdfs).collect(),
            acts_for: variable("HADOOP_PROXY_USER"),
            ..HdfsAccess::default()
        };
        Self { s3, hdfs, auth_to_local: all.get(AUTH_TO_LOCAL).cloned(), ..Self::default() }
    }

    /// Whether Hadoop's files ask for Kerberos.
    pub fn has_kerberos(&self) -> bool {
        has_kerberos(&self.hdfs.properties)
    }

    /// The user whom a secured HDFS takes this process for.
    fn user_of_ticket(&self) -> Result<String> {
        if let Some(user) = &self.hdfs.acts_for {
            return Ok(user.clone());
        }
        let rules: Rules = self.auth_to_local.as_deref().unwrap_or("DEFAULT").parse()?;
        rules.user_of(&own_principal()?, &default_realm()?)
    }

    /// Where Hadoop starts a relative path in the store that holds `at`.
    pub fn home(&self, at: &Location) -> Result<Location> {
        let is_hdfs = matches!(at.store(), Store::Hdfs(_));
        let own = self.hdfs.properties.get("dfs.user.home.dir.prefix");
        let homes = own.filter(|_| is_hdfs).map_or("/user", |it| it);
        let user = match is_hdfs && self.has_kerberos() {
            true => self.user_of_ticket(),
            false => self.hdfs.user.clone().context("set HADOOP_USER_NAME"),
        };
        let user = user.map_err(|it| anyhow!("a relative path in {at} needs your name; {it:#}"))?;
        Ok(at.root().join(homes).join(&user))
    }

    /// Forgets the keys and the addresses that none of these locations needs.
    pub fn only_for<'a>(mut self, locations: impl IntoIterator<Item = &'a Location>) -> Self {
        let (mut buckets, mut has_hdfs) = (Vec::new(), false);
        for location in locations {
            match location.store() {
                Store::S3(bucket) => buckets.push(format!("fs.s3a.bucket.{bucket}.")),
                Store::Hdfs(_) => has_hdfs = true,
                Store::Local => {}
            }
        }
        self.s3.properties.retain(|key, _| {
            !key.starts_with("fs.s3a.bucket.") || buckets.iter().any(|it| key.starts_with(it))
        });
        if buckets.is_empty() {
            self.s3 = S3Access::default();
        }
        if !has_hdfs {
            self.hdfs.properties.clear();
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_carries_the_keys_of_its_own_buckets_only() {
        let keys = ["fs.s3a.bucket.a.secret.key", "fs.s3a.bucket.b.secret.key", "fs.s3a.endpoint"];
        let access = Access::new(&keys.map(|it| (it.into(), "x".into())).into());
        let kept = access.clone().only_for([&"s3://a/in".parse().unwrap()]).s3.properties;
        assert!(kept.keys().eq([keys[0], keys[2]]));
        assert_eq!(access.only_for([&"/in".parse().unwrap()]).s3, S3Access::default());
    }
}

//! Who may do what.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::native::section;

ryarn_common::named_enum! {
    /// Whose groups on the ResourceManager's machine count.
    #[non_exhaustive]
    pub enum SystemGroups as "a choice of users" {
        /// Every user's.
        #[default]
        All = "all",
        /// Those of the users whom `groups` does not list.
        Unlisted = "unlisted",
        /// Nobody's.
        None = "none",
    }
}

ryarn_common::named_enum! {
    /// What is done to each message of Hadoop's IPC. Each includes those before it.
    pub enum Protection as "a protection" {
        /// Nothing, once the caller is known.
        #[default]
        Authentication = "authentication",
        /// It is signed.
        Integrity = "integrity",
        /// It is encrypted.
        Privacy = "privacy",
    }
}

/// For whom, and from where, a user may act in others' names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProxyUser {
    /// Whose names it may take.
    pub users: Acl,
    /// Names, addresses or subnets. `*` is anywhere.
    pub hosts: Vec<String>,
}

/// `[access]`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AccessConfig {
    /// Who is an admin, besides the holders of an admin token.
    pub admins: Acl,
    /// Users' groups, on top of those that the system gives them. The first is the primary one.
    pub groups: BTreeMap<String, Vec<String>>,
    /// Whose groups from the system count too.
    pub system_groups: SystemGroups,
    /// Whether a Hadoop client without a token is whoever it says it is. For closed networks only.
    pub trust_claimed_names: bool,
    /// Whether Hadoop's protocols are served off loopback where they are not encrypted.
    pub unencrypted_hadoop: bool,
    /// Whether the web proxy fetches masters' pages from other machines, which it can do only in clear.
    pub unencrypted_pages: bool,
    /// Whether a ZooKeeper off loopback is used without TLS.
    pub unencrypted_zookeeper: bool,
    /// The least that a caller must choose on Hadoop's IPC.
    pub hadoop_protection: Protection,
    /// Who may act in other users' names, by their own names.
    pub proxy_users: BTreeMap<String, ProxyUser>,
    /// Who may submit in the production and monitoring bands, besides admins.
    pub production: Acl,
    /// Who may see applications that they could not kill.
    pub see: Acl,
    /// Who may read the logs and diagnostics of applications that they could not kill.
    pub read_logs: Acl,
}

impl Default for AccessConfig {
    fn default() -> Self {
        Self {
            admins: Acl::default(),
            groups: BTreeMap::new(),
            system_groups: SystemGroups::All,
            trust_claimed_names: false,
            unencrypted_hadoop: false,
            unencrypted_pages: false,
            unencrypted_zookeeper: false,
            hadoop_protection: Protection::Authentication,
            proxy_users: BTreeMap::new(),
            production: Acl::everyone(),
            see: Acl::everyone(),
            read_logs: Acl::default(),
        }
    }
}

/// A set of users and groups; by default nobody.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Acl {
    /// Whether it lets anyone in. The two lists are then empty.
    pub everyone: bool,
    /// Users that it lets in.
    pub users: BTreeSet<String>,
    /// Groups whose members it lets in.
    pub groups: BTreeSet<String>,
}

impl Acl {
    /// Lets anyone in.
    pub fn everyone() -> Self {
        Self { everyone: true, ..Self::default() }
    }

    /// Whether it lets in this user, who is in these groups.
    pub fn allows(&self, user: &str, groups: &[String]) -> bool {
        self.everyone
            || self.users.contains(user)
            || groups.iter().any(|group| self.groups.contains(group))
    }

    /// Lets in whoever either list does.
    pub fn union(&self, other: &Self) -> Self {
        if self.everyone || other.everyone {
            return Self::everyone();
        }
        Self {
            everyone: false,
            users: &self.users | &other.users,
            groups: &self.groups | &other.groups,
        }
    }

    /// Its members as ryarn.toml lists them: `*`, `user` or `@group`.
    pub fn entries(&self) -> Vec<String> {
        let everyone = self.everyone.then(|| "*".to_owned());
        let groups = self.groups.iter().map(|group| format!("@{group}"));
        everyone.into_iter().chain(self.users.iter().cloned()).chain(groups).collect()
    }

    /// Whether a list in the form of [`Self::entries`] lets in this user, who is in these groups.
    pub fn entries_allow(entries: &[String], user: &str, groups: &[String]) -> bool {
        entries.iter().any(|entry| match entry.strip_prefix('@') {
            Some(group) => groups.iter().any(|it| it == group),
            None => entry == "*" || entry == user,
        })
    }
}

impl fmt::Display for Acl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.entries() {
            _ if self.everyone => f.pad("everyone"),
            entries if entries.is_empty() => f.pad("nobody"),
            entries => f.pad(&entries.join(", ")),
        }
    }
}

section! {
    AccessConfig {
        admins, groups, system_groups, trust_claimed_names, unencrypted_hadoop, unencrypted_pages,
        unencrypted_zookeeper, hadoop_protection, proxy_users, production, see, read_logs
    }
}

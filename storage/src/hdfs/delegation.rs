//! Getting, renewing and cancelling the tokens with which containers act on HDFS for a user who
//! had a ticket.
//!
//! Invariant: renewing and cancelling dial only the NameNodes in the caller's own settings, so a
//! user's token cannot lead a daemon's ticket elsewhere.

use std::collections::BTreeSet;
use std::net::ToSocketAddrs;

use anyhow::{Context, Result, bail};
use prost::Message;
use ryarn_common::Time;
use ryarn_kerberos::Keytab;

use super::name_nodes::NameNodes;
use super::settings::{HdfsSettings, known_name_nodes, name_service_for};
use super::token::HdfsToken;
use crate::location::Store;
use crate::{Access, Location};

/// How the service of a name service's token begins. Any other is a NameNode's `IP:PORT`.
const NAME_SERVICE: &str = "ha-hdfs:";
/// The start of a token file in protobuf.
const MAGIC: &[u8] = b"HDTS\x01";

/// The services under which Hadoop may keep the token of the NameNode at `host:port`.
fn services_of(address: &str) -> Vec<String> {
    let mut found: Vec<_> = address.to_socket_addrs().into_iter().flatten().collect();
    // Java prefers IPv4.
    found.sort_by_key(|it| it.is_ipv6());
    found.iter().map(ToString::to_string).chain([address.into()]).collect()
}

impl Access {
    /// The secured HDFSes that hold these locations, each once.
    fn secured<'a>(&self, at: impl IntoIterator<Item = &'a Location>) -> Result<Vec<HdfsSettings>> {
        let servers = at.into_iter().filter_map(|it| match it.store() {
            Store::Hdfs(server) => Some(server),
            _ => None,
        });
        let read = |server: &String| HdfsSettings::new(server, &self.hdfs);
        let mut all =
            BTreeSet::from_iter(servers).into_iter().map(read).collect::<Result<Vec<_>>>()?;
        all.retain(|it| it.has_kerberos);
        all.sort_by(|a, b| a.server.cmp(&b.server));
        all.dedup_by(|a, b| a.server == b.server);
        Ok(all)
    }

    /// Whether containers need tokens to reach any of these.
    pub fn needs_tokens<'a>(&self, at: impl IntoIterator<Item = &'a Location>) -> Result<bool> {
        Ok(!self.secured(at)?.is_empty())
    }

    /// Gets those tokens with this user's ticket. `renewer` is a principal, or empty for nobody.
    pub fn get_tokens<'a>(
        &mut self,
        at: impl IntoIterator<Item = &'a Location>,
        renewer: &str,
    ) -> Result<()> {
        for settings in self.secured(at)? {
            let (server, request) = (&settings.server, Request { renewer: renewer.into() });
            let answer = NameNodes::new(&settings, None).call("getDelegationToken", &request);
            let token = answer.and_then(|it: AboutToken| it.token.context("it gives none"));
            let mut token =
                token.with_context(|| format!("cannot get a token for hdfs://{server}"))?;
            token.service = match settings.is_name_service() {
                true => format!("{NAME_SERVICE}{server}"),
                false => services_of(server).swap_remove(0),
            };
            self.hdfs.tokens.insert(settings.server, token);
        }
        Ok(())
    }

    /// Takes a Hadoop application's tokens, to reach these servers as its URLs name them.
    pub fn adopt_tokens(&mut self, tokens: &[HdfsToken], servers: impl Iterator<Item = String>) {
        for server in BTreeSet::from_iter(servers) {
            let server = HdfsSettings::new(&server, &self.hdfs).map_or(server, |it| it.server);
            // A name service is no host to look up.
            let name = server.split(':').next();
            let found = tokens.iter().find(|it| it.service.strip_prefix(NAME_SERVICE) == name);
            let found = found.or_else(|| {
                let services = services_of(&server);
                tokens.iter().find(|it| services.contains(&it.service))
            });
            self.hdfs.tokens.extend(found.map(|it| (server, it.clone())));
        }
    }

    pub fn tokens(&self) -> impl Iterator<Item = &HdfsToken> {
        self.hdfs.tokens.values()
    }

    /// The content of a file with those tokens, if there are any. hdfs-native finds a token only in
    /// the file that [`HdfsToken::FILE_VARIABLE`] names, and under the name service that it is given.
    pub fn token_file(&self) -> Option<Vec<u8>> {
        let mut entries = Vec::new();
        for (server, token) in &self.hdfs.tokens {
            let is_lone = !token.service.starts_with(NAME_SERVICE);
            let relayed = is_lone.then(|| format!("{NAME_SERVICE}{}", name_service_for(server)));
            for service in [&token.service].into_iter().chain(&relayed) {
                let token = Some(HdfsToken { service: service.clone(), ..token.clone() });
                entries.push(Entry { alias: service.clone(), token });
            }
        }
        let has_any = !entries.is_empty();
        has_any.then(|| [MAGIC, &TokenFile { entries }.encode_length_delimited_to_vec()].concat())
    }

    /// Returns when the token now expires.
    pub fn renew_token(&self, own: &Keytab, token: &HdfsToken) -> Result<Time> {
        renew(&mut NameNodes::new(&self.issuer_of(&token.service)?, Some(own)), token)
    }

    pub fn cancel_token(&self, own: &Keytab, token: &HdfsToken) -> Result<()> {
        let mut issuer = NameNodes::new(&self.issuer_of(&token.service)?, Some(own));
        // A NameNode checks the password only of what it renews. Without this, a user could have
        // another's token cancelled by guessing its identifier.
        renew(&mut issuer, token)?;
        issuer.call("cancelDelegationToken", &AboutToken { token: Some(token.clone()) })
    }

    fn issuer_of(&self, service: &str) -> Result<HdfsSettings> {
        if let Some(cause) = &self.unreadable {
            bail!("{cause}");
        }
        let read = |server: &str| HdfsSettings::new(server, &self.hdfs);
        let found = match service.strip_prefix(NAME_SERVICE) {
            Some(name) => Some(read(name)?).filter(HdfsSettings::is_name_service),
            None => known_name_nodes(&self.hdfs.properties)
                .find(|it| services_of(it).iter().any(|it| it == service))
                .map(|it| read(&it))
                .transpose()?,
        };
        let found = found.context(
            "no such NameNode is known; start the ResourceManager with that HDFS's files in \
             HADOOP_CONF_DIR",
        )?;
        Ok(HdfsSettings { has_kerberos: true, acts_for: None, ..found })
    }
}

fn renew(issuer: &mut NameNodes, token: &HdfsToken) -> Result<Time> {
    let request = AboutToken { token: Some(token.clone()) };
    let Renewed { expires_at } = issuer.call("renewDelegationToken", &request)?;
    Ok(Time::from_millis(expires_at))
}

#[derive(Message)]
struct Request {
    #[prost(string, required, tag = "1")]
    renewer: String,
}

#[derive(Message)]
struct AboutToken {
    #[prost(message, tag = "1")]
    token: Option<HdfsToken>,
}

#[derive(Message)]
struct Renewed {
    #[prost(uint64, tag = "1")]
    expires_at: u64,
}

#[derive(Message)]
struct TokenFile {
    #[prost(message, repeated, tag = "1")]
    entries: Vec<Entry>,
}

#[derive(Message)]
struct Entry {
    #[prost(string, required, tag = "1")]
    alias: String,
    #[prost(message, tag = "2")]
    token: Option<HdfsToken>,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token(service: &str) -> HdfsToken {
        let (identifier, password) = (service.into(), b"hush".into());
        HdfsToken { identifier, password, kind: HdfsToken::KIND.into(), service: service.into() }
    }

    #[test]
    fn a_token_is_filed_under_its_service_and_under_that_of_its_relay() {
        let (tokens, mut access) =
            (["127.0.0.1:8020", "ha-hdfs:pair"].map(token), Access::default());
        assert_eq!(access.token_file(), None);
        access
            .adopt_tokens(&tokens, ["localhost", "pair", "127.0.0.2"].map(Into::into).into_iter());
        let file = access.token_file().unwrap();
        let file = TokenFile::decode_length_delimited(&file[MAGIC.len()..]).unwrap();
        let filed = file.entries.into_iter().filter_map(|it| it.token);
        assert!(filed.map(|it| (it.service, it.identifier)).eq([
            ("127.0.0.1:8020".into(), b"127.0.0.1:8020".into()),
            (format!("ha-hdfs:{}", name_service_for("localhost:8020")), b"127.0.0.1:8020".into()),
            ("ha-hdfs:pair".to_owned(), b"ha-hdfs:pair".to_vec()),
        ]));
        assert!(!format!("{access:?}").contains("104, 117"), "the password is shown");
    }

    #[test]
    fn a_token_leads_only_to_the_name_nodes_of_the_site() {
        let mut access = Access::default();
        let site = [
            ("fs.defaultFS", "hdfs://pair"),
            ("dfs.ha.namenodes.pair", "a,b"),
            ("dfs.namenode.rpc-address.pair.a", "127.0.0.1:1"),
            ("dfs.namenode.rpc-address.pair.b", "127.0.0.2"),
            ("dfs.namenode.rpc-address", "localhost:3"),
        ];
        access.hdfs.properties = site.map(|(key, value)| (key.into(), value.into())).into();
        for (service, expected) in [
            ("ha-hdfs:pair", "127.0.0.1:1 127.0.0.2:8020"),
            ("127.0.0.2:8020", "127.0.0.2:8020"),
            ("127.0.0.1:3", "localhost:3"),
            ("127.0.0.1:4", ""),
            ("ha-hdfs:127.0.0.1:4", ""),
        ] {
            let found = access.issuer_of(service).map(|it| it.name_nodes.join(" "));
            assert_eq!(found.unwrap_or_default(), expected, "{service}");
        }
    }
}

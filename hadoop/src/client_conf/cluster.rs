//! A cluster as Hadoop's clients know it, and the forms in which they look for its tokens.

use std::net::ToSocketAddrs;

use ryarn_common::token::Secret;
use serde::{Deserialize, Serialize};

use crate::credentials::{
    CLIENT_KIND, Credentials, HISTORY_KIND, SECURE_STAGING_SERVICE, STAGING_SERVICE, SWEBHDFS_KIND,
    WEBHDFS_KIND,
};
use crate::wire::Token;

/// The name under which all the ResourceManagers are one WebHDFS.
pub(crate) const NAME_SERVICE: &str = "ryarn";

/// The cluster that a configuration leads to.
pub struct Cluster<'a> {
    /// Of its ResourceManagers.
    pub addresses: &'a [&'a str],
    pub tls: Option<&'a Tls>,
}

/// What Hadoop's clients and containers must know of a cluster that has TLS.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Tls {
    /// The certificates that vouch for the daemons, in PEM.
    pub authority: String,
    /// False if the operator has allowed Hadoop's plain protocols.
    pub is_required: bool,
}

/// Whether it is a URL on the ResourceManagers' own file system.
pub(crate) fn is_staging(url: &str) -> bool {
    url.split_once("://").is_some_and(|(scheme, rest)| {
        is_webhdfs(scheme) && rest.split('/').next() == Some(NAME_SERVICE)
    })
}

pub(crate) fn is_webhdfs(scheme: &str) -> bool {
    matches!(scheme, "webhdfs" | "swebhdfs")
}

impl Cluster<'_> {
    pub(crate) fn encrypts(&self) -> bool {
        self.tls.is_some_and(|it| it.is_required)
    }

    pub(super) fn webhdfs_scheme(&self) -> &'static str {
        if self.encrypts() { "swebhdfs" } else { "webhdfs" }
    }

    /// The forms in which Hadoop's clients find a token for the staging. They would send the plain
    /// one in clear before they heard a refusal.
    pub(crate) fn staging_tokens(&self, token: &Secret) -> impl Iterator<Item = Token> {
        let plain = (!self.encrypts()).then_some((WEBHDFS_KIND, STAGING_SERVICE));
        let secure = self.tls.map(|_| (SWEBHDFS_KIND, SECURE_STAGING_SERVICE));
        plain.into_iter().chain(secure).map(|(kind, service)| Token::new(token, kind, service))
    }
}

/// A token file with which a user's clients reach these ResourceManagers, and their staging.
pub fn token_file(token: &Secret, cluster: &Cluster) -> Vec<u8> {
    let mut all = Credentials::default();
    all.add(client_token(token, cluster.addresses));
    cluster.staging_tokens(token).for_each(|it| all.add(it));
    for service in services(cluster.addresses) {
        all.add(Token::new(token, HISTORY_KIND, &service));
        for staging in cluster.staging_tokens(token) {
            all.add(Token { service: service.clone(), ..staging });
        }
    }
    all.to_bytes()
}

/// The form in which Hadoop's YarnClient shows a token to these ResourceManagers.
pub(crate) fn client_token(token: &Secret, addresses: &[&str]) -> Token {
    Token::new(token, CLIENT_KIND, &services(addresses).join(","))
}

/// Hadoop looks for a token whose service holds the address that it dials, as a number or a name.
fn services(addresses: &[&str]) -> Vec<String> {
    let resolved = addresses.iter().filter_map(|it| it.to_socket_addrs().ok()).flatten();
    let mut services: Vec<_> = addresses.iter().map(|it| it.to_string()).collect();
    services.extend(resolved.map(|it| it.to_string()).filter(|it| !addresses.contains(&&**it)));
    services
}

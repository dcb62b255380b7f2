//! Making, renewing and revoking tokens, and the keys that sign them.

use std::time::Duration;

use ryarn_common::links::Links;
use ryarn_common::token::{Secret, claims};
use ryarn_proto::v1::credentials_client::CredentialsClient;
use ryarn_proto::v1::revoke_request::Tokens;
use ryarn_proto::v1::token_request::Subject;
use ryarn_proto::{Wire, v1};
use tonic::transport::Channel;

use crate::admin::{admin, changes};
use crate::client::Attempt;
use crate::{Changes, Client, Error};

/// Which tokens to revoke. Those that are made later are good.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Revoke<'a> {
    /// All of this user's.
    User(&'a str),
    /// All of the node with this id, or of every node of this host.
    Node(&'a str),
    /// All join tokens.
    Join,
    /// This one, and its renewals.
    Token(&'a str),
}

fn credentials(rm: &Attempt) -> CredentialsClient<Channel> {
    CredentialsClient::new(rm.target.channel.clone())
}

impl Client {
    /// The user that its token names.
    #[doc(hidden)]
    pub fn user(&self) -> Option<String> {
        match claims(&self.locator().token())?.subject {
            ryarn_common::token::Subject::User { name, .. } => Some(name),
            _ => None,
        }
    }

    /// Makes a token for a user.
    pub async fn create_user_token(
        &self,
        user: &str,
        admin: bool,
        lifetime: Duration,
    ) -> Result<String, Error> {
        self.create_token(Subject::User(user.into()), admin, lifetime).await
    }

    /// Makes a token with which the node of this id, or any node of this host, can join.
    pub async fn create_node_token(&self, node: &str, lifetime: Duration) -> Result<String, Error> {
        self.create_token(Subject::Node(node.into()), false, lifetime).await
    }

    /// Makes a token with which any machine can [`join`](Self::join).
    pub async fn create_join_token(&self, lifetime: Duration) -> Result<String, Error> {
        self.create_token(Subject::Join(v1::Empty {}), false, lifetime).await
    }

    /// Makes a token that reads `/metrics` on any daemon, and can do nothing else.
    pub async fn create_metrics_token(&self, lifetime: Duration) -> Result<String, Error> {
        self.create_token(Subject::Metrics(v1::Empty {}), false, lifetime).await
    }

    /// For any user: the address of the web page, which logs them in for the next five minutes.
    pub async fn link_to_page(&self) -> Result<String, Error> {
        let call = self.call(|rm| async move {
            let made = credentials(&rm).create_link(rm.request(v1::Empty {})).await?;
            Ok(made.map(|it| (rm.target.address, it.token)))
        });
        let (address, token) = call.await?;
        let has_tls = claims(&Secret::new(&token)).is_some_and(|it| it.authority.is_some());
        Ok(format!("{}/?login={token}", Links::new(&address, has_tls).origin()))
    }

    /// Links to the ResourceManager that answered last.
    #[doc(hidden)]
    pub fn links(&self) -> Links {
        let has_tls = claims(&self.locator().token()).is_some_and(|it| it.authority.is_some());
        Links::new(&self.locator().target().address, has_tls)
    }

    async fn create_token(
        &self,
        subject: Subject,
        is_admin: bool,
        lifetime: Duration,
    ) -> Result<String, Error> {
        let request = &v1::TokenRequest {
            subject: Some(subject),
            admin: is_admin,
            lifetime: lifetime.to_wire(),
        };
        let call = self
            .call(|rm| async move { admin(&rm).create_token(rm.request(request.clone())).await });
        Ok(call.await?.token)
    }

    /// Revokes tokens, and ends the calls that are being made with them.
    pub async fn revoke_tokens(&self, which: Revoke<'_>) -> Result<Changes, Error> {
        let tokens = match which {
            Revoke::User(name) => Tokens::User(name.into()),
            Revoke::Node(name) => Tokens::Node(name.into()),
            Revoke::Join => Tokens::Join(v1::Empty {}),
            Revoke::Token(token) => Tokens::Token(token.trim().into()),
        };
        let request = &v1::RevokeRequest { tokens: Some(tokens) };
        let call = self
            .call(|rm| async move { admin(&rm).revoke_tokens(rm.request(request.clone())).await });
        call.await.map(changes)
    }

    /// Has a new key sign tokens, and a new authority certificates. The earlier ones stay good.
    pub async fn roll_keys(&self) -> Result<Changes, Error> {
        let id = self.keys().await?.id;
        self.call(|rm| async move { admin(&rm).roll_keys(rm.request(v1::KeyRef { id })).await })
            .await
            .map(changes)
    }

    /// Ends the tokens of users and nodes that have not been renewed since the keys last rolled.
    pub async fn retire_keys(&self) -> Result<Changes, Error> {
        self.call(|rm| async move { admin(&rm).retire_keys(rm.request(v1::Empty {})).await })
            .await
            .map(changes)
    }

    /// The certificate of the cluster's authority in PEM, if it uses TLS.
    pub async fn authority(&self) -> Result<Option<String>, Error> {
        Ok(Some(self.keys().await?.authority).filter(|it| !it.is_empty()))
    }

    /// The same, with whether Hadoop's clients must encrypt.
    #[doc(hidden)]
    pub async fn authority_for_hadoop(&self) -> Result<Option<(String, bool)>, Error> {
        let v1::Keys { authority, encrypts_hadoop, .. } = self.keys().await?;
        Ok((!authority.is_empty()).then_some((authority, encrypts_hadoop)))
    }

    async fn keys(&self) -> Result<v1::Keys, Error> {
        self.call(|rm| async move { admin(&rm).get_keys(rm.request(v1::Empty {})).await }).await
    }

    /// For any user or node: its own token, signed with the newest key.
    pub async fn renewed_token(&self) -> Result<String, Error> {
        let call =
            self.call(|rm| async move { credentials(&rm).renew(rm.request(v1::Empty {})).await });
        Ok(call.await?.token)
    }

    /// With a join token: the token for the nodes of this host.
    pub async fn join(&self, host: &str) -> Result<String, Error> {
        let request = || v1::JoinRequest { host: host.into() };
        Ok(self
            .call(|rm| async move { credentials(&rm).join(rm.request(request())).await })
            .await?
            .token)
    }
}

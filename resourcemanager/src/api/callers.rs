//! Whether a caller is let in, and for how long.

use std::net::IpAddr;

use ipnet::IpNet;
use ryarn_common::ApplicationId;
use ryarn_common::token::{Bond, Subject};

use super::{Api, Authenticator, Caller, Peer, Refusal};
use crate::caller::is_name;
use crate::rate_limiter::{CallPermit, Counted, QuestionPermit, RateLimiter};

/// Whether a name, an address or a subnet covers `address`.
async fn covers(host: &str, address: IpAddr) -> bool {
    match host.parse::<IpNet>() {
        Ok(subnet) => subnet.contains(&address),
        Err(_) if host == "*" => true,
        Err(_) => {
            let found = tokio::net::lookup_host((host, 0)).await;
            found.is_ok_and(|mut all| all.any(|it| it.ip() == address))
        }
    }
}

impl Api {
    /// Makes and checks tokens.
    pub fn auth(&self) -> &Authenticator {
        &self.shared.auth
    }

    pub(crate) fn limiter(&self) -> &RateLimiter {
        &self.shared.limiter
    }

    /// The caller with a token for staged files, for as long as what that is bound to runs.
    pub(crate) async fn container_of(
        &self,
        name: String,
        (application, bond): (ApplicationId, Option<Bond>),
        peer: &Peer,
    ) -> Result<Caller, Refusal> {
        let container = if let Some(Bond::Container(id)) = bond { Some(id) } else { None };
        self.engine.ask(move |core| core.require_running(application, container)).await??;
        let user = self.auth().caller(Subject::User { name, admin: false }, peer).await?;
        Ok(Caller { application: Some(application), ..user })
    }

    /// The user `name`, for whom `proxy` acts, if `access.proxy_users` allows that.
    pub async fn act_for(
        &self,
        proxy: &Caller,
        name: &str,
        peer: &Peer,
    ) -> Result<Caller, Refusal> {
        if !is_name(name) {
            return Err(Refusal::Invalid("the user to act for has no user's name".into()));
        }
        if proxy.user == name {
            return Ok(proxy.clone());
        }
        let real = &proxy.user;
        let mut user =
            self.auth().caller(Subject::User { name: name.into(), admin: false }, peer).await?;
        let (asked, address) = ((real.clone(), user.clone()), peer.address().ip().to_canonical());
        let hosts = self.engine.ask(move |core| core.proxy_hosts(&asked.0, &asked.1)).await?;
        // A container must not gain its user's power over others.
        let hosts = hosts.filter(|_| proxy.application.is_none());
        for host in hosts.iter().flatten() {
            if covers(host, address).await {
                self.auth().admit(name).await?;
                user.real_user = Some(real.clone());
                return Ok(user);
            }
        }
        let from = hosts.map(|_| format!(" from {address}")).unwrap_or_default();
        Err(Refusal::Denied(format!(
            "{real} is not allowed to impersonate {name}{from}; have an operator allow that in \
             access.proxy_users, or with hadoop.proxyuser.{real}.*"
        )))
    }

    /// Counts a call over Hadoop's IPC against its caller's limits, and waits for its turn.
    pub async fn admit(
        &self,
        subject: &Subject,
        peer: &Peer,
    ) -> Result<(CallPermit, QuestionPermit), Refusal> {
        let pass = self.shared.limiter.admit(subject, None, peer, Counted::Connection)?;
        Ok((pass, self.shared.limiter.question_permit(subject).await))
    }
}

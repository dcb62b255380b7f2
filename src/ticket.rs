//! Trades this user's Kerberos ticket for a token.
//!
//! The exchange needs no TLS: the server proves that it has its principal's key, and encrypts the token.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ryarn_common::printable;
use ryarn_common::token::Secret;
use ryarn_kerberos::{Initiator, LOGIN_PATH, Purpose, Trouble, on_host};
use serde::Deserialize;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 64 << 10;

#[derive(Deserialize)]
struct Answer {
    reply: String,
    token: String,
}

/// Asks each of the ResourceManagers in turn.
pub(crate) async fn trade(addresses: &str, principal: &str) -> Result<Secret> {
    ryarn_process::tls::install_provider();
    let client = reqwest::Client::builder().tls_certs_only([]).no_proxy().timeout(TIMEOUT);
    let (client, mut causes) =
        (client.redirect(reqwest::redirect::Policy::none()).build()?, Vec::new());
    for address in addresses.split(',').map(str::trim) {
        match trade_at(&client, address, principal).await {
            Ok(token) => return Ok(token),
            Err(error) => causes.push(format!("{address}: {error:#}")),
        }
    }
    bail!("cannot log in to {}", causes.join("\nnor to "))
}

async fn trade_at(client: &reqwest::Client, address: &str, principal: &str) -> Result<Secret> {
    let host = address.rsplit_once(':').map_or(address, |it| it.0);
    let principal = on_host(principal, host);
    let (initiator, ticket) =
        Initiator::begin(None, &principal, Purpose::Login).map_err(|cause| {
            let is_unknown = Trouble::of(&cause) == Some(Trouble::UnknownServer);
            let flag = if is_unknown { ". --principal names another" } else { "" };
            anyhow!("no ticket for {principal}: {cause:#}{flag}")
        })?;
    let sent = client.post(format!("http://{address}{LOGIN_PATH}")).body(ticket).send().await;
    let response = sent.map_err(|it| anyhow!("{}", anyhow::Error::from(it).root_cause()))?;
    let is_short = response.content_length().is_some_and(|it| it <= MAX_ANSWER_BYTES);
    anyhow::ensure!(is_short, "it is no ResourceManager of ryarn's; check the address");
    let (status, body) = (response.status(), response.text().await?);
    anyhow::ensure!(status.is_success(), "{}", printable(body.trim()));
    let open = || {
        let Answer { reply, token } = serde_json::from_str(&body)?;
        let token =
            initiator.finish(&BASE64.decode(reply)?)?.unwrap(&BASE64.decode(token)?, true)?;
        anyhow::Ok(Secret::new(String::from_utf8(token)?))
    };
    open().with_context(|| format!("it has not proved that it is {principal}"))
}

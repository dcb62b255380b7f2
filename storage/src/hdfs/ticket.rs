//! Showing a Kerberos ticket to a NameNode, with SASL (RFC 4752).

use anyhow::{Context as _, Result, ensure};
use prost::Message;
use ryarn_kerberos::{Context, Initiator, Keytab, Purpose};

use super::protection::{OF_CALLS, Protection};

pub(super) const NEGOTIATE: i32 = 1;
pub(super) const INITIATE: i32 = 2;
const RESPONSE: i32 = 4;
const WRAP: i32 = 5;

pub(super) const TAKES_NO_TICKET: &str =
    "it takes no ticket; for this HDFS, set hadoop.security.authentication to simple";

pub(super) struct Ticket<'a> {
    /// Without one, the ticket is from this user's own cache.
    pub(super) own: Option<&'a Keytab>,
    /// The NameNode's principal.
    pub(super) server: String,
    pub(super) least: Protection,
}

/// Signs or encrypts each message after the handshake.
pub(super) struct Layer {
    context: Context,
    seals: bool,
}

impl Ticket<'_> {
    /// Takes the strongest protection on offer, which may need no layer.
    pub(super) fn show(
        &self,
        mut exchange: impl FnMut(Sasl) -> Result<Sasl>,
    ) -> Result<Option<Layer>> {
        let mut step = |state, token, auths| exchange(Sasl { state, token, auths });
        let mut offers = step(NEGOTIATE, None, Vec::new())?.auths;
        offers.retain(|it| it.method == "KERBEROS");
        ensure!(!offers.is_empty(), TAKES_NO_TICKET);
        let (initiator, ticket) = Initiator::begin(self.own, &self.server, Purpose::Hdfs)
            .with_context(|| format!("no ticket for {}", self.server))?;
        let mut context = initiator.finish(step(INITIATE, Some(ticket), offers)?.token())?;
        let offer = step(RESPONSE, Some(Vec::new()), Vec::new())?;
        let offered = context.unwrap(offer.token(), false)?.first().copied().unwrap_or(0);
        let best = Protection::ALL.into_iter().rfind(|it| offered & it.bit() != 0);
        let chosen = self.least.require_of(best, OF_CALLS)?;
        step(RESPONSE, Some(context.wrap(&[chosen.bit(), 1, 0, 0], false)?), Vec::new())?;
        let seals = chosen == Protection::Privacy;
        Ok((chosen > Protection::Authentication).then_some(Layer { context, seals }))
    }
}

impl Layer {
    pub(super) fn wrap(&mut self, frame: &[u8]) -> Result<Sasl> {
        let token = Some(self.context.wrap(frame, self.seals)?);
        Ok(Sasl { state: WRAP, token, auths: Vec::new() })
    }

    pub(super) fn unwrap(&mut self, message: &Sasl) -> Result<Vec<u8>> {
        self.context.unwrap(message.token(), self.seals)
    }
}

#[derive(Message)]
pub(super) struct Sasl {
    #[prost(int32, required, tag = "2")]
    pub(super) state: i32,
    #[prost(bytes, optional, tag = "3")]
    pub(super) token: Option<Vec<u8>>,
    #[prost(message, repeated, tag = "4")]
    pub(super) auths: Vec<Offer>,
}

/// The server takes back only what it has offered, field for field.
#[derive(Message)]
pub(super) struct Offer {
    #[prost(string, required, tag = "1")]
    pub(super) method: String,
    #[prost(string, required, tag = "2")]
    mechanism: String,
    #[prost(string, optional, tag = "3")]
    service: Option<String>,
    #[prost(string, optional, tag = "4")]
    host: Option<String>,
}

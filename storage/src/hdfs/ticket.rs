//! Showing a Kerberos ticket to a NameNode, with SASL (RFC 4752).

use anyhow::{Context as _, Result, ensure};
use ryarn_config::Protection;
use ryarn_ipc::frame::{INITIATE, LAYERS, NEGOTIATE, RESPONSE, layer_choice, wrapping};
use ryarn_ipc::wire::Sasl;
use ryarn_kerberos::{Context, Initiator, Keytab, Purpose};

use super::protection::{self, OF_CALLS};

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
        let (best, bit) = LAYERS.into_iter().rfind(|it| offered & it.1 != 0).unzip();
        let chosen = protection::require(self.least, best, OF_CALLS)?;
        let choice = layer_choice(bit.unwrap_or_default());
        step(RESPONSE, Some(context.wrap(&choice, false)?), Vec::new())?;
        let seals = chosen == Protection::Privacy;
        Ok((chosen > Protection::Authentication).then_some(Layer { context, seals }))
    }
}

impl Layer {
    /// The body of the frame that carries this one.
    pub(super) fn wrap(&mut self, frame: &[u8]) -> Result<Vec<u8>> {
        self.context.wrap(frame, self.seals).map(wrapping)
    }

    pub(super) fn unwrap(&mut self, message: &Sasl) -> Result<Vec<u8>> {
        self.context.unwrap(message.token(), self.seals)
    }
}

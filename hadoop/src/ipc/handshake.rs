//! How a connection learns who is calling, and what protects its messages.
//!
//! Invariant: no caller is let in with less protection than its service requires.

use ryarn_common::token::{Secret, random_text};
use ryarn_config::Protection::{self, Authentication, Privacy};
use ryarn_ipc::frame::*;
use ryarn_ipc::wire::sasl::Auth;
use ryarn_ipc::wire::{ConnectionContext, Sasl};
use ryarn_kerberos::Accepted;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use super::connection::{Connection, Ended, bad_frame, take};
use super::digest;
use super::layer::Layer;
use super::service::{Identity, Service, invalid_token, reply};
use crate::exception::Class;
use crate::wire;

pub(super) const MAX_HANDSHAKE_FRAME_BYTES: usize = 64 << 10;

enum Proof {
    None,
    Token(Secret),
    Ticket {
        /// It stands for the ticket.
        token: Secret,
        principal: String,
    },
}

fn auth(method: &str, mechanism: &str, protocol: &str, server: &str) -> Auth {
    let (protocol, server) = (Some(protocol.into()), Some(server.into()));
    Auth { method: method.into(), mechanism: mechanism.into(), protocol, server, challenge: None }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    pub(super) async fn handshake(&mut self, service: &impl Service) -> Result<Identity, Ended> {
        let mut preamble = [0; 7];
        self.stream.read_exact(&mut preamble).await.map_err(|_| None)?;
        let proof = match preamble {
            [b'h', b'r', b'p', b'c', VERSION, _, WITH_SASL] => self.negotiate(service).await?,
            [b'h', b'r', b'p', b'c', VERSION, _, WITHOUT_SASL] => Proof::None,
            [.., VERSION, _, _] => return Err(bad_frame("an unknown kind of authentication")),
            [.., version, _, _] => {
                return Err(Some(Class::VersionMismatch.says(format!(
                    "Server IPC version {VERSION} cannot communicate with client version \
                     {version}; use the client of Hadoop 2.2 or later"
                ))));
            }
        };
        let name = self.expect::<ConnectionContext>(CONTEXT).await?.user.name.unwrap_or_default();
        let believed = match proof {
            // A client gives its whole principal here, unless it acts for somebody else.
            Proof::Ticket { token, principal } => {
                return Ok(Identity::Ticket {
                    token,
                    acts_for: (name != principal).then_some(name),
                });
            }
            Proof::Token(token) => return Ok(Identity::Token(token)),
            Proof::None => {
                async {
                    service.allow(Authentication)?;
                    service.believe(&name).await?;
                    require_least(service, Authentication)
                }
            }
        };
        let Err(refusal) = believed.await else { return Ok(Identity::Claimed(name)) };
        // The client is not listening yet: it hears the refusal as the answer to its first call.
        let _ = self.receive(MAX_HANDSHAKE_FRAME_BYTES).await;
        Err(Some(refusal))
    }

    async fn negotiate(&mut self, service: &impl Service) -> Result<Proof, Ended> {
        let nonce = random_text();
        let challenge =
            Some(digest::challenge(&nonce, service.least_protection()..=Privacy).into());
        let with_token = Auth { challenge, ..auth("TOKEN", "DIGEST-MD5", "", digest::REALM) };
        let parts = service.principal().and_then(|it| it.split_once('@')?.0.split_once('/'));
        // Without Kerberos, a client that has no token goes on, so that it can be told what to do.
        let other = match parts {
            Some((protocol, server)) => auth("KERBEROS", "GSSAPI", protocol, server),
            None => Auth { method: "SIMPLE".into(), ..Auth::default() },
        };
        self.expect_sasl(NEGOTIATE).await?;
        let offer = Sasl { state: NEGOTIATE, token: None, auths: vec![with_token, other] };
        self.send(reply(offer), false).await?;

        let Sasl { token, auths, .. } = self.expect_sasl(INITIATE).await?;
        match (auths.first().map(|it| it.method.as_str()), token.unwrap_or_default()) {
            (Some("SIMPLE"), _) => Ok(Proof::None),
            (Some("KERBEROS"), ticket) => self.check_ticket(service, ticket).await,
            (_, response) => self.check_token(service, &nonce, &response).await.map(Proof::Token),
        }
    }

    async fn check_token(
        &mut self,
        service: &impl Service,
        nonce: &str,
        response: &[u8],
    ) -> Result<Secret, Ended> {
        let wrong = || Some(invalid_token("the token is damaged, or is not from this cluster"));
        let response = digest::Response::parse(response).ok_or_else(wrong)?;
        service
            .allow(response.protection)
            .and_then(|()| require_least(service, response.protection))?;
        let token = service.token(&response.identifier().ok_or_else(wrong)?).await?;
        let password = wire::Token::new(&token, "", "").password;
        let proof = response.verify(nonce, &password).ok_or_else(wrong)?;
        self.send_sasl(SUCCESS, Some(proof.into())).await?;
        self.layer =
            Layer::of_digest(&response.session_key(nonce, &password), response.protection, true);
        Ok(token)
    }

    async fn check_ticket(
        &mut self,
        service: &impl Service,
        ticket: Vec<u8>,
    ) -> Result<Proof, Ended> {
        let (token, Accepted { reply, mut context, principal, .. }) =
            service.ticket(ticket).await?;
        // A client that does not ask the server to prove itself gets no reply.
        if !reply.is_empty() {
            self.send_sasl(CHALLENGE, Some(reply)).await?;
            self.expect_sasl(RESPONSE).await?;
        }
        let offered = LAYERS.iter().filter(|it| it.0 >= service.least_protection()).map(|it| it.1);
        let offer = context.wrap(&layer_choice(offered.sum()), false);
        self.send_sasl(CHALLENGE, Some(offer.map_err(bad_frame)?)).await?;
        let choice = self.expect_sasl(RESPONSE).await?.token.unwrap_or_default();
        let choice = context.unwrap(&choice, false).map_err(bad_frame)?;
        let chosen = LAYERS.iter().find(|it| choice.first() == Some(&it.1));
        let chosen = chosen.ok_or_else(|| bad_frame("the client has chosen no protection"))?.0;
        service.allow(chosen).and_then(|()| require_least(service, chosen))?;
        self.send_sasl(SUCCESS, None).await?;
        self.layer = Layer::of_ticket(context, chosen);
        Ok(Proof::Ticket { token, principal })
    }

    async fn send_sasl(&mut self, state: i32, token: Option<Vec<u8>>) -> Result<(), Ended> {
        self.send(reply(Sasl { state, token, auths: Vec::new() }), false).await
    }

    async fn expect_sasl(&mut self, state: i32) -> Result<Sasl, Ended> {
        let message: Sasl = self.expect(SASL).await?;
        if message.state == state { Ok(message) } else { Err(bad_frame("SASL is out of order")) }
    }

    async fn expect<T: prost::Message + Default>(&mut self, call: i32) -> Result<T, Ended> {
        let frame = self.receive(MAX_HANDSHAKE_FRAME_BYTES).await?;
        if self.request.call != call {
            return Err(bad_frame("the handshake is out of order"));
        }
        take(&mut &frame[..])
    }
}

fn require_least(service: &impl Service, chosen: Protection) -> crate::exception::Answer<()> {
    let least = service.least_protection();
    (chosen >= least).then_some(()).ok_or_else(|| {
        Class::AccessControl.says(format!(
            "this cluster requires {least}; use a token or a ticket, and set hadoop.rpc.protection to {least}"
        ))
    })
}

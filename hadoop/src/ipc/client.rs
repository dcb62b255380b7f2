//! The client's side of Hadoop's IPC, for masters and for the leader.

use anyhow::{Context, Result, anyhow, ensure};
use prost::Message;
use ryarn_ipc::client::{self, RemoteError, request};
use ryarn_ipc::frame::*;
use ryarn_ipc::wire::Sasl;
use ryarn_ipc::wire::sasl::Auth;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, ToSocketAddrs};

use super::connection::MAX_FRAME_BYTES;
use super::digest;
use super::layer::Layer;
use super::service::Call;
use crate::wire::Token;

/// How a client says who it is.
pub(crate) enum Credential {
    Name(String),
    Token(Token),
}

pub(crate) struct Client {
    stream: TcpStream,
    protocol: &'static str,
    last_call: i32,
    layer: Option<Layer>,
}

impl Client {
    pub(crate) async fn connect(
        address: impl ToSocketAddrs,
        protocol: &'static str,
        who: Credential,
    ) -> Result<Self> {
        let mut this = Self {
            stream: TcpStream::connect(address).await?,
            protocol,
            last_call: 0,
            layer: None,
        };
        this.stream.set_nodelay(true)?;
        let manner = if matches!(who, Credential::Name(_)) { WITHOUT_SASL } else { WITH_SASL };
        this.stream.write_all(&client::preamble(manner)).await?;
        let name = match who {
            Credential::Name(name) => Some(name),
            Credential::Token(token) => this.prove_token(&token).await.map(|()| None)?,
        };
        this.send(CONTEXT, &client::context(protocol, name.as_deref())).await?;
        Ok(this)
    }

    async fn step(
        &mut self,
        state: i32,
        token: Option<Vec<u8>>,
        auth: Option<Auth>,
    ) -> Result<Sasl> {
        let message = Sasl { state, token, auths: auth.into_iter().collect() };
        self.send(SASL, &message.encode_length_delimited_to_vec()).await?;
        Ok(Sasl::decode(&*self.receive().await?)?)
    }

    /// What the server offers for this method.
    async fn negotiate(&mut self, method: &str) -> Result<Auth> {
        let offers = self.step(NEGOTIATE, None, None).await?.auths;
        offers
            .into_iter()
            .find(|it| it.method == method)
            .with_context(|| format!("the server takes no {method}"))
    }

    /// It takes the strongest protection on offer.
    async fn prove_token(&mut self, token: &Token) -> Result<()> {
        let mut auth = self.negotiate("TOKEN").await?;
        let challenge = auth.challenge.take().and_then(|it| digest::Challenge::parse(&it));
        let digest::Challenge { nonce, strongest } = challenge.context("no challenge came")?;
        let proof = digest::Response::of_client(token, &nonce, strongest);
        self.step(INITIATE, Some(proof.to_text(&nonce).into()), Some(auth)).await?;
        self.layer =
            Layer::of_digest(&proof.session_key(&nonce, &token.password), strongest, false);
        Ok(())
    }

    async fn send(&mut self, call: i32, body: &[u8]) -> Result<()> {
        let mut bytes = request(call, body);
        if let Some(layer) = &mut self.layer {
            bytes = request(SASL, &wrapping(layer.wrap(&bytes)?));
        }
        Ok(self.stream.write_all(&bytes).await?)
    }

    async fn receive(&mut self) -> Result<Vec<u8>> {
        let length = self.stream.read_u32().await? as usize;
        ensure!(length <= MAX_FRAME_BYTES, "an answer has {length} bytes");
        let mut frame = vec![0; length];
        self.stream.read_exact(&mut frame).await?;
        let message = message_in(&frame)?;
        let Some(layer) = &mut self.layer else { return Ok(message.into()) };
        let frame = layer.unwrap(Sasl::decode(message)?.token.unwrap_or_default())?;
        message_in(frame.get(size_of::<u32>()..).unwrap_or_default()).map(Into::into)
    }

    /// Returns the answer's message, without its length.
    pub(crate) async fn call(&mut self, method: &str, request: &impl Message) -> Result<Vec<u8>> {
        let (protocol, body) = (self.protocol, request.encode_length_delimited_to_vec());
        self.relay(Call { protocol, method, body: &body }).await
    }

    /// The same for a call that another client has made.
    pub(crate) async fn relay(&mut self, Call { method, body, .. }: Call<'_>) -> Result<Vec<u8>> {
        self.last_call += 1;
        self.send(self.last_call, &client::call(self.protocol, method, body)).await?;
        self.receive().await
    }
}

/// An application chooses the words of its master's errors, so they are cut and escaped.
fn message_in(frame: &[u8]) -> Result<&[u8]> {
    client::message_in(frame).map_err(|error| match error.downcast::<RemoteError>() {
        Ok(it) => anyhow!("{}", it.message.chars().take(500).collect::<String>().escape_debug()),
        Err(error) => error,
    })
}

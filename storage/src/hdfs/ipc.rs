//! Hadoop's IPC with a claimed name or a ticket, for the few calls that hdfs-native does not offer.

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use prost::Message;

use super::ticket::{Layer, Sasl, Ticket};

const TIME_TO_CONNECT: Duration = Duration::from_secs(5);
const TIME_TO_ANSWER: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: usize = 64 << 20;
const CONTEXT_CALL: i32 = -3;
const SASL_CALL: i32 = -33;
const PROTOBUF_ENGINE: i32 = 2;
const FATAL: i32 = 2;

/// The server has answered with an exception.
#[derive(Debug, thiserror::Error)]
#[error("{}", message.lines().next().unwrap_or(class))]
pub(super) struct RemoteError {
    pub(super) class: String,
    message: String,
}

pub(super) struct Connection {
    stream: TcpStream,
    protocol: &'static str,
    calls: i32,
    layer: Option<Layer>,
}

pub(super) fn dial(address: &str) -> Result<TcpStream> {
    let mut addresses = address.to_socket_addrs()?;
    let stream = addresses.find_map(|it| TcpStream::connect_timeout(&it, TIME_TO_CONNECT).ok());
    let stream = stream.with_context(|| format!("cannot reach {address}"))?;
    stream.set_read_timeout(Some(TIME_TO_ANSWER))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// The next message that begins with its own length, as those of DataNodes do.
pub(super) fn receive_delimited<T: Message + Default>(stream: &mut impl Read) -> Result<T> {
    let mut size = Vec::new();
    while size.last().is_none_or(|it| *it >= 0x80) && size.len() < 10 {
        size.extend(receive(stream, 1)?);
    }
    Ok(T::decode(&receive(stream, prost::decode_length_delimiter(&size[..])?)?[..])?)
}

/// The next `size` bytes of an answer.
pub(super) fn receive(stream: &mut impl Read, size: usize) -> Result<Vec<u8>> {
    ensure!(size <= MAX_ANSWER_BYTES, "the answer is too long");
    let mut bytes = vec![0; size];
    stream.read_exact(&mut bytes)?;
    Ok(bytes)
}

impl Connection {
    pub(super) fn open(address: &str, protocol: &'static str, user: &str) -> Result<Self> {
        Self::greet(address, protocol, 0)?.introduce(Some(user))
    }

    /// The server takes the caller for the ticket's owner, or for the user whom that `acts_for`.
    pub(super) fn open_with(
        address: &str,
        protocol: &'static str,
        ticket: &Ticket,
        acts_for: Option<&str>,
    ) -> Result<Self> {
        let mut this = Self::greet(address, protocol, SASL_CALL as u8)?;
        this.layer = ticket.show(|message| {
            this.send(SASL_CALL, &message.encode_length_delimited_to_vec())?;
            this.answer()
        })?;
        this.introduce(acts_for)
    }

    fn greet(address: &str, protocol: &'static str, manner: u8) -> Result<Self> {
        let mut stream = dial(address)?;
        stream.write_all(&[&b"hrpc\x09\0"[..], &[manner]].concat())?;
        Ok(Self { stream, protocol, calls: 0, layer: None })
    }

    fn introduce(mut self, user: Option<&str>) -> Result<Self> {
        let user = user.map(|it| User { name: it.into() });
        let context = Caller { user, protocol: self.protocol.into() };
        self.send(CONTEXT_CALL, &context.encode_length_delimited_to_vec()).map(|()| self)
    }

    pub(super) fn call<T: Message + Default>(
        &mut self,
        name: &str,
        request: &impl Message,
    ) -> Result<T> {
        self.calls += 1;
        let method = Method { name: name.into(), protocol: self.protocol.into(), version: 1 };
        let body =
            [method.encode_length_delimited_to_vec(), request.encode_length_delimited_to_vec()];
        self.send(self.calls, &body.concat())?;
        self.answer()
    }

    fn send(&mut self, call: i32, body: &[u8]) -> Result<()> {
        let mut bytes = frame(call, body)?;
        if let Some(layer) = &mut self.layer {
            bytes = frame(SASL_CALL, &layer.wrap(&bytes)?.encode_length_delimited_to_vec())?;
        }
        Ok(self.stream.write_all(&bytes)?)
    }

    fn answer<T: Message + Default>(&mut self) -> Result<T> {
        let Some(layer) = &mut self.layer else { return read_answer(&mut self.stream) };
        // Hadoop's servers wrap each answer whole, however long it is.
        read_answer(&mut &layer.unwrap(&read_answer::<Sasl>(&mut self.stream)?)?[..])
    }
}

fn frame(call: i32, body: &[u8]) -> Result<Vec<u8>> {
    let header = CallHeader { kind: PROTOBUF_ENGINE, operation: 0, call, client: vec![0; 16] };
    with_length(&[&header.encode_length_delimited_to_vec(), body].concat())
}

pub(super) fn with_length(frame: &[u8]) -> Result<Vec<u8>> {
    Ok([&u32::try_from(frame.len())?.to_be_bytes(), frame].concat())
}

/// What a client has sent in a step of SASL.
pub(super) fn decode_step(mut frame: &[u8]) -> Result<Sasl> {
    ensure!(
        CallHeader::decode_length_delimited(&mut frame)?.call == SASL_CALL,
        "SASL was cut short"
    );
    Ok(Sasl::decode_length_delimited(frame)?)
}

/// The answer with which a server ends a connection.
pub(super) fn fatal_answer(class: &str, message: String) -> Vec<u8> {
    AnswerHeader { status: FATAL, class: class.into(), message }.encode_length_delimited_to_vec()
}

/// A message in either direction, without the length before it.
pub(super) fn read_frame(stream: &mut impl Read) -> Result<Vec<u8>> {
    let mut size = [0; 4];
    stream.read_exact(&mut size).context("it does not answer")?;
    receive(stream, u32::from_be_bytes(size) as usize)
}

fn read_answer<T: Message + Default>(stream: &mut impl Read) -> Result<T> {
    decode_answer(&read_frame(stream)?)
}

pub(super) fn decode_answer<T: Message + Default>(mut answer: &[u8]) -> Result<T> {
    let AnswerHeader { status, class, message } = Message::decode_length_delimited(&mut answer)?;
    if status != 0 {
        bail!(RemoteError { class, message });
    }
    Ok(T::decode_length_delimited(&mut answer)?)
}

#[derive(Message)]
struct CallHeader {
    #[prost(int32, required, tag = "1")]
    kind: i32,
    #[prost(int32, required, tag = "2")]
    operation: i32,
    #[prost(sint32, required, tag = "3")]
    call: i32,
    #[prost(bytes, required, tag = "4")]
    client: Vec<u8>,
}

#[derive(Message)]
struct Caller {
    #[prost(message, tag = "2")]
    user: Option<User>,
    #[prost(string, tag = "3")]
    protocol: String,
}

#[derive(Message)]
struct User {
    #[prost(string, tag = "1")]
    name: String,
}

#[derive(Message)]
struct Method {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    protocol: String,
    #[prost(uint64, tag = "3")]
    version: u64,
}

#[derive(Message)]
struct AnswerHeader {
    #[prost(int32, tag = "2")]
    status: i32,
    #[prost(string, tag = "4")]
    class: String,
    #[prost(string, tag = "5")]
    message: String,
}

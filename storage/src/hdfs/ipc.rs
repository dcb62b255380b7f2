//! Hadoop's IPC with a claimed name or a ticket, for the few calls that hdfs-native does not offer.

use std::io::{Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use prost::Message;
use ryarn_ipc::client::{self, message_in, request};
use ryarn_ipc::frame::{CONTEXT, SASL, WITH_SASL, WITHOUT_SASL};

use super::ticket::{Layer, Ticket};

const TIME_TO_CONNECT: Duration = Duration::from_secs(5);
const TIME_TO_ANSWER: Duration = Duration::from_secs(20);
const MAX_ANSWER_BYTES: usize = 64 << 20;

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
        Self::greet(address, protocol, WITHOUT_SASL)?.introduce(Some(user))
    }

    /// The server takes the caller for the ticket's owner, or for the user whom that `acts_for`.
    pub(super) fn open_with(
        address: &str,
        protocol: &'static str,
        ticket: &Ticket,
        acts_for: Option<&str>,
    ) -> Result<Self> {
        let mut this = Self::greet(address, protocol, WITH_SASL)?;
        this.layer = ticket.show(|message| {
            this.send(SASL, &message.encode_length_delimited_to_vec())?;
            this.answer()
        })?;
        this.introduce(acts_for)
    }

    fn greet(address: &str, protocol: &'static str, manner: u8) -> Result<Self> {
        let mut stream = dial(address)?;
        stream.write_all(&client::preamble(manner))?;
        Ok(Self { stream, protocol, calls: 0, layer: None })
    }

    fn introduce(mut self, user: Option<&str>) -> Result<Self> {
        self.send(CONTEXT, &client::context(self.protocol, user)).map(|()| self)
    }

    pub(super) fn call<T: Message + Default>(
        &mut self,
        name: &str,
        message: &impl Message,
    ) -> Result<T> {
        self.calls += 1;
        let body = client::call(self.protocol, name, &message.encode_length_delimited_to_vec());
        self.send(self.calls, &body)?;
        self.answer()
    }

    fn send(&mut self, call: i32, body: &[u8]) -> Result<()> {
        let mut bytes = request(call, body);
        if let Some(layer) = &mut self.layer {
            bytes = request(SASL, &layer.wrap(&bytes)?);
        }
        Ok(self.stream.write_all(&bytes)?)
    }

    fn answer<T: Message + Default>(&mut self) -> Result<T> {
        let Some(layer) = &mut self.layer else { return read_answer(&mut self.stream) };
        // Hadoop's servers wrap each answer whole, however long it is.
        read_answer(&mut &layer.unwrap(&read_answer(&mut self.stream)?)?[..])
    }
}

/// A message in either direction, without the length before it.
pub(super) fn read_frame(stream: &mut impl Read) -> Result<Vec<u8>> {
    let mut size = [0; 4];
    stream.read_exact(&mut size).context("it does not answer")?;
    receive(stream, u32::from_be_bytes(size) as usize)
}

fn read_answer<T: Message + Default>(stream: &mut impl Read) -> Result<T> {
    Ok(T::decode(message_in(&read_frame(stream)?)?)?)
}

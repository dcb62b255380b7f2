//! The frames of one connection to a daemon, in clear or inside a security layer.

use std::collections::VecDeque;
use std::time::Duration;

use prost::Message;
use ryarn_ipc::frame::{NO_CALL, SASL, VERSION, WRAP, frame, wrapping};
use ryarn_ipc::wire::{RequestHeader, ResponseHeader, Sasl};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use super::layer::{Layer, MAX_OVERHEAD_BYTES};
use crate::exception::{Answer, Class, Exception};

pub(super) const MAX_FRAME_BYTES: usize = 8 << 20;
/// For the whole handshake, for the rest of a frame that has begun, and for taking an answer.
pub(super) const IO_TIMEOUT: Duration = Duration::from_secs(30);
/// Clients close a connection after 10 s without a call, and ping while they wait for one.
const MAX_IDLE: Duration = Duration::from_secs(600);

/// Why a connection ends: with a last word, or because the peer has gone.
pub(super) type Ended = Option<Exception>;

pub(super) struct Connection<S> {
    pub(super) stream: BufReader<S>,
    /// The header of the frame that is being answered.
    pub(super) request: RequestHeader,
    pub(super) layer: Option<Layer>,
    /// What has been unwrapped, and not yet read. A client may wrap any part of its stream at once.
    unwrapped: VecDeque<u8>,
    io_timeout: Duration,
}

pub(super) fn bad_frame(message: impl ToString) -> Ended {
    Some(Class::BadFrame.says(message))
}

pub(super) fn late(what: &str) -> Ended {
    bad_frame(format!("{what} took more than {} s", IO_TIMEOUT.as_secs()))
}

/// Takes one message off the front of a frame.
pub(super) fn take<T: Message + Default>(frame: &mut &[u8]) -> Result<T, Ended> {
    T::decode_length_delimited(frame).map_err(|error| bad_frame(format!("a bad header: {error}")))
}

fn check_length(length: usize, limit: usize) -> Result<usize, Ended> {
    let too_long = || bad_frame(format!("a frame may have {limit} bytes, but this has {length}"));
    (length <= limit).then_some(length).ok_or_else(too_long)
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    pub(super) fn new(stream: S, io_timeout: Duration) -> Self {
        let request = RequestHeader { call: NO_CALL, ..Default::default() };
        Self {
            stream: BufReader::new(stream),
            request,
            layer: None,
            unwrapped: VecDeque::new(),
            io_timeout,
        }
    }

    /// Reads a frame, keeps its header, and returns the rest.
    pub(super) async fn receive(&mut self, limit: usize) -> Result<Vec<u8>, Ended> {
        self.request = RequestHeader { call: NO_CALL, ..Default::default() };
        let mut frame = match self.layer {
            Some(_) => self.read_wrapped(limit).await?,
            None => self.read(limit).await?,
        };
        let mut body = &frame[..];
        self.request = take(&mut body)?;
        frame.drain(..frame.len() - body.len());
        Ok(frame)
    }

    async fn read(&mut self, limit: usize) -> Result<Vec<u8>, Ended> {
        let length = timeout(MAX_IDLE, self.stream.read_u32()).await.ok().and_then(Result::ok);
        let length = check_length(length.ok_or(None)? as usize, limit)?;
        // The buffer grows with what arrives, not with what is announced.
        let (mut rest, mut frame) = ((&mut self.stream).take(length as u64), Vec::new());
        let read = timeout(self.io_timeout, rest.read_to_end(&mut frame)).await;
        if read.map_err(|_| late("a frame"))?.map_err(|_| None)? < length {
            return Err(bad_frame(format!("a frame of {length} bytes was cut at {}", frame.len())));
        }
        Ok(frame)
    }

    async fn read_wrapped(&mut self, limit: usize) -> Result<Vec<u8>, Ended> {
        loop {
            if let Some(length) = self.unwrapped.make_contiguous().first_chunk() {
                let end = length.len() + check_length(u32::from_be_bytes(*length) as usize, limit)?;
                if self.unwrapped.len() >= end {
                    return Ok(self.unwrapped.drain(..end).skip(size_of::<u32>()).collect());
                }
            }
            // The context, whose limit is small, shares its wrapping with the first call.
            let outer = self.read(MAX_FRAME_BYTES + MAX_OVERHEAD_BYTES).await?;
            let mut body = &outer[..];
            let is_sasl = take::<RequestHeader>(&mut body)?.call == SASL;
            let message = is_sasl.then(|| take::<Sasl>(&mut body)).transpose()?;
            let wrapped = message.filter(|it| it.state == WRAP).and_then(|it| it.token);
            let (wrapped, layer) = wrapped
                .zip(self.layer.as_mut())
                .ok_or_else(|| bad_frame("a frame is not protected"))?;
            self.unwrapped.extend(layer.unwrap(wrapped).map_err(bad_frame)?);
        }
    }

    pub(super) async fn send(
        &mut self,
        answer: Answer<Vec<u8>>,
        is_last: bool,
    ) -> Result<(), Ended> {
        let mut header = ResponseHeader {
            call: self.request.call as u32,
            version: VERSION.into(),
            client: std::mem::take(&mut self.request.client),
            retries: self.request.retries,
            ..Default::default()
        };
        let body = answer.unwrap_or_else(|Exception { class, message }| {
            header.status = if is_last { 2 } else { 1 };
            header.detail = Some(detail(class, is_last));
            (header.class, header.message) = (Some(class.name()), Some(message));
            Vec::new()
        });
        let mut bytes = frame(&[&header.encode_length_delimited_to_vec(), &body]);
        if let Some(layer) = &mut self.layer {
            let header =
                ResponseHeader { call: SASL as u32, version: VERSION.into(), ..Default::default() };
            let body = wrapping(layer.wrap(&bytes).map_err(|_| None)?);
            bytes = frame(&[&header.encode_length_delimited_to_vec(), &body]);
        }
        let written = timeout(self.io_timeout, self.stream.write_all(&bytes)).await;
        written.ok().and_then(Result::ok).ok_or(None)
    }
}

/// Hadoop's code for the kind of an error.
fn detail(class: Class, is_last: bool) -> i32 {
    match (class, is_last) {
        (Class::NoSuchProtocol, _) => 3,
        (Class::VersionMismatch, false) => 6,
        (Class::VersionMismatch, true) => 14,
        (Class::BadFrame, true) => 12,
        (_, true) => 15,
        (_, false) => 1,
    }
}

//! What a client sends, and how it reads an answer.

use anyhow::{Context, Result, bail};
use prost::Message;

use crate::frame::{VERSION, frame};
use crate::wire::connection_context::User;
use crate::wire::{ConnectionContext, MethodHeader, RequestHeader, ResponseHeader};

/// The server has answered with an exception.
#[derive(Debug, thiserror::Error)]
#[error("{}", message.lines().next().unwrap_or(class))]
pub struct RemoteError {
    pub class: String,
    pub message: String,
}

/// A connection's first bytes. `manner` says whether SASL follows.
pub fn preamble(manner: u8) -> [u8; 7] {
    [b'h', b'r', b'p', b'c', VERSION, 0, manner]
}

/// A whole frame.
pub fn request(call: i32, body: &[u8]) -> Vec<u8> {
    let header =
        RequestHeader { kind: Some(2), operation: Some(0), call, client: vec![0; 16], retries: 0 };
    frame(&[&header.encode_length_delimited_to_vec(), body])
}

/// The body of the frame that ends the handshake. After SASL, a `user` is one to act for.
pub fn context(protocol: &str, user: Option<&str>) -> Vec<u8> {
    let user = User { name: user.filter(|it| !it.is_empty()).map(Into::into) };
    ConnectionContext { user, protocol: Some(protocol.into()) }.encode_length_delimited_to_vec()
}

/// The body of a call. `message` begins with its length.
pub fn call(protocol: &str, method: &str, message: &[u8]) -> Vec<u8> {
    let header = MethodHeader { method: method.into(), protocol: protocol.into(), version: 1 };
    [&header.encode_length_delimited_to_vec(), message].concat()
}

/// The message of an answer, without its length, or else the answer's [`RemoteError`].
pub fn message_in(mut frame: &[u8]) -> Result<&[u8]> {
    let header = ResponseHeader::decode_length_delimited(&mut frame)?;
    if header.status != 0 {
        bail!(RemoteError { class: header.class().into(), message: header.message().into() });
    }
    let length = prost::decode_length_delimiter(&mut frame)?;
    frame.get(..length).context("an answer is cut short")
}

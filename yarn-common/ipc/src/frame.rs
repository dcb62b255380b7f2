//! The numbers and the frames that both sides of a connection know.

use prost::Message;
use ryarn_config::Protection;

use crate::wire::Sasl;

pub const VERSION: u8 = 9;

// The ids of frames that are not calls.
pub const NO_CALL: i32 = -1;
pub const CONTEXT: i32 = -3;
pub const PING: i32 = -4;
pub const SASL: i32 = -33;
// The preamble's last byte.
pub const WITHOUT_SASL: u8 = 0;
pub const WITH_SASL: u8 = SASL as u8;
// The states of SASL.
pub const SUCCESS: i32 = 0;
pub const NEGOTIATE: i32 = 1;
pub const INITIATE: i32 = 2;
pub const CHALLENGE: i32 = 3;
pub const RESPONSE: i32 = 4;
pub const WRAP: i32 = 5;

/// RFC 4752 gives each protection a bit.
pub const LAYERS: [(Protection, u8); 3] =
    [(Protection::Authentication, 1), (Protection::Integrity, 2), (Protection::Privacy, 4)];

/// Those bits, and how much the other side should wrap at once.
pub fn layer_choice(bits: u8) -> [u8; 4] {
    [bits, 1, 0, 0]
}

/// The parts behind their length.
pub fn frame(parts: &[&[u8]]) -> Vec<u8> {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    [&[&(length as u32).to_be_bytes()[..]], parts].concat().concat()
}

/// The body of a frame that carries others, which a security layer has wrapped.
pub fn wrapping(wrapped: Vec<u8>) -> Vec<u8> {
    Sasl { state: WRAP, token: Some(wrapped), auths: Vec::new() }.encode_length_delimited_to_vec()
}

/// A message behind its length.
pub fn delimited(message: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::encode_varint(message.len() as u64, &mut bytes);
    bytes.extend(message);
    bytes
}

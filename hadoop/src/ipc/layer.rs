//! SASL's security layers, which sign or encrypt each message after the handshake.

use anyhow::{Context as _, Result, ensure};
use cbc::cipher::{Array, BlockModeDecrypt, BlockModeEncrypt, KeyIvInit};
use des::TdesEde2;
use hmac::{Hmac, KeyInit, Mac};
use md5::{Digest, Md5};
use ryarn_config::Protection;

const BLOCK_BYTES: usize = 8;
const MAC_BYTES: usize = 10;
const MESSAGE_TYPE: [u8; 2] = [0, 1];
/// The most that either layer adds to a message.
pub(super) const MAX_OVERHEAD_BYTES: usize = 256;

pub(crate) enum Layer {
    Ticket {
        context: ryarn_kerberos::Context,
        seals: bool,
    },
    /// RFC 2831's, with its cipher `3des`. Hadoop's clients know none that is stronger.
    Digest {
        own: Box<Direction<cbc::Encryptor<TdesEde2>>>,
        other: Box<Direction<cbc::Decryptor<TdesEde2>>>,
    },
}

pub(crate) struct Direction<C> {
    signer: Hmac<Md5>,
    /// One chain runs through all the messages.
    cipher: Option<C>,
    next: u32,
}

impl<C: KeyIvInit> Direction<C> {
    fn new(session: &[u8], way: &str, protection: Protection) -> Self {
        let derive = |from, use_| {
            Md5::digest(
                [session, format!("Digest {from} to {way} {use_} key magic constant").as_bytes()]
                    .concat(),
            )
        };
        let sealing = derive("H(A1)", "sealing");
        // DES takes seven bits of each byte.
        let spread = |seven: &[u8]| {
            let bits = seven.iter().fold(0, |all, it| all << 8 | u64::from(*it));
            (0..8).rev().map(move |at| (bits >> (7 * at) << 1) as u8)
        };
        let key: Vec<_> = sealing[..14].chunks(7).flat_map(spread).collect();
        let cipher = C::new_from_slices(&key, &sealing[8..]).expect("both have their sizes");
        let signer =
            KeyInit::new_from_slice(&derive("session key", "signing")).expect("any size will do");
        Self { signer, cipher: (protection == Protection::Privacy).then_some(cipher), next: 0 }
    }

    /// Returns what follows the message too.
    fn sign_next(&mut self, message: &[u8]) -> Result<(Hmac<Md5>, Vec<u8>)> {
        let number = self.next.to_be_bytes();
        self.next = self.next.checked_add(1).context("the connection has had too many messages")?;
        Ok((
            self.signer.clone().chain_update(number).chain_update(message),
            [&MESSAGE_TYPE[..], &number].concat(),
        ))
    }
}

impl Layer {
    /// `None` if nothing is to be done to messages.
    pub(super) fn of_ticket(
        context: ryarn_kerberos::Context,
        protection: Protection,
    ) -> Option<Self> {
        let seals = protection == Protection::Privacy;
        (protection > Protection::Authentication).then_some(Self::Ticket { context, seals })
    }

    /// The same, from the key of a session of DIGEST-MD5.
    pub(crate) fn of_digest(
        session: &[u8],
        protection: Protection,
        is_server: bool,
    ) -> Option<Self> {
        let mut ways = ["client-to-server", "server-to-client"];
        ways.rotate_left(is_server.into());
        (protection > Protection::Authentication).then(|| Self::Digest {
            own: Box::new(Direction::new(session, ways[0], protection)),
            other: Box::new(Direction::new(session, ways[1], protection)),
        })
    }

    pub(crate) fn wrap(&mut self, message: &[u8]) -> Result<Vec<u8>> {
        let own = match self {
            Self::Ticket { context, seals } => return context.wrap(message, *seals),
            Self::Digest { own, .. } => own,
        };
        let (signature, end) = own.sign_next(message)?;
        let padding = own
            .cipher
            .as_ref()
            .map_or(0, |_| BLOCK_BYTES - (message.len() + MAC_BYTES) % BLOCK_BYTES);
        let signature = signature.finalize().into_bytes();
        let mut bytes = [message, &vec![padding as u8; padding], &signature[..MAC_BYTES]].concat();
        if let Some(cipher) = &mut own.cipher {
            cipher.encrypt_blocks(Array::slice_as_chunks_mut(&mut bytes).0);
        }
        bytes.extend(end);
        Ok(bytes)
    }

    /// After a failure the connection must end. Every kind of damage gets the same words.
    pub(crate) fn unwrap(&mut self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        const DAMAGED: &str = "a message is damaged, repeated, or out of order";
        let other = match self {
            Self::Ticket { context, seals } => return context.unwrap(&bytes, *seals),
            Self::Digest { other, .. } => other,
        };
        let end =
            bytes.split_off(bytes.len().checked_sub(MESSAGE_TYPE.len() + 4).context(DAMAGED)?);
        if let Some(cipher) = &mut other.cipher {
            let (blocks, rest) = Array::slice_as_chunks_mut(&mut bytes);
            ensure!(rest.is_empty(), DAMAGED);
            cipher.decrypt_blocks(blocks);
        }
        let signature = bytes.split_off(bytes.len().checked_sub(MAC_BYTES).context(DAMAGED)?);
        let padding = other.cipher.as_ref().and(bytes.last()).map_or(0, |it| usize::from(*it));
        bytes.truncate(bytes.len().saturating_sub(padding));
        let (expected, expected_end) = other.sign_next(&bytes)?;
        ensure!(expected.verify_truncated_left(&signature).is_ok() && end == expected_end, DAMAGED);
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz;

    fn pair(protection: Protection) -> [Layer; 2] {
        [false, true].map(|is_server| Layer::of_digest(&[7; 16], protection, is_server).unwrap())
    }

    #[test]
    fn a_message_arrives_once_and_only_at_the_other_side() {
        for protection in [Protection::Integrity, Protection::Privacy] {
            for length in 0..20 {
                let ([mut client, mut server], message) =
                    (pair(protection), b"a marker, again and again");
                let (message, first) = (&message[..length], client.wrap(b"first").unwrap());
                let wrapped = client.wrap(message).unwrap();
                assert_eq!(first.starts_with(b"first"), protection == Protection::Integrity);
                assert_eq!(server.unwrap(first.clone()).unwrap(), b"first");
                assert_eq!(server.unwrap(wrapped.clone()).unwrap(), message);
                assert!(server.unwrap(wrapped).is_err() && client.unwrap(first).is_err());
            }
        }
    }

    #[test]
    fn fuzz_no_damage_changes_a_message() {
        for protection in [Protection::Integrity, Protection::Privacy] {
            let good = pair(protection)[0].wrap(b"kill application 7").unwrap();
            for (seed, bytes) in fuzz::mutations(&good) {
                let read = pair(protection)[1].unwrap(bytes);
                assert!(
                    read.is_err() || read.is_ok_and(|it| it == b"kill application 7"),
                    "seed {seed}"
                );
            }
        }
    }
}

//! A record's bytes, which are JSON with the version of its format.

use anyhow::{Result, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Raise it with each release that stores what an earlier one must not ignore, such as a new kind of
/// record. A record of version 2 has the form of version 1.
const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    value: T,
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(&Versioned { version: VERSION, value }).expect("a record is plain data")
}

/// A record of a later release. Unlike a damaged one, it must stop the start.
#[derive(Debug, thiserror::Error)]
#[error("it has format {0}, but this ryarn reads only up to {VERSION}; upgrade ryarn")]
pub(crate) struct NewerFormat(u32);

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let Versioned { version, value: serde::de::IgnoredAny } = serde_json::from_slice(bytes)?;
    if version > VERSION {
        bail!(NewerFormat(version));
    }
    Ok(serde_json::from_slice::<Versioned<T>>(bytes)?.value)
}

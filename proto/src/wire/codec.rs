//! Messages to bytes and back. This is the only module that names bincode.

use bincode::config::{self, Config};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The most bytes in one encoded message: a configuration of two topologies, each of the largest.
pub const MAX_MESSAGE: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
#[error("malformed message: {0}")]
pub struct Malformed(String);

impl Malformed {
    pub fn because(why: impl ToString) -> Self {
        Self(why.to_string())
    }
}

/// Room for nearly every message, so that its buffer need not grow.
pub(super) const USUAL_BYTES: usize = 256;

/// bincode would otherwise trust a length that it has just read.
fn settings() -> impl Config {
    config::standard().with_limit::<{ 8 * MAX_MESSAGE }>()
}

pub fn encode<T: Serialize>(message: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(USUAL_BYTES);
    append(message, &mut bytes);
    bytes
}

pub(super) fn append<T: Serialize>(message: &T, bytes: &mut Vec<u8>) {
    let written = bincode::serde::encode_into_std_write(message, bytes, settings());
    written.expect("wire types are plain data");
}

/// Decodes one message that fills `bytes` exactly.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    match decode_prefix(bytes)? {
        (message, []) => Ok(message),
        (_, rest) => Err(Malformed(format!("{} bytes follow its end", rest.len()))),
    }
}

/// Decodes one message from the front of `bytes`, and returns the rest too.
pub fn decode_prefix<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8]), Malformed> {
    let (message, used) = bincode::serde::borrow_decode_from_slice(bytes, settings())
        .map_err(|error| Malformed(error.to_string()))?;
    Ok((message, &bytes[used..]))
}

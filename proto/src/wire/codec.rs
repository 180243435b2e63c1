//! Messages to bytes and back. This is the only module that names bincode.

use bincode::config::{self, Config};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The most bytes in one encoded message: a configuration of two topologies, each of the largest.
pub const MAX_MESSAGE: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
#[error("malformed message: {0}")]
pub struct Malformed(String);

/// bincode would otherwise trust a length that it has just read.
fn settings() -> impl Config {
    config::standard().with_limit::<{ 8 * MAX_MESSAGE }>()
}

pub fn encode<T: Serialize>(message: &T) -> Vec<u8> {
    bincode::serde::encode_to_vec(message, settings()).expect("wire types are plain data")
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

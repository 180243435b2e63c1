//! Messages to bytes and back. This is the only module that names bincode.

use bincode::config::{self, Config};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The most bytes in one encoded message: what one Noise message can carry.
pub const MAX_MESSAGE: usize = 65_519;

/// bincode reserves memory by a length that it has just read, and counts its limit in decoded
/// bytes, of which a one-byte integer can become eight.
const DECODED_LIMIT: usize = 8 * MAX_MESSAGE;

#[derive(Debug, thiserror::Error)]
#[error("malformed message: {0}")]
pub struct Malformed(String);

fn settings() -> impl Config {
    config::standard().with_limit::<DECODED_LIMIT>()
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
pub fn decode_prefix<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8]), Malformed> {
    let (message, used) = bincode::serde::decode_from_slice(bytes, settings())
        .map_err(|error| Malformed(error.to_string()))?;
    Ok((message, &bytes[used..]))
}

//! A list of sections, which is how frames, hellos and notices can grow.
//!
//! A section is a tag, a length, and that many bytes of bincode. A reader skips one whose tag it
//! does not know, so a later release can add sections. It must never change one, or use a tag again.

use serde::Serialize;

use super::codec::{self, Malformed, USUAL_BYTES};

pub(super) type Tag = u8;

pub(super) struct Writer(Vec<u8>);

impl Writer {
    pub fn new() -> Self {
        Self(Vec::with_capacity(USUAL_BYTES))
    }

    pub fn push(&mut self, tag: Tag, content: &impl Serialize) {
        let start = self.0.len();
        codec::append(content, &mut self.0);
        let length = self.0.len() - start;
        // The length is known only now, so the head is written last and moved to the front.
        codec::append(&(tag, length), &mut self.0);
        self.0[start..].rotate_left(length);
    }

    pub fn finish(self) -> Vec<u8> {
        self.0
    }
}

/// Gives each section of `bytes` to `take`, in order.
pub(super) fn read(
    mut bytes: &[u8],
    mut take: impl FnMut(Tag, &[u8]) -> Result<(), Malformed>,
) -> Result<(), Malformed> {
    while !bytes.is_empty() {
        let ((tag, content), rest) = codec::decode_prefix(bytes)?;
        take(tag, content)?;
        bytes = rest;
    }
    Ok(())
}

/// Fills a place that only one section may fill.
pub(super) fn fill<T>(place: &mut Option<T>, value: T) -> Result<(), Malformed> {
    match place.replace(value) {
        None => Ok(()),
        Some(_) => Err(Malformed::because("it has two sections where one may be")),
    }
}

pub(super) fn require<T>(place: Option<T>) -> Result<T, Malformed> {
    place.ok_or_else(|| Malformed::because("it lacks a section"))
}

//! The bytes of a notice. It comes with no hello, perhaps from the watchdog of an older release, so
//! they are the same in every version of the wire.

use super::codec::{self, Malformed};
use super::sections::{self, Tag, Writer};
use super::succession::Notice;

const HANDOVER: Tag = 0;
const RELEASE: Tag = 1;

impl Notice {
    pub fn encode(&self) -> Vec<u8> {
        let mut sections = Writer::new();
        match self {
            Self::Handover(handover) => sections.push(HANDOVER, handover),
            Self::Release(release) => sections.push(RELEASE, release),
        }
        sections.finish()
    }

    /// `None` is a kind of notice that only a later release knows.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, Malformed> {
        let mut notice = None;
        sections::read(bytes, |tag, content| match tag {
            HANDOVER => sections::fill(&mut notice, Self::Handover(codec::decode(content)?)),
            RELEASE => sections::fill(&mut notice, Self::Release(codec::decode(content)?)),
            _ => Ok(()),
        })?;
        Ok(notice)
    }
}

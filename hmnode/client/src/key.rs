//! The cluster key, and its file.

use std::io;
use std::path::Path;

use hm_proto::topology::{FileError, without_bom};

use crate::bad_file::BadFile;
use crate::files::read_text;

/// Names the file's format, with its version.
const PREFIX: &str = "hmkey1";
const MAX_FILE_BYTES: u64 = 64 << 10;
const COPY: &str = "copy the cluster's key here, which `hmctl generate` wrote beside the topology";

/// The secret that every node and `hmctl` share. It has no `Debug`, so it reaches no log.
#[derive(Clone, PartialEq, Eq)]
pub struct Key(pub(crate) [u8; 32]);

impl Key {
    pub fn generate() -> io::Result<Self> {
        let mut key = [0; 32];
        getrandom::fill(&mut key).map_err(io::Error::other)?;
        Ok(Self(key))
    }

    pub fn read(path: &Path) -> Result<Self, BadFile> {
        let text = read_text(path, MAX_FILE_BYTES, COPY)?;
        Self::parse(&text).map_err(|error| BadFile::at_line(path, error))
    }

    /// The contents of its file.
    pub fn to_text(&self) -> String {
        let key = hex::encode(self.0);
        format!("# Whoever has this key can join and control the cluster.\n{PREFIX}:{key}\n")
    }

    /// No error quotes the text, which may be a mistyped secret.
    fn parse(text: &str) -> Result<Self, FileError> {
        let fail = |line: usize, problem: &str, remedy: &str| {
            Err(FileError { line, problem: problem.into(), remedy: remedy.into() })
        };
        let entries =
            without_bom(text).lines().map(|line| line.split('#').next().unwrap_or_default());
        let mut entries = (1..).zip(entries.map(str::trim)).filter(|(_, entry)| !entry.is_empty());
        let Some((line, entry)) = entries.next() else { return fail(1, "it holds no key", COPY) };
        let (prefix, digits) = entry.split_once(':').unwrap_or_default();
        let (prefix, mut key) = (prefix.trim().to_lowercase(), [0; 32]);
        if prefix != PREFIX && prefix.starts_with("hmkey") {
            return fail(line, "this key is in a later format than hmkey1", "use a later release");
        }
        if prefix != PREFIX || hex::decode_to_slice(digits.trim(), &mut key).is_err() {
            return fail(line, "this is not \"hmkey1:\" and 64 hexadecimal digits", COPY);
        }
        match entries.next() {
            Some((line, _)) => {
                fail(line, "there is more after the key", "keep one key in the file")
            }
            None => Ok(Self(key)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_of_format_1_reads_however_it_was_saved() {
        let clean = format!("hmkey1:{}\n", "ab".repeat(32));
        let untidy =
            format!("\u{feff}\r\n# ours\r\n  {} # note\r\n\r\n", clean.trim().to_uppercase());
        for text in [&clean, &untidy, &Key([0xab; 32]).to_text()] {
            assert!(Key::parse(text) == Ok(Key([0xab; 32])), "{text}");
        }
        let broken = [
            ("# nothing\n".into(), "no key"),
            (clean.replacen("ab", "", 1), "64 hexadecimal"),
            (clean.replace("hmkey1", "hmkey2"), "later release"),
            (clean.repeat(2), "one key"),
        ];
        for (text, expected) in broken {
            assert!(Key::parse(&text).is_err_and(|error| error.to_string().contains(expected)));
        }
    }
}

//! The format of a node's state file.
//!
//! The record is a line of JSON padded with spaces, then its CRC-32 on a line: 512 bytes in all. It
//! is overwritten in place. A disk writes one sector whole or not at all, a sync needs no journal
//! commit, and a full disk is no obstacle. Anything else that happens to it fails the checksum.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Duration;

use hm_proto::lease::{HardState, Promisee};
use hm_proto::mesh::Position;
use hm_proto::node::DiskState;
use hm_proto::policy::PolicyState;
use hm_proto::types::Term;
use hm_proto::wire::Claimant;
use serde::{Deserialize, Serialize};

use crate::bad_file::BadFile;

/// The record's name in a state folder.
pub const STATE_FILE: &str = "state";
const FORMAT: u64 = 2;
const RECORD_BYTES: usize = 512;
/// Eight hexadecimal digits and a newline.
const CHECKSUM_BYTES: usize = 9;

/// Whose state it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub cluster_id: String,
    /// The checksum of the mesh, which fixes what a majority is.
    pub positions: u32,
    pub node: Position,
    /// The checksum of the node's name. It matters only to a restamp, when positions tell nothing.
    pub name: u32,
}

#[derive(Serialize, Deserialize)]
struct Record {
    format: u64,
    stamp: Stamp,
    term: Term,
    owner: Option<Claimant>,
    /// With the length of its lease in nanoseconds.
    promisee: Option<(Claimant, u64)>,
    drained: bool,
    #[serde(rename = "short_spells")]
    failures: u8,
    /// Since format 2.
    empty: Option<bool>,
}

pub fn encode(stamp: &Stamp, state: &DiskState) -> Vec<u8> {
    let (HardState { term, owner, promisee, remembers }, PolicyState { drained, failures }) =
        (state.hard, state.policy);
    let promisee = promisee.map(|promisee| (promisee.claimant, promisee.lease.as_nanos() as u64));
    let stamp = stamp.clone();
    let empty = Some(!remembers);
    let record = Record { format: FORMAT, stamp, term, owner, promisee, drained, failures, empty };
    let mut bytes = serde_json::to_vec(&record).expect("a record is plain data");
    let room = RECORD_BYTES - CHECKSUM_BYTES - 1;
    assert!(bytes.len() <= room, "a record fits one sector");
    bytes.resize(room, b' ');
    bytes.push(b'\n');
    bytes.extend(checksum(&bytes).bytes());
    bytes
}

/// The term in a state folder, or `None` if nothing is stored there yet.
pub fn stored_term(folder: &Path) -> Result<Option<Term>, BadFile> {
    Ok(read(&folder.join(STATE_FILE))?.map(|(_, state)| state.hard.term))
}

fn checksum(bytes: &[u8]) -> String {
    format!("{:08x}\n", crc32fast::hash(bytes))
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> Result<Option<(Stamp, DiskState)>, BadFile> {
    let mut bytes = Vec::new();
    match File::open(path)
        .and_then(|file| file.take(4 * RECORD_BYTES as u64).read_to_end(&mut bytes))
    {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(BadFile::new(path, error, "let this user read it")),
        Ok(_) => {}
    }
    let damaged = || {
        let remedy = "delete it; the node then rejoins empty, and learns the term from a leader";
        BadFile::new(path, "the state file is damaged", remedy)
    };
    let (json, sum) = bytes.split_at(bytes.len().saturating_sub(CHECKSUM_BYTES));
    if sum != checksum(json).as_bytes() {
        return Err(damaged());
    }
    let record: serde_json::Value = serde_json::from_slice(json).map_err(|_| damaged())?;
    if !record["format"].as_u64().is_some_and(|format| (1..=FORMAT).contains(&format)) {
        let problem =
            format!("it has format {}, and this release reads up to {FORMAT}", record["format"]);
        return Err(BadFile::new(path, problem, "use a later release"));
    }
    let Record { stamp, term, owner, promisee, drained, failures, empty, .. } =
        serde_json::from_value(record).map_err(|_| damaged())?;
    let promisee =
        promisee.map(|(claimant, lease)| Promisee { claimant, lease: Duration::from_nanos(lease) });
    // In format 1, a node that has stored a term counted in full.
    let remembers = empty.map_or(term > Term::default(), |empty| !empty);
    let (hard, policy) =
        (HardState { term, owner, promisee, remembers }, PolicyState { drained, failures });
    Ok(Some((stamp, DiskState { hard, policy })))
}

//! What a cluster runs by: an old topology, a new one, and how far the change between them has got.

use std::sync::Arc;

use super::roster::{Roster, Row};
use crate::config::{Edition, MemberId, MemberSet, Members, Parameters, Phase};
use crate::election::Plan;
use crate::mesh::{FixedPeer, Route, fixed_peers};
use crate::timing::Timing;
use crate::types::Invalid;
use crate::wire::codec;

/// A message names this many members at most.
const NAMES_SHOWN: usize = 3;

#[derive(Debug)]
pub struct Configuration {
    pub old: Arc<Roster>,
    pub new: Arc<Roster>,
    pub edition: Edition,
    pub members: Arc<Members>,
    pub timing: Timing,
    pub plan: Plan,
    pub parameters: Parameters,
}

impl Configuration {
    /// That of a cluster which has never changed.
    pub fn seed(roster: &Arc<Roster>) -> Arc<Self> {
        Self::new(Phase::Done, roster, roster)
    }

    pub fn new(phase: Phase, old: &Arc<Roster>, new: &Arc<Roster>) -> Arc<Self> {
        let digest = xxhash_rust::xxh64::xxh64(new.bytes(), old.digest());
        let mut members = Members::new(phase, old.members(), new.members());
        members.may_found = new.settings.version == 1;
        Arc::new(Self {
            edition: Edition { digest, phase },
            members: Arc::new(members),
            timing: Timing::in_phase(phase, old.settings.lease, new.settings.lease),
            plan: phase.choose(old, new).0.settings.plan(),
            parameters: phase.choose(old, new).0.parameters(),
            old: old.clone(),
            new: new.clone(),
        })
    }

    /// The same change, in another phase.
    pub fn in_phase(&self, phase: Phase) -> Arc<Self> {
        Self::new(phase, &self.old, &self.new)
    }

    /// The two topologies, without the phase. Nodes store these bytes, so a change is a new format.
    pub fn pack(&self) -> Vec<u8> {
        let old = if self.old.bytes() == self.new.bytes() { &[] } else { self.old.bytes() };
        [&codec::encode(&old.len()), old, self.new.bytes()].concat()
    }

    pub fn unpack(bytes: &[u8], edition: Edition) -> Result<Arc<Self>, Invalid> {
        let parts = codec::decode_prefix(bytes).ok();
        let parts = parts.and_then(|(length, rest)| rest.split_at_checked(length));
        let (old, new) = parts.ok_or(Invalid("a malformed configuration"))?;
        let new = Roster::unpack(new.to_vec())?;
        let old = if old.is_empty() { new.clone() } else { Roster::unpack(old.to_vec())? };
        let unpacked = Self::new(edition.phase, &old, &new);
        Invalid::unless(unpacked.edition == edition, "a configuration that is not its stamp's")?;
        Ok(unpacked)
    }

    pub fn phase(&self) -> Phase {
        self.edition.phase
    }

    /// The topology that elections run on, and whose members may lead.
    pub fn current(&self) -> &Arc<Roster> {
        self.phase().choose(&self.old, &self.new).0
    }

    /// The last topology whose change is complete.
    pub fn in_force(&self) -> &Arc<Roster> {
        if self.phase() == Phase::Done { &self.new } else { &self.old }
    }

    /// The version of that topology.
    pub fn version(&self) -> u64 {
        self.in_force().settings.version
    }

    /// The topologies that are in use, the current one first.
    pub fn rosters(&self) -> impl Iterator<Item = &Arc<Roster>> {
        let (current, other) = self.phase().choose(&self.old, &self.new);
        [current].into_iter().chain(other)
    }

    pub fn lists(&self, member: MemberId) -> bool {
        self.members.index_of(member).is_some()
    }

    /// It also finds one that has just been removed.
    pub fn find(&self, member: MemberId) -> Option<Row<'_>> {
        [self.current(), &self.new, &self.old].into_iter().find_map(|roster| roster.find(member))
    }

    /// Some of these members by name, and how many more there are.
    pub fn describe(&self, set: &MemberSet) -> String {
        let members = self.members.list().iter().enumerate().filter(|&(at, _)| set.contains(at));
        let rows = members.filter_map(|(_, &member)| self.find(member));
        let names: Vec<&str> = rows.take(NAMES_SHOWN).map(|row| row.name).collect();
        match set.count() - names.len() {
            0 => names.join(" "),
            more => format!("{} and {more} more", names.join(" ")),
        }
    }

    /// The member's links in both meshes. Both ends of each agree on who dials.
    pub fn fixed_peers(&self, member: MemberId) -> Vec<FixedPeer> {
        let mut peers: Vec<FixedPeer> = Vec::new();
        for (nth, roster) in self.rosters().enumerate() {
            let Some(here) = roster.find(member) else { continue };
            let member_at = |there| roster.member_at(there).expect("the mesh is made of the rows");
            for peer in fixed_peers(&roster.settings.mesh, here.position, member_at) {
                if peers.iter().all(|known| known.member != peer.member) {
                    peers.push(if nth == 0 {
                        peer
                    } else {
                        FixedPeer { route: Route::OtherMesh, ..peer }
                    });
                }
            }
        }
        peers
    }
}

//! What a configuration means for one node.

use std::sync::Arc;

use crate::config::{MemberId, Phase};
use crate::election::{Plan, Rank};
use crate::mesh::Mesh;
use crate::policy::{Ineligibility, PolicySettings};
use crate::topology::Configuration;

/// Where it takes part in elections.
pub(super) struct Seat {
    pub mesh: Arc<Mesh>,
    pub plan: Plan,
    pub rank: Rank,
    /// False for a node that is coming or going. It is a mesh by itself, which only passes summonses on.
    pub is_in_mesh: bool,
}

impl Seat {
    pub fn new(configuration: &Configuration, me: MemberId) -> Self {
        let current = configuration.current();
        let Some(row) = current.find(me) else {
            let mesh = Arc::new(Mesh::with_nodes(1));
            let rank = Rank { id: 0, position: mesh.positions().next().expect("it has a node") };
            return Self { mesh, plan: Plan::Ring, rank, is_in_mesh: false };
        };
        let (mesh, plan) = (current.settings.mesh.clone(), configuration.plan.clone());
        Self { mesh, plan, rank: Rank { id: row.id, position: row.position }, is_in_mesh: true }
    }

    pub fn policy(&self, configuration: &Configuration) -> PolicySettings {
        let (settings, timing) = (&configuration.current().settings, configuration.timing);
        PolicySettings {
            members: configuration.members.clone(),
            timing,
            id: self.rank.id,
            preempt: settings.preempt,
            hold_down: settings.hold_down,
            round_time: timing.lease * configuration.plan.leases_per_round(&settings.mesh),
            barred: match configuration.phase() {
                _ if self.is_in_mesh => (self.rank.id == 0).then_some(Ineligibility::ZeroId),
                Phase::Announced | Phase::Preparing | Phase::Abandoned => {
                    Some(Ineligibility::Joining)
                }
                Phase::Joint | Phase::Retiring | Phase::Done => Some(Ineligibility::Removed),
            },
        }
    }
}

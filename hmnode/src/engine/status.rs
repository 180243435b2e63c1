//! What the state machine cannot know of its node, and the status that is made of both.

use std::collections::BTreeMap;
use std::sync::Arc;

use hm_client::control::{JobStatus, LeadershipStatus, LinkProblem, LinkStatus, Member, Status};
use hm_proto::config::MemberId;
use hm_proto::mesh::Mesh;
use hm_proto::node::StateMachine;
use hm_proto::policy::Ineligibility;
use hm_proto::types::Time;

use crate::directory::Directory;

pub(super) struct Facts {
    pub directory: Arc<Directory>,
    started: Time,
    /// Why each peer was last lost or not reached.
    pub problems: BTreeMap<MemberId, LinkProblem>,
    /// What was last logged about the members that an election lacks.
    pub awaited: String,
    pub disk_error: Option<String>,
    pub health_error: Option<String>,
    pub job: Option<JobStatus>,
}

impl Facts {
    pub fn new(directory: Arc<Directory>, started: Time) -> Self {
        let (problems, disk_error, health_error, job) = Default::default();
        Self { directory, awaited: String::new(), started, problems, disk_error, health_error, job }
    }

    pub fn status(&self, node: &StateMachine, now: Time) -> Status {
        let (options, peers, leader) = (node.options(), node.peers(), node.leader(now));
        let links = peers.all().filter_map(|peer| {
            Some(LinkStatus {
                link: peers.link(peer)?,
                neighbour: self.directory.name(peers.member(peer)).into(),
                up: peers.up().contains(peer),
                problem: self.problems.get(&peers.member(peer)).cloned(),
            })
        });
        let named = |member| Member {
            name: self.directory.name(member).into(),
            position: Mesh::position_of(member),
        };
        Status {
            name: self.directory.name(node.me().member).into(),
            position: options.rank.position,
            id: options.rank.id,
            version: env!("CARGO_PKG_VERSION").into(),
            state: node.state(now),
            leader: leader.map(|(member, _)| named(member)),
            successor: node.successor(now).map(named),
            term: leader.map_or(node.disk_state().hard.term, |(_, term)| term),
            office: node.leadership(now).map(|leadership| LeadershipStatus {
                held: now - leadership.since,
                left: leadership.until - now,
                leaving: leadership.leaving,
            }),
            bar: node.policy().ineligibility(),
            bar_detail: node.policy().ineligibility().and_then(|why| self.detail(node, why, now)),
            preempts_in: node.challenge_at().map(|at| at - now),
            saved: node.is_saved(),
            empty: !node.disk_state().hard.remembers,
            links: links.collect(),
            bridges: peers.bridges().map(|peer| named(peers.member(peer))).collect(),
            job: self.job.clone(),
            election: node.last_election().cloned(),
            uptime: now - self.started,
        }
    }

    pub fn detail(&self, node: &StateMachine, why: Ineligibility, now: Time) -> Option<String> {
        match why {
            Ineligibility::DiskFailed => self.disk_error.clone(),
            Ineligibility::Unhealthy => self.health_error.clone(),
            Ineligibility::BackingOff => node.policy().backing_off_until().map(|until| {
                let left = (until - now).as_secs_f64().ceil();
                format!("its last term as leader failed; {left} s more, or until `hmctl undrain`")
            }),
            _ => None,
        }
    }
}

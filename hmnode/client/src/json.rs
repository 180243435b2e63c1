//! The JSON of a node's HTTP and of `hmctl status`. Users' programs rely on every name here.

use hm_proto::mesh::Position;
use hm_proto::policy::Ineligibility;
use hm_proto::topology::NodeEntry;
use hm_proto::types::{Round, Term};
use serde::Serialize;

use crate::control::{DutyStatus, JobStatus, Status};
use crate::history::Cause;

/// `/status`.
#[derive(Debug, Serialize)]
pub struct NodeJson<'a> {
    pub name: &'a str,
    pub id: u64,
    pub position: Position,
    pub state: &'static str,
    pub leader: Option<&'a str>,
    pub leader_host: Option<&'a str>,
    pub successor: Option<&'a str>,
    pub term: Option<Term>,
    pub version: Option<&'a str>,
    pub config_version: Option<u64>,
    pub ineligible: Option<Ineligibility>,
    pub job: Option<&'a JobStatus>,
    pub duties: Option<&'a DutyStatus>,
    pub empty: Option<bool>,
    pub links: Vec<LinkJson<'a>>,
    pub bridges: Vec<&'a str>,
}

impl<'a> NodeJson<'a> {
    pub const UNREACHABLE: &'static str = "unreachable";

    pub fn new(status: &'a Status) -> Self {
        let links = status.links.iter().map(|link| LinkJson {
            neighbour: &link.neighbour,
            up: link.up,
            problem: link.problem.as_ref().map(|problem| problem.text.as_str()),
        });
        Self {
            name: &status.name,
            id: status.id,
            position: status.position,
            state: status.state.name(),
            leader: status.leader.as_ref().map(|leader| leader.name.as_str()),
            leader_host: status.leader.as_ref().map(|leader| leader.host.as_str()),
            successor: status.successor.as_ref().map(|successor| successor.name.as_str()),
            term: Some(status.term),
            version: Some(&status.version),
            config_version: Some(status.configuration.version),
            ineligible: status.bar,
            job: status.job.as_ref(),
            duties: status.duties.as_ref(),
            empty: Some(status.empty),
            links: links.collect(),
            bridges: status.bridges.iter().map(|other| other.name.as_str()).collect(),
        }
    }

    pub fn unreachable(node: &'a NodeEntry) -> Self {
        Self {
            name: &node.name,
            id: node.id,
            position: node.position,
            state: Self::UNREACHABLE,
            leader: None,
            leader_host: None,
            successor: None,
            term: None,
            version: None,
            config_version: None,
            ineligible: None,
            job: None,
            duties: None,
            empty: None,
            links: Vec::new(),
            bridges: Vec::new(),
        }
    }
}

#[derive(Debug, Serialize)]
pub struct LinkJson<'a> {
    pub neighbour: &'a str,
    pub up: bool,
    pub problem: Option<&'a str>,
}

/// `/leader`.
#[derive(Debug, Serialize)]
pub struct LeaderJson<'a> {
    pub node: &'a str,
    pub leader: Option<&'a str>,
    pub leader_host: Option<&'a str>,
    pub term: Term,
    pub time_left_ms: u64,
}

/// Each event of `/events`.
#[derive(Debug, Serialize)]
pub struct EventJson<'a> {
    #[serde(flatten)]
    pub node: NodeJson<'a>,
    pub time_left_ms: u64,
}

/// Each event of `/session`.
#[derive(Debug, Serialize)]
#[serde(tag = "state", rename_all = "lowercase")]
pub enum SessionJson {
    Wait,
    Lead {
        term: Term,
        time_left_ms: u64,
        /// The same in seconds of `CLOCK_MONOTONIC`, which holds however late the event is read.
        until: f64,
        stop_time_ms: u64,
    },
    Stop,
}

/// `/health`.
#[derive(Debug, Serialize)]
pub struct HealthJson<'a> {
    pub node: &'a str,
    pub healthy: bool,
    pub ineligible: Option<Ineligibility>,
}

/// Each of `hmctl history --json`.
#[derive(Debug, Serialize)]
pub struct ChangeJson<'a> {
    /// By RFC 3339.
    pub time: String,
    pub term: Term,
    pub from: Option<&'a str>,
    pub to: &'a str,
    pub cause: Option<Cause>,
    pub detail: Option<&'a str>,
    pub gap_ms: Option<f64>,
}

/// `hmctl status --json`.
#[derive(Debug, Serialize)]
pub struct ClusterJson<'a> {
    pub leader: Option<&'a str>,
    pub successor: Option<&'a str>,
    pub term: Term,
    pub quorum: usize,
    pub agreeing: usize,
    pub problem: Option<String>,
    pub algorithm: &'static str,
    pub lease_ms: f64,
    pub config_version: u64,
    pub next_config_version: Option<u64>,
    pub file_differences: &'a [String],
    pub election: Option<ElectionJson>,
    pub nodes: Vec<MemberJson<'a>>,
}

#[derive(Debug, Serialize)]
pub struct ElectionJson {
    pub round: Round,
    pub messages: u64,
    pub phases: [u64; 4],
    pub ms: f64,
}

/// A node, with what only the whole cluster shows of it.
#[derive(Debug, Serialize)]
pub struct MemberJson<'a> {
    #[serde(flatten)]
    pub node: NodeJson<'a>,
    pub address: String,
    pub pid: Option<i32>,
    pub rings: Vec<u16>,
    pub cut_off: bool,
    pub critical: bool,
    pub notes: Vec<String>,
}

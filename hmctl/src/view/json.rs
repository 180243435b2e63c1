//! `hmctl status --json`.

use hm_client::json::{ClusterJson, ElectionJson, MemberJson, NodeJson};

use super::{millis, table};
use crate::survey::Survey;

/// The whole cluster, listing every node or `only` one.
pub fn cluster<'a>(survey: &'a Survey, only: Option<usize>) -> ClusterJson<'a> {
    let critical = survey.critical();
    let settings = &survey.topology.settings;
    let member = |index: usize| {
        let entry = survey.node(index);
        let node = survey.status(index).map_or(NodeJson::unreachable(entry), NodeJson::new);
        MemberJson {
            node: NodeJson { name: &entry.name, ..node },
            address: entry.address.to_string(),
            pid: survey.replies[index].pid,
            rings: table::rings(&settings.mesh, entry.position),
            cut_off: survey.is_cut_off(index),
            critical: critical.binary_search(&index).is_ok(),
            notes: table::notes(survey, index),
        }
    };
    let listed = (0..survey.replies.len()).filter(|&index| only.is_none_or(|only| only == index));
    ClusterJson {
        leader: survey.leader.map(|leader| survey.node(leader).name.as_str()),
        successor: survey.successor().map(|index| survey.node(index).name.as_str()),
        term: survey.term,
        quorum: survey.quorum(),
        agreeing: survey.agreeing,
        problem: survey.trouble(),
        algorithm: settings.algorithm.name(),
        lease_ms: millis(settings.lease),
        config_version: survey.configuration().map_or(settings.version, |it| it.version),
        next_config_version: survey.configuration().and_then(|it| it.next_version),
        file_differences: survey.file.map_or(&[], |file| &file.lines),
        election: survey.cost().map(|cost| ElectionJson {
            round: cost.round,
            messages: cost.phases.iter().sum(),
            phases: cost.phases,
            ms: millis(cost.took),
        }),
        nodes: listed.map(member).collect(),
    }
}

//! `hmctl status --json`.

use hmnode::daemon::http::describe_link;
use serde_json::{Value, json};

use super::{millis, table};
use crate::survey::Survey;

/// The whole cluster, listing every node or `only` one.
pub fn cluster(survey: &Survey, only: Option<usize>) -> Value {
    let critical = survey.critical();
    let listed = (0..survey.sightings.len()).filter(|&index| only.is_none_or(|only| only == index));
    let nodes = listed.map(|index| node(survey, index, critical.binary_search(&index).is_ok()));
    let election = survey.cost().map(|cost| {
        let messages: u64 = cost.phases.iter().sum();
        json!({ "round": cost.round, "messages": messages, "phases": cost.phases, "ms": millis(cost.took) })
    });
    json!({
        "leader": survey.leader.map(|leader| &survey.node(leader).name),
        "term": survey.term,
        "quorum": survey.quorum(),
        "agreeing": survey.agreeing,
        "problem": survey.trouble(),
        "algorithm": survey.topology.settings.algorithm.name(),
        "lease_ms": millis(survey.topology.settings.lease),
        "election": election,
        "nodes": nodes.collect::<Vec<Value>>(),
    })
}

fn node(survey: &Survey, index: usize, critical: bool) -> Value {
    let (node, status) = (survey.node(index), survey.status(index));
    let links = status.into_iter().flat_map(|status| &status.links).map(describe_link);
    json!({
        "name": node.name,
        "id": survey.id(index),
        "position": node.position,
        "address": node.address.to_string(),
        "state": table::state(status),
        "leader": status.and_then(|status| status.leader.as_ref()).map(|leader| &leader.name),
        "term": status.map(|status| status.term),
        "version": status.map(|status| &status.version),
        "pid": survey.sightings[index].pid,
        "rings": table::rings(&survey.topology.settings.mesh, node.position),
        "links": links.collect::<Vec<Value>>(),
        "ineligible": status.and_then(|status| status.bar),
        "job": status.and_then(|status| status.job.as_ref()),
        "cut_off": survey.is_cut_off(index),
        "critical": critical,
        "notes": table::notes(survey, index),
    })
}

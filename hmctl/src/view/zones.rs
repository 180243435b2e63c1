//! The warning about nodes that read their schedule in different time zones.

use std::collections::BTreeMap;

use crate::names::names;
use crate::survey::Survey;

/// Names each zone with its nodes, if there is more than one.
pub fn difference(survey: &Survey) -> Option<String> {
    let mut by_rules: BTreeMap<u32, (&str, Vec<usize>)> = BTreeMap::new();
    for (index, status) in survey.statuses() {
        if let Some(zone) = status.job.as_ref().and_then(|job| job.zone.as_ref()) {
            by_rules.entry(zone.rules).or_insert((&zone.name, Vec::new())).1.push(index);
        }
    }
    if by_rules.len() < 2 {
        return None;
    }
    let mut groups: Vec<_> = by_rules.into_values().collect();
    groups.sort_by_key(|(_, nodes)| nodes[0]);
    let groups: Vec<String> = groups
        .iter()
        .map(|(zone, nodes)| format!("{zone} on {}", names(survey.topology, nodes)))
        .collect();
    Some(format!(
        "the nodes' time zones differ ({}), so a failover would move the schedule; give them the \
         same TZ and zone files, and restart them",
        groups.join("; ")
    ))
}

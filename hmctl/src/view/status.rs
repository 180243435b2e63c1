//! `hmctl status` as text.

use std::time::Duration;

use hm_proto::control::JobStatus;
use humantime::format_duration;

use super::style::{BAD, GOOD};
use super::{millis, names, table};
use crate::survey::{NOT_RUNNING, Survey};

pub fn cluster(survey: &Survey) -> String {
    let count = survey.sightings.len();
    let mut parts = vec![headline(survey)];
    if survey.statuses().next().is_none() {
        let stopped = survey.sightings[0].status.as_ref().is_err_and(|why| why == NOT_RUNNING);
        parts.push(match stopped {
            true => "Start a local cluster with `hmctl up`.\n".into(),
            false => {
                "Check that this folder has the cluster's own topology.toml and cluster.key.\n"
                    .into()
            }
        });
    } else {
        parts.push(table::nodes(survey, 0..count));
        // The first line has scrolled away by the end of a long table.
        parts.push(summary(survey) + if count > 12 { &parts[0] } else { "" });
    }
    parts.join("\n")
}

pub fn node(survey: &Survey, index: usize) -> String {
    let (node, sighting) = (survey.node(index), &survey.sightings[index]);
    let mut rows = vec![
        ("node", format!("{}, ID {}, at {}", node.name, node.id, node.position)),
        ("rings", format!("{:?}", table::rings(survey, index)).replace(['[', ']'], "")),
        ("address", node.address.to_string()),
        ("state", table::state(survey.status(index)).into()),
    ];
    rows.extend(sighting.pid.map(|pid| ("pid", pid.to_string())));
    if let Ok(status) = &sighting.status {
        let leader = status.leader.as_ref().map_or("none", |leader| &leader.name);
        let uptime = format_duration(Duration::from_secs(status.uptime.as_secs()));
        rows.push(("leader", format!("{leader}, term {}", status.term)));
        rows.push(("version", format!("{}, up {uptime}", status.version)));
        rows.extend(
            status.job.as_ref().filter(|job| !job.running).map(|job| ("job", describe_job(job))),
        );
        rows.extend(status.links.iter().map(|link| {
            let state = if link.up { "up" } else { "down" };
            let why = link.problem.as_ref().map(|problem| format!(": {}", problem.text));
            ("link", format!("{} {state}{}", link.neighbour, why.unwrap_or_default()))
        }));
    }
    rows.extend(table::notes(survey, index).into_iter().map(|note| ("note", note)));
    if survey.critical().contains(&index) {
        rows.push(("note", "cannot be stopped without losing the majority".into()));
    }
    let rows = rows.into_iter().map(|(key, value)| vec![key.to_owned(), value]);
    format!("{}\n{}", headline(survey), table::table(&[], rows))
}

fn describe_job(job: &JobStatus) -> String {
    let last = job.last_exit.as_ref().map(|exit| format!("; last run: {exit}"));
    format!("not running{}", last.unwrap_or_default())
}

fn headline(survey: &Survey) -> String {
    let (term, count) = (survey.term, survey.sightings.len());
    match (survey.agreed_leader(), survey.trouble()) {
        (Some(leader), _) => format!(
            "{GOOD}Leader {}{GOOD:#}, term {term}. {} of {count} nodes agree; a majority is {}.\n",
            survey.node(leader).name,
            survey.agreeing,
            survey.quorum()
        ),
        (None, why) => {
            let what = if survey.leader.is_some() { "No agreed leader" } else { "No leader" };
            format!("{BAD}{what}{BAD:#}: {}.\n", why.unwrap_or_default())
        }
    }
}

fn summary(survey: &Survey) -> String {
    let all = 0..survey.sightings.len();
    let lists = [
        ("Unreachable", all.clone().filter(|&index| survey.status(index).is_none()).collect()),
        ("Cut off", all.filter(|&index| survey.is_cut_off(index)).collect()),
        ("Cannot be stopped without losing the majority", survey.critical()),
    ];
    let lists = lists.into_iter().filter(|(_, list): &(_, Vec<usize>)| !list.is_empty());
    let mut lines: Vec<String> = lists
        .map(|(title, list)| format!("{title}: {}\n", names(survey.topology, &list)))
        .collect();
    if let Some(cost) = survey.cost() {
        let phases = survey.topology.settings.algorithm.phases().into_iter().zip(cost.phases);
        let phases: Vec<String> = phases
            .filter(|(name, _)| !name.is_empty())
            .map(|(name, sent)| format!("{sent} {name}"))
            .collect();
        let (total, took) = (cost.phases.iter().sum::<u64>(), millis(cost.took));
        lines.push(format!("Last election: {took} ms, {total} messages ({})\n", phases.join(", ")));
    }
    lines.concat()
}

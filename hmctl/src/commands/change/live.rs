//! Taking a running cluster to another topology. The leader does the work, so this may be
//! interrupted at any point, and run again.

use std::collections::HashMap;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anstream::{eprintln, println};
use anyhow::{Result, anyhow, bail};
use futures_util::future::join_all;
use hm_client::control::{Request, Status};
use hm_proto::config::Phase;
use hm_proto::node::Rejection;
use hm_proto::policy::{Ineligibility, change_patience};
use hm_proto::topology::{Configuration, NodeEntry, Roster, Topology};

use super::document::Document;
use super::site::Site;
use crate::cluster::{Clients, Cluster};
use crate::resilience::weakness;
use crate::survey::Survey;
use crate::twins::{refuse_running_twins, refuse_twins};
use crate::view::{names, plural, warn};

const POLL_PAUSE: Duration = Duration::from_millis(20);
/// A node that forwards a proposal has a handshake of its own to make.
const PROPOSAL_LIMIT: Duration = Duration::from_secs(10);
/// How long to wait for a leader, and afterwards for every node to have stored the change.
const PATIENCE: (Duration, u32) = (Duration::from_secs(10), 10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Show,
    Change,
    /// The cluster is being started, and its nodes may not answer yet.
    Start,
}

/// `wanted` is the file's topology, or an edit of it. `check` fails if a starting node has exited.
pub async fn make_live(
    running: Cluster,
    mut wanted: Topology,
    mode: Mode,
    mut check: impl FnMut() -> Result<()>,
) -> Result<()> {
    let (running, held) = find_leader(running, mode, &mut check).await?;
    let (folder, path) = (&running.folder, running.folder.topology());
    let last = if held.phase() == Phase::Done { &held.new } else { &held.old }.topology();
    let (filed, version) = (running.file.settings.version, held.version());
    let lines = last.differences(&wanted);
    refuse_if_stale(&running, version)?;
    lines.iter().for_each(|line| println!("{line}"));
    if !lines.is_empty() && (wanted != *running.file || filed == version) {
        wanted.settings.version = filed + 1;
    }
    if last.highest_number() > wanted.highest_number() {
        wanted.last_number = last.highest_number();
    }
    let target = Cluster::new(folder, wanted, running.keys.clone());
    let (goal, mut document) =
        (target.topology.settings.version, Document::read(folder, &running.file)?);
    if goal == version && !held.phase().is_settled() {
        return Err(lost(Rejection::Busy(held.new.settings.version)));
    }

    refuse_twins(&target.topology, Some(&running.topology))?;
    refuse_running_twins(&running, &target).await?;
    check_moves(&running, &target).await?;
    let answers = answers(&running, &target).await;
    let site = Site::new(&running.topology, &target, |node| answers.contains_key(&node.name))?;
    let is_new =
        goal > version && (held.phase().is_settled() || held.new.bytes() != target.filed.bytes());
    if let Some(why) = shortfall(&target, &answers, &site.first).filter(|_| is_new) {
        let is_growing = target.topology.nodes.len() > running.file.nodes.len();
        if !(is_growing && site.is_remote() && mode == Mode::Change) {
            bail!("nothing was changed, because {why}");
        }
        document.write(&target.topology)?;
        bail!(
            "only the file has changed so far, because {why}. Copy {} and the key to the new machines, \
             and start them; they then propose the change themselves",
            path.display()
        );
    }
    if mode == Mode::Show {
        println!(
            "{}",
            if goal > version {
                format!("That would be version {goal}")
            } else {
                "No difference".into()
            }
        );
        return Ok(());
    }

    if *target.topology != *running.file {
        document.write(&target.topology)?;
    }
    let mut change = Change { running: &running, target: &target, has_begun: goal == version };
    if let Err(error) = change.drive(|change, _| change.has_begun, &mut check).await {
        document.restore().err().into_iter().for_each(warn);
        return Err(error);
    }
    site.start(&site.first)?;
    change.drive(|_, status| status.configuration.version >= goal, &mut check).await?;
    let survey = settle(&target, &site.first).await?;
    site.clear(&running).await?;
    let survey = match site.later.is_empty() {
        true => survey,
        false => site.start(&site.later).map(|()| settle(&target, &site.later))?.await?,
    };
    conclude(&survey, &site, goal > version)
}

pub(super) fn refuse_if_stale(running: &Cluster, version: u64) -> Result<()> {
    let (filed, path) = (running.file.settings.version, running.folder.topology());
    if filed < version {
        bail!(
            "{} is stale, so nothing was changed: it has version {filed}, and the cluster {version}; \
             run `hmctl pull`, and make your change again",
            path.display()
        );
    }
    Ok(())
}

/// Refuses to move a node of this machine to a port that something else has.
async fn check_moves(running: &Cluster, target: &Cluster) -> Result<()> {
    let old: HashMap<&String, &NodeEntry> =
        running.topology.nodes.iter().map(|it| (&it.name, it)).collect();
    for node @ NodeEntry { name, address, .. } in &target.topology.nodes {
        let moves =
            address.is_loopback() && old.get(name).is_some_and(|old| old.address != *address);
        if let Some(Err(error)) = moves.then(|| TcpListener::bind(address.to_string()))
            && target.connect(node).await.is_err()
        {
            bail!(
                "{name} cannot have port {}: {error}; stop what has it, or choose another",
                address.port
            );
        }
    }
    Ok(())
}

/// Follows the cluster until some node hears a leader, and returns that node's configuration.
async fn find_leader(
    mut running: Cluster,
    mode: Mode,
    mut check: impl FnMut() -> Result<()>,
) -> Result<(Cluster, Arc<Configuration>)> {
    let give_up = Instant::now() + patience(&running) * if mode == Mode::Start { 3 } else { 1 };
    loop {
        check()?;
        if let Some((node, status)) = running.newest().await
            && let Ok((stamp, held)) = running.configuration(node).await
        {
            running = if stamp.is_seed() { running } else { running.under(stamp, held.current()) };
            if status.leader.is_some() && !stamp.is_seed() {
                return Ok((running, held));
            }
        }
        let survey = running.survey(&mut Clients::default()).await;
        if Instant::now() > give_up || (mode != Mode::Start && !survey.can_elect()) {
            let remedy = match survey.statuses().next() {
                None => "Start the nodes, or check that this folder has their topology and key",
                Some(_) => {
                    "If the cluster cannot have one as it is, stop every node and use --restamp"
                }
            };
            bail!(
                "a change needs a leader, and there is none: {}. {remedy}",
                survey.trouble().unwrap_or_default()
            );
        }
        tokio::time::sleep(POLL_PAUSE).await;
    }
}

/// By name, what the nodes say. One that the target puts on another host must answer there.
async fn answers(running: &Cluster, target: &Cluster) -> HashMap<String, Status> {
    let survey = running.survey(&mut Clients::default()).await;
    let mut answers: HashMap<String, Status> =
        survey.statuses().map(|(_, status)| (status.name.clone(), status.clone())).collect();
    let hosts: HashMap<&String, &String> =
        running.topology.nodes.iter().map(|node| (&node.name, &node.address.host)).collect();
    let is_elsewhere = |node: &&NodeEntry| hosts.get(&node.name) != Some(&&node.address.host);
    let asks = target
        .topology
        .nodes
        .iter()
        .filter(is_elsewhere)
        .map(async |node| (node.name.clone(), target.ask(node, Request::Status).await));
    for (name, answer) in join_all(asks).await {
        match answer {
            Ok(status) => answers.insert(name, status),
            Err(_) => answers.remove(&name),
        };
    }
    answers
}

/// Why the target could not keep a leader, even with the nodes that are about to be `started`.
fn shortfall(
    target: &Cluster,
    answers: &HashMap<String, Status>,
    started: &[usize],
) -> Option<String> {
    let (nodes, quorum) = (&target.topology.nodes, target.topology.settings.mesh.quorum());
    let (live, absent): (Vec<usize>, Vec<usize>) = (0..nodes.len()).partition(|at| {
        answers.contains_key(&nodes[*at].name) || started.binary_search(at).is_ok()
    });
    let may_lead = |&at: &usize| {
        let bar = answers.get(&nodes[at].name).and_then(|status| status.bar);
        nodes[at].id != 0 && !matches!(bar, Some(Ineligibility::Drained | Ineligibility::Unhealthy))
    };
    if live.len() < quorum {
        Some(format!(
            "that would leave no live majority: it needs {quorum} of {}, and these do not answer: {}",
            plural(nodes.len(), "node"),
            names(&target.topology, &absent)
        ))
    } else {
        let why = "no node that would be left is both running and eligible; start or undrain one";
        (!live.iter().any(may_lead)).then(|| why.into())
    }
}

struct Change<'a> {
    running: &'a Cluster,
    target: &'a Cluster,
    has_begun: bool,
}

impl Change<'_> {
    /// Proposes the target whenever the cluster is not on its way there, until `is_done`.
    async fn drive(
        &mut self,
        is_done: impl Fn(&Self, &Status) -> bool,
        mut check: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let (goal, lease) = (self.target.topology.settings.version, self.lease());
        let (mut last_step, mut since) = (None, Instant::now());
        loop {
            check()?;
            if let Some((cluster, node, status)) = self.find_node().await {
                let held = status.configuration;
                if held.version == goal
                    && held.digest != self.target.digest
                    && held.next_version.is_none()
                {
                    return Err(lost(Rejection::Stale(goal)));
                } else if self.has_begun
                    && held.stamp.edition.phase == Phase::Abandoned
                    && self.is_ours(cluster, node).await
                    && last_step.is_some_and(|last| last != held.stamp.edition)
                {
                    bail!(
                        "the change was given up, because too few of its nodes came; start them and \
                         run `hmctl apply`, or undo the edit with `hmctl pull`"
                    );
                } else if !self.has_begun
                    || (held.version < goal && held.next_version != Some(goal))
                {
                    match propose(cluster, node, &self.target.filed).await {
                        Ok(()) => self.has_begun = true,
                        Err(Rejection::NotNow) => {}
                        Err(Rejection::Busy(earlier)) if earlier < goal => {}
                        Err(why) => return Err(lost(why)),
                    }
                }
                if is_done(self, &status) {
                    return Ok(());
                } else if last_step.replace(held.stamp.edition) != Some(held.stamp.edition) {
                    since = Instant::now();
                }
            }
            if since.elapsed() > change_patience(lease) + patience(self.target) {
                let survey = self.target.survey(&mut Clients::default()).await;
                bail!(
                    "the change has not finished ({}); a leader will finish it, and `hmctl apply` waits again",
                    survey
                        .trouble()
                        .unwrap_or("the last leader may still be stopping its job".into())
                );
            }
            tokio::time::sleep(POLL_PAUSE).await;
        }
    }

    /// One that hears a leader, old or new.
    async fn find_node(&self) -> Option<(&Cluster, &NodeEntry, Status)> {
        for (cluster, is_thorough) in
            [(self.running, false), (self.target, false), (self.running, true), (self.target, true)]
        {
            let found = if is_thorough { cluster.newest().await } else { cluster.glance().await };
            if let Some((node, status)) = found.filter(|(_, status)| status.leader.is_some()) {
                return Some((cluster, node, status));
            }
        }
        None
    }

    async fn is_ours(&self, cluster: &Cluster, node: &NodeEntry) -> bool {
        let held = cluster.configuration(node).await;
        held.is_ok_and(|(_, held)| held.new.bytes() == self.target.filed.bytes())
    }

    fn lease(&self) -> Duration {
        self.running.lease().max(self.target.lease())
    }
}

async fn propose(cluster: &Cluster, node: &NodeEntry, roster: &Roster) -> Result<(), Rejection> {
    let proposed =
        async { cluster.connect(node).await?.propose(roster, true, PROPOSAL_LIMIT).await };
    proposed.await.unwrap_or(Err(Rejection::NotNow))
}

fn lost(why: Rejection) -> anyhow::Error {
    anyhow!(
        "another change has come first: {why}; run `hmctl pull` once that is in force, and make yours again"
    )
}

fn patience(cluster: &Cluster) -> Duration {
    PATIENCE.0 + cluster.lease() * PATIENCE.1
}

/// Waits until the nodes that answer have stored the target, and those `started` answer.
async fn settle<'a>(target: &'a Cluster, started: &[usize]) -> Result<Survey<'a>> {
    let (give_up, goal) = (Instant::now() + patience(target), target.topology.settings.version);
    let has_it = |(index, it): (usize, &Status), survey: &Survey| {
        let is_stored = it.configuration.version >= goal && (it.saved || it.bar.is_some());
        is_stored || survey.refusal(index).is_some()
    };
    let done = |survey: &Survey| {
        let is_whole = started.iter().all(|&index| survey.status(index).is_some());
        let is_stored = survey.statuses().all(|it| has_it(it, survey));
        Ok((is_whole && is_stored && survey.is_settled()) || Instant::now() > give_up)
    };
    target.survey_until(&mut Clients::default(), done).await
}

fn conclude(survey: &Survey, site: &Site, has_changed: bool) -> Result<()> {
    let (topology, missing) = (survey.topology, survey.missing());
    let (version, nodes) = (topology.settings.version, plural(topology.nodes.len(), "node"));
    let leader = survey
        .agreed_leader()
        .map(|it| format!("; {} leads with term {}", survey.node(it).name, survey.term));
    let verb = if has_changed { "is" } else { "was already" };
    println!("Version {version} {verb} in force, with {nodes}{}", leader.unwrap_or_default());
    weakness(topology).into_iter().chain(survey.trouble()).for_each(warn);
    if let Some(&index) = site.first.iter().chain(&site.later).find(|it| missing.contains(it)) {
        let name = &survey.node(index).name;
        bail!("{name} was added, but does not run; `hmctl start {name}` says why");
    } else if !missing.is_empty() {
        eprintln!(
            "Not answering: {}. Each catches up when it is started",
            names(topology, &missing)
        );
    }
    Ok(())
}

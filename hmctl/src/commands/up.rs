//! `hmctl up`.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use anstream::{eprintln, println};
use anyhow::{Result, anyhow, bail};
use hm_client::control::Request;
use hm_proto::topology::{Configuration, Settings, Topology};
use indicatif::ProgressBar;
use tokio::signal::unix::{SignalKind, signal};

use super::change::{Mode, make_live};
use super::generate::{self, Hosts};
use crate::agreement::{agreement, heir, holdout};
use crate::cluster::{Clients, Cluster};
use crate::compose::Compose;
use crate::duties::Duties;
use crate::failure::refuse;
use crate::folder::Folder;
use crate::local::stored::newest_configuration;
use crate::local::{Launch, Launcher, Process, check_ports, clean_up, state};
use crate::places::Places;
use crate::started::{await_duties, last_failure};
use crate::survey::Survey;
use crate::view::{plural, progress_bar, warn};

const INTERRUPTED: &str = "interrupted; the nodes that were just started are stopped";
/// How long containers have to answer at all.
const ANSWER_WAIT: Duration = Duration::from_secs(30);

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Serve HTTP from each node: the Kth on 127.0.0.1, port P + K - 1
    #[arg(long, value_name = "P", value_parser = clap::value_parser!(u16).range(1..))]
    http_base_port: Option<u16>,

    #[command(flatten)]
    duties: Duties,

    /// Forget the job, its flags and the HTTP ports of the last `up`, which are otherwise kept
    #[arg(long)]
    forget: bool,

    /// Force the topology file on a stopped cluster that cannot change itself; its terms carry on
    #[arg(long)]
    restamp: bool,

    #[command(flatten, next_help_heading = "For a new topology")]
    generate: generate::Args,
}

impl Args {
    fn launch(&self) -> Result<Launch> {
        let arguments = self.duties.arguments();
        let directory = (!arguments.is_empty()).then(std::env::current_dir).transpose()?;
        Ok(Launch { http_base_port: self.http_base_port, arguments, directory })
    }
}

pub async fn run(folder: &Folder, args: Args) -> Result<()> {
    if let Some(compose) = Compose::of(folder) {
        return containers(folder, compose, &args).await;
    }
    let (filed, is_new) = args.generate.open_or_prepare(folder, Hosts::Listed)?;
    let running = Process::all(folder);
    if args.restamp && !running.is_empty() {
        refuse!("--restamp needs every node stopped; run `hmctl down` first");
    }
    let launch = choose_launch(folder, &args, is_new, !running.is_empty())?;
    // A new cluster's old state is moved aside, unless it is the same cluster.
    let is_fresh = is_new && !args.generate.same_cluster;
    let Settings { cluster_id, version, .. } = &filed.file.settings;
    let is_ours = |held: &Configuration| !is_fresh && held.parameters.cluster_id == *cluster_id;
    let mut stored = newest_configuration(folder).filter(|(_, held)| is_ours(held));
    if let Some((_, held)) = stored.take_if(|_| args.restamp).filter(|it| it.1.version() > *version)
    {
        refuse!(
            "the nodes have version {} of the topology, and the file has {version}; drop --restamp or, \
             to force that file on them, raise its version",
            held.version()
        );
    }
    if !is_fresh && !args.restamp && stored.is_none() {
        state::check_none_stranded(&filed)?;
    }
    // The cluster starts as it stopped, and only then takes what has been edited.
    let cluster =
        stored.as_ref().map_or(filed.clone(), |(stamp, it)| filed.under(*stamp, it.current()));
    let is_changing = stored.as_ref().is_some_and(|(_, held)| !held.phase().is_settled());
    let members = with_all_members(&cluster, stored.as_ref().map(|(_, held)| &**held));
    let places = match is_fresh {
        true => Places::first(&members.topology),
        false => Places::of(folder, &cluster.topology)?.with(&members.topology),
    };
    let nodes = &members.topology.nodes;
    let mut launcher = Launcher::new(&members, &launch, &places)?;
    let mut absent = launcher.absent(0..nodes.len());
    check_ports(&members.topology, &launch, &places, &absent)?;
    if is_new {
        args.generate.write(&filed)?;
    }
    if args.restamp {
        state::carry_over(&filed)?;
    }
    // A node that has been removed is never started again, so nobody else would do its release.
    if let Err(error) = clean_up(folder, &folder.unlisted_node_folders(&members.topology)).await {
        warn(format!("{error:#}"));
    }
    // A job that turns out not to start must not replace the one that is remembered.
    let last = Launch::load(folder).unwrap_or_default();
    launch.save(folder)?;
    for index in launcher.thaw()? {
        eprintln!("Thawed {}", nodes[index].name);
    }

    // The highest start first, so that the first majority already has the final leader in it.
    absent.sort_by_key(|&index| Reverse(nodes[index].rank()));
    if !absent.is_empty() {
        eprintln!("Starting {} in {}", plural(absent.len(), "node"), folder.0.display());
    }
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let bar = progress_bar(nodes.len() as u64);
    let mut ended = None;
    let start = async {
        let clients = start_all(&cluster, &mut launcher, &absent, args.restamp, &bar).await?;
        let check = || launcher.check();
        let started: Vec<&str> = absent.iter().map(|&index| nodes[index].name.as_str()).collect();
        let logs = format!("in {}", folder.nodes().display());
        agree(&cluster, &mut ended, is_changing, clients, check, &started, &logs, &bar).await
    };
    let survey = tokio::select! {
        survey = start => survey,
        _ = interrupt.recv() => Err(anyhow!(INTERRUPTED)),
        _ = terminate.recv() => Err(anyhow!(INTERRUPTED)),
    };
    let survey = survey.inspect_err(|_| _ = last.save(folder))?;
    launcher.keep();
    bar.finish_and_clear();
    conclude(folder, &survey).await
}

/// For starting them only: the cluster's nodes, then any others of a change that is under way. Each
/// has the address that it will listen on first.
fn with_all_members(cluster: &Cluster, held: Option<&Configuration>) -> Cluster {
    let mut topology = Topology::clone(&cluster.topology);
    let others = held.and_then(|held| held.rosters().nth(1)).map(|it| it.topology().nodes);
    let is_other = |name: &str| cluster.topology.nodes.iter().all(|it| it.name != name);
    topology.nodes.extend(others.into_iter().flatten().filter(|it| is_other(&it.name)));
    if cluster.difference.as_ref().is_some_and(|file| file.version >= topology.settings.version) {
        let filed: HashMap<&String, _> =
            cluster.file.nodes.iter().map(|it| (&it.name, it)).collect();
        for node in &mut topology.nodes {
            node.address = filed.get(&node.name).unwrap_or(&&*node).address.clone();
        }
    }
    let mut members = cluster.clone();
    members.topology = topology.into();
    members
}

/// Makes any edit live, and waits for agreement. If that changes the cluster, it is put in `ended`.
#[allow(clippy::too_many_arguments, reason = "all but one are passed on")]
async fn agree<'a>(
    cluster: &'a Cluster,
    ended: &'a mut Option<Cluster>,
    is_changing: bool,
    mut clients: Clients,
    mut check: impl FnMut() -> Result<()>,
    started: &[&str],
    logs: &str,
    bar: &ProgressBar,
) -> Result<Survey<'a>> {
    let is_stale = cluster.file.settings.version < cluster.topology.settings.version;
    let mut last = cluster;
    if !is_stale && (is_changing || cluster.difference.is_some()) {
        bar.set_draw_target(indicatif::ProgressDrawTarget::hidden());
        let wanted = Topology::clone(&cluster.file);
        make_live(cluster.clone(), wanted, Mode::Start, &mut check).await?;
        (last, clients) = (ended.insert(Cluster::open(&cluster.folder)?), Clients::default());
    }
    let was_running: BTreeSet<&str> =
        cluster.topology.nodes.iter().map(|it| it.name.as_str()).collect();
    let was_running = &was_running - &started.iter().copied().collect();
    let nodes = last.topology.nodes.iter().zip(0..);
    let is_started = |name: &str| !started.is_empty() && !was_running.contains(name);
    let started: Vec<usize> = nodes.filter(|(it, _)| is_started(&it.name)).map(|it| it.1).collect();
    agreement(last, clients, check, &started, logs, bar).await
}

/// The same through Docker. How the nodes run is settled in `compose.yaml`.
async fn containers(folder: &Folder, mut compose: Compose, args: &Args) -> Result<()> {
    if args.launch()? != Launch::default() || args.generate.force {
        refuse!(
            "{} is for Docker Compose; give these options to `hmctl deploy compose`, then run \
             `hmctl up` without them",
            folder.0.display()
        );
    }
    if args.restamp {
        refuse!("--restamp cannot reach Docker's volumes; set HM_RESTAMP in compose.override.yaml");
    }
    let cluster = Cluster::open(folder)?;
    args.generate.check_against(&cluster)?;
    let absent = compose.absent(&cluster)?;
    let is_new = cluster.file.settings.version > 1 && !compose.has_volumes()?;
    let started: Vec<&str> =
        absent.iter().map(|&at| cluster.file.nodes[at].name.as_str()).collect();
    eprintln!(
        "Bringing up {} in {}",
        plural(cluster.file.nodes.len(), "container"),
        folder.0.display()
    );
    compose.up(&cluster)?;
    let made = compose.made(&cluster)?;
    let mut check = || compose.check(&cluster, &made);
    // Only the nodes know what they have stored.
    let give_up = Instant::now() + ANSWER_WAIT;
    let answer = |it: &Survey| {
        check().map(|()| made.iter().all(|&at| it.status(at).is_some()) || Instant::now() > give_up)
    };
    let survey = cluster.survey_until(&mut Clients::default(), answer).await?;
    let (held, is_unfounded) = (survey.configuration(), survey.statuses().all(|(_, it)| it.empty));
    // Nodes with a changed topology found no cluster by themselves. But these are all that there are.
    if is_unfounded && survey.missing().is_empty() && is_new {
        cluster.survey_with(Request::Bootstrap, &mut Clients::default()).await;
    }
    let (running, mut ended) = (cluster.clone().follow().await, None);
    let is_changing = held.is_some_and(|held| held.next_version.is_some());
    let (bar, logs) = (progress_bar(made.len() as u64), "with `docker compose logs`");
    let survey =
        agree(&running, &mut ended, is_changing, Clients::default(), check, &started, logs, &bar)
            .await?;
    bar.finish_and_clear();
    conclude(folder, &survey).await
}

/// A cluster keeps its job from one `up` to the next, and nodes that join running ones are run the
/// same way.
fn choose_launch(folder: &Folder, args: &Args, is_new: bool, is_running: bool) -> Result<Launch> {
    let forgets = args.forget || (is_new && !args.generate.same_cluster);
    let launch =
        if forgets { args.launch()? } else { args.launch()?.over(folder, args.duties.clone())? };
    Duties::from_arguments(&launch.arguments).iter().try_for_each(Duties::validate)?;
    if is_running {
        let saved = Launch::load(folder)?;
        if (launch.http_base_port, &launch.arguments) != (saved.http_base_port, &saved.arguments) {
            refuse!(
                "the running nodes were started with another job or other options; run `hmctl down` first"
            );
        }
        return Ok(saved);
    }
    if launch.arguments != args.duties.arguments() {
        let words = shlex::try_join(launch.arguments.iter().map(String::as_str))?;
        let place = launch.directory.as_ref().map(|it| format!(", in {}", it.display()));
        eprintln!(
            "With what the last up was given (--forget drops that): {words}{}",
            place.unwrap_or_default()
        );
    }
    Ok(launch)
}

async fn start_all(
    cluster: &Cluster,
    launcher: &mut Launcher<'_>,
    absent: &[usize],
    restamp: bool,
    bar: &ProgressBar,
) -> Result<Clients> {
    // Nodes with a changed topology found no cluster by themselves. But all of these are here.
    let founds = cluster.topology.settings.version > 1
        && absent.len() == cluster.topology.nodes.len()
        && state::has_none(cluster);
    bar.set_message("started");
    for &index in absent {
        launcher.start(index, restamp)?;
        bar.inc(1);
        tokio::task::yield_now().await;
    }
    // Its own handshakes would otherwise compete with the first lease.
    let mut clients = Clients::default();
    cluster.survey(&mut clients).await;
    if founds {
        cluster
            .survey_until(&mut clients, |it| launcher.check().map(|()| it.missing().is_empty()))
            .await?;
        cluster.survey_with(Request::Bootstrap, &mut clients).await;
    }
    launcher.open_gate();
    Ok(clients)
}

/// Waits for the duties to start, if there are any, and says who leads.
async fn conclude(folder: &Folder, survey: &Survey<'_>) -> Result<()> {
    let has_duties = survey.statuses().any(|(_, status)| status.has_duties());
    if !has_duties || survey.agreed_leader().is_none() {
        return report(survey);
    }
    let cluster = Cluster::open(folder)?.follow().await;
    let survey = await_duties(&cluster).await?;
    last_failure(&survey).into_iter().for_each(warn);
    report(&survey)
}

fn report(survey: &Survey) -> Result<()> {
    let Some(leader) = survey.agreed_leader() else {
        bail!("every node runs, but {}", holdout(survey));
    };
    [survey.outdated(), survey.idle_leader(), survey.difference()]
        .into_iter()
        .flatten()
        .for_each(warn);
    if let Some(heir) = heir(survey) {
        warn(format!("{} has yet to take over; see `hmctl status`", heir.name));
    }
    let (name, term) = (&survey.node(leader).name, survey.term);
    match survey.agreeing {
        1 => println!("{name} leads with term {term}"),
        count => println!("{name} leads with term {term}, and all {count} nodes agree"),
    }
    Ok(())
}

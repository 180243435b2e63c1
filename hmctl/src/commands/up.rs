//! `hmctl up`.

use std::cmp::Reverse;
use std::time::{Duration, Instant};

use anstream::{eprintln, println};
use anyhow::{Result, bail};
use hm_proto::control::{Request, Status};
use hm_proto::node::Bar;
use indicatif::ProgressBar;
use tokio::signal::unix::{SignalKind, signal};

use super::generate;
use crate::cluster::{Clients, Cluster};
use crate::compose::Compose;
use crate::duties::Duties;
use crate::failure::refuse;
use crate::folder::Folder;
use crate::local::{Launch, Launcher, Process, check_ports, state};
use crate::survey::Survey;
use crate::view::{plural, progress_bar, warn};

/// With every node agreed, this is how long `up` waits for a higher one to take over.
const PREEMPTION_WAIT: Duration = Duration::from_secs(20);
/// Long enough to see a job that fails at once.
const JOB_GLANCE: Duration = Duration::from_millis(100);

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Serve HTTP from each node: the Kth on 127.0.0.1, port P + K - 1
    #[arg(long, value_name = "P", value_parser = clap::value_parser!(u16).range(1..))]
    http_base_port: Option<u16>,

    #[command(flatten)]
    duties: Duties,

    /// Carry the nodes' terms over a change of positions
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
    let (cluster, is_new) = args.generate.open_or_prepare(folder)?;
    let running = Process::all(folder);
    if args.restamp && !running.is_empty() {
        refuse!("--restamp needs every node stopped; run `hmctl down` first");
    }
    let launch =
        if running.is_empty() { args.launch()? } else { same_launch(folder, &args.launch()?)? };
    let nodes = &cluster.topology.nodes;
    let mut launcher = Launcher::new(&cluster, &launch)?;
    let mut absent = launcher.absent(0..nodes.len());
    // A new cluster's old state is moved aside, unless it is the same cluster.
    if !args.restamp && (!is_new || args.generate.same_cluster) {
        state::check_none_stranded(&cluster)?;
    }
    check_ports(&cluster.topology, &launch, &absent)?;
    if is_new {
        args.generate.write(&cluster)?;
    }
    if args.restamp {
        state::carry_over(&cluster)?;
    }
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
    let survey = tokio::select! {
        survey = start_and_wait(&cluster, &mut launcher, &absent, args.restamp, &bar) => survey?,
        _ = interrupt.recv() => bail!("interrupted; the nodes that were just started are stopped"),
        _ = terminate.recv() => bail!("interrupted; the nodes that were just started are stopped"),
    };
    launcher.keep();
    bar.finish_and_clear();
    conclude(&survey)?;
    if survey.statuses().any(|(_, status)| status.job.is_some()) {
        tokio::time::sleep(JOB_GLANCE).await;
        warn_of_failed_job(&cluster.survey(&mut Clients::default()).await);
    }
    Ok(())
}

fn warn_of_failed_job(survey: &Survey) {
    let backing_off = survey.statuses().filter(|(_, status)| status.bar == Some(Bar::BackingOff));
    let exits = backing_off
        .filter_map(|(_, status)| Some((&status.name, status.job.as_ref()?.last_exit.as_ref()?)));
    if let Some((name, exit)) = exits.last() {
        warn(format!(
            "the job has already ended on {name} ({exit}); it must stay in the foreground. See that node's log"
        ));
    }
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
    let all: Vec<usize> = (0..cluster.topology.nodes.len()).collect();
    eprintln!("Bringing up {} in {}", plural(all.len(), "container"), folder.0.display());
    compose.up(&cluster)?;
    let bar = progress_bar(all.len() as u64);
    let logs = "with `docker compose logs`";
    let survey = agreement(&cluster, || compose.check(&cluster, &all), logs, &bar).await?;
    bar.finish_and_clear();
    conclude(&survey)
}

/// Nodes that join running ones are run the same way.
fn same_launch(folder: &Folder, asked: &Launch) -> Result<Launch> {
    let saved = Launch::load(folder)?;
    let differs = (asked.http_base_port.is_some() && asked.http_base_port != saved.http_base_port)
        || (!asked.arguments.is_empty() && asked.arguments != saved.arguments);
    if differs {
        refuse!(
            "the running nodes were started with another job or other options; run `hmctl down` first"
        );
    }
    Ok(saved)
}

async fn start_and_wait<'a>(
    cluster: &'a Cluster,
    launcher: &mut Launcher<'_>,
    absent: &[usize],
    restamp: bool,
    bar: &ProgressBar,
) -> Result<Survey<'a>> {
    bar.set_message("started");
    for &index in absent {
        launcher.start(index, restamp)?;
        bar.inc(1);
        tokio::task::yield_now().await;
    }
    let logs = format!("in {}", cluster.folder.nodes().display());
    agreement(cluster, || launcher.check(), &logs, bar).await
}

/// Waits until all agree on a leader. `check` fails if a node has exited.
async fn agreement<'a>(
    cluster: &'a Cluster,
    mut check: impl FnMut() -> Result<()>,
    logs: &str,
    bar: &ProgressBar,
) -> Result<Survey<'a>> {
    bar.set_message("agree on a leader");
    let limit = Duration::from_secs(30) + cluster.lease() * 20;
    let (began, mut agreed_at, mut stuck_since) = (Instant::now(), None, None);
    // Whoever runs `up` wants the highest node to lead, however often it was killed before.
    let mut clients = Clients::default();
    while cluster.survey_with(Request::Forgive, &mut clients).await.statuses().count()
        < clients.0.len()
        && began.elapsed() < limit
    {
        check()?;
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let done = |survey: &Survey| {
        check()?;
        bar.set_position(survey.agreeing as u64);
        let count = survey.sightings.len();
        if survey.agreeing == count && !(0..count).any(|index| survey.is_stopping(index)) {
            let Some(heir) = heir(survey) else { return Ok(true) };
            if agreed_at.is_none() {
                bar.suspend(|| {
                    eprintln!("Waiting for {} to take over after its hold-down", heir.name)
                });
            }
            return Ok(agreed_at.get_or_insert_with(Instant::now).elapsed() > PREEMPTION_WAIT);
        }
        if let Some(outdated) = survey.outdated()
            && (0..count).any(|index| survey.refusal(index).is_some())
        {
            bail!("the nodes cannot all link, because {outdated}");
        }
        // All are up, but none may lead. They stay up, since the remedy needs them running.
        let barred = survey.statuses().filter(|(_, status)| status.bar.is_some()).count();
        stuck_since = (barred == count).then(|| stuck_since.unwrap_or_else(Instant::now));
        if began.elapsed() > limit {
            bail!(
                "the nodes did not agree within {limit:.0?}: {}; read their logs {logs}, and if the \
                 machine was overloaded use a longer lease",
                holdout(survey)
            );
        }
        Ok(stuck_since.is_some_and(|since| since.elapsed() > PREEMPTION_WAIT / 2))
    };
    cluster.survey_until(&mut clients, done).await
}

/// A node that has just come back, and is about to take office from a lower one.
fn heir<'a>(survey: &'a Survey) -> Option<&'a Status> {
    let leader = survey.status(survey.leader?).filter(|_| survey.topology.settings.preempt)?;
    let is_coming = |status: &&Status| {
        let soon = status.preempts_in.is_none_or(|wait| wait < PREEMPTION_WAIT);
        status.id > leader.id && status.bar.is_none() && soon
    };
    survey.statuses().map(|(_, status)| status).filter(is_coming).max_by_key(|status| status.id)
}

fn holdout(survey: &Survey) -> String {
    let troubled = (0..survey.sightings.len()).find_map(|index| {
        let notes = crate::view::table::notes(survey, index);
        (!notes.is_empty()).then(|| format!("{}: {}", survey.node(index).name, notes.join("; ")))
    });
    [survey.trouble(), troubled].into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn conclude(survey: &Survey) -> Result<()> {
    let Some(leader) = survey.agreed_leader() else {
        bail!("every node runs, but {}", holdout(survey));
    };
    survey.outdated().into_iter().for_each(warn);
    let renumbered = survey.statuses().find(|(index, status)| status.id != survey.node(*index).id);
    if let Some((_, Status { name, id, .. })) = renumbered {
        warn(format!("{name} still runs with ID {id}; restart it to give it the topology's"));
    }
    if let Some(heir) = heir(survey) {
        warn(format!("{} has yet to take over; see `hmctl status`", heir.name));
    }
    let (name, term) = (&survey.node(leader).name, survey.term);
    println!("{name} leads with term {term}, and all {} nodes agree", survey.agreeing);
    Ok(())
}

//! `hmctl up`.

use std::cmp::Reverse;
use std::time::Duration;

use anstream::{eprintln, println};
use anyhow::{Result, anyhow, bail};
use hm_client::control::Status;
use hm_proto::policy::Ineligibility;
use indicatif::ProgressBar;
use tokio::signal::unix::{SignalKind, signal};

use super::generate::{self, Hosts};
use crate::agreement::{agreement, heir, holdout};
use crate::cluster::{Clients, Cluster};
use crate::compose::Compose;
use crate::duties::Duties;
use crate::failure::refuse;
use crate::folder::Folder;
use crate::local::{Launch, Launcher, Process, check_ports, state};
use crate::survey::Survey;
use crate::view::{plural, progress_bar, warn};

const INTERRUPTED: &str = "interrupted; the nodes that were just started are stopped";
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

    /// Forget the job, the check and the HTTP ports of the last `up`, which are otherwise kept
    #[arg(long)]
    forget: bool,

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
    let (cluster, is_new) = args.generate.open_or_prepare(folder, Hosts::Listed)?;
    let running = Process::all(folder);
    if args.restamp && !running.is_empty() {
        refuse!("--restamp needs every node stopped; run `hmctl down` first");
    }
    let launch = choose_launch(folder, &args, is_new, !running.is_empty())?;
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
    let survey = tokio::select! {
        survey = start_and_wait(&cluster, &mut launcher, &absent, args.restamp, &bar) => survey,
        _ = interrupt.recv() => Err(anyhow!(INTERRUPTED)),
        _ = terminate.recv() => Err(anyhow!(INTERRUPTED)),
    };
    let survey = survey.inspect_err(|_| _ = last.save(folder))?;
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
    let backing_off =
        survey.statuses().filter(|(_, status)| status.bar == Some(Ineligibility::BackingOff));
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
    let absent = compose.absent(&cluster)?;
    compose.up(&cluster)?;
    let bar = progress_bar(all.len() as u64);
    let logs = "with `docker compose logs`";
    let survey = agreement(
        &cluster,
        Clients::default(),
        || compose.check(&cluster, &all),
        &absent,
        logs,
        &bar,
    )
    .await?;
    bar.finish_and_clear();
    conclude(&survey)
}

/// A cluster keeps its job from one `up` to the next, and nodes that join running ones are run the
/// same way.
fn choose_launch(folder: &Folder, args: &Args, is_new: bool, is_running: bool) -> Result<Launch> {
    let forgets = args.forget || (is_new && !args.generate.same_cluster);
    let launch =
        if forgets { args.launch()? } else { args.launch()?.over(folder, args.duties.clone())? };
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
    // Its own handshakes would otherwise compete with the first lease.
    let mut clients = Clients::default();
    cluster.survey(&mut clients).await;
    launcher.open_gate();
    let logs = format!("in {}", cluster.folder.nodes().display());
    agreement(cluster, clients, || launcher.check(), absent, &logs, bar).await
}

fn conclude(survey: &Survey) -> Result<()> {
    let Some(leader) = survey.agreed_leader() else {
        bail!("every node runs, but {}", holdout(survey));
    };
    survey.outdated().into_iter().chain(survey.idle_leader()).for_each(warn);
    let renumbered = survey.statuses().find(|(index, status)| status.id != survey.node(*index).id);
    if let Some((_, Status { name, id, .. })) = renumbered {
        warn(format!("{name} still runs with ID {id}; restart it to give it the topology's"));
    }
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

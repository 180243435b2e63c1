//! `hmctl kill` and `hmctl kill-leader`.

use std::time::{Duration, Instant};

use anstream::{eprintln, println};
use anyhow::{Result, bail};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use hm_client::Client;
use hm_client::control::{Request, Status};
use hm_proto::timing::MAX_SPAN;
use hm_proto::types::Term;
use serde_json::json;

use crate::cluster::{ANSWER_LIMIT, Clients, Cluster};
use crate::compose::Compose;
use crate::failure::refuse;
use crate::local::{Launch, Process, Signal};
use crate::view::millis;

/// How many leases to wait for a leader while the cluster looks able to elect one.
const ELECTION_LEASES: u32 = 20;
/// And for a successor. One that takes longer is not coming, and the failover is timed without.
const SUCCESSOR_LEASES: u32 = 6;

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Each by name or position
    #[arg(required = true, value_name = "NODE")]
    pub nodes: Vec<String>,

    /// How to end them
    #[arg(long, default_value = "kill", ignore_case = true)]
    signal: Signal,
}

#[derive(Debug, clap::Args)]
pub struct LeaderArgs {
    /// How to end it
    #[arg(long, default_value = "kill", ignore_case = true)]
    signal: Signal,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn past_tense(signal: Signal) -> &'static str {
    match signal {
        Signal::Kill => "Killed",
        Signal::Stop => "Froze",
        Signal::Term => "Stopped",
        Signal::Power => "Cut the power of",
    }
}

/// Signals a node, and returns when that was, once it has had its effect. `None` if it is not running.
pub async fn strike(cluster: &Cluster, index: usize, signal: Signal) -> Result<Option<Instant>> {
    if let Some(compose) = Compose::of(&cluster.folder) {
        return compose.signal(&cluster.topology.nodes[index], signal);
    }
    Launch::load(&cluster.folder)?;
    let name = &cluster.topology.nodes[index].name;
    let Some(process) = Process::find(&cluster.folder.node(name)) else {
        if cluster.ask(&cluster.topology.nodes[index], Request::Status).await.is_ok() {
            refuse!(
                "{name} was not started by hmctl under this name; stop it the way it was started"
            );
        }
        return Ok(None);
    };
    let sent = Instant::now();
    process.signal(signal)?;
    if !process.obeys(signal, sent + ANSWER_LIMIT).await {
        eprintln!("Waiting for {name} to exit; a job has until the end of its stop grace");
    }
    if !process.obeys(signal, sent + MAX_SPAN).await {
        bail!("{name} (pid {}) has not ended", process.pid());
    }
    Ok(Some(sent))
}

pub async fn nodes(cluster: &Cluster, args: &Args) -> Result<()> {
    for index in cluster.find_all(&args.nodes)? {
        let name = &cluster.topology.nodes[index].name;
        match strike(cluster, index, args.signal).await? {
            Some(_) => println!("{} {name}", past_tense(args.signal)),
            None => println!("{name} was not running"),
        }
    }
    Ok(())
}

pub async fn leader(cluster: &Cluster, args: &LeaderArgs) -> Result<()> {
    if Compose::of(&cluster.folder).is_none() {
        Launch::load(&cluster.folder)?;
    }
    let (mut clients, give_up) =
        (Clients::default(), Instant::now() + cluster.lease() * ELECTION_LEASES);
    let before = cluster
        .survey_until(&mut clients, |s| {
            Ok(s.leader.is_some() || !s.can_elect() || Instant::now() > give_up)
        })
        .await?;
    let before =
        cluster.await_successor(&mut clients, before, cluster.lease() * SUCCESSOR_LEASES).await?;
    let Some(leader) = before.leader else {
        bail!("there is no leader to kill: {}", before.trouble().unwrap_or_default());
    };
    let (old, verb) = (&before.node(leader).name, past_tense(args.signal));

    // Every other node is asked to speak up when it becomes leader. Polling would slow the election.
    let mut waiting = FuturesUnordered::new();
    clients.0[leader] = None;
    for mut client in clients.0.drain(..).flatten() {
        if client.request(Request::AwaitLeadership { above: before.term }).await.is_ok() {
            waiting.push(becoming_leader(client));
        }
    }
    let Some(sent) = strike(cluster, leader, args.signal).await? else {
        bail!("{old} ended by itself just now; try again");
    };
    let successor = async {
        while let Some(answer) = waiting.next().await {
            if answer.is_some() {
                return answer;
            }
        }
        None
    };
    let successor = tokio::select! {
        Some(successor) = successor => Ok(successor),
        why = hopeless(cluster, before.term) => Err(why?),
    };
    match successor {
        Ok((status, since)) => {
            let (new, term, took) =
                (&status.name, status.term, millis(since.saturating_duration_since(sent)));
            let give_up = Instant::now() + cluster.lease() * 2;
            cluster
                .survey_until(&mut clients, |s| {
                    Ok((s.is_settled() && !s.awaits_successor()) || Instant::now() > give_up)
                })
                .await?;
            match args.json {
                true => println!(
                    "{}",
                    json!({ "old": old, "new": new, "term": term, "failover_ms": took })
                ),
                false => {
                    println!("{verb} {old}. {new} became leader with term {term} after {took} ms")
                }
            }
            Ok(())
        }
        Err(why) => {
            match args.json {
                true => println!(
                    "{}",
                    json!({ "old": old, "new": null, "term": before.term, "failover_ms": null })
                ),
                false => println!("{verb} {old}"),
            }
            bail!("no leader followed: {why}; `hmctl up` brings every node back")
        }
    }
}

/// Waits for the node's answer, and works out when it became leader: never earlier than it did.
async fn becoming_leader(mut client: Client) -> Option<(Status, Instant)> {
    let since = |status: &Status| Some(Instant::now() - status.office?.held);
    let status = client.answer(MAX_SPAN).await.ok()?;
    let first = since(&status)?;
    // The first answer may have waited to be read.
    let again = client
        .ask(Request::Status, ANSWER_LIMIT)
        .await
        .ok()
        .filter(|again| again.term == status.term);
    Some((status, again.as_ref().and_then(since).map_or(first, |second| second.min(first))))
}

/// Returns, with the reason, once no successor is to be expected.
async fn hopeless(cluster: &Cluster, term: Term) -> Result<String> {
    let give_up = Instant::now() + cluster.lease() * ELECTION_LEASES + Duration::from_secs(5);
    tokio::time::sleep(cluster.lease() * 3 / 2).await;
    let lost = |survey: &crate::survey::Survey| {
        Ok((survey.leader.is_none() && !survey.can_elect()) || Instant::now() > give_up)
    };
    let survey = cluster.survey_until(&mut Clients::default(), lost).await?;
    Ok(survey.trouble().unwrap_or(format!("no other node took a term above {term}")))
}

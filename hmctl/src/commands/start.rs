//! `hmctl start`.

use std::time::{Duration, Instant};

use anstream::println;
use anyhow::{Result, bail};
use hm_proto::mesh::Edge;

use crate::cluster::{Clients, Cluster};
use crate::compose::Compose;
use crate::local::{Launch, Launcher, check_ports};
use crate::places::Places;
use crate::survey::Survey;
use crate::view::warn;

/// How long a node may take to answer, and to link to the neighbours that are up.
const START_LIMIT: Duration = Duration::from_secs(10);

pub async fn run(cluster: &Cluster, queries: &[String]) -> Result<()> {
    let indices = cluster.find_all(queries)?;
    let survey = revive(cluster, &indices).await?;
    for index in indices {
        let name = &survey.node(index).name;
        println!("{name} is running");
        if let Some((neighbour, why)) = survey.refusal(index) {
            match survey.outdated().filter(|_| survey.is_cut_off(index)) {
                Some(outdated) => bail!("{name} cannot join, because {outdated}"),
                None => warn(format!("the link from {name} to {neighbour} is refused: {why}")),
            }
        }
    }
    Ok(())
}

/// Starts or thaws the nodes, and waits until they are linked again.
pub async fn revive<'a>(cluster: &'a Cluster, indices: &[usize]) -> Result<Survey<'a>> {
    if let Some(mut compose) = Compose::of(&cluster.folder) {
        compose.start(cluster, indices)?;
        return joined(cluster, indices, || compose.check(cluster, indices)).await;
    }
    let launch = Launch::load(&cluster.folder)?;
    let places = Places::of(&cluster.folder, &cluster.topology)?;
    let mut launcher = Launcher::new(cluster, &launch, &places)?;
    let absent = launcher.absent(indices.iter().copied());
    check_ports(&cluster.topology, &launch, &places, &absent)?;
    launcher.thaw()?;
    absent.into_iter().try_for_each(|index| launcher.start(index, false))?;
    launcher.open_gate();
    let survey = joined(cluster, indices, || launcher.check()).await?;
    launcher.keep();
    Ok(survey)
}

/// Waits until the nodes are linked. `check` fails if one has exited.
async fn joined<'a>(
    cluster: &'a Cluster,
    indices: &[usize],
    mut check: impl FnMut() -> Result<()>,
) -> Result<Survey<'a>> {
    let began = Instant::now();
    let done = |survey: &Survey| {
        check()?;
        let late = began.elapsed() > START_LIMIT;
        for &index in indices {
            let name = &survey.node(index).name;
            match (&survey.replies[index].status, survey.is_stopping(index), late) {
                (Err(why), _, true) => bail!("{name} cannot be reached: {why}"),
                (_, true, true) => bail!("{name} is still stopping; start it once it has exited"),
                (Err(_), ..) | (_, true, _) => return Ok(false),
                _ => {}
            }
        }
        Ok(late || indices.iter().all(|&index| has_joined(survey, index)))
    };
    cluster.survey_until(&mut Clients::default(), done).await
}

/// Whether the node's links are as good as they will get, and it knows the leader if there is one.
fn has_joined(survey: &Survey, index: usize) -> bool {
    let Some(status) = survey.status(index) else { return false };
    // With a leader in reach, it finds that over a bridge if it must, and is empty no longer.
    let informed = survey.agreed_leader().is_none()
        || (status.leader.is_some() && !status.empty && status.saved);
    survey.refusal(index).is_some()
        || (informed && live_links(survey, index).all(|edge| survey.is_up(edge)))
}

/// The node's links to neighbours that answer.
fn live_links<'a>(survey: &'a Survey, index: usize) -> impl Iterator<Item = Edge> + 'a {
    let (topology, position) = (survey.topology, survey.node(index).position);
    let answers =
        move |neighbour| topology.index_of(neighbour).is_some_and(|n| survey.status(n).is_some());
    let links = topology.settings.mesh.links(position).iter();
    links
        .filter(move |&link| answers(position.across(link)))
        .map(move |link| Edge::new(position, link))
}

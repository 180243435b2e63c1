//! Back-off when every node has earned one: it orders the candidates, and leaves no long vacancy.

use std::time::Duration;

use hm_proto::mesh::Mesh;

use super::helpers::*;
use crate::{Setup, Violation, World};

/// The longest that failures may leave a cluster with no leader.
const LONGEST_VACANCY: Duration = Duration::from_secs(4);

fn with_job(nodes: usize) -> Result<World, Violation> {
    settled(Setup { job: Some(Duration::ZERO), ..Setup::new(Mesh::with_nodes(nodes), 1) })
}

fn next_worker(world: &mut World, within: Duration) -> Result<usize, Violation> {
    let jobs = world.counts.jobs;
    world.run_until(within, "the next job", |world| world.counts.jobs > jobs)?;
    Ok(world.worker().expect("a job has just started"))
}

#[test]
fn every_stall_of_the_whole_cluster_is_followed_by_a_leader_at_once() -> Outcome {
    for nodes in [1, 3, 6] {
        let mut world = with_job(nodes)?;
        for _ in 0..40 {
            (0..nodes).for_each(|node| world.freeze(node));
            world.run(LEASE * 6 / 5)?;
            world.start_all();
            next_worker(&mut world, LEASE * 2)?;
            world.run(LEASE * 4)?;
        }
    }
    Ok(())
}

#[test]
fn nodes_that_all_fail_as_leader_take_turns_with_no_long_vacancy_and_do_not_spin() -> Outcome {
    let crash = |world: &mut World, node| {
        world.kill(node);
        world.run(LEASE / 10).expect("a crash breaks no promise");
        world.start(node);
    };
    for fail in [World::fail_job, crash] {
        for nodes in [1, 3, 6] {
            let mut world = with_job(nodes)?;
            let mut turns = Vec::new();
            for _ in 0..80 {
                let worker = world.worker().expect("a job runs");
                turns.push((world.now(), worker));
                let jobs = world.counts.jobs;
                fail(&mut world, worker);
                world.run_until(LONGEST_VACANCY, "the next job", |it| it.counts.jobs > jobs)?;
            }
            let late = &turns[60..];
            assert!((0..nodes).all(|node| late.iter().any(|&(_, worker)| worker == node)));
            let span = late[late.len() - 1].0 - late[0].0;
            assert!(span > Duration::from_secs(40), "20 starts in {span:?}");
        }
    }
    Ok(())
}

#[test]
fn a_node_that_is_backing_off_is_the_successor_only_when_no_other_can_be() -> Outcome {
    let mut setup = Setup { job: Some(Duration::ZERO), ..Setup::new(Mesh::with_nodes(4), 1) };
    setup.settings.hold_down = Duration::from_secs(300);
    let mut world = settled(setup)?;
    for expected in [2, 1, 0, 3] {
        let worker = world.worker().expect("a job runs");
        let handovers = world.counts.handovers;
        world.fail_job(worker);
        assert_eq!(next_worker(&mut world, LEASE / 5)?, expected);
        assert_eq!(world.counts.handovers, handovers + 1);
        world.run(LONGEST_VACANCY)?;
    }
    Ok(())
}

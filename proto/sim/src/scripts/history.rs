//! What the nodes record of each change of leader.

use hm_proto::history::Cause;
use hm_proto::mesh::Mesh;
use hm_proto::policy::Order;

use super::helpers::*;
use crate::{Setup, World};

/// The cause of the last change that a node has on its disk.
fn last_cause(world: &World, node: usize) -> Option<Cause> {
    Some(world.history(node).pop()?.after?.cause)
}

#[test]
fn every_node_learns_why_the_leader_went_and_then_the_gossip_stops() -> Outcome {
    for nodes in [5, 54] {
        for cause in [Cause::Crash, Cause::Silence, Cause::Stop, Cause::Drain] {
            let mut world = settled(Setup::new(Mesh::with_nodes(nodes), 1))?;
            let top = nodes - 1;
            let before = world.counts.gossip;
            match cause {
                Cause::Crash => world.kill(top),
                Cause::Silence => world.cut_power(top),
                Cause::Stop => world.order(top, Order::Stop),
                _ => world.order(top, Order::Drain(true)),
            }
            expect_leader(&mut world, top - 1, LEASE * 3)?;
            world.run(LEASE)?;
            for node in 0..top {
                assert_eq!(last_cause(&world, node), Some(cause), "node {node} of {nodes}");
            }
            // Only the leader's few peers are witnesses, and a node passes on only what is news.
            let sent = world.counts.gossip;
            assert!(sent - before <= 6 * nodes as u64, "{} for {nodes} nodes", sent - before);
            world.run(LEASE * 10)?;
            assert_eq!(world.counts.gossip, sent);
        }
    }
    Ok(())
}

#[test]
fn a_node_that_was_away_does_not_take_its_return_for_a_change() -> Outcome {
    let mut world = cluster(1)?;
    world.kill(0);
    world.run(LEASE * 2)?;
    let known = world.history(0);
    world.order(5, Order::Drain(true));
    expect_leader(&mut world, 4, LEASE * 3)?;
    world.run(LEASE * 4)?;
    world.start(0);
    world.run(LEASE * 4)?;
    assert_eq!(world.history(0), known);
    Ok(())
}

#[test]
fn a_cluster_that_was_stopped_in_order_knows_that_at_its_next_start() -> Outcome {
    let mut world = cluster(1)?;
    (0..6).for_each(|node| world.order(node, Order::StandAside));
    world.order(5, Order::Stop);
    world.run(LEASE / 10)?;
    (0..5).for_each(|node| world.order(node, Order::Stop));
    world.run(LEASE * 4)?;
    (0..5).for_each(|node| world.start(node));
    expect_leader(&mut world, 4, LEASE * 6)?;
    world.run(LEASE)?;
    (0..5).for_each(|node| assert_eq!(last_cause(&world, node), Some(Cause::Stop), "node {node}"));
    Ok(())
}

//! Who is the successor, and how soon it leads.

use hm_proto::mesh::Mesh;
use hm_proto::policy::Order;

use super::helpers::*;
use crate::{Setup, World};

fn ends_at_once(world: &mut World, end: impl FnOnce(&mut World), next: usize) -> Outcome {
    let (before, hop) = (world.counts.handovers, world.setup().hop + world.setup().jitter);
    end(world);
    world.run(hop * 4)?;
    assert_eq!(
        (world.leader().map(|it| it.node), world.counts.handovers),
        (Some(next), before + 1)
    );
    Ok(())
}

#[test]
fn a_crash_or_a_stop_costs_a_few_hops_at_any_size_and_the_next_is_ready_in_a_lease() -> Outcome {
    for nodes in [5, 54, 216] {
        let mut setup = Setup::new(Mesh::with_nodes(nodes), 1);
        setup.settings.lease = LEASE;
        let (mut world, top) = (settled(setup)?, nodes - 1);
        ends_at_once(&mut world, |world| world.kill(top), top - 1)?;
        world.run(LEASE)?;
        ends_at_once(&mut world, |world| world.order(top - 1, Order::Stop), top - 2)?;
    }
    Ok(())
}

#[test]
fn a_successor_that_is_lost_or_ineligible_is_replaced_and_a_higher_one_returns() -> Outcome {
    let drain = |world: &mut World, node| world.order(node, Order::Drain(true));
    for fault in [World::kill, World::freeze, World::cut_power, drain] {
        for returns in [false, true] {
            let mut world = cluster(2)?;
            undisturbed(&mut world, |world| {
                fault(world, 22);
                world.run(LEASE)?;
                if returns {
                    world.start(22);
                    world.order(22, Order::Drain(false));
                }
                Ok(())
            })?;
            ends_at_once(&mut world, |world| world.kill(23), if returns { 22 } else { 21 })?;
        }
    }
    Ok(())
}

#[test]
fn a_successor_that_has_just_died_or_been_drained_costs_no_lease() -> Outcome {
    for fault in [World::kill, |world: &mut World, node| world.order(node, Order::Drain(true))] {
        let mut world = cluster(2)?;
        fault(&mut world, 22);
        world.kill(23);
        expect_leader(&mut world, 21, LEASE / 3)?;
    }
    Ok(())
}

#[test]
fn a_node_that_is_transferred_to_keeps_its_place_until_it_is_drained() -> Outcome {
    let mut world = settled(Setup { job: Some(LEASE * 8), ..Setup::new(Mesh::whole(2), 1) })?;
    world.order(3, Order::TakeOver);
    expect_leader(&mut world, 3, LEASE * 9)?;
    assert_eq!(world.terms().len(), 2);

    let mut world = cluster(2)?;
    world.order(3, Order::TakeOver);
    expect_leader(&mut world, 3, LEASE / 2)?;
    undisturbed(&mut world, |world| world.run(LEASE * 30))?;
    ends_at_once(&mut world, |world| world.order(3, Order::Drain(true)), 23)
}

//! Hard cases as short scripts. The world and the rig check the promises at every step of each.

mod checks;
mod elections;
mod faults;
mod lease_rules;
mod papers;

use std::time::Duration;

use super::{Setup, Violation, World};
use crate::mesh::Mesh;
use crate::rules::Rule;

type Outcome = Result<(), Violation>;

/// The default lease at the sizes that the scripts use.
const LEASE: Duration = Duration::from_millis(500);

/// A started cluster that agrees on its highest node, and has been quiet for a while.
fn settled(setup: Setup) -> Result<World, Violation> {
    let mut world = World::new(setup);
    world.start_all();
    expect_rightful_leader(&mut world, LEASE * 3)?;
    world.run(LEASE * 5)?;
    Ok(world)
}

fn cluster(size: u16) -> Result<World, Violation> {
    settled(Setup::new(Mesh::whole(size), 1))
}

fn expect_leader(world: &mut World, node: usize, within: Duration) -> Outcome {
    world.run_until(within, &format!("node {}", node + 1), |w| w.agreed_leader() == Some(node))
}

fn expect_rightful_leader(world: &mut World, within: Duration) -> Outcome {
    let rightful = world.rightful_leader().expect("the script leaves a majority");
    expect_leader(world, rightful, within)
}

/// Runs `script` and then two leases more, and demands that the same spell lasts throughout.
fn undisturbed(world: &mut World, script: impl FnOnce(&mut World) -> Outcome) -> Outcome {
    let before = world.leader().expect("there is a leader to disturb");
    script(world)?;
    world.run(LEASE * 2)?;
    let same = world.leader().is_some_and(|after| after.since == before.since);
    if same { Ok(()) } else { Err(Violation::Unseated(before.node)) }
}

/// The script passes, and with `rule` taken out it fails in the expected way.
#[track_caller]
fn needs(rule: Rule, script: fn() -> Outcome, expected: fn(&Violation) -> bool) {
    script().unwrap();
    let violation = rule.without(script).expect_err("the script passes without the rule");
    assert!(expected(&violation), "{violation}");
}

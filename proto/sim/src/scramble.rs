//! Random schedules of the lease on three nodes in a row, A–B–C.
//!
//! TCP keeps order, and a crash takes a node's connections with it. So a simulated cluster almost
//! never sees a message from an earlier life or term arrive late, though the lease must bear that.
//! Here it is the commonest thing: whatever a step leaves undelivered may turn up at any later one.

use hm_proto::random::Random;

use crate::clock::Clock;
use crate::harness::{Harness, LEASE, Packet, founded};
use crate::invariants::Violation;

const STEPS: usize = 40;
const MIDDLE: usize = 1;

#[derive(Clone, Copy, Debug)]
enum Step {
    /// One end stands, and talks to the middle or to all.
    Elect,
    /// The same, but the tallies for it are held back.
    ElectUnanswered,
    /// The same, while the middle's disk hangs.
    ElectUnsynced,
    /// One end renews if that is due, and releases. Both are held back.
    Release,
    /// What some step held back arrives.
    Deliver,
    Restart,
    Wipe,
}

/// Each step is added to `trace`, if there is one.
pub fn run(random: &mut Random, mut trace: Option<&mut Vec<String>>) -> Result<(), Violation> {
    use Step::*;
    let drift = random.pick(&[-Clock::DRIFT_LIMIT, Clock::DRIFT_LIMIT]);
    let mut harness = Harness::new([drift, -drift, -drift].map(|it| (it, founded())));
    // A run keeps to a few kinds of trouble, so that they meet often.
    let mut steps = vec![Elect, Elect, Deliver];
    let troubles = [ElectUnanswered, ElectUnsynced, Release, Restart, Wipe];
    steps.extend(troubles.into_iter().filter(|_| random.chance(50)));
    let mut held: Vec<Vec<Packet>> = Vec::new();
    for _ in 0..STEPS {
        let pause = LEASE * random.pick(&[0, 0, 1, 1, 2, 4]) / 4;
        harness.now = harness.now + pause;
        let (step, end) = (random.pick(&steps), random.pick(&[0, 2]));
        let pair = [end, MIDDLE];
        let (group, anyone) = (random.pick(&[&pair[..], &[0, 1, 2]]), random.below(3));
        if let Some(trace) = &mut trace {
            trace.push(format!(
                "after {pause:?}: {step:?} (end {end}, among {group:?}, or {anyone})"
            ));
        }
        match step {
            Elect | ElectUnanswered | ElectUnsynced => {
                let stuck = matches!(step, ElectUnsynced).then_some(MIDDLE);
                let is_answered = !matches!(step, ElectUnanswered);
                harness.tick(end)?;
                harness.nominate(end)?;
                harness
                    .exchange(group, stuck, |p| is_answered || !(p.is_tally() && p.to == end))?;
            }
            Release => harness.tick(end).and_then(|()| harness.release(end))?,
            Deliver if held.is_empty() => {}
            Deliver => {
                let age = random.below(held.len().min(3));
                held.remove(held.len() - 1 - age)
                    .into_iter()
                    .try_for_each(|p| harness.deliver(p))?;
            }
            Restart => harness.restart(anyone)?,
            Wipe => harness.wipe(anyone)?,
        }
        held.extend(Some(std::mem::take(&mut harness.in_flight)).filter(|left| !left.is_empty()));
    }
    Ok(())
}

//! What the scripts of the lease alone share.

use hm_proto::config::Peer;

use super::helpers::Outcome;
use crate::harness::{Harness, Packet, founded};

pub const A: usize = 0;
pub const B: usize = 1;
pub const C: usize = 2;

pub fn row(drifts: &[i32]) -> Harness {
    Harness::new(drifts.iter().map(|&drift| (drift, founded())))
}

/// Three nodes that are all linked.
pub fn triangle() -> Harness {
    let mut harness = row(&[0; 3]);
    for (node, participant) in harness.nodes.iter_mut().enumerate() {
        let others = (0..3).filter(|&other| other != node);
        participant.lease.set_peers(others.map(|other| Peer(other as u8)).collect());
    }
    harness
}

/// From now on these two hear only each other, and all that was on its way is lost.
pub fn pair(harness: &mut Harness, one: usize, other: usize) {
    harness.in_flight.clear();
    harness.keep_only_link(one, other);
    harness.keep_only_link(other, one);
}

pub fn exchange(harness: &mut Harness, nodes: &[usize]) -> Outcome {
    harness.exchange(nodes, None, |_| true)
}

pub fn elect(harness: &mut Harness, nominee: usize, nodes: &[usize]) -> Outcome {
    harness.nominate(nominee)?;
    exchange(harness, nodes)
}

/// Takes the packets that `select` picks out of the network, to deliver them later.
pub fn hold(harness: &mut Harness, select: impl Fn(&Packet) -> bool) -> Vec<Packet> {
    let held: Vec<Packet> = harness.in_flight.extract_if(.., |packet| select(packet)).collect();
    assert!(!held.is_empty(), "the script holds nothing");
    held
}

pub fn deliver(harness: &mut Harness, packets: Vec<Packet>) -> Outcome {
    packets.into_iter().try_for_each(|packet| harness.deliver(packet))
}

#[track_caller]
pub fn assert_leads(harness: &Harness, node: usize) {
    assert_eq!(harness.leader().map(|it| it.node), Some(node));
}

//! Feeds arbitrary bytes through the wire decoder into a node, as a broken neighbour might.

use hm_proto::config::{Algorithm, MemberId};
use hm_proto::election::Rank;
use hm_proto::mesh::{Mesh, Origin, Position};
use hm_proto::node::{DiskState, Effect, StateMachine};
use hm_proto::topology::Settings;
use hm_proto::types::{BootId, Time};
use hm_proto::wire::{Claimant, Frame, Hello, codec};

/// The mesh has vacancies, and the node is an accumulator on two rings with three links.
pub const NODES: usize = 23;
const TARGET: Position = Position(1, 0, 1);

/// The first byte picks the algorithm. Then come records: an action, a length, and that many bytes.
/// Returns how many frames the node accepted.
///
/// # Panics
///
/// If the node panics, acts on a frame that it refused, or sends one that does not decode.
pub fn feed(bytes: &[u8]) -> usize {
    let Some((&choice, mut rest)) = bytes.split_first() else { return 0 };
    let mut settings = Settings::new("fuzz".into(), Mesh::with_nodes(NODES));
    settings.algorithm = Algorithm::ALL[usize::from(choice) % Algorithm::ALL.len()];
    let options = settings.node_options()(Rank { id: 9, position: TARGET });
    let (mut now, mut accepted) = (Time::default(), 0);
    let mut node = StateMachine::new(now, options, BootId(0), DiskState::default());
    let peers: Vec<MemberId> = settings.mesh.neighbours(TARGET).map(|(_, peer)| peer).collect();
    let life = |member| Claimant { member, boot: BootId(0) };
    peers.iter().for_each(|&peer| _ = node.connect(now, life(peer), Origin::Fixed));
    carry_out(&mut node, now);

    while let [action, length, tail @ ..] = rest {
        let payload;
        (payload, rest) = tail.split_at(tail.len().min(usize::from(*length)));
        let peer = peers[usize::from(action / 8) % 3];
        match action % 8 {
            0 => {
                now = now + settings.lease * u32::from(action / 8) / 16;
                node.tick(now);
            }
            1 => node.disconnect(now, peer),
            2 => _ = node.connect(now, life(peer), Origin::Fixed),
            3 => _ = Hello::decode(payload),
            _ => {
                match codec::decode::<Frame>(payload).map(|frame| node.receive(now, peer, frame)) {
                    Ok(Ok(())) => accepted += 1,
                    _ => assert_eq!(node.effect(), None, "a refused frame had an effect"),
                }
            }
        }
        carry_out(&mut node, now);
    }
    accepted
}

fn carry_out(node: &mut StateMachine, now: Time) {
    while let Some(effect) = node.effect() {
        match effect {
            Effect::Write(_) => node.written(now, true),
            Effect::Send(_, frame) => {
                let bytes = codec::encode(&frame);
                assert!(bytes.len() <= codec::MAX_MESSAGE);
                assert_eq!(codec::decode::<Frame>(&bytes).ok(), Some(frame));
            }
            Effect::Knock(_) | Effect::Execute(_) | Effect::Hangup(_) | Effect::Report(_) => {}
        }
    }
}

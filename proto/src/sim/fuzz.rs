//! Feeds arbitrary bytes through the wire decoder into a node, as a broken neighbour might.

use crate::codec;
use crate::election::Algorithm;
use crate::hello::Hello;
use crate::lease::Stored;
use crate::mesh::{Link, Mesh, Position};
use crate::message::Frame;
use crate::node::{Effect, Input, Node};
use crate::topology::Settings;
use crate::types::{BootId, Rank, Time};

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
    let config = settings.config(settings.plan(), Rank { id: 9, position: TARGET });
    let (mut now, mut accepted) = (Time::default(), 0);
    let mut node = Node::new(now, config, BootId(0), Stored::default());
    Link::ALL.into_iter().for_each(|link| _ = node.connect(now, link, BootId(0)));
    carry_out(&mut node, now);

    while let [action, length, tail @ ..] = rest {
        let payload;
        (payload, rest) = tail.split_at(tail.len().min(usize::from(*length)));
        let link = Link::ALL[usize::from(action / 8) % 3];
        match action % 8 {
            0 => {
                now = now + settings.lease * u32::from(action / 8) / 16;
                node.tick(now);
            }
            1 => node.disconnect(now, link),
            2 => _ = node.connect(now, link, BootId(0)),
            3 => _ = Hello::decode(payload),
            _ => {
                match codec::decode::<Frame>(payload).map(|frame| node.receive(now, link, frame)) {
                    Ok(Ok(())) => accepted += 1,
                    _ => assert_eq!(node.effect(), None, "a refused frame had an effect"),
                }
            }
        }
        carry_out(&mut node, now);
    }
    accepted
}

fn carry_out(node: &mut Node, now: Time) {
    while let Some(effect) = node.effect() {
        match effect {
            Effect::Write(_) => node.handle(now, Input::Written { succeeded: true }),
            Effect::Send(_, frame) => {
                let bytes = codec::encode(&frame);
                assert!(bytes.len() <= codec::MAX_MESSAGE);
                assert_eq!(codec::decode::<Frame>(&bytes).ok(), Some(frame));
            }
            Effect::Hangup(_) | Effect::Notice(_) => {}
        }
    }
}

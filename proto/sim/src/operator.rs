//! The changes that a campaign's operator makes.

use std::sync::Arc;

use hm_proto::config::{Algorithm, MemberId};
use hm_proto::random::Random;
use hm_proto::topology::{Roster, Topology};

use crate::world::{Setup, World};

/// Adds and removes any number of nodes, up to all of them, and now and then changes settings too.
pub(crate) fn some_change(world: &World, random: &mut Random) -> Arc<Roster> {
    world.edited(|topology| {
        let is_member =
            |&index: &usize| topology.nodes.iter().any(|it| it.name == Setup::name(index));
        let mut outside: Vec<usize> = (0..world.count()).filter(|it| !is_member(it)).collect();
        random.shuffle(&mut outside);
        outside.truncate(random.pick(&[0, 1, 1, 2, 3, usize::MAX]));
        let mut leaving: Vec<MemberId> = topology.nodes.iter().map(|it| it.member()).collect();
        random.shuffle(&mut leaving);
        leaving.truncate(random.pick(&[0, 0, 1, 1, 2, usize::MAX]));
        leaving.truncate(topology.nodes.len() + outside.len() - 1);
        add(topology, &outside);
        topology.remove(|node| leaving.contains(&node.member()));
        if topology.nodes.iter().all(|node| node.id == 0) {
            topology.nodes[0].id = 1;
        }
        if random.chance(30) {
            topology.settings.lease = world.setup().settings.lease * random.pick(&[1, 1, 2, 4]);
        }
        if random.chance(20) {
            topology.settings.algorithm = random.pick(&Algorithm::ALL);
        }
        if random.chance(10) {
            let mut ids: Vec<u64> = topology.nodes.iter().map(|node| node.id).collect();
            random.shuffle(&mut ids);
            topology.nodes.iter_mut().zip(ids).for_each(|(node, id)| node.id = id);
        }
    })
}

/// Adds these machines under their own names. So one that was removed may come back, as a pod does.
pub(crate) fn add(topology: &mut Topology, machines: &[usize]) {
    let added = topology.add(machines.iter().map(|&index| Setup::address(index)));
    for node in topology.nodes.iter_mut().filter(|node| added.contains(&node.name)) {
        node.name.clone_from(&node.address.host);
    }
}

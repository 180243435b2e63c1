use std::collections::{BTreeMap, BTreeSet};

use super::route::{DeadLinks, Planner};
use super::*;
use crate::config::MemberSet;
use crate::random::Random;

#[test]
fn rings_equal_the_reference() {
    let reference: BTreeMap<u16, BTreeMap<u16, Vec<Position>>> =
        serde_json::from_str(include_str!("../../testdata/rings.json")).unwrap();
    assert_eq!(reference.len(), 4);
    for (size, expected) in reference {
        let rings = Mesh::whole(size).rings();
        let ours = (1..=size).map(|ring| (ring, rings.members(ring).collect())).collect();
        assert_eq!(expected, ours, "size {size}");
    }
}

#[test]
fn a_whole_mesh_has_the_papers_counts() {
    for size in (1..=12).chain([MAX_SIZE]) {
        let (mesh, t) = (Mesh::whole(size), usize::from(size));
        assert_eq!(mesh.count(), 6 * t * t);
        assert_eq!(mesh.edges().count(), 9 * t * t - 3 * t);
        let on_two = mesh.positions().filter(|&p| mesh.rings().seats(p).count() == 2).count();
        assert_eq!(on_two, 2 * t * t - 2 * t);
        assert!(mesh.positions().is_sorted());
        assert!(mesh.positions().enumerate().all(|(slot, p)| mesh.slot(p) == slot));
    }
}

#[test]
fn rings_are_cycles_that_cover_the_mesh_and_seats_invert_them() {
    for size in 1..=12 {
        let (mesh, mut seen) = (Mesh::whole(size), BTreeSet::new());
        let rings = mesh.rings();
        for ring in 1..=size {
            let members: Vec<Position> = rings.members(ring).collect();
            for (index, &member) in members.iter().enumerate() {
                assert_eq!(member.distance(members[(index + 1) % members.len()]), 1);
                assert!(
                    rings
                        .seats(member)
                        .any(|place| place == RingPlace { ring, index: index as u16 })
                );
            }
            seen.extend(members);
        }
        assert_eq!(seen, mesh.positions().collect());
    }
}

#[test]
fn any_number_of_nodes_makes_a_connected_compact_mesh() {
    for count in 1..=300 {
        let mesh = Mesh::with_nodes(count);
        assert_eq!(mesh.count(), count);
        assert!(slots(mesh.size() - 1) < count);
        assert_eq!(mesh.groups(|_| true, |_| true).len(), 1, "{count} nodes");
        let loose_ends = mesh.positions().filter(|&p| mesh.links(p).iter().count() < 2).count();
        assert!(loose_ends <= 1 || count < 6, "{count} nodes leave more than one hexagon open");
    }
}

#[test]
fn member_sets_behave_like_sets() {
    let mut random = Random::new(1);
    for _ in 0..500 {
        let mut draw = || {
            let slots: BTreeSet<usize> = (0..random.below(9)).map(|_| random.below(400)).collect();
            let mut set = MemberSet::default();
            slots.iter().rev().for_each(|&slot| set.insert(slot));
            (set, slots)
        };
        let ((mut set, model), (other, other_model)) = (draw(), draw());
        assert_eq!(set.merge(&other), !other_model.is_subset(&model));
        assert_eq!(set.count(), model.union(&other_model).count());
        assert!(model.union(&other_model).all(|&slot| set.contains(slot)));
    }
}

#[test]
fn routes_are_shortest_and_exist_exactly_when_the_target_is_connected() {
    for seed in 0..300 {
        let mut random = Random::new(seed);
        let mesh = Mesh::with_nodes(6 + random.below(120));
        let (mut dead, damage) = (DeadLinks::default(), random.below(40));
        mesh.edges().filter(|_| random.chance(damage)).for_each(|edge| _ = dead.insert(edge));
        let mut targets: Vec<Position> = mesh.positions().collect();
        random.shuffle(&mut targets);
        let from = targets[0];

        let (mut hops, mut queue) = (BTreeMap::from([(from, 0)]), vec![from]);
        while !queue.is_empty() {
            let here = queue.remove(0);
            for link in mesh.links(here).iter().filter(|&l| !dead.contains(Edge::new(here, l))) {
                if !hops.contains_key(&here.across(link)) {
                    hops.insert(here.across(link), hops[&here] + 1);
                    queue.push(here.across(link));
                }
            }
        }

        let mut planner = Planner::new(&mesh, &dead, from);
        for target in targets {
            let path = planner.path(target);
            assert_eq!(path.as_ref().map(Vec::len), hops.get(&target).copied(), "seed {seed}");
            let Some(path) = path else { continue };
            let end = path.iter().rev().fold(from, |here, &link| {
                assert!(mesh.contains(here.across(link)) && !dead.contains(Edge::new(here, link)));
                here.across(link)
            });
            assert_eq!(end, target, "seed {seed}");
        }
    }
}

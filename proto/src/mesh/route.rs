//! Paths round holes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use serde::{Deserialize, Serialize};

use super::grid::Mesh;
use super::position::{Edge, Link, Position};

/// The links that one election message knows to be dead, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLinks(Vec<Edge>);

impl DeadLinks {
    /// Adds `edge`, and says whether it was new.
    pub fn insert(&mut self, edge: Edge) -> bool {
        self.0.binary_search(&edge).map_err(|place| self.0.insert(place, edge)).is_err()
    }

    pub fn contains(&self, edge: Edge) -> bool {
        self.0.binary_search(&edge).is_ok()
    }

    pub fn edges(&self) -> &[Edge] {
        &self.0
    }
}

/// Plans paths from one node over the static mesh, less the dead links.
///
/// The work depends on the size of the holes, not of the mesh: the search heads for the target,
/// while a flood from the target notices if that is walled in. What a failed search learns is kept
/// for the next target.
pub struct Planner<'a> {
    mesh: &'a Mesh,
    dead: &'a DeadLinks,
    from: Position,
    /// Positions known to be out of reach.
    walled_off: BTreeSet<Position>,
    /// All that is in reach, once a search has run out of places to look.
    in_reach: Option<BTreeMap<Position, Option<Link>>>,
}

impl<'a> Planner<'a> {
    pub fn new(mesh: &'a Mesh, dead: &'a DeadLinks, from: Position) -> Self {
        Self { mesh, dead, from, walled_off: BTreeSet::new(), in_reach: None }
    }

    /// A shortest path to `target`, last link first, or `None` if it is out of reach.
    pub fn path(&mut self, target: Position) -> Option<Vec<Link>> {
        if !self.mesh.contains(target) || self.walled_off.contains(&target) {
            return None;
        }
        if let Some(reached) = &self.in_reach {
            return reached.contains_key(&target).then(|| trace_back(reached, target));
        }
        self.straight(target).or_else(|| self.search(target))
    }

    fn steps(&self, here: Position) -> impl Iterator<Item = (Link, Position)> + use<'a> {
        let (mesh, dead) = (self.mesh, self.dead);
        let all = Link::ALL.into_iter().map(move |link| (link, here.across(link)));
        all.filter(move |&(link, to)| mesh.contains(to) && !dead.contains(Edge::new(here, link)))
    }

    /// The usual case: every hop gets closer.
    fn straight(&self, target: Position) -> Option<Vec<Link>> {
        let (mut here, mut path) = (self.from, Vec::new());
        while here != target {
            let left = here.distance(target);
            let (link, next) = self.steps(here).find(|(_, next)| next.distance(target) < left)?;
            path.push(link);
            here = next;
        }
        path.reverse();
        Some(path)
    }

    /// A*, taking turns with a flood from the target.
    fn search(&mut self, target: Position) -> Option<Vec<Link>> {
        let mut reached: BTreeMap<Position, Option<Link>> = BTreeMap::new();
        let whole_way = self.from.distance(target);
        let mut frontier = BinaryHeap::from([(Reverse(whole_way), 0, self.from, None)]);
        let (mut island, mut shore) = (BTreeSet::from([target]), vec![target]);
        while let Some((_, hops, here, came_by)) = frontier.pop() {
            if reached.contains_key(&here) {
                continue;
            }
            reached.insert(here, came_by);
            if here == target {
                return Some(trace_back(&reached, target));
            }
            for (link, next) in self.steps(here) {
                let estimate = hops + 1 + next.distance(target);
                frontier.push((Reverse(estimate), hops + 1, next, Some(link)));
            }
            if let Some(edge) = shore.pop() {
                shore.extend(self.steps(edge).map(|(_, to)| to).filter(|&to| island.insert(to)));
            } else if !island.contains(&self.from) {
                self.walled_off.append(&mut island);
                return None;
            }
        }
        self.in_reach = Some(reached);
        None
    }
}

fn trace_back(reached: &BTreeMap<Position, Option<Link>>, target: Position) -> Vec<Link> {
    let (mut here, mut path) = (target, Vec::new());
    while let Some(link) = reached[&here] {
        path.push(link);
        here = here.across(link);
    }
    path
}

//! The groups of the clustered ring election. Every node derives the same ones, so the arithmetic
//! is in whole numbers and the seed comes from the topology.

use std::ops::Range;

use super::ring::snake;
use crate::config::Grouping;
use crate::mesh::{Mesh, Position};
use crate::random::Random;

/// Lloyd's algorithm has all but settled by then, and any grouping elects the right node.
const MAX_ITERATIONS: usize = 20;
/// Centres are kept in this fraction of a hop.
const PRECISION: i64 = 256;

#[derive(Debug)]
pub struct Groups {
    /// Every node, group after group, each group in ring order.
    pub(super) members: Vec<Position>,
    /// Where each group ends in `members`.
    ends: Vec<usize>,
}

impl Groups {
    /// Splits the nodes into `count` groups, none of them empty.
    pub fn new(mesh: &Mesh, grouping: Grouping, count: usize, seed: u64) -> Self {
        let mut nodes: Vec<Position> = mesh.positions().collect();
        let count = count.clamp(1, nodes.len());
        Random::new(seed).shuffle(&mut nodes);
        let labels = match grouping {
            Grouping::KMeans => k_means(&nodes, count),
            Grouping::Random => (0..nodes.len()).map(|nth| nth % count).collect(),
        };
        let mut groups: Vec<Vec<Position>> = vec![Vec::new(); count];
        for (node, label) in nodes.into_iter().zip(labels) {
            groups[label].push(node);
        }
        groups.iter_mut().for_each(|group| group.sort_by_key(|&node| snake(node)));
        groups.sort_by_key(|group| snake(group[0]));
        let ends = groups.iter().scan(0, |end, group| {
            *end += group.len();
            Some(*end)
        });
        Self { ends: ends.collect(), members: groups.concat() }
    }

    pub fn count(&self) -> usize {
        self.ends.len()
    }

    /// Where `group` stands in `members`.
    pub(super) fn span(&self, group: usize) -> Range<usize> {
        group.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[group]
    }

    /// The group of the node at `index` of `members`.
    pub(super) fn group_at(&self, index: usize) -> usize {
        self.ends.partition_point(|&end| end <= index)
    }
}

/// Labels each node with its cluster. The first `count` nodes are the first centres.
fn k_means(nodes: &[Position], count: usize) -> Vec<usize> {
    let point = |node: &Position| [node.0, node.1, node.2].map(|c| i64::from(c) * PRECISION);
    let points: Vec<[i64; 3]> = nodes.iter().map(point).collect();
    let mut centres = points[..count].to_vec();
    let mut labels: Vec<usize> = Vec::new();
    for _ in 0..MAX_ITERATIONS {
        let next: Vec<usize> = points.iter().map(|point| nearest(&centres, point)).collect();
        let mut totals = vec![([0; 3], 0); count];
        for (point, &label) in points.iter().zip(&next) {
            let (sum, size) = &mut totals[label];
            *sum = std::array::from_fn(|axis| sum[axis] + point[axis]);
            *size += 1;
        }
        // The first pass leaves no cluster empty, since each centre is a node.
        if next == labels || totals.iter().any(|&(_, size)| size == 0) {
            break;
        }
        labels = next;
        centres = totals.iter().map(|(sum, size)| sum.map(|axis| axis / size)).collect();
    }
    labels
}

fn nearest(centres: &[[i64; 3]], point: &[i64; 3]) -> usize {
    let squared_distance = |&label: &usize| -> i64 {
        centres[label].iter().zip(point).map(|(a, b)| (a - b).pow(2)).sum()
    };
    (0..centres.len()).min_by_key(squared_distance).expect("there is at least one centre")
}

//! How many failures a mesh survives. A leader needs a majority that is *connected*.

use super::{Edge, Link, Mesh, Position, slots};

/// Up to this many nodes, every set of failures smaller than the best cut is tried.
const EXACT_UP_TO: usize = 54;
/// The bound for larger meshes looks at paths from about this many nodes.
const SOURCES: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resilience {
    /// Any this many nodes may die, and a connected majority remains. Exact up to 54 nodes, and a
    /// proven lower bound beyond.
    pub survives: usize,
    /// The fewest nodes found whose death leaves none.
    pub fatal: Vec<Position>,
}

pub fn assess(mesh: &Mesh) -> Resilience {
    let graph = Graph::new(mesh, mesh.positions().collect(), |_| true);
    let mut fatal = best_straight_cut(mesh);
    if mesh.count() > EXACT_UP_TO {
        return Resilience { survives: graph.congestion_bound(mesh.quorum()), fatal };
    }
    let masks: Vec<u64> = graph.links.iter().map(|to| to.iter().map(|n| 1 << n).sum()).collect();
    let everyone = (1 << masks.len()) - 1;
    let smaller =
        (1..fatal.len()).find_map(|k| fatal_choice(&masks, everyone, 0, k, mesh.quorum()));
    if let Some(alive) = smaller {
        fatal = (0..masks.len()).filter(|n| alive & 1 << n == 0).map(|n| graph.nodes[n]).collect();
    }
    Resilience { survives: fatal.len() - 1, fatal }
}

/// The members of the connected `group` whose loss alone would leave it without a majority.
pub fn indispensable(
    mesh: &Mesh,
    group: &[Position],
    usable: impl Fn(Edge) -> bool,
) -> Vec<Position> {
    let graph = Graph::new(mesh, group.to_vec(), usable);
    let largest = graph.largest_piece_without_each();
    group.iter().zip(largest).filter(|(_, piece)| *piece < mesh.quorum()).map(|(&n, _)| n).collect()
}

/// The smallest fatal set that lies along one chain.
fn best_straight_cut(mesh: &Mesh) -> Vec<Position> {
    let size = mesh.size() as i16;
    let nodes: Vec<Position> = mesh.positions().collect();
    let mut cuts = vec![nodes[mesh.quorum() - 1..].to_vec()];
    for (link, level) in Link::ALL.into_iter().flat_map(|l| (1 - size..size).map(move |n| (l, n))) {
        let height = |p: &Position| [p.0, p.1, p.2][link.index()];
        let crosses =
            |p: &&Position| p.is_black() && height(p) == level && mesh.contains(p.across(link));
        let below = nodes.iter().filter(|p| height(p) <= level).count();
        let blacks = nodes.iter().filter(crosses);
        // The dead are taken from the larger side.
        let cut: Vec<Position> =
            blacks.map(|&p| if 2 * below > nodes.len() { p } else { p.across(link) }).collect();
        if below.max(nodes.len() - below) - cut.len() < mesh.quorum() {
            cuts.push(cut);
        }
    }
    cuts.into_iter().min_by_key(Vec::len).expect("killing half is always fatal")
}

/// Tries every way to kill `more` nodes from `first` on, and returns the survivors of a fatal one.
fn fatal_choice(
    links: &[u64],
    alive: u64,
    first: usize,
    more: usize,
    quorum: usize,
) -> Option<u64> {
    if more > 0 {
        let kill =
            |node: usize| fatal_choice(links, alive & !(1 << node), node + 1, more - 1, quorum);
        return (first..links.len()).find_map(kill);
    }
    let mut unseen = alive;
    while unseen.count_ones() as usize >= quorum {
        let mut shore = 1 << unseen.trailing_zeros();
        let before = unseen.count_ones();
        unseen &= !shore;
        while shore != 0 {
            let reached = links[shore.trailing_zeros() as usize] & unseen;
            unseen &= !reached;
            shore = (shore & (shore - 1)) | reached;
            if (before - unseen.count_ones()) as usize >= quorum {
                return None;
            }
        }
    }
    Some(alive)
}

struct Graph {
    nodes: Vec<Position>,
    links: Vec<Vec<usize>>,
}

impl Graph {
    fn new(mesh: &Mesh, nodes: Vec<Position>, usable: impl Fn(Edge) -> bool) -> Self {
        let mut index = vec![None; slots(mesh.size())];
        nodes.iter().enumerate().for_each(|(n, &node)| index[mesh.slot(node)] = Some(n));
        let neighbours = |&node: &Position| {
            let open = mesh.links(node).iter().filter(|&link| usable(Edge::new(node, link)));
            open.filter_map(|link| index[mesh.slot(node.across(link))]).collect()
        };
        Self { links: nodes.iter().map(neighbours).collect(), nodes }
    }

    /// Send one unit from each source to every node, along shortest paths. With no connected
    /// majority, each source is parted from more than `count − quorum` nodes, and all those units
    /// pass through dead ones. So the busiest few nodes, if they carry less, cannot be fatal.
    fn congestion_bound(&self, quorum: usize) -> usize {
        let count = self.nodes.len();
        let (mut load, mut parted) = (vec![0.0_f64; count], 0.0);
        for source in (0..count).step_by(count.div_ceil(SOURCES)) {
            parted += (count - quorum + 1) as f64;
            let (mut depth, mut order, mut next) = (vec![usize::MAX; count], vec![source], 0);
            depth[source] = 0;
            while let Some(&here) = order.get(next) {
                for &there in &self.links[here] {
                    if depth[there] == usize::MAX {
                        depth[there] = depth[here] + 1;
                        order.push(there);
                    }
                }
                next += 1;
            }
            let mut flow = vec![1.0; count];
            for &here in order.iter().rev() {
                load[here] += flow[here];
                let parents = self.links[here].iter().filter(|&&there| depth[there] < depth[here]);
                let share = flow[here] / parents.clone().count() as f64;
                parents.for_each(|&parent| flow[parent] += share);
            }
        }
        load.sort_by(|a, b| b.total_cmp(a));
        let carried = load.iter().scan(0.0, |sum, load| {
            *sum += load;
            Some(*sum)
        });
        carried.take_while(|&sum| sum + 0.5 < parted).count()
    }

    /// Tarjan's search for cut vertices, keeping the size of each piece.
    fn largest_piece_without_each(&self) -> Vec<usize> {
        let count = self.nodes.len();
        let (mut entered, mut low) = (vec![usize::MAX; count], vec![0; count]);
        let (mut below, mut split_off, mut largest) =
            (vec![1; count], vec![0; count], vec![0; count]);
        let (mut stack, mut clock) = (vec![(0, self.links[0].iter())], 0);
        entered[0] = 0;
        while let Some((here, untried)) = stack.last_mut() {
            let here = *here;
            match untried.next() {
                Some(&there) if entered[there] == usize::MAX => {
                    clock += 1;
                    (entered[there], low[there]) = (clock, clock);
                    stack.push((there, self.links[there].iter()));
                }
                Some(&there) => low[here] = low[here].min(entered[there]),
                None => {
                    stack.pop();
                    largest[here] = largest[here].max(count - 1 - split_off[here]);
                    let Some(&(parent, _)) = stack.last() else { break };
                    below[parent] += below[here];
                    low[parent] = low[parent].min(low[here]);
                    if low[here] >= entered[parent] {
                        split_off[parent] += below[here];
                        largest[parent] = largest[parent].max(below[here]);
                    }
                }
            }
        }
        largest
    }
}

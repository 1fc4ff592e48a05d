//! Dominators in any graph, by Lengauer and Tarjan's algorithm with path compression.
//!
//! Cranelift's `DominatorTree` works only on a function's blocks. This serves two other graphs: the
//! flow of values into block parameters, and the checker's trace.

/// A node of a graph. They are numbered from [`ROOT`] up, and the root must reach them all.
pub(crate) type Node = u32;
pub(crate) const ROOT: Node = 0;

const NONE: u32 = u32::MAX;

/// A list for each node, all in one allocation.
pub(crate) struct Lists<T> {
    starts: Vec<u32>,
    items: Vec<T>,
}

impl<T: Copy> Lists<T> {
    pub(crate) fn new(nodes: usize, pairs: impl Iterator<Item = (Node, T)> + Clone) -> Self {
        let mut starts = vec![0; nodes + 1];
        pairs
            .clone()
            .for_each(|(node, _)| starts[node as usize] += 1);
        (1..=nodes).for_each(|node| starts[node] += starts[node - 1]);
        let mut items: Vec<T> = pairs.clone().map(|(_, item)| item).collect();
        for (node, item) in pairs {
            starts[node as usize] -= 1;
            items[starts[node as usize] as usize] = item;
        }
        Self { starts, items }
    }

    pub(crate) fn of(&self, node: Node) -> &[T] {
        &self.items[self.starts[node as usize] as usize..self.starts[node as usize + 1] as usize]
    }
}

/// Each node but the root, with its immediate dominator. A node comes after its dominators.
pub(crate) fn immediate_dominators(
    nodes: usize,
    edges: impl Iterator<Item = (Node, Node)> + Clone,
) -> Vec<(Node, Node)> {
    let successors = Lists::new(nodes, edges.clone());
    let (mut numbers, mut preorder, mut parents) = (vec![NONE; nodes], Vec::new(), Vec::new());
    let mut work = vec![(ROOT, 0)];
    while let Some((node, parent)) = work.pop() {
        if numbers[node as usize] == NONE {
            let number = preorder.len() as u32;
            numbers[node as usize] = number;
            preorder.push(node);
            parents.push(parent);
            work.extend(successors.of(node).iter().map(|&next| (next, number)));
        }
    }
    let backwards = edges.map(|(from, to)| (numbers[to as usize], numbers[from as usize]));
    let dominators = lengauer_tarjan(&parents, &Lists::new(nodes, backwards));
    let pair = |number: usize| (preorder[number], preorder[dominators[number] as usize]);
    (1..nodes).map(pair).collect()
}

/// A node's place in a preorder of the dominator tree, and the size of its subtree.
#[derive(Clone, Copy)]
struct Span {
    first: u32,
    len: u32,
}

/// The dominator tree, in a form that answers each question in constant time.
pub(crate) struct Dominators {
    spans: Vec<Span>,
}

impl Dominators {
    pub(crate) fn new(nodes: usize, edges: impl Iterator<Item = (Node, Node)> + Clone) -> Self {
        let tree = immediate_dominators(nodes, edges);
        let tree = (tree.iter()).map(|&(node, parent)| (node as usize, parent as usize));
        let mut spans = vec![Span { first: 0, len: 1 }; nodes];
        for (node, parent) in tree.clone().rev() {
            spans[parent].len += spans[node].len;
        }
        let mut used = vec![1; nodes];
        for (node, parent) in tree {
            spans[node].first = spans[parent].first + used[parent];
            used[parent] += spans[node].len;
        }
        Self { spans }
    }

    /// A position such that the nodes that a node dominates come straight after it.
    pub(crate) fn position(&self, node: Node) -> u32 {
        self.spans[node as usize].first
    }

    pub(crate) fn dominates(&self, a: Node, b: Node) -> bool {
        let Span { first, len } = self.spans[a as usize];
        (first..first + len).contains(&self.position(b))
    }
}

/// The nodes that are done, each linked towards the root of its depth-first subtree.
struct Forest {
    semidominators: Vec<u32>,
    ancestors: Vec<u32>,
    /// The node with the least semidominator on the way to the ancestor.
    least: Vec<u32>,
    path: Vec<usize>,
}

impl Forest {
    /// The node with the least semidominator between `node` and its root, the root left out.
    fn least_above(&mut self, node: u32) -> usize {
        let mut at = node as usize;
        while self.ancestors[at] != NONE && self.ancestors[self.ancestors[at] as usize] != NONE {
            self.path.push(at);
            at = self.ancestors[at] as usize;
        }
        while let Some(at) = self.path.pop() {
            let above = self.ancestors[at] as usize;
            let rank = |node: usize| self.semidominators[self.least[node] as usize];
            if rank(above) < rank(at) {
                self.least[at] = self.least[above];
            }
            self.ancestors[at] = self.ancestors[above];
        }
        self.least[node as usize] as usize
    }
}

/// Each node's immediate dominator. Nodes go by their depth-first numbers here.
fn lengauer_tarjan(parents: &[u32], predecessors: &Lists<u32>) -> Vec<u32> {
    let nodes = parents.len();
    let mut forest = Forest {
        semidominators: (0..nodes as u32).collect(),
        ancestors: vec![NONE; nodes],
        least: (0..nodes as u32).collect(),
        path: Vec::new(),
    };
    // For each node, a linked list of those that it is the semidominator of.
    let (mut first_waiting, mut next_waiting) = (vec![NONE; nodes], vec![NONE; nodes]);
    let mut dominators = vec![0; nodes];
    for node in (1..nodes).rev() {
        for &from in predecessors.of(node as u32) {
            let least = forest.least_above(from);
            forest.semidominators[node] =
                forest.semidominators[node].min(forest.semidominators[least]);
        }
        let semidominator = forest.semidominators[node] as usize;
        next_waiting[node] = std::mem::replace(&mut first_waiting[semidominator], node as u32);

        let parent = parents[node];
        forest.ancestors[node] = parent;
        let mut waiting = std::mem::replace(&mut first_waiting[parent as usize], NONE);
        while waiting != NONE {
            let least = forest.least_above(waiting);
            let is_lower = forest.semidominators[least] < parent;
            dominators[waiting as usize] = if is_lower { least as u32 } else { parent };
            waiting = next_waiting[waiting as usize];
        }
    }
    for node in 1..nodes {
        if dominators[node] != forest.semidominators[node] {
            dominators[node] = dominators[dominators[node] as usize];
        }
    }
    dominators
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// A graph in which the root reaches every node, and the number of its nodes.
    pub(crate) fn random_graph(random: &mut fastrand::Rng) -> (u32, Vec<(Node, Node)>) {
        let nodes = random.u32(1..24);
        let mut edges = Vec::from_iter((1..nodes).map(|to| (random.u32(to.max(3) - 3..to), to)));
        for _ in 0..random.u32(0..nodes) {
            edges.push((random.u32(0..nodes), random.u32(0..nodes)));
        }
        random.shuffle(&mut edges);
        (nodes, edges)
    }

    /// The definition: whether every path from the root to `b` passes `a`.
    pub(crate) fn lies_on_every_path(edges: &[(Node, Node)], a: Node, b: Node) -> bool {
        let (mut reached, mut work) = (Vec::new(), vec![ROOT]);
        while let Some(node) = work.pop() {
            if node != a && !reached.contains(&node) {
                reached.push(node);
                work.extend(edges.iter().filter(|e| e.0 == node).map(|e| e.1));
            }
        }
        !reached.contains(&b)
    }

    #[test]
    fn a_dominator_lies_on_every_path() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let (nodes, edges) = random_graph(&mut random);
            let dominators = Dominators::new(nodes as usize, edges.iter().copied());
            for (a, b) in (0..nodes).flat_map(|a| (0..nodes).map(move |b| (a, b))) {
                let expected = lies_on_every_path(&edges, a, b);
                assert_eq!(dominators.dominates(a, b), expected, "{a}, {b}: {edges:?}");
            }
        }
    }
}

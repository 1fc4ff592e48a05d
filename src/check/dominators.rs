//! Dominators, by Lengauer and Tarjan's algorithm with path compression. Cranelift's own take a
//! `Function`, and the trace is not one.

use super::term::Node;

const NONE: u32 = u32::MAX;

/// A list for each node, all in one allocation.
pub(super) struct Lists<T> {
    starts: Vec<u32>,
    items: Vec<T>,
}

impl<T: Copy> Lists<T> {
    pub(super) fn new(nodes: usize, pairs: impl Iterator<Item = (Node, T)> + Clone) -> Self {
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

    pub(super) fn of(&self, node: Node) -> &[T] {
        &self.items[self.starts[node as usize] as usize..self.starts[node as usize + 1] as usize]
    }
}

/// A node's place in a preorder of the dominator tree, and the size of its subtree.
#[derive(Clone, Copy, Default)]
struct Span {
    first: u32,
    len: u32,
}

pub(super) struct Dominators {
    spans: Vec<Span>,
}

impl Dominators {
    /// Node 0 must reach every node.
    pub(super) fn new(nodes: usize, edges: impl Iterator<Item = (Node, Node)> + Clone) -> Self {
        let (numbers, parents) = depth_first(nodes, &Lists::new(nodes, edges.clone()));
        let number = |node: Node| numbers[node as usize];
        let backwards = edges.map(|(from, to)| (number(to), number(from)));
        let dominators = immediate_dominators(&parents, &Lists::new(nodes, backwards));

        // A dominator has a lower number than the nodes below it.
        let mut spans = vec![Span { first: 0, len: 1 }; nodes];
        for node in (1..nodes).rev() {
            spans[dominators[node] as usize].len += spans[node].len;
        }
        let mut used = vec![1; nodes];
        for node in 1..nodes {
            let above = dominators[node] as usize;
            spans[node].first = spans[above].first + used[above];
            used[above] += spans[node].len;
        }
        Self {
            spans: numbers.iter().map(|&n| spans[n as usize]).collect(),
        }
    }

    /// A position such that the nodes that a node dominates come straight after it.
    pub(super) fn position(&self, node: Node) -> u32 {
        self.spans[node as usize].first
    }

    pub(super) fn dominates(&self, a: Node, b: Node) -> bool {
        let Span { first, len } = self.spans[a as usize];
        (first..first + len).contains(&self.position(b))
    }
}

/// Each node's number in preorder, and by that number, its parent's.
fn depth_first(nodes: usize, successors: &Lists<Node>) -> (Vec<u32>, Vec<u32>) {
    let (mut numbers, mut parents) = (vec![NONE; nodes], Vec::with_capacity(nodes));
    let mut work = vec![(0, 0)];
    while let Some((node, parent)) = work.pop() {
        if numbers[node as usize] == NONE {
            let number = parents.len() as u32;
            numbers[node as usize] = number;
            parents.push(parent);
            work.extend(successors.of(node).iter().map(|&next| (next, number)));
        }
    }
    (numbers, parents)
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

/// Nodes go by their depth-first numbers here.
fn immediate_dominators(parents: &[u32], predecessors: &Lists<u32>) -> Vec<u32> {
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

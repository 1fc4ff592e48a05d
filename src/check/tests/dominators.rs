//! The dominators against their definition.

use crate::check::dominators::Dominators;

/// The nodes that node 0 reaches without passing `removed`.
fn reached_without(nodes: u32, edges: &[(u32, u32)], removed: u32) -> Vec<bool> {
    let mut reached = vec![false; nodes as usize];
    let mut work = vec![0];
    while let Some(node) = work.pop() {
        if node != removed && !std::mem::replace(&mut reached[node as usize], true) {
            work.extend(edges.iter().filter(|e| e.0 == node).map(|e| e.1));
        }
    }
    reached
}

#[test]
fn a_dominator_lies_on_every_path() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let nodes = random.u32(1..24);
        let mut edges = Vec::from_iter((1..nodes).map(|to| (random.u32(to.max(3) - 3..to), to)));
        for _ in 0..random.u32(0..nodes) {
            edges.push((random.u32(0..nodes), random.u32(0..nodes)));
        }
        random.shuffle(&mut edges);
        let dominators = Dominators::new(nodes as usize, edges.iter().copied());
        for a in 0..nodes {
            for (b, is_reached) in (0..).zip(reached_without(nodes, &edges, a)) {
                assert_eq!(
                    dominators.dominates(a, b),
                    !is_reached,
                    "{a}, {b}: {edges:?}"
                );
            }
        }
    }
}

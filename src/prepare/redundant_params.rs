//! Removing the block parameters that can only ever get one value.
//!
//! `FunctionBuilder` leaves such parameters where a variable passes through joins unchanged, and
//! each one would be spilled anew. Cranelift removes one only if its value is an instruction's result
//! or the function's own parameter. It keeps one whose value is another block's parameter, as the
//! result of a `try_call` is.
//!
//! Draw an edge from each argument to its parameter, and from a root to every other value. A
//! parameter is redundant exactly if some value dominates it in that graph, whatever cycles there
//! are. Its *origin*, which replaces it, is the dominator next to the root. The cost is that of
//! finding dominators: all but linear.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Function, Value};

use crate::inspect::dominators::{Node, ROOT, immediate_dominators};
use crate::inspect::edges_of;
use crate::ir::remove_params;
use crate::report::Report;

pub(super) fn remove(func: &mut Function, report: &mut Report<'_>) {
    let graph = Graph::of(func);
    let value = |node: Node| graph.values[node as usize - 1];
    let origins = origins(1 + graph.values.len(), &graph.edges);
    if origins.is_empty() {
        return;
    }
    let mut redundant = EntitySet::new();
    redundant.extend(origins.iter().map(|&(param, _)| value(param)));
    remove_params(func, &redundant);
    for (param, origin) in origins {
        let (param, origin) = (value(param), value(origin));
        report.note("prepare", || {
            format!("{param} is no longer a parameter: it can only be {origin}")
        });
        func.dfg.change_to_alias(param, origin);
    }
}

/// Each node that has a dominator other than the root, with its origin.
fn origins(nodes: usize, edges: &[(Node, Node)]) -> Vec<(Node, Node)> {
    let mut origins = Vec::from_iter(0..nodes as Node);
    for (node, dominator) in immediate_dominators(nodes, edges.iter().copied()) {
        if dominator != ROOT {
            origins[node as usize] = origins[dominator as usize];
        }
    }
    let pairs = (0..).zip(origins);
    pairs.filter(|(node, origin)| node != origin).collect()
}

/// How values flow into block parameters.
#[derive(Default)]
struct Graph {
    /// The value of each node after the root.
    values: Vec<Value>,
    nodes: SecondaryMap<Value, Option<Node>>,
    edges: Vec<(Node, Node)>,
}

impl Graph {
    /// Only branches that can be reached count.
    fn of(func: &Function) -> Self {
        let (dfg, mut graph) = (&func.dfg, Self::default());
        let (mut work, mut reached) = (Vec::from_iter(func.layout.entry_block()), EntitySet::new());
        while let Some(block) = work.pop() {
            let branch = func.layout.last_inst(block);
            for edge in branch.into_iter().flat_map(|branch| edges_of(func, branch)) {
                let target = edge.block(&dfg.value_lists);
                work.extend(reached.insert(target).then_some(target));
                for (arg, &param) in edge.args(&dfg.value_lists).zip(dfg.block_params(target)) {
                    // A call's result or payload has no name but the parameter.
                    let argument = arg.as_value().map(|arg| dfg.resolve_aliases(arg));
                    let from = argument.map_or(ROOT, |argument| graph.argument(argument));
                    graph.add_edge(from, param);
                }
            }
        }
        graph
    }

    /// A parameter gets its node on the way into its block. So an argument that has none yet is some
    /// other kind of value, and hangs from the root.
    fn argument(&mut self, value: Value) -> Node {
        self.nodes[value].unwrap_or_else(|| self.add_edge(ROOT, value))
    }

    fn add_edge(&mut self, from: Node, to: Value) -> Node {
        let to = *self.nodes[to].get_or_insert_with(|| {
            self.values.push(to);
            self.values.len() as Node
        });
        self.edges.push((from, to));
        to
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::inspect::dominators::tests::{lies_on_every_path, random_graph};

    #[test]
    fn origins_are_the_outermost_dominators_in_any_graph() {
        let (mut random, mut found) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..400 {
            let (nodes, edges) = random_graph(&mut random);
            let dominates = |a, b| a != b && lies_on_every_path(&edges, a, b);
            let is_outermost = |&a: &Node| !(1..nodes).any(|other| dominates(other, a));
            let outermost = Vec::from_iter((1..nodes).filter(is_outermost));
            let origin = |b| Some((b, *outermost.iter().find(|&&a| dominates(a, b))?));
            let expected = Vec::from_iter((1..nodes).filter_map(origin));
            assert_eq!(origins(nodes as usize, &edges), expected, "{edges:?}");
            found += expected.len();
        }
        assert!(found > 400);
    }
}

//! Removing the block parameters that can only ever get one value.
//!
//! `FunctionBuilder` leaves them where a variable passes through joins unchanged. Cranelift removes
//! one only if that value is an instruction's result or the function's own parameter. In its lattice
//! any other parameter, such as a `try_call`'s result, is "many values", and so is every parameter
//! that gets it. Each one left would be spilled anew.
//!
//! Draw an edge from each argument to its parameter, and from a root to every other value. A
//! parameter is redundant exactly if some value dominates it in that graph, whatever cycles there
//! are, and its *origin* is the dominator next to the root. Semidominators are enough to find that,
//! so the cost is that of path compression: all but linear.

use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Function, Value, ValueDef};

use crate::inspect::edges_of;
use crate::ir::remove_params;
use crate::report::Report;

pub(super) fn remove(func: &mut Function, report: &mut Report<'_>) {
    let origins = Graph::of(func).origins();
    if origins.is_empty() {
        return;
    }
    let mut redundant = EntitySet::new();
    redundant.extend(origins.iter().map(|&(param, _)| param));
    remove_params(func, &redundant);
    for &(param, origin) in &origins {
        report.note("prepare", || {
            format!("{param} is no longer a parameter: it can only be {origin}")
        });
        func.dfg.change_to_alias(param, origin);
    }
}

/// A value's position in a depth-first walk of the graph.
type Number = u32;
const ROOT: Number = 0;

/// The edges are in linked lists, which start in [`Vertex`].
struct Edge {
    argument: Value,
    param: Value,
    next_out: Option<u32>,
    next_in: Option<u32>,
}

#[derive(Clone, Copy, Default)]
struct Vertex {
    first_out: Option<u32>,
    first_in: Option<u32>,
    /// Whether the root has an edge to it.
    is_source: bool,
    /// [`ROOT`] until the walk gets here.
    number: Number,
}

#[derive(Default)]
struct Graph {
    vertices: SecondaryMap<Value, Vertex>,
    edges: Vec<Edge>,
    sources: Vec<Value>,
}

impl Graph {
    /// Only edges that can be taken count.
    fn of(func: &Function) -> Self {
        let (dfg, entry) = (&func.dfg, func.layout.entry_block());
        let mut graph = Self::default();
        let (mut work, mut reached) = (Vec::from_iter(entry), EntitySet::new());
        while let Some(block) = work.pop() {
            let edges = func
                .layout
                .last_inst(block)
                .map_or(&[][..], |branch| edges_of(func, branch));
            for edge in edges {
                let target = edge.block(&dfg.value_lists);
                work.extend(reached.insert(target).then_some(target));
                for (arg, &param) in edge.args(&dfg.value_lists).zip(dfg.block_params(target)) {
                    let Some(argument) = arg.as_value().map(|arg| dfg.resolve_aliases(arg)) else {
                        // A call's result or payload has no other name.
                        graph.add_source(param);
                        continue;
                    };
                    if !matches!(dfg.value_def(argument), ValueDef::Param(of, _) if Some(of) != entry)
                    {
                        graph.add_source(argument);
                    }
                    graph.add_edge(argument, param);
                }
            }
        }
        graph
    }

    fn add_source(&mut self, value: Value) {
        if !std::mem::replace(&mut self.vertices[value].is_source, true) {
            self.sources.push(value);
        }
    }

    fn add_edge(&mut self, argument: Value, param: Value) {
        let index = self.edges.len() as u32;
        self.edges.push(Edge {
            argument,
            param,
            next_out: self.vertices[argument].first_out.replace(index),
            next_in: self.vertices[param].first_in.replace(index),
        });
    }

    /// Numbers the values. Returns them in that order, from 1 on, each with its parent's number.
    fn walk(&mut self) -> Vec<(Value, Number)> {
        let mut order = Vec::new();
        let mut work = Vec::from_iter(self.sources.iter().map(|&source| (source, ROOT)));
        while let Some((value, parent)) = work.pop() {
            let vertex = &mut self.vertices[value];
            if vertex.number == ROOT {
                order.push((value, parent));
                vertex.number = order.len() as Number;
                let mut next = vertex.first_out;
                while let Some(edge) = next.map(|index| &self.edges[index as usize]) {
                    work.push((edge.param, vertex.number));
                    next = edge.next_out;
                }
            }
        }
        order
    }

    /// Each redundant parameter, with its origin.
    fn origins(mut self) -> Vec<(Value, Value)> {
        let order = self.walk();
        let parents = [ROOT].into_iter().chain(order.iter().map(|&(_, up)| up));
        let mut forest = Forest {
            ancestors: parents.collect(),
            least: vec![ROOT; order.len() + 1],
            path: Vec::new(),
        };
        let mut semidominators = vec![ROOT; order.len() + 1];
        for &(value, parent) in order.iter().rev() {
            let vertex = self.vertices[value];
            let mut least = if vertex.is_source { ROOT } else { parent };
            let mut next = vertex.first_in;
            while let Some(edge) = next.map(|index| &self.edges[index as usize]) {
                least = least
                    .min(forest.least_above(self.vertices[edge.argument].number, vertex.number));
                next = edge.next_in;
            }
            semidominators[vertex.number as usize] = least;
            forest.least[vertex.number as usize] = least;
        }

        // A value's dominators are those of its parent that come no later than its semidominator.
        let mut tops = vec![ROOT];
        let mut origins = Vec::new();
        for (number, &(value, parent)) in (1..).zip(&order) {
            let top = tops[parent as usize];
            if top != ROOT && top <= semidominators[number as usize] {
                origins.push((value, order[top as usize - 1].0));
                tops.push(top);
            } else {
                tops.push(number);
            }
        }
        origins
    }
}

/// The tree of the walk, with its paths compressed.
struct Forest {
    ancestors: Vec<Number>,
    /// The least semidominator from a value up to its ancestor here, without that.
    least: Vec<Number>,
    path: Vec<usize>,
}

impl Forest {
    /// What an edge from `from` offers `to` as a semidominator. Every value after `to` has its own.
    fn least_above(&mut self, from: Number, to: Number) -> Number {
        if from <= to {
            return from;
        }
        let mut above = from as usize;
        while self.ancestors[above] > to {
            self.path.push(above);
            above = self.ancestors[above] as usize;
        }
        while let Some(below) = self.path.pop() {
            self.least[below] = self.least[below].min(self.least[above]);
            self.ancestors[below] = self.ancestors[above];
            above = below;
        }
        self.least[from as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VALUES: u32 = 12;

    /// The values that the sources reach without passing `avoided`.
    fn reached(graph: &Graph, avoided: Option<Value>) -> EntitySet<Value> {
        let (mut seen, mut work) = (EntitySet::new(), graph.sources.clone());
        while let Some(value) = work.pop() {
            if Some(value) != avoided && seen.insert(value) {
                let onward = graph.edges.iter().filter(|edge| edge.argument == value);
                work.extend(onward.map(|edge| edge.param));
            }
        }
        seen
    }

    #[test]
    fn origins_are_the_outermost_dominators_in_any_graph() {
        let mut found = 0;
        for seed in 0..400 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut graph = Graph::default();
            for _ in 0..random.u32(1..4) {
                graph.add_source(Value::from_u32(random.u32(0..VALUES)));
            }
            for param in (0..VALUES).map(Value::from_u32) {
                for _ in 0..random.u32(1..3) {
                    graph.add_edge(Value::from_u32(random.u32(0..VALUES)), param);
                }
            }
            // As in a function, only values that get something are passed on.
            let (all, mut connected) = (reached(&graph, None), Graph::default());
            graph.sources.iter().for_each(|&v| connected.add_source(v));
            for edge in graph
                .edges
                .iter()
                .filter(|edge| all.contains(edge.argument))
            {
                connected.add_edge(edge.argument, edge.param);
            }

            let dominates = |a, b| a != b && !reached(&connected, Some(a)).contains(b);
            let is_outermost = |&a: &Value| !all.iter().any(|other| dominates(other, a));
            let origin = |b| {
                Some((
                    b,
                    all.iter().filter(is_outermost).find(|&a| dominates(a, b))?,
                ))
            };
            let expected = Vec::from_iter(all.iter().filter_map(origin));
            let mut actual = connected.origins();
            actual.sort_unstable();
            assert_eq!(actual, expected, "seed {seed}");
            found += actual.len();
        }
        assert!(found > 400);
    }
}

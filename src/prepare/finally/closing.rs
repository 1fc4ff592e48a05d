//! Making the values of a body leave it only as arguments, so that a copy can pass its own. It is what
//! loop-closed SSA form does for a loop, and it changes nothing that the function does.
//!
//! An *exit* is a block outside the body whose immediate dominator is inside. Every use outside the body
//! is dominated by exactly one exit, which gets a parameter for the value. The definition dominates that
//! exit's predecessors too, so each of those is in the body or under an exit.

use std::collections::VecDeque;

use cranelift_codegen::ir::{Block, Function, Inst, Value};
use cranelift_codegen::{FxHashMap, FxHashSet};

use super::body::Body;
use super::graph::{Graph, size_of};
use crate::inspect::{edges_of, insts};
use crate::ir::edges;

pub(super) struct Closer<'a> {
    graph: &'a Graph,
    /// For the values of the bodies, and the parameters that were added.
    users: FxHashMap<Value, Vec<Inst>>,
}

/// The changes that close one body.
#[derive(Default)]
struct Closing {
    /// Instructions outside the body that use its values, each with its exit.
    users: Vec<(Inst, Block)>,
    /// An exit, and the value that it needs a parameter for.
    params: Vec<(Block, Value)>,
}

/// One body, and what lies under it.
struct Outline<'a> {
    graph: &'a Graph,
    inside: FxHashSet<Block>,
    /// In the order of their positions.
    exits: Vec<Block>,
}

impl<'a> Outline<'a> {
    fn new(graph: &'a Graph, body: &Body) -> Self {
        let inside: FxHashSet<Block> = body.blocks.iter().copied().collect();
        let children = (body.blocks.iter()).flat_map(|&block| graph.domtree.children(block));
        let mut exits: Vec<Block> = children.filter(|block| !inside.contains(block)).collect();
        exits.sort_unstable_by_key(|&exit| graph.position[exit]);
        Self {
            graph,
            inside,
            exits,
        }
    }

    /// The exit above an instruction that the header dominates, unless it is in the body.
    fn exit_of(&self, func: &Function, inst: Inst) -> Option<Block> {
        let block = (func.layout.inst_block(inst)).filter(|block| !self.inside.contains(block))?;
        let position = &self.graph.position;
        let after = (self.exits).partition_point(|&exit| position[exit] <= position[block]);
        Some(self.exits[after - 1])
    }
}

impl<'a> Closer<'a> {
    pub(super) fn new(func: &Function, graph: &'a Graph, bodies: &[Body]) -> Self {
        let values = bodies.iter().flat_map(|body| definitions(func, body));
        let mut users: FxHashMap<_, _> = values.map(|value| (value, Vec::new())).collect();
        if !users.is_empty() {
            for inst in insts(func) {
                for value in func.dfg.inst_values(inst) {
                    users.entry(value).and_modify(|users| users.push(inst));
                }
            }
        }
        Self { graph, users }
    }

    /// Closes a body and pays for its copy, or changes nothing if the budget does not reach.
    /// An exit may be the header of a later body, but is in no earlier one.
    pub(super) fn close(&mut self, func: &mut Function, body: &Body, budget: &mut usize) -> bool {
        let outline = Outline::new(self.graph, body);
        let Some(closing) = self.plan(func, body, &outline, budget) else {
            *budget = 0;
            return false;
        };

        let mut params = FxHashMap::default();
        for &(exit, value) in &closing.params {
            let ty = func.dfg.value_type(value);
            params.insert((exit, value), func.dfg.append_block_param(exit, ty));
        }
        let mut name_in = |exit: Option<Block>, value: Value, user: Inst| {
            let Some(&param) = exit.and_then(|exit| params.get(&(exit, value))) else {
                return value;
            };
            self.users.entry(param).or_default().push(user);
            param
        };
        for &(user, exit) in &closing.users {
            (func.dfg).map_inst_values(user, |value| name_in(Some(exit), value, user));
        }
        for &(exit, value) in &closing.params {
            for from in outline.graph.cfg.pred_iter(exit) {
                let arg = name_in(outline.exit_of(func, from.inst), value, from.inst);
                edges::update(func, from.inst, |edge, pool| {
                    if edge.block(pool) == exit {
                        edge.append_argument(arg, pool);
                    }
                });
            }
        }
        true
    }

    fn plan(
        &self,
        func: &Function,
        body: &Body,
        outline: &Outline<'_>,
        budget: &mut usize,
    ) -> Option<Closing> {
        let mut pay = |cost: usize| budget.checked_sub(cost).map(|left| *budget = left);
        let insts = (body.blocks.iter()).flat_map(|&block| func.layout.block_insts(block));
        pay(insts.map(|inst| size_of(func, inst)).sum())?;

        let mut closing = Closing::default();
        let (mut seen_users, mut seen_params) = (FxHashSet::default(), FxHashSet::default());
        let mut wanted = VecDeque::new();
        for value in definitions(func, body) {
            for &user in self.users.get(&value).into_iter().flatten() {
                if let Some(exit) = outline.exit_of(func, user) {
                    wanted.push_back((exit, value));
                    if seen_users.insert(user) {
                        pay(size_of(func, user))?;
                        closing.users.push((user, exit));
                    }
                }
            }
        }
        while let Some((exit, value)) = wanted.pop_front() {
            if !seen_params.insert((exit, value)) {
                continue;
            }
            closing.params.push((exit, value));
            for from in self.graph.cfg.pred_iter(exit) {
                pay(edges_of(func, from.inst).len())?;
                let above = outline.exit_of(func, from.inst);
                wanted.extend(above.map(|exit| (exit, value)));
            }
        }
        Some(closing)
    }
}

fn definitions(func: &Function, body: &Body) -> impl Iterator<Item = Value> {
    body.blocks.iter().flat_map(|&block| {
        let insts = func.layout.block_insts(block);
        let results = insts.flat_map(|inst| func.dfg.inst_results(inst));
        func.dfg.block_params(block).iter().chain(results).copied()
    })
}

//! Making the values of a body leave it only as arguments, so that a copy can pass its own.
//!
//! Every use outside the body is dominated by exactly one border, which gets a parameter for the
//! value. The definition dominates that border's predecessors too, so each of those is in the body
//! or under a border. This alone changes nothing that the function does.

use std::collections::VecDeque;

use cranelift_codegen::ir::{Block, Function, Inst, Value};
use cranelift_codegen::{FxHashMap, FxHashSet};

use super::graph::{Graph, size_of};
use super::selectors::Split;
use crate::inspect::{edges_of, insts};
use crate::ir::edges;

/// A header with more has gathered the values of many statements inside it.
const MOST_PARAMETERS: usize = 1024;

pub(super) struct Borders<'a> {
    graph: &'a Graph,
    /// For the values of the bodies, and the parameters that were added.
    users: FxHashMap<Value, Vec<Inst>>,
}

/// The changes that close one body.
#[derive(Default)]
struct Closing {
    /// Instructions outside the body that use its values, each with its border.
    users: Vec<(Inst, Block)>,
    /// A border, and the value that it needs a parameter for.
    params: Vec<(Block, Value)>,
}

/// One body, and what lies under it.
struct Outline<'a> {
    graph: &'a Graph,
    body: FxHashSet<Block>,
    /// In the order of their positions.
    borders: Vec<Block>,
}

impl<'a> Outline<'a> {
    fn new(graph: &'a Graph, split: &Split) -> Self {
        let body: FxHashSet<Block> = split.body.iter().copied().collect();
        let children = (split.body.iter()).flat_map(|&block| graph.domtree.children(block));
        let mut borders: Vec<Block> = children.filter(|block| !body.contains(block)).collect();
        borders.sort_unstable_by_key(|&border| graph.position[border]);
        Self {
            graph,
            body,
            borders,
        }
    }

    /// The border above an instruction that the header dominates, unless it is in the body.
    fn border_of(&self, func: &Function, inst: Inst) -> Option<Block> {
        let block = (func.layout.inst_block(inst)).filter(|block| !self.body.contains(block))?;
        let position = &self.graph.position;
        let after = (self.borders).partition_point(|&border| position[border] <= position[block]);
        Some(self.borders[after - 1])
    }
}

impl<'a> Borders<'a> {
    pub(super) fn new(func: &Function, graph: &'a Graph, splits: &[Split]) -> Self {
        let values = splits.iter().flat_map(|split| definitions(func, split));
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

    /// Closes a body and pays for its copies, or changes nothing if the budget does not reach.
    /// A border may be the header of a later split, but is in no earlier one.
    pub(super) fn close(&mut self, func: &mut Function, split: &Split, budget: &mut usize) -> bool {
        if func.dfg.num_block_params(split.header) > MOST_PARAMETERS {
            return false;
        }
        let outline = Outline::new(self.graph, split);
        let Some(closing) = self.plan(func, split, &outline, budget) else {
            *budget = 0;
            return false;
        };

        let mut params = FxHashMap::default();
        for &(border, value) in &closing.params {
            let ty = func.dfg.value_type(value);
            params.insert((border, value), func.dfg.append_block_param(border, ty));
        }
        let mut name_in = |border: Option<Block>, value: Value, user: Inst| {
            let Some(&param) = border.and_then(|border| params.get(&(border, value))) else {
                return value;
            };
            self.users.entry(param).or_default().push(user);
            param
        };
        for &(user, border) in &closing.users {
            (func.dfg).map_inst_values(user, |value| name_in(Some(border), value, user));
        }
        for &(border, value) in &closing.params {
            for from in outline.graph.cfg.pred_iter(border) {
                let arg = name_in(outline.border_of(func, from.inst), value, from.inst);
                edges::update(func, from.inst, |edge, pool| {
                    if edge.block(pool) == border {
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
        split: &Split,
        outline: &Outline<'_>,
        budget: &mut usize,
    ) -> Option<Closing> {
        let mut pay = |cost: usize| budget.checked_sub(cost).map(|left| *budget = left);
        let insts = (split.body.iter()).flat_map(|&block| func.layout.block_insts(block));
        pay(split.copied.len() * insts.map(|inst| size_of(func, inst)).sum::<usize>())?;

        let mut closing = Closing::default();
        let (mut seen_users, mut seen_params) = (FxHashSet::default(), FxHashSet::default());
        let mut wanted = VecDeque::new();
        for value in definitions(func, split) {
            for &user in self.users.get(&value).into_iter().flatten() {
                if let Some(border) = outline.border_of(func, user) {
                    wanted.push_back((border, value));
                    if seen_users.insert(user) {
                        pay(size_of(func, user))?;
                        closing.users.push((user, border));
                    }
                }
            }
        }
        while let Some((border, value)) = wanted.pop_front() {
            if !seen_params.insert((border, value)) {
                continue;
            }
            closing.params.push((border, value));
            for from in self.graph.cfg.pred_iter(border) {
                pay(edges_of(func, from.inst).len())?;
                let above = outline.border_of(func, from.inst);
                wanted.extend(above.map(|border| (border, value)));
            }
        }
        Some(closing)
    }
}

fn definitions(func: &Function, split: &Split) -> impl Iterator<Item = Value> {
    split.body.iter().flat_map(|&block| {
        let insts = func.layout.block_insts(block);
        let results = insts.flat_map(|inst| func.dfg.inst_results(inst));
        func.dfg.block_params(block).iter().chain(results).copied()
    })
}

//! Finding the selectors that are worth removing.

use std::collections::BTreeMap;

use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, Function, Inst, InstructionData, Opcode, Value, ValueDef};
use cranelift_codegen::{FxHashMap, FxHashSet};

use super::graph::{Graph, size_of};
use crate::inspect::{constant, edges_of, terminators};

/// The largest body that is copied for an exception: about 300 instructions.
const MOST_FOR_EXCEPTION: usize = 1024;
/// The most that is added for other exits, which only save a test: about 40 instructions.
const MOST_FOR_EXITS: usize = 128;

/// A `brif` that compares a value with a constant.
#[derive(Clone, Copy)]
pub(super) struct Test {
    pub(super) branch: Inst,
    compared_with: i64,
    /// The index of the edge that it takes if they are equal.
    if_equal: usize,
}

/// The branches that give a selector one constant.
pub(super) struct Way {
    pub(super) constant: i64,
    pub(super) branches: Vec<Inst>,
    /// The entrance for an exception is cold, and no other is.
    pub(super) is_cold: bool,
}

/// A selector that is to be removed.
pub(super) struct Split {
    pub(super) header: Block,
    /// The header first, and each block after those that dominate it.
    pub(super) body: Vec<Block>,
    pub(super) tests: Vec<Test>,
    /// The way that keeps the original.
    pub(super) kept: Way,
    pub(super) copied: Vec<Way>,
}

#[derive(Default)]
pub(super) struct Splits {
    /// Their bodies do not overlap, and each comes after those that dominate it.
    pub(super) splits: Vec<Split>,
    /// Tests of a value that can only be this constant.
    pub(super) decided: Vec<(Test, i64)>,
}

impl Test {
    /// The test that a branch makes, and the value that it tests.
    fn of(func: &Function, branch: Inst) -> Option<(Value, Self)> {
        let InstructionData::Brif { arg, .. } = func.dfg.insts[branch] else {
            return None;
        };
        let condition = func.dfg.value_def(arg).inst();
        let (value, compared_with, if_equal) = match condition.map(|inst| func.dfg.insts[inst]) {
            Some(InstructionData::IntCompare {
                cond: IntCC::Equal,
                args: [value, other],
                ..
            }) => (value, constant(func, other)?, 0),
            _ => (arg, 0, 1),
        };
        let test = Self {
            branch,
            compared_with,
            if_equal,
        };
        Some((value, test))
    }

    /// Turns `branch`, which is this test or a copy of it, into the jump that it makes for `constant`.
    pub(super) fn decide(self, func: &mut Function, branch: Inst, constant: i64) {
        let taken = self.if_equal ^ usize::from(constant != self.compared_with);
        func.dfg.insts[branch] = InstructionData::Jump {
            opcode: Opcode::Jump,
            destination: edges_of(func, branch)[taken],
        };
    }
}

impl Splits {
    /// False for most functions that have cleanups and no `finally`. It needs no graph.
    pub(super) fn may_exist(func: &Function) -> bool {
        let mut tested = terminators(func).filter_map(|branch| Test::of(func, branch));
        tested.any(|(value, _)| {
            func.dfg.value_def(value).inst().is_none() || constant(func, value).is_some()
        })
    }

    pub(super) fn find(func: &Function, graph: &Graph) -> Self {
        let mut found = Self::default();
        let mut tests = FxHashMap::<Value, Vec<Test>>::default();
        for branch in terminators(func) {
            if let Some((value, test)) = Test::of(func, branch) {
                match constant(func, value) {
                    Some(constant) => found.decided.push((test, constant)),
                    None => tests.entry(value).or_default().push(test),
                }
            }
        }

        // A statement in the code of a `finally` goes first, as its cleanup then needs no second copy.
        let mut taken = EntitySet::new();
        for &header in graph.domtree.cfg_postorder() {
            // The builder helpers put their two before all others.
            let mut params = func.dfg.block_params(header).iter().take(2);
            let selector = params.find_map(|param| {
                let tests = tests.remove(param)?;
                Some((tests, ways_into(func, graph, *param)?))
            });
            let Some((tests, mut ways)) = selector else {
                continue;
            };
            let kept = ways.remove(ways.iter().position(|way| !way.is_cold).unwrap_or(0));
            let most = match &ways[..] {
                [] => {
                    let decided = tests.into_iter().map(|test| (test, kept.constant));
                    found.decided.extend(decided);
                    continue;
                }
                [way] if way.is_cold && !kept.is_cold => MOST_FOR_EXCEPTION,
                _ => MOST_FOR_EXITS / ways.len(),
            };
            if let Some(body) = body(func, graph, header, &tests, most)
                && body.iter().all(|&block| !taken.contains(block))
            {
                taken.extend(body.iter().copied());
                found.splits.push(Split {
                    header,
                    body,
                    tests,
                    kept,
                    copied: ways,
                });
            }
        }
        found.splits.reverse();
        found
    }
}

/// The ways, if only jumps with constants lead to the parameter, and none of them closes a loop.
fn ways_into(func: &Function, graph: &Graph, param: Value) -> Option<Vec<Way>> {
    let ValueDef::Param(header, index) = func.dfg.value_def(param) else {
        return None;
    };
    let mut ways = BTreeMap::new();
    for from in graph.cfg.pred_iter(header) {
        let [edge] = edges_of(func, from.inst) else {
            return None;
        };
        if graph.domtree.block_dominates(header, from.block) {
            return None;
        }
        let arg = edge.args(&func.dfg.value_lists).nth(index)?;
        let constant = constant(func, arg.as_value()?)?;
        let way = ways.entry(constant).or_insert(Way {
            constant,
            branches: Vec::new(),
            is_cold: true,
        });
        way.branches.push(from.inst);
        way.is_cold &= func.layout.is_cold(from.block);
    }
    (!ways.is_empty()).then(|| ways.into_values().collect())
}

/// The blocks between the header and the tests, unless their size is over `most`.
fn body(
    func: &Function,
    graph: &Graph,
    header: Block,
    tests: &[Test],
    most: usize,
) -> Option<Vec<Block>> {
    let (mut body, mut seen) = (Vec::new(), FxHashSet::default());
    let mut work: Vec<Block> = (tests.iter())
        .filter_map(|test| func.layout.inst_block(test.branch))
        .collect();
    let mut left = most;
    while let Some(block) = work.pop() {
        if !seen.insert(block) {
            continue;
        }
        body.push(block);
        left = left.checked_sub(func.dfg.num_block_params(block))?;
        for inst in func.layout.block_insts(block) {
            left = left.checked_sub(size_of(func, inst))?;
        }
        if block != header {
            // More of them than that cannot fit.
            let predecessors = graph.cfg.pred_iter(block).take(most + 1);
            work.extend(predecessors.map(|from| from.block));
        }
    }
    body.sort_unstable_by_key(|&block| graph.position[block]);
    Some(body)
}

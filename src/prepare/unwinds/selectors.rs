//! Following the constants that say how a hand-written `finally` ends, and the word that it will throw again.

use cranelift_codegen::FxHashSet;
use cranelift_codegen::flowgraph::ControlFlowGraph;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    Block, BlockCall, Function, Inst, InstructionData, Opcode, Value, ValueDef,
};

use crate::inspect::{constant, definition, split_edges, terminators};
use crate::prepare::payload::passed;

/// Parameters, each with the constant that it has.
pub(super) type Known = [(Value, i64)];

/// What a branch decides by: a value, and perhaps a constant that it is compared with for equality or the opposite.
fn test_of(func: &Function, branch: Inst) -> Option<(Value, Option<(i64, bool)>)> {
    let (InstructionData::Brif { arg, .. } | InstructionData::BranchTable { arg, .. }) =
        func.dfg.insts[branch]
    else {
        return None;
    };
    let widened = |value| match definition(func, value) {
        Some(InstructionData::Unary {
            opcode: Opcode::Uextend,
            arg,
        }) => arg,
        _ => value,
    };
    Some(match definition(func, arg) {
        Some(InstructionData::IntCompare {
            args: [left, right],
            cond: cond @ (IntCC::Equal | IntCC::NotEqual),
            ..
        }) => (
            widened(left),
            Some((constant(func, right)?, cond == IntCC::Equal)),
        ),
        _ => (widened(arg), None),
    })
}

/// The normal edges that a branch can take.
pub(super) fn possible_edges<'f>(
    func: &'f Function,
    branch: Inst,
    known: &Known,
) -> &'f [BlockCall] {
    let edges = split_edges(func, branch)[1];
    let outcome = test_of(func, branch).and_then(|(tested, comparison)| {
        let &(_, bits) = known.iter().find(|it| it.0 == tested)?;
        Some(comparison.map_or(bits, |(other, is_equal)| {
            ((bits == other) == is_equal).into()
        }))
    });
    let index = match (outcome, func.dfg.insts[branch].opcode()) {
        (None, _) => return edges,
        (Some(bits), Opcode::Brif) => usize::from(bits == 0),
        // A table's default is its first edge.
        (Some(bits), _) => (1..edges.len()).nth(bits as usize).unwrap_or(0),
    };
    &edges[index..=index]
}

/// For each block, the parameters that can go on from its start, to be tested or to be one of the
/// `thrown` words. It costs as much as their live ranges are long.
pub(super) fn still_needed(
    func: &Function,
    thrown: impl Iterator<Item = (Inst, Value)>,
) -> FxHashSet<(Block, Value)> {
    let tested = terminators(func).filter_map(|branch| Some((branch, test_of(func, branch)?.0)));
    let block_of = |inst| func.layout.inst_block(inst).expect("it is in the layout");
    let mut work = Vec::from_iter(
        thrown
            .chain(tested)
            .map(|(inst, value)| (block_of(inst), value)),
    );
    let (cfg, mut needed) = (ControlFlowGraph::with_function(func), FxHashSet::default());
    while let Some((block, value)) = work.pop() {
        let ValueDef::Param(home, _) = func.dfg.value_def(value) else {
            continue;
        };
        if !needed.insert((block, value)) {
            continue;
        }
        for from in cfg.pred_iter(block) {
            if home != block {
                work.push((from.block, value));
                continue;
            }
            let edges = split_edges(func, from.inst).into_iter().flatten();
            let args = (edges.filter(|edge| edge.block(&func.dfg.value_lists) == block))
                .flat_map(|&edge| passed(func, edge).find(|it| it.1 == value)?.0.as_value());
            work.extend(args.map(|arg| (from.block, arg)));
        }
    }
    needed
}

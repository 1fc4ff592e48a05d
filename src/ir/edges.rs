//! Changing the edges of any kind of branch.

use cranelift_codegen::ir::{BlockCall, Function, Inst, InstructionData, ValueListPool};

use crate::inspect::terminators;

pub(crate) fn update(
    func: &mut Function,
    branch: Inst,
    mut change: impl FnMut(&mut BlockCall, &mut ValueListPool),
) {
    let dfg = &mut func.stencil.dfg;
    let edges =
        dfg.insts[branch].branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables);
    for edge in edges {
        change(edge, &mut dfg.value_lists);
    }
}

/// Gives a branch a table and argument lists that nothing else refers to.
pub(crate) fn make_private(func: &mut Function, branch: Inst) {
    let dfg = &mut func.stencil.dfg;
    match &mut dfg.insts[branch] {
        InstructionData::BranchTable { table, .. } => {
            *table = dfg.jump_tables.push(dfg.jump_tables[*table].clone());
        }
        InstructionData::TryCall { exception, .. }
        | InstructionData::TryCallIndirect { exception, .. } => {
            let table = dfg.exception_tables[*exception].clone();
            *exception = dfg.exception_tables.push(table);
        }
        _ => {}
    }
    update(func, branch, |edge, pool| *edge = edge.deep_clone(pool));
}

/// A front end may use one table or one `BlockCall` in several places.
pub(crate) fn make_all_private(func: &mut Function) {
    for branch in Vec::from_iter(terminators(func)) {
        make_private(func, branch);
    }
}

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

/// Keeps only the exception tables that a call uses. `Function::clear` leaves them all, so a `Context` that is used
/// again has those of every earlier function, and each pass over them would take longer than the last.
pub(crate) fn drop_unused_tables(func: &mut Function) {
    let has_table = |&call: &Inst| func.dfg.insts[call].exception_table().is_some();
    let calls = Vec::from_iter(terminators(func).filter(has_table));
    let dfg = &mut func.stencil.dfg;
    if dfg.exception_tables.len() > calls.len() {
        let old = std::mem::take(&mut dfg.exception_tables);
        for call in calls {
            if let InstructionData::TryCall { exception, .. }
            | InstructionData::TryCallIndirect { exception, .. } = &mut dfg.insts[call]
            {
                *exception = dfg.exception_tables.push(old[*exception].clone());
            }
        }
    }
}

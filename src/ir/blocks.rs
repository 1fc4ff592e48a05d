//! Changing whole blocks: joining them, copying their instructions, and removing their parameters.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, BlockArg, BlockCall, Function, Inst, Value};
use smallvec::SmallVec;

use super::edges;

/// Puts the instructions of `next` in the place of `jump`, which leads there. `next` is left empty,
/// and its parameters are for the caller to replace.
pub(crate) fn replace_jump(func: &mut Function, jump: Inst, next: Block) {
    let layout = &mut func.layout;
    let block = layout.inst_block(jump).expect("it is in the layout");
    layout.remove_inst(jump);
    while let Some(inst) = layout.first_inst(next) {
        layout.remove_inst(inst);
        layout.append_inst(inst, block);
    }
}

/// A copy of `inst` that is not in the layout yet. It uses the `copies` of its operands where there
/// are any, and its results are added to those.
pub(crate) fn copy_inst(
    func: &mut Function,
    inst: Inst,
    copies: &mut FxHashMap<Value, Value>,
) -> Inst {
    let copy = func.dfg.clone_inst(inst);
    func.srclocs[copy] = func.srclocs[inst];
    edges::make_private(func, copy);
    (func.dfg).map_inst_values(copy, |value| copies.get(&value).copied().unwrap_or(value));
    let [results, new_results] = [inst, copy].map(|inst| func.dfg.inst_results(inst));
    copies.extend(results.iter().copied().zip(new_results.iter().copied()));
    copy
}

/// Removes these block parameters, and their arguments on every edge. Nothing may use them
/// afterwards, unless they are made aliases.
pub(crate) fn remove_params(func: &mut Function, params: &EntitySet<Value>) {
    let (dfg, layout) = (&mut func.stencil.dfg, &func.stencil.layout);
    let mut shortened = EntitySet::<Block>::new();
    shortened.extend(
        params
            .iter()
            .map(|param| dfg.value_def(param).unwrap_block()),
    );
    for branch in layout.blocks().filter_map(|block| layout.last_inst(block)) {
        for edge in dfg.insts[branch]
            .branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables)
        {
            let target = edge.block(&dfg.value_lists);
            let all = dfg.blocks[target].params(&dfg.value_lists);
            // Branches may share a table, whose edges are then short already.
            if shortened.contains(target) && edge.len(&dfg.value_lists) == all.len() {
                let kept: SmallVec<[BlockArg; 8]> = (edge.args(&dfg.value_lists).zip(all))
                    .filter_map(|(arg, &param)| (!params.contains(param)).then_some(arg))
                    .collect();
                *edge = BlockCall::new(target, kept, &mut dfg.value_lists);
            }
        }
    }
    for block in shortened.iter() {
        // All at once: removing them one by one would move the others each time.
        let all = dfg.detach_block_params(block);
        for index in 0..all.len(&dfg.value_lists) {
            let param = all.as_slice(&dfg.value_lists)[index];
            if !params.contains(param) {
                dfg.attach_block_param(block, param);
            }
        }
    }
}

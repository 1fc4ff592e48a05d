//! Changing whole blocks: splitting, joining and removing them, copying their instructions, and removing their
//! parameters.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, BlockArg, BlockCall, Function, Inst, InstructionData, Value};
use cranelift_codegen::traversals::Dfs;
use smallvec::SmallVec;

use super::edges;
use crate::inspect::{closure, edges_of, terminators};

/// Joins each block that only one jump leads to onto that jump's block, if `is_wanted` says so of the
/// jump, its block and its target. Returns how many it has joined. Their parameters are left as aliases.
pub(crate) fn join_blocks(
    func: &mut Function,
    is_wanted: impl Fn(&Function, Inst, [Block; 2]) -> bool,
) -> usize {
    let mut edges_into = SecondaryMap::<Block, u32>::new();
    for edge in terminators(func).flat_map(|branch| edges_of(func, branch)) {
        edges_into[edge.block(&func.dfg.value_lists)] += 1;
    }
    // In this order a run is met at its first block, so each instruction moves once.
    let (blocks, mut joined) = (Vec::from_iter(Dfs::new().pre_order_iter(func)), 0);
    for block in blocks {
        while let Some(jump) = func.layout.last_inst(block)
            && let InstructionData::Jump { destination, .. } = func.dfg.insts[jump]
            && let next = destination.block(&func.dfg.value_lists)
            && edges_into[next] == 1
            && is_wanted(func, jump, [block, next])
        {
            join(func, jump, [block, next]);
            joined += 1;
        }
    }
    joined
}

fn join(func: &mut Function, jump: Inst, [block, next]: [Block; 2]) {
    let (dfg, layout) = (&mut func.stencil.dfg, &mut func.stencil.layout);
    let args = SmallVec::<[Value; 8]>::from_iter(dfg.inst_values(jump));
    let params = dfg.detach_block_params(next);
    for (index, arg) in args.into_iter().enumerate() {
        let param = params.get(index, &dfg.value_lists);
        dfg.change_to_alias(param.expect("it was verified"), arg);
    }
    layout.remove_inst(jump);
    while let Some(inst) = layout.first_inst(next) {
        layout.remove_inst(inst);
        layout.append_inst(inst, block);
    }
    layout.remove_block(next);
}

/// Removes the blocks that no path from the entry leads to.
pub(crate) fn remove_unreachable(func: &mut Function) {
    let entry = func.layout.entry_block();
    let reached = closure(entry, |block| func.block_successors(block));
    for block in Vec::from_iter(func.layout.blocks().filter(|&it| !reached.contains(it))) {
        while let Some(inst) = func.layout.first_inst(block) {
            func.layout.remove_inst(inst);
        }
        func.layout.remove_block(block);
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

/// Moves `first` and what follows it to a new block, which is as cold as the old one.
pub(crate) fn split_before(func: &mut Function, first: Inst) -> Block {
    let block = func.layout.inst_block(first).expect("it is in the layout");
    let rest = func.dfg.make_block();
    func.layout.split_block(rest, first);
    if func.layout.is_cold(block) {
        func.layout.set_cold(rest);
    }
    rest
}

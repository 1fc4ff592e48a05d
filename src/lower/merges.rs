//! Where many handlers meet in a block that has parameters, their arguments go through memory.
//!
//! Cranelift's register allocator joins a parameter with its arguments one at a time, and rereads
//! all that it has joined for each. It gives up on ranges that are interleaved, but handlers come
//! before the normal path in its order, so it would join them all, in quadratic time. Instead each
//! stores its arguments and jumps to one *merge block*, which loads them. An argument that all of them
//! pass is left to the merge block, so that it is fetched once.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::{
    Block, BlockArg, Function, Inst, InstBuilder, Opcode, StackSlot, Value,
};

use crate::inspect::{closure, edges_of, terminators};
use crate::ir::Editor;
use crate::ir::edges::make_private;
use crate::report::Report;

/// Up to this many edges from handlers go straight to their block. With no limit, the suite's interpreter
/// takes twice as long to compile with 2,000 handlers, and 4.3 times with 8,000.
const MOST_EDGES: u32 = 8;

/// An edge, by its target, its branch and its position there.
type Edge = (Block, Inst, usize);

/// Blocks from `first_matching_block` on are pads, or are reached only through them.
pub(super) fn insert(
    editor: &mut Editor<'_>,
    first_matching_block: usize,
    report: &mut Report<'_>,
) {
    let edges = edges_from_handlers(editor.pos.func, first_matching_block);
    let mut slot = None;
    for edges in edges.chunk_by(|a, b| a.0 == b.0) {
        if edges.len() > MOST_EDGES as usize {
            let (target, count) = (edges[0].0, edges.len());
            report.note("lower", || {
                format!("{count} handlers pass their arguments to {target} through memory")
            });
            let jumps: Vec<Inst> = edges.iter().map(|&edge| as_jump(editor, edge)).collect();
            let slot = *slot.get_or_insert_with(|| editor.new_slot(0, 4));
            write_merge_block(editor, target, &jumps, slot);
        }
    }
}

/// The edges with arguments that leave handler-only blocks, sorted; or none, if they are too few.
fn edges_from_handlers(func: &Function, first_matching_block: usize) -> Vec<Edge> {
    let pool = &func.dfg.value_lists;
    // Other branches may have the same jump table, so its edges stay as they are.
    let has_table = |branch| func.dfg.insts[branch].opcode() == Opcode::BrTable;
    let mut edges = Vec::new();
    let mut counts = SecondaryMap::<Block, u32>::with_capacity(func.dfg.num_blocks());
    for branch in terminators(func) {
        for (position, edge) in edges_of(func, branch).iter().enumerate() {
            if edge.len(pool) > 0 && !has_table(branch) {
                counts[edge.block(pool)] += 1;
                edges.push((edge.block(pool), branch, position));
            }
        }
    }
    edges.retain(|&(target, ..)| counts[target] > MOST_EDGES);
    if !edges.is_empty() {
        let normal = closure(func.layout.entry_block(), |block| {
            func.block_successors(block)
                .filter(|next| next.index() < first_matching_block)
        });
        let is_normal =
            |branch| (func.layout.inst_block(branch)).is_some_and(|b| normal.contains(b));
        edges.retain(|&(_, branch, _)| !is_normal(branch));
        edges.sort_unstable();
    }
    edges
}

/// The edge's own jump, which is put in a new block if the branch is of another kind.
fn as_jump(editor: &mut Editor<'_>, (target, branch, position): Edge) -> Inst {
    let func = &mut *editor.pos.func;
    if func.dfg.insts[branch].opcode() == Opcode::Jump {
        return branch;
    }
    let old = edges_of(func, branch)[position];
    let block = editor.new_block();
    let dfg = &mut editor.pos.func.stencil.dfg;
    let mut args: Vec<BlockArg> = old.args(&dfg.value_lists).collect();
    // Only a call's results have to be parameters of the new block.
    let mut results = Vec::new();
    for (index, arg) in args.iter_mut().enumerate() {
        if arg.as_value().is_none() {
            let ty = dfg.value_type(dfg.block_params(target)[index]);
            results.push(std::mem::replace(
                arg,
                dfg.append_block_param(block, ty).into(),
            ));
        }
    }
    let new = dfg.block_call(block, &results);
    // Another call may have the same table.
    make_private(editor.pos.func, branch);
    let dfg = &mut editor.pos.func.stencil.dfg;
    dfg.insts[branch].branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables)
        [position] = new;
    editor.pos.use_srcloc(branch);
    editor.pos.goto_bottom(block);
    editor.ins().jump(target, &args)
}

fn write_merge_block(editor: &mut Editor<'_>, target: Block, jumps: &[Inst], slot: StackSlot) {
    let func = &*editor.pos.func;
    let arguments = |&jump: &Inst| Vec::from_iter(func.dfg.inst_values(jump));
    let passed: Vec<Vec<Value>> = jumps.iter().map(arguments).collect();

    let merge = editor.new_block();
    editor.pos.use_srcloc(jumps[0]);
    editor.pos.goto_bottom(merge);
    let (mut args, mut stored, mut end) = (Vec::<BlockArg>::new(), Vec::new(), 0_u32);
    for (index, &first) in passed[0].iter().enumerate() {
        if passed.iter().all(|values| values[index] == first) {
            args.push(first.into());
            continue;
        }
        let ty = editor.pos.func.dfg.value_type(first);
        let size = editor.plan.isas.bytes(ty);
        let offset = end.next_multiple_of(size);
        end = offset + size;
        stored.push((index, offset as i32));
        args.push(editor.load_slot(ty, slot, offset as i32).into());
    }
    editor.ins().jump(target, &args);
    // Nothing stays there beyond the jump, so all merge blocks have the one slot.
    let size = &mut editor.pos.func.sized_stack_slots[slot].size;
    *size = end.max(*size);

    for (&jump, values) in jumps.iter().zip(&passed) {
        editor.goto(jump);
        for &(index, offset) in &stored {
            editor.store_slot(values[index], slot, offset);
        }
        editor.pos.func.replace(jump).jump(merge, &[]);
    }
}

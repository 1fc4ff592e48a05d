//! Cheaper returns on x86-64. IR cannot express them, so each return is marked here and rewritten
//! once it is machine code.
//!
//! - Cranelift's epilogue copies `rbp` to `rsp`, which already holds that value. The copy makes
//!   every later stack access wait for the callee's reload of `rbp`, and dropping it wins back much
//!   of what a context costs.
//! - A jump leaves the return addresses of the skipped frames in the return predictor, so the
//!   catcher's `ret` is certain to be mispredicted, which is half the cost of a short throw. A return
//!   that only handlers reach becomes an indirect jump, which is predicted like any other branch.
//!   Not on Windows, whose unwinder cannot follow a return address into a register.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::entity::EntitySet;
use cranelift_codegen::ir::{Block, Inst, InstBuilder, InstructionData, Opcode, Signature};
use cranelift_codegen::isa::CallConv;

use crate::abi::names::local;
use crate::ir::{Editor, copy_inst};

/// A returning block no longer than this is copied into the handlers that jump to it, so that they can
/// return by a jump. A throw through one frame to such a handler takes 6 ns, and 13 ns without the copy.
const MOST_COPIED: usize = 8;

pub(super) fn mark(editor: &mut Editor<'_>, handler_only: &[Block]) {
    if !editor.plan.patches.shortens_returns() {
        return;
    }
    let mut by_jump = EntitySet::new();
    // The jump needs a register, and this convention has none to spare.
    let has_register = editor.pos.func.signature.call_conv != CallConv::PreserveAll;
    if has_register && editor.plan.patches.returns_by_jump() {
        for &block in handler_only {
            copy_shared_return(editor, block);
            by_jump.insert(block);
        }
    }
    for block in editor.pos.func.layout.blocks().collect::<Vec<_>>() {
        let exit = editor.terminator(block);
        if editor.pos.func.dfg.insts[exit].opcode() == Opcode::Return {
            editor.goto(exit);
            let name = if by_jump.contains(block) {
                local::RETURN_BY_JUMP
            } else {
                local::RETURN
            };
            let marker = editor.import(name, true, || Signature::new(CallConv::PreserveAll));
            editor.ins().call(marker, &[]);
        }
    }
}

fn copy_shared_return(editor: &mut Editor<'_>, block: Block) {
    let jump = editor.terminator(block);
    let func = &*editor.pos.func;
    let InstructionData::Jump { destination, .. } = func.dfg.insts[jump] else {
        return;
    };
    let shared = destination.block(&func.dfg.value_lists);
    let body: Vec<Inst> = func.layout.block_insts(shared).take(MOST_COPIED).collect();
    let opcodes = || body.iter().map(|&inst| func.dfg.insts[inst].opcode());
    if func.layout.is_cold(shared)
        || opcodes().next_back() != Some(Opcode::Return)
        || opcodes().any(|opcode| opcode.is_call() || opcode == Opcode::SequencePoint)
    {
        return;
    }

    let args = destination
        .args(&func.dfg.value_lists)
        .filter_map(|arg| arg.as_value());
    let mut copies: FxHashMap<_, _> = func
        .dfg
        .block_params(shared)
        .iter()
        .copied()
        .zip(args)
        .collect();
    editor.pos.func.layout.remove_inst(jump);
    editor.pos.goto_bottom(block);
    for original in body {
        let copy = copy_inst(editor.pos.func, original, &mut copies);
        editor.pos.insert_inst(copy);
    }
}

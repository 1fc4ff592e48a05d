//! Returning after a landing without consulting the return predictor, on x86-64.
//!
//! A jump leaves the return addresses of the skipped frames in the predictor, so the catcher's
//! `ret` is certain to be mispredicted, and that is half the cost of a short throw. An indirect jump
//! is predicted like any other branch. IR cannot express one here, so the returns that only
//! handlers reach are marked, and patched once they are machine code.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{Block, Inst, InstBuilder, InstructionData, Opcode, Signature, types};
use cranelift_codegen::isa::CallConv;

use crate::ir::{Editor, local};
use crate::machine::Arch;

/// A returning block no longer than this is copied into the handlers that jump to it.
const MOST_COPIED: usize = 8;

pub(super) fn mark(editor: &mut Editor<'_>, handler_only: &[Block]) {
    if editor.compiler.target.arch != Some(Arch::X86_64)
        || !leaves_rcx_free(&editor.pos.func.signature)
    {
        return;
    }
    for &block in handler_only {
        copy_shared_return(editor, block);
        let exit = editor.terminator(block);
        if editor.pos.func.dfg.insts[exit].opcode() == Opcode::Return {
            editor.goto(exit);
            let marker = editor.import(local::RETURN_BY_JUMP, true, || {
                Signature::new(CallConv::PreserveAll)
            });
            editor.ins().call(marker, &[]);
        }
    }
}

/// The jump goes through `rcx`, the second integer result in `tail` and at most the third elsewhere.
fn leaves_rcx_free(signature: &Signature) -> bool {
    let words = |ty| {
        if ty == types::I128 {
            2
        } else {
            usize::from(types::Type::is_int(ty))
        }
    };
    let results: usize = signature
        .returns
        .iter()
        .map(|result| words(result.value_type))
        .sum();
    match signature.call_conv {
        CallConv::PreserveAll => false,
        CallConv::Tail => results <= 1,
        _ => results <= 2,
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
        let func = &mut *editor.pos.func;
        let copy = func.dfg.clone_inst(original);
        func.dfg
            .map_inst_values(copy, |value| copies.get(&value).copied().unwrap_or(value));
        copies.extend(
            func.dfg
                .inst_results(original)
                .iter()
                .copied()
                .zip(func.dfg.inst_results(copy).iter().copied()),
        );
        func.srclocs[copy] = func.srclocs[original];
        editor.pos.insert_inst(copy);
    }
}

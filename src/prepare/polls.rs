//! `sjlj_poll`, as a test and a cold path.
//!
//! ```text
//!         brif (call %sjlj_poll_test), cold, next
//! cold:   call %sjlj_poll_and_report(result)
//!         brif (load result.must_throw), throw, next
//! throw:  try_call %sjlj_throw(load result.exception), the poll's handlers
//! ```
//!
//! The test stays a call until the optimiser has run, so that it is neither hoisted nor merged. The cold
//! path can come back: cleanups poll below the limit, interrupts may be held, and a handler may let the
//! program go on. A poll with no handlers, in a function with no context, leaves the throw to its stub.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::types::{I8, I32};
use cranelift_codegen::ir::{
    Block, BlockArg, ExceptionTableData, Inst, InstBuilder, InstructionData, Opcode,
};
use cranelift_sjlj_runtime::abi::symbol;

use crate::abi::names::local;
use crate::ir::{Editor, MUST_THROW, PollStub};
use crate::report::Report;

/// Replaces these calls of the intrinsic, and returns the ones that have become calls of `sjlj_throw`.
pub(super) fn replace(
    editor: &mut Editor<'_>,
    polls: &[Inst],
    has_context: bool,
    report: &mut Report<'_>,
) -> Vec<Inst> {
    let (mut result, mut throws) = (None, Vec::new());
    editor.additions.polls = !polls.is_empty();
    // Backwards, so that splitting a block moves each instruction once.
    for &poll in polls.iter().rev() {
        report.note("prepare", || {
            format!("{} is a test and a cold path", editor.quote(poll))
        });
        let next = continuation(editor, poll);
        let before = block_of(editor, poll);
        let cold = split_off_cold(editor, poll);
        editor.pos.goto_bottom(before);
        let is_due = editor.ask(local::POLL_TEST, &[], I8);
        editor.ins().brif(is_due, cold, &[], next, &[]);

        // A cold call that may throw would change the call-site number, for the hot path to put back.
        if !has_context && editor.pos.func.dfg.insts[poll].exception_table().is_none() {
            let (stub, vmctx) = editor.poll_stub(PollStub::Throws);
            editor.redirect(poll, stub, vmctx.as_slice());
            editor.pos.goto_bottom(cold);
            editor.ins().jump(next, &[]);
            continue;
        }

        let result = *result.get_or_insert_with(|| editor.new_poll_result());
        let throwing = split_off_cold(editor, poll);
        editor.pos.goto_bottom(cold);
        let (stub, vmctx) = editor.poll_stub(PollStub::Reports);
        let args = [&[editor.slot_address(result, 0)], vmctx.as_slice()].concat();
        let call = editor.ins().call(stub, &args);
        editor.copy_safepoint(poll, call);
        let must_throw = editor.load_slot(I32, result, MUST_THROW);
        editor.ins().brif(must_throw, throwing, &[], next, &[]);

        editor.goto(poll);
        let exception = editor.load_exception(result);
        let throw = editor.import_for(symbol::THROW, &exception, &[]);
        editor.redirect(poll, throw, &exception);
        if editor.pos.func.dfg.insts[poll].exception_table().is_none() {
            editor.pos.goto_bottom(throwing);
            editor.never_reached();
        }
        throws.push(poll);
    }
    throws
}

/// Moves whatever follows `poll` into a block of its own. The poll is left last in its block, as a
/// `call` or as a `try_call` whose normal edge leads to a trap.
fn continuation(editor: &mut Editor<'_>, poll: Inst) -> Block {
    let block = block_of(editor, poll);
    editor.goto(poll);
    let func = &mut *editor.pos.func;
    let next = func.dfg.make_block();
    match func.layout.next_inst(poll) {
        Some(rest) => func.layout.split_block(next, rest),
        None => {
            func.layout.insert_block_after(next, block);
            editor.pos.goto_bottom(next);
            take_over_exit(editor, poll);
        }
    }
    if editor.pos.func.layout.is_cold(block) {
        editor.pos.func.layout.set_cold(next);
    }
    next
}

/// Writes the return of a `return_call`, or the normal edge of a `try_call`.
fn take_over_exit(editor: &mut Editor<'_>, poll: Inst) {
    let Some(table) = editor.pos.func.dfg.insts[poll].exception_table() else {
        if let InstructionData::Call { opcode, .. } = &mut editor.pos.func.dfg.insts[poll] {
            *opcode = Opcode::Call;
        }
        editor.ins().return_(&[]);
        return;
    };
    let nowhere = editor.write_block(Editor::never_reached);
    let dfg = &mut editor.pos.func.dfg;
    let to_nowhere = dfg.block_call(nowhere, &[]);
    let old = &dfg.exception_tables[table];
    let normal = *old.normal_return();
    dfg.exception_tables[table] = ExceptionTableData::new(old.signature(), to_nowhere, old.items());
    let args: Vec<BlockArg> = normal.args(&dfg.value_lists).collect();
    let target = normal.block(&dfg.value_lists);
    editor.ins().jump(target, &args);
}

fn split_off_cold(editor: &mut Editor<'_>, first: Inst) -> Block {
    let func = &mut *editor.pos.func;
    let block = func.dfg.make_block();
    func.layout.split_block(block, first);
    func.layout.set_cold(block);
    block
}

fn block_of(editor: &Editor<'_>, inst: Inst) -> Block {
    (editor.pos.func.layout.inst_block(inst)).expect("it is in the layout")
}

//! The test of each poll, written out once the optimiser has run.
//!
//! It would hoist the word's load out of a loop, and keep a thread-local's address across a call in which
//! a fiber changes threads. Nothing that comes later does either.

use cranelift_codegen::ir::InstBuilder;
use cranelift_codegen::ir::condcodes::IntCC;

use super::returns;
use crate::abi::names::local;
use crate::inspect::{callee_name, insts};
use crate::ir::{Editor, spread_cold};

/// Comes before the lowering, so that the proof takes the tests for the function's own code.
pub(crate) fn write_poll_tests(editor: &mut Editor<'_>) {
    if !editor.additions.polls {
        return;
    }
    for inst in Vec::from_iter(insts(editor.pos.func)) {
        if callee_name(editor.pos.func, inst) == Some(local::POLL_TEST) {
            editor.goto(inst);
            let (stack_pointer, threshold) = editor.poll_operands();
            (editor.pos.func.replace(inst)).icmp(IntCC::UnsignedLessThan, stack_pointer, threshold);
        }
    }
    // For the handlers of the polls.
    spread_cold(editor.pos.func);
}

/// All the lowering that a function needs if it polls and has no context. Its shorter returns win back
/// what the tests cost.
pub(crate) fn lower_polls_alone(editor: &mut Editor<'_>) {
    write_poll_tests(editor);
    returns::mark(editor, &[]);
}

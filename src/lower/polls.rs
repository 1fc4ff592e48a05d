//! The test of each poll, written out once the optimiser has run.
//!
//! It would hoist the word's load out of a loop, and keep a thread-local's address across a call in which
//! a fiber changes threads. Nothing that comes later does either.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{
    Function, GlobalValueData, Inst, InstBuilder, InstructionData, Opcode,
};
use cranelift_sjlj_runtime::abi::symbol;

use super::returns;
use crate::abi::names::local;
use crate::inspect::{callee_name, definition, insts, terminators, text_of};
use crate::ir::{Editor, spread_cold};

/// Comes before the lowering, so that the proof takes the tests for the function's own code.
pub(crate) fn write_poll_tests(editor: &mut Editor<'_>) {
    if !editor.additions.polls {
        return;
    }
    for inst in Vec::from_iter(insts(editor.pos.func)) {
        match callee_name(editor.pos.func, inst) {
            Some(local::POLL_TEST) => write_test(editor, inst),
            Some(local::POLL_AND_TELL) => rebuild_verdict_address(editor, inst),
            _ => {}
        }
    }
    // For the handlers of the polls.
    spread_cold(editor.pos.func);
}

fn write_test(editor: &mut Editor<'_>, test: Inst) {
    editor.goto(test);
    let (stack_pointer, threshold) = editor.poll_operands();
    (editor.pos.func.replace(test)).icmp(IntCC::UnsignedLessThan, stack_pointer, threshold);
}

/// The optimiser hoists it, and it would take a register from the hot path.
fn rebuild_verdict_address(editor: &mut Editor<'_>, call: Inst) {
    let func = &*editor.pos.func;
    if let Some(InstructionData::StackAddr { stack_slot, .. }) =
        definition(func, func.dfg.inst_args(call)[0])
    {
        editor.goto(call);
        let address = editor.slot_address(stack_slot, 0);
        editor.pos.func.dfg.inst_args_mut(call)[0] = address;
    }
}

/// Moves each test that is to be patched down to its branch, past whatever has been put in between. It
/// is pure and has no operand that changes, so Cranelift's verifier is all the check that this needs.
pub(crate) fn gather_poll_tests(func: &mut Function) {
    for branch in Vec::from_iter(terminators(func)) {
        for inst in patched_test(func, branch).into_iter().flatten() {
            func.layout.remove_inst(inst);
            func.layout.insert_inst(inst, branch);
        }
    }
}

/// The address and the comparison, if `branch` is on such a test.
fn patched_test(func: &Function, branch: Inst) -> Option<[Inst; 2]> {
    let source = |inst, opcode| {
        let operand =
            (func.dfg.insts[inst].opcode() == opcode).then(|| func.dfg.inst_args(inst)[0])?;
        func.dfg.value_def(operand).inst()
    };
    let compare = source(branch, Opcode::Brif)?;
    let address = source(compare, Opcode::Icmp)?;
    let InstructionData::UnaryGlobalValue {
        opcode: Opcode::SymbolValue,
        global_value,
    } = func.dfg.insts[address]
    else {
        return None;
    };
    matches!(&func.global_values[global_value], GlobalValueData::Symbol { name, .. }
        if text_of(name) == Some(symbol::THREAD_POLL_WORD))
    .then_some([address, compare])
}

/// All the lowering that a function needs if it polls and has no context. Its shorter returns win back
/// what the tests cost.
pub(crate) fn lower_polls_alone(editor: &mut Editor<'_>) {
    write_poll_tests(editor);
    gather_poll_tests(editor.pos.func);
    returns::mark(editor, &[]);
}

//! A handler's throw, with the runtime's usual way written out before the call.
//!
//! A chain of cleanups then costs one indirect jump a frame. Other throws stay calls, which keeps
//! them small and leaves a debugger one place to stop at an exception's first throw.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{Function, Inst, Type};
use cranelift_codegen::settings::OptLevel;
use cranelift_sjlj_runtime::abi::symbol;

use crate::inspect::callee_name;
use crate::ir::{Editor, make_cold_since};
use crate::plan::{Chain, ThreadAccess};
use crate::report::Report;

/// Each takes some 90 bytes and six blocks. With more, there is no telling which would repay that, and
/// with no limit the suite's functions with many cleanups are 50 to 59% larger.
const MOST_IN_A_FUNCTION: usize = 2;

pub(super) fn inline(editor: &mut Editor<'_>, throws: &[Inst], report: &mut Report<'_>) {
    let plan = editor.plan;
    // A call for the chain would cost as much as the call that goes.
    if plan.isas.plain.flags().opt_level() != OptLevel::Speed
        || plan.chain == Chain::Thread(ThreadAccess::Call)
    {
        return;
    }
    let func = &*editor.pos.func;
    // A front end may call `sjlj_throw_on` itself, and declare it as it likes.
    let pointer = editor.pointer;
    let is_the_users = |&call: &Inst| {
        let params: &[Type] = match callee_name(func, call) {
            Some(symbol::THROW | symbol::RETHROW) => &[I32, pointer, pointer],
            Some(symbol::THROW_ON | symbol::RETHROW_ON) => &[pointer, I32, pointer, pointer],
            _ => return false,
        };
        let args = func.dfg.inst_args(call).iter();
        args.map(|&arg| func.dfg.value_type(arg))
            .eq(params.iter().copied())
    };
    let chosen = Vec::from_iter(throws.iter().copied().filter(is_the_users));
    if chosen.len() > MOST_IN_A_FUNCTION {
        return;
    }
    for call in chosen {
        report.note("lower", || {
            format!(
                "{} jumps by itself: a handler throws it",
                editor.quote(call)
            )
        });
        inline_one(editor, call);
    }
}

fn inline_one(editor: &mut Editor<'_>, call: Inst) {
    let args = editor.pos.func.dfg.inst_args(call).to_vec();
    let (given_chain, &exception) = args.split_last_chunk().expect("a throw has an exception");
    let chain = given_chain.first().copied().unwrap_or_else(|| {
        editor.goto(start_of_arithmetic(editor.pos.func, call));
        editor.chain_after_optimiser()
    });

    editor.goto(call);
    let func = &mut *editor.pos.func;
    let block = func.layout.inst_block(call).expect("it is in the layout");
    let (first_new_block, slowly) = (func.dfg.num_blocks(), func.dfg.make_block());
    func.layout.split_block(slowly, call);
    editor.pos.goto_bottom(block);
    editor.land_or(slowly, chain, exception);
    make_cold_since(editor.pos.func, first_new_block);
}

/// The first of the instructions without effects that lead up to `call`. A thread-local's address
/// can count as a call, and their results would need saved registers to cross it in.
fn start_of_arithmetic(func: &Function, call: Inst) -> Inst {
    let is_arithmetic = |&inst: &Inst| {
        let opcode = func.dfg.insts[inst].opcode();
        !(opcode.is_call()
            || opcode.can_load()
            || opcode.can_store()
            || opcode.other_side_effects())
    };
    let earlier = |&inst: &Inst| func.layout.prev_inst(inst).filter(is_arithmetic);
    std::iter::successors(Some(call), earlier)
        .last()
        .unwrap_or(call)
}

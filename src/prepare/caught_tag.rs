//! `sjlj_caught_tag`, as a load from the context.
//!
//! Each landing writes its tag there. One that matches nothing leaves the function, so whenever
//! the function's own code runs, the field holds the tag that it caught last.

use cranelift_codegen::ir::{Function, Inst, InstBuilder, Opcode, types};

use crate::inspect::reached_without_a_catch;
use crate::ir::Editor;

/// Replaces plain and tail calls of the intrinsic.
pub(super) fn replace(editor: &mut Editor<'_>, calls: &[Inst], can_catch: bool) {
    if can_catch && !calls.is_empty() && can_run_before_a_catch(editor.pos.func, calls) {
        editor.goto_entry();
        let (zero, field) = (editor.constant(types::I32, 0), editor.frame().tag);
        editor.store_frame(zero, field);
    }
    for &call in calls {
        editor.goto(call);
        let tag = if can_catch {
            let field = editor.frame().tag;
            editor.load_frame(types::I32, field)
        } else {
            editor.constant(types::I32, 0)
        };
        if editor.pos.func.dfg.insts[call].opcode() == Opcode::ReturnCall {
            editor.ins().return_(&[tag]);
        } else {
            let dfg = &mut editor.pos.func.dfg;
            let result = dfg.first_result(call);
            dfg.clear_results(call);
            dfg.change_to_alias(result, tag);
        }
        editor.pos.func.layout.remove_inst(call);
    }
}

fn can_run_before_a_catch(func: &Function, calls: &[Inst]) -> bool {
    let reached = reached_without_a_catch(func);
    calls
        .iter()
        .filter_map(|&call| func.layout.inst_block(call))
        .any(|block| reached.contains(block))
}

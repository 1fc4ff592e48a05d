//! A throw under the same function's handlers, as a branch to them.
//!
//! Hooks must still see it. If one is set, a cold path has the runtime throw and catch the
//! exception once, and the matching goes on with whatever that caught.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::{BlockArg, Inst, InstBuilder, StackSlot, Value, types};

use crate::abi::layout::EXCEPTION_FIELDS;
use crate::abi::origin::Origin;
use crate::ir::{Clause, Editor, Source, Thrown};

/// `slot` is where the exception is shown to the hooks.
pub(super) fn replace(
    editor: &mut Editor<'_>,
    throw: Inst,
    origin: Origin,
    slot: StackSlot,
    tag_is_read: bool,
) {
    let func = &*editor.pos.func;
    let table = func.dfg.insts[throw]
        .exception_table()
        .expect("the throw is under a try_call");
    let clauses = Clause::list(func, table, editor.env);
    let exception: [Value; 3] = func.dfg.inst_args(throw).try_into().expect("validated");
    let types = [types::I32, editor.pointer, editor.pointer];

    editor.goto(throw);
    let matching = editor.new_block();
    let with_hooks = editor.write_cold_block(|editor| {
        for (value, field) in exception.into_iter().zip(EXCEPTION_FIELDS) {
            editor.store_slot(value, slot, field);
        }
        let args = [editor.chain(), editor.slot_address(slot, 0)];
        let call = editor.call_nothrow(origin.entries().run_hooks, &args, &[]);
        editor.copy_safepoint(throw, call);
        let caught = editor.load_exception(slot).map(BlockArg::Value);
        editor.ins().jump(matching, &caught);
    });
    let hooked = editor.active_hooks(types::I32);
    editor.ins().brif(
        hooked,
        with_hooks,
        &[],
        matching,
        &exception.map(BlockArg::Value),
    );
    editor.pos.goto_bottom(matching);
    editor.pos.func.layout.remove_inst(throw);

    let [tag, first, second] = types.map(|ty| editor.pos.func.dfg.append_block_param(matching, ty));
    if tag_is_read {
        let field = editor.frame().tag;
        editor.store_frame(tag, field);
    }
    let thrown = Thrown {
        tag: Source::Value(tag),
        payload: [Source::Value(first), Source::Value(second)],
    };
    editor.match_clauses(&clauses, thrown, |editor| {
        editor.write_block(|editor| {
            let call = editor.pass_on([tag, first, second], Editor::chain);
            editor.copy_safepoint(throw, call);
        })
    });
}

//! The tests that send a foreign unwind its own way.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, BlockArg, BlockCall, InstBuilder, Opcode, Value, types};
use cranelift_sjlj_runtime::abi::{RESERVED_TAG, UNWIND_MARK, symbol};

use super::cleanups::Unwinds;
use crate::inspect::edges_of;
use crate::ir::{ClauseKind, Editor, clause_edges, copy_inst, edges};
use crate::model::Throws;
use crate::prepare::payload::{Pair, THROWN, stop_if_unwind};

/// Comes before the `throws` are replaced, and adds to them.
pub(in crate::prepare) fn divert_rethrows(
    editor: &mut Editor<'_>,
    unwinds: &Unwinds,
    throws: &mut Throws,
) {
    let origins = FxHashMap::from_iter(throws.calls.iter().copied());
    for &throw in &unwinds.rethrows {
        let index = unwinds.cleanups.get(&throw).copied();
        // Such a throw becomes a branch to that cleanup anyway.
        if index == Some(0) && !editor.plan.has_unwinder() && !unwinds.translations.contains(&throw)
        {
            continue;
        }
        let args = editor.pos.func.dfg.inst_args(throw);
        let &[tag, first, second] = args.last_chunk().expect("a throw has an exception");
        editor.goto(throw);
        let rethrow = editor.split_before(throw);
        let onward = editor.write_cold_block(|editor| match index {
            Some(index) => {
                if throws.tag_is_read {
                    let field = editor.frame().tag;
                    editor.store_frame(tag, field);
                }
                let edge = edges_of(editor.pos.func, throw)[index];
                let (block, args) = resolve(editor, edge, [first, second]);
                editor.ins().jump(block, &args);
            }
            None => _ = editor.call_noreturn(symbol::RESUME_UNWIND, &[first]),
        });
        // With a throw of their own for panics, the others need not jump over the second test. That takes 7 to 10%
        // off the suite's finally-10.
        let mut panicking = rethrow;
        if editor.pos.func.dfg.insts[throw].opcode() == Opcode::Call {
            let copy = copy_inst(editor.pos.func, throw, &mut FxHashMap::default());
            editor.copy_safepoint(throw, copy);
            throws
                .calls
                .extend(origins.get(&throw).map(|&origin| (copy, origin)));
            editor.additions.rare_throws.insert(copy);
            panicking = editor.write_cold_block(|editor| {
                editor.pos.insert_inst(copy);
                editor.never_reached();
            });
        }
        let targets = [onward, panicking, rethrow].map(|block| (block, Vec::new()));
        branch_if_unwind(editor, (tag, second), targets);
    }
    for &throw in &unwinds.translations {
        let second =
            *(editor.pos.func.dfg.inst_args(throw).last()).expect("a throw has an exception");
        stop_if_unwind(editor, throw, second);
    }
}

/// Comes after, when the calls that still have handlers are those that land. It tells the lowering which have a cleanup.
pub(in crate::prepare) fn guard_catches(editor: &mut Editor<'_>, unwinds: &Unwinds) {
    let plan = editor.plan;
    let asks_matcher = plan.matcher.is_some() && !plan.spares_matcher && !plan.hides_owned;
    let mut guards = FxHashMap::default();
    for (&call, &index) in &unwinds.cleanups {
        let func = &*editor.pos.func;
        if func.layout.inst_block(call).is_none()
            || func.dfg.insts[call].exception_table().is_none()
        {
            continue;
        }
        let mut catches = Vec::new();
        for (position, (kind, edge)) in clause_edges(func, call, editor.env).enumerate().take(index)
        {
            let may_take = kind != ClauseKind::Native && (kind != ClauseKind::Tag || asks_matcher);
            catches.extend((may_take && unwinds.can_land()).then_some((position, edge)));
            if kind.takes_all() {
                break;
            }
        }
        let cleanup = edges_of(func, call)[index];
        if !catches.is_empty() {
            editor.pos.use_srcloc(call);
            edges::make_private(editor.pos.func, call);
        }
        for (position, catch) in catches {
            let pool = &editor.pos.func.dfg.value_lists;
            let key = [cleanup, catch].map(|it| (it.block(pool), Vec::from_iter(it.args(pool))));
            let guard = *(guards.entry(key)).or_insert_with(|| write_guard(editor, cleanup, catch));
            let dfg = &mut editor.pos.func.stencil.dfg;
            let edge = dfg.block_call(guard, &THROWN);
            dfg.insts[call]
                .branch_destination_mut(&mut dfg.jump_tables, &mut dfg.exception_tables)
                [position] = edge;
        }
        let table = editor.pos.func.dfg.insts[call].exception_table();
        editor.additions.cleanups.extend(table);
    }
    editor.additions.catches_in_cleanup = unwinds.catches_in_cleanup;
}

fn write_guard(editor: &mut Editor<'_>, cleanup: BlockCall, catch: BlockCall) -> Block {
    editor.write_cold_block(|editor| {
        let block = editor.pos.current_block().expect("the cursor is in it");
        let payload =
            [editor.pointer; 2].map(|ty| editor.pos.func.dfg.append_block_param(block, ty));
        let field = editor.frame().tag;
        let tag = editor.load_frame(types::I32, field);
        let [cleanup, catch] = [cleanup, catch].map(|edge| resolve(editor, edge, payload));
        branch_if_unwind(editor, (tag, payload[1]), [cleanup, catch.clone(), catch]);
    })
}

type Target = (Block, Vec<BlockArg>);

/// An exceptional edge, as an ordinary one.
fn resolve(editor: &Editor<'_>, edge: BlockCall, payload: Pair) -> Target {
    let pool = &editor.pos.func.dfg.value_lists;
    let args = edge.args(pool).map(|arg| match arg {
        BlockArg::TryCallExn(word) => payload[word as usize].into(),
        other => other,
    });
    (edge.block(pool), args.collect())
}

/// The targets are for an unwind, for another exception with the reserved tag, and for the rest.
fn branch_if_unwind(
    editor: &mut Editor<'_>,
    (tag, second): (Value, Value),
    [unwind, reserved, native]: [Target; 3],
) {
    let second_test = editor.write_cold_block(|editor| {
        let is_marked = (editor.ins()).icmp_imm_u(IntCC::Equal, second, UNWIND_MARK.cast_signed());
        (editor.ins()).brif(is_marked, unwind.0, &unwind.1, reserved.0, &reserved.1);
    });
    let is_reserved = (editor.ins()).icmp_imm_u(IntCC::Equal, tag, i64::from(RESERVED_TAG));
    (editor.ins()).brif(is_reserved, second_test, &[], native.0, &native.1);
}

//! The tests that send a foreign unwind its own way.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Block, BlockArg, BlockCall, InstBuilder, Value, types};
use cranelift_sjlj_runtime::abi::{RESERVED_TAG, UNWIND_MARK, symbol};

use super::cleanups::Unwinds;
use crate::inspect::edges_of;
use crate::ir::{ClauseKind, Editor, clause_edges, edges};
use crate::prepare::payload::{Pair, THROWN};

/// Comes before the throws are replaced. `tag_is_read` says whether the function calls `sjlj_caught_tag`.
pub(in crate::prepare) fn divert_rethrows(
    editor: &mut Editor<'_>,
    unwinds: &Unwinds,
    tag_is_read: bool,
) {
    for &throw in &unwinds.rethrows {
        let args = editor.pos.func.dfg.inst_args(throw);
        let &[tag, first, second] = args.last_chunk().expect("a throw has an exception");
        let cleanup =
            (unwinds.cleanups.get(&throw)).map(|&it| edges_of(editor.pos.func, throw)[it]);
        // Such a throw becomes a branch to that cleanup anyway.
        if unwinds.cleanups.get(&throw) == Some(&0) && !editor.plan.has_unwinder() {
            continue;
        }
        editor.goto(throw);
        let rethrow = editor.split_before(throw);
        let onward = editor.write_cold_block(|editor| match cleanup {
            Some(edge) => {
                if tag_is_read {
                    let field = editor.frame().tag;
                    editor.store_frame(tag, field);
                }
                let (block, args) = resolve(editor, edge, [first, second]);
                editor.ins().jump(block, &args);
            }
            None => _ = editor.call_noreturn(symbol::RESUME_UNWIND, &[first]),
        });
        branch_if_unwind(
            editor,
            (tag, second),
            (onward, Vec::new()),
            (rethrow, Vec::new()),
        );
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
        branch_if_unwind(editor, (tag, payload[1]), cleanup, catch);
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

/// A thrown exception pays only for the test of its tag.
fn branch_if_unwind(
    editor: &mut Editor<'_>,
    (tag, second): (Value, Value),
    (unwinding, its_args): Target,
    (otherwise, args): Target,
) {
    let reserved = editor.write_cold_block(|editor| {
        let is_marked = (editor.ins()).icmp_imm_u(IntCC::Equal, second, UNWIND_MARK.cast_signed());
        (editor.ins()).brif(is_marked, unwinding, &its_args, otherwise, &args);
    });
    let is_reserved = (editor.ins()).icmp_imm_u(IntCC::Equal, tag, i64::from(RESERVED_TAG));
    (editor.ins()).brif(is_reserved, reserved, &[], otherwise, &args);
}

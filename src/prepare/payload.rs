//! The two words of a payload, in IR whose exceptional edges are real.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{BlockArg, BlockCall, Function, Inst, InstBuilder, Value};
use cranelift_sjlj_runtime::abi::symbol;
use smallvec::SmallVec;

use crate::analysis::callee_of;
use crate::facts::{Callee, Intrinsic};
use crate::ir::Editor;
use crate::plan::Environment;

pub(super) type Pair = [Value; 2];

/// What a handler is given.
pub(super) const THROWN: [BlockArg; 2] = [BlockArg::TryCallExn(0), BlockArg::TryCallExn(1)];

/// Whether an instruction is a call of this intrinsic.
pub(super) fn is_call_of(
    func: &Function,
    inst: Inst,
    env: Environment<'_>,
    intrinsic: Intrinsic,
) -> bool {
    func.dfg.insts[inst].opcode().is_call()
        && callee_of(func, inst, env) == Some(Callee::Intrinsic(intrinsic))
}

/// The words that an instruction throws.
pub(super) fn thrown_by(func: &Function, inst: Inst, env: Environment<'_>) -> Option<Pair> {
    let &[_, first, second] = func.dfg.inst_args(inst) else {
        return None;
    };
    let is_throw = func.dfg.insts[inst].opcode().is_call()
        && matches!(
            callee_of(func, inst, env),
            Some(Callee::Intrinsic(Intrinsic::Throw | Intrinsic::Rethrow))
        );
    is_throw.then_some([first, second])
}

/// Each argument of an edge, with its parameter.
pub(super) fn passed(func: &Function, edge: BlockCall) -> impl Iterator<Item = (BlockArg, Value)> {
    let pool = &func.dfg.value_lists;
    edge.args(pool)
        .zip(func.dfg.block_params(edge.block(pool)).iter().copied())
}

/// The values that each value becomes.
pub(super) type Receivers = SecondaryMap<Value, SmallVec<[Value; 2]>>;

/// The parameters that each value is passed to on these edges.
pub(super) fn receivers(func: &Function, edges: impl Iterator<Item = BlockCall>) -> Receivers {
    let mut receivers = Receivers::new();
    for (arg, param) in edges.flat_map(|edge| passed(func, edge)) {
        arg.as_value().inspect(|&it| receivers[it].push(param));
    }
    receivers
}

/// The parameters that get a word of the exception on this edge, and which.
pub(super) fn received(func: &Function, edge: BlockCall) -> impl Iterator<Item = (Value, u32)> {
    passed(func, edge).filter_map(|(arg, param)| match arg {
        BlockArg::TryCallExn(word) => Some((param, word)),
        _ => None,
    })
}

/// Hands the words to the runtime if they are its own. It goes on in a new block.
pub(super) fn discard_if_marked(editor: &mut Editor<'_>, pair: Pair) {
    let next = editor.new_block();
    let discard = editor.write_block(|editor| {
        editor.call_nothrow(symbol::DISCARD, &pair, &[]);
        editor.ins().jump(next, &[]);
    });
    editor.pos.func.layout.set_cold(discard);
    let is_marked = editor.has_runtime_mark(pair[1]);
    editor.ins().brif(is_marked, discard, &[], next, &[]);
    editor.pos.goto_bottom(next);
}

/// Has the runtime stop the process before `inst`, if this is the second word of a foreign unwind. It is given that for
/// both words, which no ticket matches, so that it releases nothing else.
pub(super) fn stop_if_unwind(editor: &mut Editor<'_>, inst: Inst, second: Value) {
    editor.goto(inst);
    let rest = editor.split_before(inst);
    discard_if_marked(editor, [second; 2]);
    editor.ins().jump(rest, &[]);
}

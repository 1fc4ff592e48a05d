//! The abort model: a `try_call` is a plain call, and leaves no trace.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Inst, InstructionData};
use cranelift_codegen::traversals::Dfs;
use cranelift_sjlj_runtime::abi::symbol;

use super::interface::{Group, Model, Protocol, Throws};
use crate::ir::{Editor, replace_jump};
use crate::plan::Rules;
use crate::report::Report;

pub(super) struct Abort;

impl Model for Abort {
    fn rules(&self) -> &'static Rules {
        &Rules {
            name: "abort",
            runtime_marker: symbol::ABORT_MODEL,
            catching: None,
        }
    }

    fn replace_throws(&self, editor: &mut Editor<'_>, throws: &Throws, _: &mut Report<'_>) {
        for &(call, origin) in &throws.calls {
            editor.replace_throw(call, |editor| editor.runtime_throw(origin));
        }
        rejoin(editor, &throws.former_try_calls);
    }

    fn inline_rethrows(&self, _: &mut Editor<'_>, _: &[Inst], _: &mut Report<'_>) {}

    fn begin<'a>(
        &self,
        _: &mut Editor<'_>,
        _: &mut [Group],
        _: Option<&'a str>,
    ) -> Box<dyn Protocol + 'a> {
        unreachable!("no call is protected")
    }
}

/// Appends to each of `calls` the block that it jumps to, if nothing else that can run leads there.
///
/// Cranelift never merges blocks, and its register allocator does worse across the seam that a
/// `try_call` forced. Each instruction moves at most once.
fn rejoin(editor: &mut Editor<'_>, calls: &EntitySet<Inst>) {
    let func = &*editor.pos.func;
    let reachable: Vec<Block> = Dfs::new().pre_order_iter(func).collect();
    let mut edges_into = SecondaryMap::<Block, u32>::new();
    for successor in reachable
        .iter()
        .flat_map(|&block| func.block_successors(block))
    {
        edges_into[successor] += 1;
    }
    for block in reachable {
        while let Some(jump) = editor.pos.func.layout.last_inst(block)
            && let (layout, dfg) = (&editor.pos.func.layout, &editor.pos.func.dfg)
            && layout
                .prev_inst(jump)
                .is_some_and(|call| calls.contains(call))
            && let InstructionData::Jump { destination, .. } = dfg.insts[jump]
            && let next = destination.block(&dfg.value_lists)
            && edges_into[next] == 1
            && layout.is_cold(next) == layout.is_cold(block)
        {
            absorb(editor, jump, next);
        }
    }
}

/// `next` stays, with a trap and new parameters, because dead handlers may still branch to it.
fn absorb(editor: &mut Editor<'_>, jump: Inst, next: Block) {
    let func = &mut *editor.pos.func;
    let args: Vec<_> = func.dfg.inst_values(jump).collect();
    for (index, arg) in args.into_iter().enumerate() {
        let param = func.dfg.block_params(next)[index];
        let ty = func.dfg.value_type(param);
        func.dfg.replace_block_param(param, ty);
        func.dfg.change_to_alias(param, arg);
    }
    replace_jump(func, jump, next);
    editor.pos.goto_bottom(next);
    editor.never_reached();
}

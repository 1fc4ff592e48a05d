//! The abort model: a `try_call` is a plain call, and leaves no trace.

use cranelift_codegen::ir::Inst;
use cranelift_sjlj_runtime::abi::symbol;

use super::interface::{Group, Model, Protocol, Throws};
use crate::ir::{Editor, join_blocks, remove_unreachable};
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
        // Cranelift never joins blocks, and its register allocator does worse across the end of one that
        // only a `try_call` needed.
        remove_unreachable(editor.pos.func);
        join_blocks(editor.pos.func, |func, jump, [block, next]| {
            let call = func.layout.prev_inst(jump);
            call.is_some_and(|call| throws.former_try_calls.contains(call))
                && func.layout.is_cold(block) == func.layout.is_cold(next)
        });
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

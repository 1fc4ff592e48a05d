//! The entries that catch. They are ordinary `try_call`s, lowered like anyone's.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{
    BlockArg, ExceptionTable, ExceptionTableData, ExceptionTableItem, InstBuilder, SigRef, Value,
};

use super::memory::store_exception;
use super::runtime::Runtime;
use crate::error::Error;
use crate::facts::Intrinsic;
use crate::ir::Editor;

impl Runtime {
    /// `sjlj_try` or `sjlj_try_on`.
    pub(super) fn catching_entry(
        &mut self,
        name: &'static str,
        given_chain: bool,
    ) -> Result<(), Error> {
        let pointer = self.pointer;
        let body = |editor: &mut Editor<'_>, [body, argument, caught]: [Value; 3]| {
            let signature = editor
                .pos
                .func
                .import_signature(editor.plan.target.c_signature(&[pointer], &[]));
            let table = catch_into(editor, signature, caught);
            editor.ins().try_call_indirect(body, &[argument], table);
        };
        if given_chain {
            self.function(
                name,
                true,
                ([pointer; 4], &[I32]),
                |editor, [_, rest @ ..]| body(editor, rest),
            )
        } else {
            self.function(name, false, ([pointer; 3], &[I32]), body)
        }
    }
}

/// A table whose handler stores the exception at `caught`. If the function has a result, that says
/// whether there was one.
pub(super) fn catch_into(
    editor: &mut Editor<'_>,
    signature: SigRef,
    caught: Value,
) -> ExceptionTable {
    let finish = |editor: &mut Editor<'_>, threw| {
        let result =
            (!editor.pos.func.signature.returns.is_empty()).then(|| editor.constant(I32, threw));
        editor.ins().return_(result.as_slice());
    };
    let returned = editor.write_block(|editor| finish(editor, 0));
    let handler = editor.write_block(|editor| {
        let block = editor
            .pos
            .current_block()
            .expect("the cursor is in a block");
        let [first, second] = [(); 2].map(|()| {
            editor
                .pos
                .func
                .dfg
                .append_block_param(block, editor.pointer)
        });
        let tag = editor.ask(Intrinsic::CaughtTag.name(), &[], I32);
        store_exception(editor, [tag, first, second], caught);
        finish(editor, 1);
    });
    let dfg = &mut editor.pos.func.dfg;
    let handler = ExceptionTableItem::Default(
        dfg.block_call(handler, &[BlockArg::TryCallExn(0), BlockArg::TryCallExn(1)]),
    );
    let table = ExceptionTableData::new(signature, dfg.block_call(returned, &[]), [handler]);
    dfg.exception_tables.push(table)
}

//! The entries that catch. They are ordinary `try_call`s, lowered like anyone's.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{
    BlockArg, ExceptionTable, ExceptionTableData, ExceptionTableItem, InstBuilder, SigRef, Value,
};
use cranelift_sjlj_runtime::abi::symbol;

use super::memory::store_exception;
use super::runtime::Runtime;
use crate::error::Error;
use crate::facts::Intrinsic;
use crate::ir::Editor;

impl Runtime {
    pub(super) fn try_on_own_chain(&mut self) -> Result<(), Error> {
        self.function(symbol::TRY, [self.pointer; 3], &[I32], call_and_catch)
    }

    pub(super) fn try_on_any_chain(&mut self) -> Result<(), Error> {
        let body =
            |editor: &mut Editor<'_>, [_, rest @ ..]: [Value; 4]| call_and_catch(editor, rest);
        self.function(symbol::TRY_ON, [self.pointer; 4], &[I32], body)
    }
}

fn call_and_catch(editor: &mut Editor<'_>, [body, argument, caught]: [Value; 3]) {
    let signature = editor.plan.target.c_signature(&[editor.pointer], &[]);
    let signature = editor.pos.func.import_signature(signature);
    let table = catch_into(editor, signature, caught);
    editor.ins().try_call_indirect(body, &[argument], table);
}

/// A table whose handler stores the exception at `caught`. If the function has a result, that says
/// whether there was one, or else is the callee's.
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
    let results = Vec::from_iter(
        editor.pos.func.dfg.signatures[signature]
            .returns
            .iter()
            .map(|it| it.value_type),
    );
    let returned = editor.write_block(|editor| {
        let block = editor.pos.current_block().expect("the cursor is in it");
        match results.first() {
            Some(&ty) => {
                let result = editor.pos.func.dfg.append_block_param(block, ty);
                editor.ins().return_(&[result]);
            }
            None => finish(editor, 0),
        }
    });
    let handler = editor.write_block(|editor| {
        let block = editor.pos.current_block().expect("the cursor is in it");
        let (dfg, pointer) = (&mut editor.pos.func.dfg, editor.pointer);
        let [first, second] = [(); 2].map(|()| dfg.append_block_param(block, pointer));
        let tag = editor.ask(Intrinsic::CaughtTag.name(), &[], I32);
        store_exception(editor, [tag, first, second], caught);
        finish(editor, 1);
    });
    let dfg = &mut editor.pos.func.dfg;
    let handler = ExceptionTableItem::Default(
        dfg.block_call(handler, &[BlockArg::TryCallExn(0), BlockArg::TryCallExn(1)]),
    );
    let result = (!results.is_empty()).then_some(BlockArg::TryCallRet(0));
    let table = ExceptionTableData::new(
        signature,
        dfg.block_call(returned, result.as_slice()),
        [handler],
    );
    dfg.exception_tables.push(table)
}

//! The abort model's runtime.

use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_module::Linkage;
use cranelift_sjlj_runtime::abi::{HookWords, message, symbol};

use super::{
    Runtime,
    fatal::fatal,
    hooks::{in_memory, run_hook},
};
use crate::Error;
use crate::ir::{Editor, offset};

impl Runtime {
    pub(super) fn abort_model(&mut self) -> Result<(), Error> {
        use crate::names::object::ABORT_MESSAGE as TEXT;
        let pointer = self.pointer;
        let throw = |editor: &mut Editor<'_>, exception: [Value; 3]| {
            let address = in_memory(editor, exception);
            run_hook(editor, offset!(HookWords, throw), &[address]);
            fatal(editor, TEXT, message::ABORT_MODEL, exception[0]);
        };
        self.constant(symbol::ABORT_MODEL, Linkage::Export, &[0]);
        self.constant(TEXT, Linkage::Local, message::ABORT_MODEL.as_bytes());
        self.function(symbol::THROW, false, ([I32, pointer, pointer], &[]), throw)?;
        self.function(
            symbol::THROW_ON,
            false,
            ([pointer, I32, pointer, pointer], &[]),
            |editor, [_, exception @ ..]| throw(editor, exception),
        )?;
        self.function(symbol::SWAP_CHAIN, false, ([pointer], &[]), |editor, _| {
            _ = editor.ins().return_(&[])
        })?;
        self.catching_entry(symbol::TRY, false)
    }
}

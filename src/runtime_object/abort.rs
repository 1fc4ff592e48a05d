//! The abort model's runtime.

use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{InstBuilder, Value};
use cranelift_sjlj_runtime::abi::{message, symbol};

use super::fatal::abort_with_tag;
use super::hooks::{self, run_hook};
use super::memory::in_memory;
use super::runtime::Runtime;
use crate::abi::origin::Origin;
use crate::config::ChainLocation;
use crate::error::Error;
use crate::ir::Editor;

impl Runtime {
    pub(super) fn abort_model(&mut self, own_chain: Option<ChainLocation>) -> Result<(), Error> {
        let pointer = self.pointer;
        self.constant(symbol::ABORT_MODEL, &[0]);
        for origin in Origin::ALL {
            let throw = |editor: &mut Editor<'_>, exception: [Value; 3]| {
                let address = in_memory(editor, exception);
                if origin == Origin::Throw {
                    run_hook(editor, hooks::FIRST_THROW, &[address]);
                }
                run_hook(editor, hooks::THROW, &[address]);
                abort_with_tag(editor, message::ABORT_MODEL, exception[0]);
            };
            let entries = origin.entries();
            self.function(entries.plain, [I32, pointer, pointer], &[], throw)?;
            self.function(
                entries.on_chain,
                [pointer, I32, pointer, pointer],
                &[],
                |editor, [_, exception @ ..]| throw(editor, exception),
            )?;
        }
        self.function(symbol::SWAP_CHAIN, [pointer], &[], |editor, _| {
            _ = editor.ins().return_(&[])
        })?;
        // No context is ever on it, but code that switches chains names it in every model.
        if own_chain == Some(ChainLocation::Global) {
            self.zeroed(symbol::GLOBAL_HEAD, 8, false);
        }
        self.try_on_own_chain()
    }
}

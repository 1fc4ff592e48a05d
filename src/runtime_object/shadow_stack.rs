//! Warning at start-up of a hardware shadow stack, which no jump unwinds.

use cranelift_codegen::ir::InstBuilder;
use cranelift_module::Linkage;
use cranelift_sjlj_runtime::abi::message;
use target_lexicon::Triple;

use super::fatal::print;
use super::flow::when;
use super::runtime::Runtime;
use crate::abi::names::object::{CHECK_SHADOW_STACK, HAS_SHADOW_STACK, SHADOW_STACK_MESSAGE};
use crate::error::Error;
use crate::target::shadow_stack_test;

impl Runtime {
    /// Adds [`CHECK_SHADOW_STACK`], where there can be one. The loader is to run it.
    pub(super) fn shadow_stack_check(&mut self, triple: &Triple) -> Result<(), Error> {
        let Some(test) = shadow_stack_test(triple) else {
            return Ok(());
        };
        let (pointer, text) = (self.pointer, message::SHADOW_STACK.as_bytes());
        self.constant(SHADOW_STACK_MESSAGE, Linkage::Local, text);
        self.machine_code(HAS_SHADOW_STACK, ([], &[pointer]), test)?;
        self.function(CHECK_SHADOW_STACK, false, ([], &[]), |editor, []| {
            let is_on = editor.ask(HAS_SHADOW_STACK, &[], pointer);
            when(editor, is_on, |editor| {
                print(editor, SHADOW_STACK_MESSAGE, text.len())
            });
            editor.ins().return_(&[]);
        })
    }
}

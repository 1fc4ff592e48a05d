//! Warning at start-up of a hardware shadow stack, which no jump unwinds.

use cranelift_codegen::ir::InstBuilder;
use cranelift_sjlj_runtime::abi::message;
use target_lexicon::Triple;

use super::fatal::print_line;
use super::flow::when;
use super::runtime::Runtime;
use crate::error::Error;
use crate::target::shadow_stack_test;

const CHECK_SHADOW_STACK: &str = "sjlj_own.check_shadow_stack";
const HAS_SHADOW_STACK: &str = "sjlj_own.has_shadow_stack";

impl Runtime {
    /// Adds the check, where there can be one.
    pub(super) fn shadow_stack_check(&mut self, triple: &Triple) -> Result<(), Error> {
        let Some(test) = shadow_stack_test(triple) else {
            return Ok(());
        };
        let pointer = self.pointer;
        self.constructors.push(CHECK_SHADOW_STACK);
        self.machine_code(HAS_SHADOW_STACK, [], &[pointer], test)?;
        self.function(CHECK_SHADOW_STACK, [], &[], |editor, []| {
            let is_on = editor.ask(HAS_SHADOW_STACK, &[], pointer);
            when(editor, is_on, |editor| {
                print_line(editor, message::SHADOW_STACK)
            });
            editor.ins().return_(&[]);
        })
    }
}

//! The personality model's way to spare a matcher: the context holds a stand-in for it.
//!
//! The tables are then those of any other matcher, so every runtime and every personality routine
//! that can read them also spares it.

use cranelift_codegen::ir::types::I8;
use cranelift_codegen::ir::{Function, InstBuilder, Signature};

use crate::abi::names::local;
use crate::ir::{Source, write_function};
use crate::plan::Given;

/// The stand-in's name.
pub(super) fn name(matcher: &str) -> String {
    format!("{}{matcher}", local::SPARED_PREFIX)
}

/// A matcher that says no for a panic or a foreign exception, and otherwise asks `matcher`.
pub(super) fn stand_in(matcher: &str, signature: Signature, given: Given<'_>) -> Function {
    write_function(&name(matcher), signature, given, |editor, question| {
        let refuse = editor.write_block(|editor| {
            let no = editor.constant(I8, 0);
            editor.ins().return_(&[no]);
        });
        let thrown_tag = question[2];
        editor.leave_unless_native(Source::Value(thrown_tag), refuse);
        let answer = editor.ask(matcher, &question, I8);
        editor.ins().return_(&[answer]);
    })
}

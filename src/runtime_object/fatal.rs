//! Printing why the program ends, with nothing but `write` and `abort`.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::types::{I8, I32};
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};

use super::runtime::Runtime;
use crate::abi::names::object::FATAL;
use crate::error::Error;
use crate::ir::Editor;

impl Runtime {
    /// `fatal(text, length, tag)` prints the text and the tag, and aborts.
    pub(super) fn fatal(&mut self) -> Result<(), Error> {
        const LONGEST: u32 = "4294967295\n".len() as u32;
        let pointer = self.pointer;
        self.function(
            FATAL,
            false,
            ([pointer, pointer, I32], &[]),
            |editor, [text, length, tag]| {
                write(editor, text, length);
                let buffer = editor.new_slot(LONGEST, 0);
                let (newline, last) = (
                    editor.constant(I8, b'\n'.into()),
                    editor.slot_address(buffer, LONGEST as i32 - 1),
                );
                editor.store(newline, last, 0);
                let (digit, done) = (editor.new_block(), editor.new_block());
                editor.ins().jump(digit, &[tag.into(), last.into()]);

                editor.pos.goto_bottom(digit);
                let [number, after] =
                    [I32, pointer].map(|ty| editor.pos.func.dfg.append_block_param(digit, ty));
                let first = editor.ins().iadd_imm_s(after, -1);
                let units = editor.ins().urem_imm_u(number, 10);
                let character = editor.ins().iadd_imm_u(units, i64::from(b'0'));
                editor
                    .ins()
                    .istore8(MemFlagsData::trusted(), character, first, 0);
                let rest = editor.ins().udiv_imm_u(number, 10);
                editor
                    .ins()
                    .brif(rest, digit, &[rest.into(), first.into()], done, &[]);

                editor.pos.goto_bottom(done);
                let digits = editor.ins().isub(last, first);
                let length = editor.ins().iadd_imm_u(digits, 1);
                write(editor, first, length);
                editor.call_noreturn("abort", &[]);
            },
        )
    }
}

pub(super) fn fatal(editor: &mut Editor<'_>, variable: &str, text: &str, tag: Value) {
    let args = [
        editor.data_address(variable),
        editor.constant(editor.pointer, text.len() as u32),
        tag,
    ];
    editor.call_noreturn(FATAL, &args);
}

/// Writes the first `length` bytes of a variable to standard error.
pub(super) fn print(editor: &mut Editor<'_>, variable: &str, length: usize) {
    let text = editor.data_address(variable);
    let length = editor.constant(editor.pointer, length as u32);
    write(editor, text, length);
}

fn write(editor: &mut Editor<'_>, text: Value, length: Value) {
    let stderr = editor.constant(I32, 2);
    editor.call_nothrow(editor.plan.target.write, &[stderr, text, length], &[]);
}

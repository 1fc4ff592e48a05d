//! Printing why the program ends, with nothing but `write` and `abort`.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::types::{I8, I32};
use cranelift_codegen::ir::{Block, InstBuilder, MemFlagsData, Value};

use cranelift_sjlj_runtime::abi::message;

use super::runtime::Runtime;
use crate::error::Error;
use crate::ir::Editor;

/// `fatal(text, length, tag)` prints the text and the tag, and aborts.
const FATAL: &str = "sjlj_own.fatal";
/// One constant with every message, each followed by a newline.
const MESSAGES: &str = "sjlj_own.messages";

fn all_messages() -> String {
    let line = |text| format!("{}{text}\n", message::PREFIX);
    message::ALL.iter().map(line).collect()
}

impl Runtime {
    pub(super) fn fatal(&mut self) -> Result<(), Error> {
        const LONGEST: u32 = "4294967295\n".len() as u32;
        let pointer = self.pointer;
        self.constant(MESSAGES, all_messages().as_bytes());
        self.function(
            FATAL,
            [pointer, pointer, I32],
            &[],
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

/// Prints one of the messages and a tag, and aborts.
pub(super) fn abort_with_tag(editor: &mut Editor<'_>, message: &str, tag: Value) {
    let [text, length] = locate(editor, message, message.len());
    editor.call_noreturn(FATAL, &[text, length, tag]);
}

/// Prints one of the messages as a line, and aborts.
pub(super) fn abort_with(editor: &mut Editor<'_>, message: &str) {
    print_line(editor, message);
    editor.call_noreturn("abort", &[]);
}

/// A block that does so.
pub(super) fn stopping(editor: &mut Editor<'_>, message: &str) -> Block {
    editor.write_block(|editor| abort_with(editor, message))
}

pub(super) fn print_line(editor: &mut Editor<'_>, message: &str) {
    let [text, length] = locate(editor, message, message.len() + 1);
    write(editor, text, length);
}

fn locate(editor: &mut Editor<'_>, message: &str, length: usize) -> [Value; 2] {
    let (all, offset) = (editor.data_address(MESSAGES), all_messages().find(message));
    let (offset, prefix) = (offset.expect("it is listed"), message::PREFIX.len());
    let text = editor.displace((all, (offset - prefix) as i32));
    [
        text,
        editor.constant(editor.pointer, (prefix + length) as u32),
    ]
}

fn write(editor: &mut Editor<'_>, text: Value, length: Value) {
    let stderr = editor.constant(I32, 2);
    editor.call_nothrow(editor.plan.target.write, &[stderr, text, length], &[]);
}

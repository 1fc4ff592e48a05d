//! The two functions that make one table a source. They search its rows one by one.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Value};
use cranelift_sjlj_runtime::abi::backtrace::{
    CallRow, CallSiteWords, FunctionRow, HIDDEN_FRAME, Table,
};

use crate::abi::layout::offset;
use crate::ir::Editor;
use crate::runtime_object::flow::{repeat, return_if, when};
use crate::runtime_object::memory::{get, number};

pub(super) const HIDDEN: i64 = HIDDEN_FRAME.cast_signed();

const FUNCTION_ROW: i64 = size_of::<FunctionRow>() as i64;
const CALL_ROW: i64 = size_of::<CallRow>() as i64;

pub(super) fn half_word(editor: &mut Editor<'_>, address: Value, offset: i32) -> Value {
    editor
        .ins()
        .uload32(MemFlagsData::trusted(), address, offset)
}

fn row(editor: &mut Editor<'_>, rows: Value, index: Value, size: i64) -> Value {
    let distance = editor.ins().imul_imm_u(index, size);
    editor.ins().iadd(rows, distance)
}

/// Where a table's functions start, and where they end and its calls start.
fn functions_of(editor: &mut Editor<'_>, table: Value) -> [Value; 2] {
    let first = editor.ins().iadd_imm_u(table, size_of::<Table>() as i64);
    let count = half_word(editor, table, offset!(Table, functions));
    [first, row(editor, first, count, FUNCTION_ROW)]
}

fn is_hidden(editor: &mut Editor<'_>, call: Value) -> Value {
    let name = half_word(editor, call, offset!(CallRow, name));
    (editor.ins()).icmp_imm_u(IntCC::Equal, name, i64::from(CallRow::HIDDEN))
}

pub(super) fn resolve(editor: &mut Editor<'_>, [table, frame, site]: [Value; 3]) {
    let first_frame = get(editor, table, offset!(Table, first_frame));
    let index = editor.ins().isub(frame, first_frame);
    let count = half_word(editor, table, offset!(Table, calls));
    let is_here = editor.ins().icmp(IntCC::UnsignedLessThan, index, count);
    when(editor, is_here, |editor| {
        let [_, calls] = functions_of(editor, table);
        let [call, names] = [index, count].map(|index| row(editor, calls, index, CALL_ROW));
        let is_hidden = is_hidden(editor, call);
        let is_shown = editor.ins().icmp_imm_u(IntCC::Equal, is_hidden, 0);
        return_if(editor, is_shown, |editor| {
            let name = half_word(editor, call, offset!(CallRow, name));
            let name = editor.ins().iadd(names, name);
            editor.store(name, site, offset!(CallSiteWords, function));
            let source_loc = editor.load(I32, call, offset!(CallRow, source_loc));
            editor.store(source_loc, site, offset!(CallSiteWords, source_loc));
            Some(editor.constant(I32, 1))
        });
    });
    let no = editor.constant(I32, 0);
    editor.ins().return_(&[no]);
}

pub(super) fn find(editor: &mut Editor<'_>, [table, address]: [Value; 2]) {
    let rows @ [_, calls] = functions_of(editor, table);
    each_step(editor, rows, FUNCTION_ROW, |editor, function| {
        find_in_function(editor, [table, calls, function], address);
    });
    let none = number(editor, 0);
    editor.ins().return_(&[none]);
}

fn find_in_function(editor: &mut Editor<'_>, [table, calls, function]: [Value; 3], address: Value) {
    let start = get(editor, function, offset!(FunctionRow, start));
    let wanted = editor.ins().isub(address, start);
    let [first, count] = [
        offset!(FunctionRow, first_call),
        offset!(FunctionRow, calls),
    ]
    .map(|field| half_word(editor, function, field));
    let end = editor.ins().iadd(first, count);
    let after_last = row(editor, calls, end, CALL_ROW);
    let return_offset = offset!(CallRow, return_offset);
    let highest = half_word(editor, after_last, return_offset - CALL_ROW as i32);
    let is_inside = editor
        .ins()
        .icmp(IntCC::UnsignedLessThanOrEqual, wanted, highest);
    let end = editor.ins().select(is_inside, end, first);
    each_step(editor, [first, end], 1, |editor, index| {
        let call = row(editor, calls, index, CALL_ROW);
        let found = half_word(editor, call, return_offset);
        let is_it = editor.ins().icmp(IntCC::Equal, found, wanted);
        return_if(editor, is_it, |editor| {
            let first_frame = get(editor, table, offset!(Table, first_frame));
            let frame = editor.ins().iadd(first_frame, index);
            let (is_hidden, hidden) = (is_hidden(editor, call), number(editor, HIDDEN));
            Some(editor.ins().select(is_hidden, hidden, frame))
        });
    });
}

/// Runs `body` on `start`, `start + step` and so on, up to `end`.
fn each_step(
    editor: &mut Editor<'_>,
    [start, end]: [Value; 2],
    step: i64,
    body: impl FnOnce(&mut Editor<'_>, Value),
) {
    let goes_on = |editor: &mut Editor<'_>, [at]: [Value; 1]| editor.ins().isub(end, at);
    repeat(editor, [start], goes_on, |editor, [at]| {
        body(editor, at);
        [editor.ins().iadd_imm_u(at, step)]
    });
}

//! The list of tables: adding, removing and searching.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{AtomicRmwOp, InstBuilder, MemFlagsData, Value};
use cranelift_sjlj_runtime::abi::backtrace::{
    CallRow, CallSiteWords, FunctionRow, Registry, Table,
};
use cranelift_sjlj_runtime::abi::symbol;

use crate::abi::layout::offset;
use crate::error::Error;
use crate::ir::Editor;
use crate::runtime_object::flow::{for_each_in_list, repeat, return_if, when};
use crate::runtime_object::memory::{get, number, update};
use crate::runtime_object::runtime::Runtime;

pub(super) const FIND: &str = "sjlj_own.find";
/// What [`FIND`] gives for a call that backtraces leave out.
pub(super) const HIDDEN: i64 = -1;

const FUNCTION_ROW: i64 = size_of::<FunctionRow>() as i64;
const CALL_ROW: i64 = size_of::<CallRow>() as i64;

impl Runtime {
    pub(super) fn registry(&mut self) -> Result<(), Error> {
        self.zeroed(symbol::CALL_TABLES, size_of::<Registry>(), false);
        self.function(symbol::REGISTER_CALLS, [I64], &[], register)?;
        self.function(symbol::UNREGISTER_CALLS, [I64], &[], unregister)?;
        self.function(symbol::RESOLVE_FRAME, [I64; 2], &[I32], resolve)?;
        self.function(FIND, [I64], &[I64], find)
    }
}

/// Returns the registry's address.
pub(super) fn lock(editor: &mut Editor<'_>) -> Value {
    let registry = editor.data_address(symbol::CALL_TABLES);
    let was_held = |editor: &mut Editor<'_>, []: [Value; 0]| set_lock(editor, registry, 1);
    repeat(editor, [], was_held, |_, []| []);
    registry
}

pub(super) fn unlock(editor: &mut Editor<'_>, registry: Value) {
    set_lock(editor, registry, 0);
}

fn set_lock(editor: &mut Editor<'_>, registry: Value, state: i64) -> Value {
    let field = offset!(Registry, is_locked);
    update(editor, AtomicRmwOp::Xchg, (registry, field), state)
}

fn finish_change(editor: &mut Editor<'_>, registry: Value) {
    let field = offset!(Registry, generation);
    update(editor, AtomicRmwOp::Add, (registry, field), 1);
    unlock(editor, registry);
}

fn half_word(editor: &mut Editor<'_>, address: Value, offset: i32) -> Value {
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

fn each_table(editor: &mut Editor<'_>, registry: Value, body: impl FnOnce(&mut Editor<'_>, Value)) {
    let newest = get(editor, registry, offset!(Registry, newest));
    for_each_in_list(editor, newest, offset!(Table, older), body);
}

fn register(editor: &mut Editor<'_>, [table]: [Value; 1]) {
    let registry = lock(editor);
    let issued = get(editor, registry, offset!(Registry, frames_issued));
    let first_frame = editor.ins().iadd_imm_u(issued, 1);
    editor.store(first_frame, table, offset!(Table, first_frame));
    let calls = half_word(editor, table, offset!(Table, calls));
    let issued = editor.ins().iadd(issued, calls);
    editor.store(issued, registry, offset!(Registry, frames_issued));
    let older = get(editor, registry, offset!(Registry, newest));
    editor.store(older, table, offset!(Table, older));
    editor.store(table, registry, offset!(Registry, newest));
    finish_change(editor, registry);
    editor.ins().return_(&[]);
}

fn unregister(editor: &mut Editor<'_>, [table]: [Value; 1]) {
    let registry = lock(editor);
    let newest = (editor.ins()).iadd_imm_u(registry, i64::from(offset!(Registry, newest)));
    let next = |editor: &mut Editor<'_>, [link]: [Value; 1]| {
        let candidate = get(editor, link, 0);
        let is_it = editor.ins().icmp(IntCC::Equal, candidate, table);
        when(editor, is_it, |editor| {
            let older = get(editor, table, offset!(Table, older));
            editor.store(older, link, 0);
        });
        [(editor.ins()).iadd_imm_u(candidate, i64::from(offset!(Table, older)))]
    };
    repeat(
        editor,
        [newest],
        |editor, [link]| get(editor, link, 0),
        next,
    );
    finish_change(editor, registry);
    editor.ins().return_(&[]);
}

fn is_hidden(editor: &mut Editor<'_>, call: Value) -> Value {
    let name = half_word(editor, call, offset!(CallRow, name));
    (editor.ins()).icmp_imm_u(IntCC::Equal, name, i64::from(CallRow::HIDDEN))
}

fn resolve(editor: &mut Editor<'_>, [frame, site]: [Value; 2]) {
    let registry = lock(editor);
    each_table(editor, registry, |editor, table| {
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
                unlock(editor, registry);
                Some(editor.constant(I32, 1))
            });
        });
    });
    unlock(editor, registry);
    let no = editor.constant(I32, 0);
    editor.ins().return_(&[no]);
}

/// The frame number of the call that returns to `address`, or [`HIDDEN`], or 0 if no table has it.
/// The caller holds the lock.
fn find(editor: &mut Editor<'_>, [address]: [Value; 1]) {
    let registry = editor.data_address(symbol::CALL_TABLES);
    each_table(editor, registry, |editor, table| {
        let [functions, calls] = functions_of(editor, table);
        each_step(
            editor,
            [functions, calls],
            FUNCTION_ROW,
            |editor, function| {
                find_in_function(editor, [table, calls, function], address);
            },
        );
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
            let (is_hidden, hidden) = (is_hidden(editor, call), editor.ins().iconst(I64, HIDDEN));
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

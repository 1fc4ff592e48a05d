//! The list of tables: adding, removing and searching.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::{I32, I64};
use cranelift_codegen::ir::{AtomicRmwOp, InstBuilder, MemFlagsData, Value};
use cranelift_sjlj_runtime::abi::backtrace::{
    CallRow, CallSiteWords, FunctionRow, Registry, Table, symbol,
};

use crate::abi::layout::offset;
use crate::abi::names::backtrace::FIND;
use crate::error::Error;
use crate::ir::Editor;
use crate::runtime_object::flow::{repeat, return_if, when};
use crate::runtime_object::memory::{get, number, update};
use crate::runtime_object::runtime::Runtime;

/// What [`FIND`] gives for a call that backtraces leave out.
pub(super) const HIDDEN: i64 = -1;

const FUNCTION_ROW: i64 = size_of::<FunctionRow>() as i64;
const CALL_ROW: i64 = size_of::<CallRow>() as i64;

impl Runtime {
    pub(super) fn registry(&mut self) -> Result<(), Error> {
        self.zeroed(symbol::TABLES, size_of::<Registry>(), false);
        self.function(symbol::REGISTER, false, ([I64], &[]), register)?;
        self.function(symbol::UNREGISTER, false, ([I64], &[]), unregister)?;
        self.function(symbol::RESOLVE, false, ([I64; 2], &[I32]), resolve)?;
        self.function(FIND, false, ([I64], &[I64]), find)
    }
}

/// Returns the registry's address.
pub(super) fn lock(editor: &mut Editor<'_>) -> Value {
    let registry = editor.data_address(symbol::TABLES);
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

fn each_table(
    editor: &mut Editor<'_>,
    registry: Value,
    visit: impl FnOnce(&mut Editor<'_>, Value),
) {
    let newest = get(editor, registry, offset!(Registry, newest));
    let next = |editor: &mut Editor<'_>, [table]: [Value; 1]| {
        visit(editor, table);
        [get(editor, table, offset!(Table, older))]
    };
    repeat(editor, [newest], |_, [table]| table, next);
}

fn register(editor: &mut Editor<'_>, [table]: [Value; 1]) {
    sort_functions(editor, table);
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

/// By insertion, since a linker seldom changes their order.
fn sort_functions(editor: &mut Editor<'_>, table: Value) {
    const BEFORE: i32 = -(FUNCTION_ROW as i32);
    let [first, end] = functions_of(editor, table);
    let sink = |editor: &mut Editor<'_>, [place]: [Value; 1]| {
        for field in (0..FUNCTION_ROW as i32).step_by(8) {
            let [earlier, later] = [BEFORE, 0].map(|row| get(editor, place, row + field));
            editor.store(later, place, BEFORE + field);
            editor.store(earlier, place, field);
        }
        [editor.ins().iadd_imm_s(place, -FUNCTION_ROW)]
    };
    // What is before the first row is the table's header, which may be read.
    let is_too_late = |editor: &mut Editor<'_>, [place]: [Value; 1]| {
        let start = offset!(FunctionRow, start);
        let [earlier, later] = [BEFORE, 0].map(|row| get(editor, place, row + start));
        let is_lower = editor.ins().icmp(IntCC::UnsignedLessThan, later, earlier);
        let can_move = editor.ins().icmp(IntCC::NotEqual, place, first);
        editor.ins().band(is_lower, can_move)
    };
    repeat(
        editor,
        [first],
        |editor, [next]| editor.ins().icmp(IntCC::NotEqual, next, end),
        |editor, [next]| {
            repeat(editor, [next], is_too_late, sink);
            [editor.ins().iadd_imm_u(next, FUNCTION_ROW)]
        },
    );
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
    let registry = editor.data_address(symbol::TABLES);
    each_table(editor, registry, |editor, table| {
        let [functions, calls] = functions_of(editor, table);
        let rows = [
            number(editor, 0),
            half_word(editor, table, offset!(Table, functions)),
        ];
        let after = first_not_below(editor, rows, address, |editor, index| {
            let function = row(editor, functions, index, FUNCTION_ROW);
            get(editor, function, offset!(FunctionRow, start))
        });
        when(editor, after, |editor| {
            let index = editor.ins().iadd_imm_s(after, -1);
            let function = row(editor, functions, index, FUNCTION_ROW);
            find_in_function(editor, [table, calls, function], address);
        });
    });
    let none = number(editor, 0);
    editor.ins().return_(&[none]);
}

fn find_in_function(editor: &mut Editor<'_>, [table, calls, function]: [Value; 3], address: Value) {
    let start = get(editor, function, offset!(FunctionRow, start));
    let wanted = editor.ins().isub(address, start);
    let first = half_word(editor, function, offset!(FunctionRow, first_call));
    let count = half_word(editor, function, offset!(FunctionRow, calls));
    let end = editor.ins().iadd(first, count);
    let return_offset = |editor: &mut Editor<'_>, index| {
        let call = row(editor, calls, index, CALL_ROW);
        half_word(editor, call, offset!(CallRow, return_offset))
    };
    // Without the last row, so that the result is a row.
    let rows = [first, editor.ins().iadd_imm_s(end, -1)];
    let index = first_not_below(editor, rows, wanted, return_offset);
    let found = return_offset(editor, index);
    let is_it = editor.ins().icmp(IntCC::Equal, found, wanted);
    return_if(editor, is_it, |editor| {
        let first_frame = get(editor, table, offset!(Table, first_frame));
        let frame = editor.ins().iadd(first_frame, index);
        let call = row(editor, calls, index, CALL_ROW);
        let (is_hidden, hidden) = (is_hidden(editor, call), editor.ins().iconst(I64, HIDDEN));
        Some(editor.ins().select(is_hidden, hidden, frame))
    });
}

/// The first index in a range whose key is at least `wanted`, or the range's end.
fn first_not_below(
    editor: &mut Editor<'_>,
    range: [Value; 2],
    wanted: Value,
    key: impl FnOnce(&mut Editor<'_>, Value) -> Value,
) -> Value {
    let halve = |editor: &mut Editor<'_>, [low, high]: [Value; 2]| {
        let sum = editor.ins().iadd(low, high);
        let middle = editor.ins().ushr_imm_u(sum, 1);
        let (key, above) = (key(editor, middle), editor.ins().iadd_imm_u(middle, 1));
        let is_below = editor.ins().icmp(IntCC::UnsignedLessThan, key, wanted);
        [
            editor.ins().select(is_below, above, low),
            editor.ins().select(is_below, high, middle),
        ]
    };
    let is_open = |editor: &mut Editor<'_>, [low, high]: [Value; 2]| {
        editor.ins().icmp(IntCC::NotEqual, low, high)
    };
    repeat(editor, range, is_open, halve)[0]
}

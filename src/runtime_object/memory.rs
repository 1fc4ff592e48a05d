//! Words, exceptions and functions in memory, for writing the runtime in IR.

use cranelift_codegen::ir::{AtomicRmwOp, InstBuilder, MemFlagsData, Type, Value};
use cranelift_sjlj_runtime::abi::ExceptionWords;

use crate::abi::layout::EXCEPTION_FIELDS;
use crate::config::ChainLocation;
use crate::ir::Editor;
use crate::plan::ThreadAccess;

/// A base address and an offset.
type Place = (Value, i32);

/// A constant word.
pub(super) fn number(editor: &mut Editor<'_>, value: i64) -> Value {
    let pointer = editor.pointer;
    editor.ins().iconst(pointer, value)
}

pub(super) fn get(editor: &mut Editor<'_>, base: Value, offset: i32) -> Value {
    editor.load(editor.pointer, base, offset)
}

pub(super) fn set(editor: &mut Editor<'_>, (base, offset): Place, value: i64) {
    let value = number(editor, value);
    editor.store(value, base, offset);
}

/// A byte, as a word.
pub(super) fn get_byte(editor: &mut Editor<'_>, base: Value, offset: i32) -> Value {
    let pointer = editor.pointer;
    (editor.ins()).uload8(pointer, MemFlagsData::trusted(), base, offset)
}

pub(super) fn store_byte(editor: &mut Editor<'_>, word: Value, (base, offset): Place) {
    (editor.ins()).istore8(MemFlagsData::trusted(), word, base, offset);
}

pub(super) fn set_byte(editor: &mut Editor<'_>, place: Place, value: i64) {
    let value = number(editor, value);
    store_byte(editor, value, place);
}

pub(super) fn field(editor: &mut Editor<'_>, (base, offset): Place) -> Value {
    editor.ins().iadd_imm_u(base, i64::from(offset))
}

pub(super) fn atomic_get(editor: &mut Editor<'_>, place: Place) -> Value {
    let (pointer, address) = (editor.pointer, field(editor, place));
    (editor.ins()).atomic_load(pointer, MemFlagsData::trusted(), address)
}

/// Changes a word atomically, and returns its old value.
pub(super) fn update(editor: &mut Editor<'_>, op: AtomicRmwOp, at: Place, operand: i64) -> Value {
    let operand = number(editor, operand);
    update_with(editor, op, at, operand)
}

pub(super) fn update_with(editor: &mut Editor<'_>, op: AtomicRmwOp, at: Place, by: Value) -> Value {
    let (pointer, address) = (editor.pointer, field(editor, at));
    (editor.ins()).atomic_rmw(pointer, MemFlagsData::trusted(), op, address, by)
}

pub(super) fn store_exception(editor: &mut Editor<'_>, exception: [Value; 3], address: Value) {
    for (value, field) in exception.into_iter().zip(EXCEPTION_FIELDS) {
        editor.store(value, address, field);
    }
}

/// The address of a copy of the exception in this frame.
pub(super) fn in_memory(editor: &mut Editor<'_>, exception: [Value; 3]) -> Value {
    let slot = editor.new_slot(size_of::<ExceptionWords>() as u32, 3);
    let address = editor.slot_address(slot, 0);
    store_exception(editor, exception, address);
    address
}

/// The address of a C function.
pub(super) fn address_of(
    editor: &mut Editor<'_>,
    name: &str,
    params: &[Type],
    returns: &[Type],
) -> Value {
    let (pointer, target) = (editor.pointer, &editor.plan.target);
    let function = editor.import(name, false, || target.c_signature(params, returns));
    editor.ins().func_addr(pointer, function)
}

/// The address of the chain that the runtime defines: the thread's or the global one.
pub(super) fn own_chain(editor: &mut Editor<'_>, location: ChainLocation) -> Value {
    match location {
        ChainLocation::ThreadLocal => editor.thread_head(ThreadAccess::Variable),
        _ => editor.chain(),
    }
}

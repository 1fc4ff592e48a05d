//! Asking the system where the running thread's stack is, as `limit/bounds.rs` in the runtime crate does.

use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{InstBuilder, StackSlot, Value};
use cranelift_sjlj_runtime::abi::limit::{WINDOWS_GUARD, linux};
use target_lexicon::OperatingSystem;

use super::flow::when;
use crate::ir::Editor;

/// Room for any `pthread_attr_t`.
const ATTRIBUTES_SIZE: u32 = 128;
// The same on every architecture of Linux.
const AT_EXECFN: usize = 31;
const RLIMIT_STACK: u32 = 3;

/// The lowest address and the size, which is 0 if the system does not say. `None` if it never does.
pub(super) fn thread_stack(editor: &mut Editor<'_>) -> Option<(Value, Value)> {
    match editor.plan.isas.plain.triple().operating_system {
        OperatingSystem::Linux => Some(on_linux(editor)),
        OperatingSystem::Windows => Some(on_windows(editor)),
        system if system.is_like_darwin() => Some(on_darwin(editor)),
        _ => None,
    }
}

fn on_linux(editor: &mut Editor<'_>) -> (Value, Value) {
    let pointer = editor.pointer;
    let number = |editor: &mut Editor<'_>, value: usize| editor.constant(pointer, value as u32);

    let attributes = editor.new_slot(ATTRIBUTES_SIZE, 3);
    let attributes = editor.slot_address(attributes, 0);
    // If the library does not answer, the stack is taken to be empty, and to be here.
    let (reported, outputs) = new_pair(editor);
    let empty = number(editor, 0);
    editor.store_slot(attributes, reported, 0);
    editor.store_slot(empty, reported, 8);
    let thread = editor.ask("pthread_self", &[], pointer);
    let status = editor.ask("pthread_getattr_np", &[thread, attributes], I32);
    let has_answered = editor.ins().icmp_imm_u(IntCC::Equal, status, 0);
    when(editor, has_answered, |editor| {
        let [low, size] = outputs;
        editor.call_nothrow("pthread_attr_getstack", &[attributes, low, size], &[]);
        editor.call_nothrow("pthread_attr_destroy", &[attributes], &[]);
    });
    let [low, size] = read_pair(editor, reported);

    let (limits, [address, _]) = new_pair(editor);
    let resource = editor.constant(I32, RLIMIT_STACK);
    editor.store_slot(empty, limits, 0);
    editor.call_nothrow("getrlimit", &[resource, address], &[]);
    let allowed = editor.load_slot(pointer, limits, 0);
    let largest = number(editor, linux::LARGEST_MAIN_STACK);
    let main_size = editor.ins().umin(allowed, largest);
    let key = number(editor, AT_EXECFN);
    let path = editor.ask("getauxval", &[key], pointer);
    let main_high = editor.ins().iadd_imm_u(path, linux::LONGEST_PATH as i64);
    let mut main_low = editor.ins().isub(main_high, main_size);

    let sure = number(editor, linux::SURE_MAIN_STACK);
    let expected = editor.ins().umin(main_size, sure);
    let half = editor.ins().ushr_imm_u(expected, 1);
    let is_whole = (editor.ins()).icmp(IntCC::UnsignedGreaterThanOrEqual, size, half);
    let reported_low = editor.ins().select(is_whole, low, empty);
    main_low = editor.ins().umax(main_low, reported_low);

    let (mut highest, sure_low) = (main_low, editor.ins().isub(main_high, sure));
    for key in linux::HIGHEST_MAPPINGS {
        let key = number(editor, key);
        let mapping = editor.ask("getauxval", &[key], pointer);
        let is_below = editor
            .ins()
            .icmp(IntCC::UnsignedLessThan, mapping, sure_low);
        let mapping = editor.ins().select(is_below, mapping, empty);
        highest = editor.ins().umax(highest, mapping);
    }
    let clear = editor
        .ins()
        .iadd_imm_u(highest, linux::ABOVE_MAPPINGS as i64);
    let may_meet_one = editor
        .ins()
        .icmp(IntCC::UnsignedGreaterThan, main_size, sure);
    main_low = editor.ins().select(may_meet_one, clear, main_low);

    let high = editor.ins().iadd(low, size);
    let below_top = editor.ins().isub(main_high, high);
    let arguments = number(editor, linux::MOST_ARGUMENTS);
    let window = editor.ins().umin(main_size, arguments);
    let is_main = editor
        .ins()
        .icmp(IntCC::UnsignedLessThan, below_top, window);
    let main_size = editor.ins().isub(main_high, main_low);
    (
        editor.ins().select(is_main, main_low, low),
        editor.ins().select(is_main, main_size, size),
    )
}

fn on_darwin(editor: &mut Editor<'_>) -> (Value, Value) {
    let pointer = editor.pointer;
    let thread = editor.ask("pthread_self", &[], pointer);
    let high = editor.ask("pthread_get_stackaddr_np", &[thread], pointer);
    let size = editor.ask("pthread_get_stacksize_np", &[thread], pointer);
    (editor.ins().isub(high, size), size)
}

fn on_windows(editor: &mut Editor<'_>) -> (Value, Value) {
    let (ends, outputs) = new_pair(editor);
    editor.call_nothrow("GetCurrentThreadStackLimits", &outputs, &[]);
    let [low, high] = read_pair(editor, ends);
    let low = editor.ins().iadd_imm_u(low, WINDOWS_GUARD as i64);
    (low, editor.ins().isub(high, low))
}

/// Two words for a function to fill in, and their addresses.
fn new_pair(editor: &mut Editor<'_>) -> (StackSlot, [Value; 2]) {
    let slot = editor.new_slot(16, 3);
    (slot, [0, 8].map(|offset| editor.slot_address(slot, offset)))
}

fn read_pair(editor: &mut Editor<'_>, slot: StackSlot) -> [Value; 2] {
    [0, 8].map(|offset| editor.load_slot(editor.pointer, slot, offset))
}

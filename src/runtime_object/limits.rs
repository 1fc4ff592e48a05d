//! Limits and interrupts. `limit/state.rs` in the runtime crate explains the protocol.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{AtomicRmwOp, InstBuilder, MemFlagsData, Value};
use cranelift_sjlj_runtime::abi::limit::{self, Limit, PollWord};
use cranelift_sjlj_runtime::abi::{message, symbol};

use super::bounds;
use super::fatal::abort_with;
use super::flow::{for_each_in_list, repeat, when};
use super::memory::{atomic_get, field, get, number, update};
use super::runtime::Runtime;
use crate::abi::layout::offset;
use crate::abi::thread_local::ThreadLocal;
use crate::config::ChainLocation;
use crate::error::Error;
use crate::ir::Editor;
use crate::plan::ThreadAccess;

const THRESHOLD: i32 = offset!(PollWord, threshold);
const INNERMOST: i32 = offset!(PollWord, innermost);

const LOW: i32 = offset!(Limit, low);
const HEADROOM: i32 = offset!(Limit, headroom);
const HANDLER: i32 = offset!(Limit, handler);
const DATA: i32 = offset!(Limit, data);
const WORD: i32 = offset!(Limit, word);
const PENDING: i32 = offset!(Limit, pending);
const SENDERS: i32 = offset!(Limit, senders);
const OUTER: i32 = offset!(Limit, outer);
const OVERFLOWS: i32 = offset!(Limit, overflows);
const HELD: i32 = offset!(Limit, held);
const HANDLING: i32 = offset!(Limit, handling);

const ALL_ONES: i64 = -1;

/// `arm(word)` sets a poll word's threshold from its limits.
const ARM: &str = "sjlj_own.arm";

impl Runtime {
    pub(super) fn limits(&mut self, word: ChainLocation) -> Result<(), Error> {
        let pointer = self.pointer;
        if word == ChainLocation::Global {
            self.zeroed(symbol::GLOBAL_POLL_WORD, size_of::<PollWord>(), false);
        } else if word.is_thread_local() {
            let variable = ThreadLocal::PollWord;
            self.zeroed(variable.symbol(), size_of::<PollWord>(), true);
            self.function(variable.getter(), [], &[pointer], |editor, []| {
                let word = editor.thread_local(variable, ThreadAccess::Variable);
                editor.ins().return_(&[word]);
            })?;
        }
        self.function(ARM, [pointer], &[], arm)?;
        self.function(symbol::POLL, [pointer; 3], &[I32], poll)?;
        self.function(symbol::ENTER_LIMIT, [pointer; 2], &[], enter)?;
        self.function(symbol::LEAVE_LIMIT, [pointer], &[], leave)?;
        self.function(symbol::INTERRUPT, [pointer], &[], interrupt)?;
        self.function(symbol::CANCEL_INTERRUPT, [pointer], &[I32], cancel)?;
        self.function(symbol::HOLD_INTERRUPTS, [pointer, I32], &[I32], hold)?;
        self.function(symbol::LIMIT_FOR_THREAD, [pointer], &[I32], for_thread)
    }
}

fn arm(editor: &mut Editor<'_>, [word]: [Value; 1]) {
    let running = get(editor, word, INNERMOST);
    unless(editor, running, |editor| {
        update(editor, AtomicRmwOp::Xchg, (word, THRESHOLD), 0);
        editor.ins().return_(&[]);
    });
    let (low, headroom) = (get(editor, running, LOW), get(editor, running, HEADROOM));
    let floor = editor.ins().iadd(low, headroom);
    let (overflows, ones) = (get(editor, running, OVERFLOWS), number(editor, ALL_ONES));
    let threshold = editor.ins().select(overflows, ones, floor);
    let address = field(editor, (word, THRESHOLD));
    (editor.ins()).atomic_store(MemFlagsData::trusted(), threshold, address);
    for_each_in_list(editor, running, OUTER, |editor, limit| {
        let pending = atomic_get(editor, (limit, PENDING));
        when(editor, pending, |editor| {
            update(editor, AtomicRmwOp::Xchg, (word, THRESHOLD), ALL_ONES);
        });
    });
    editor.ins().return_(&[]);
}

fn poll(editor: &mut Editor<'_>, [word, stack_pointer, exception]: [Value; 3]) {
    let pointer = editor.pointer;
    let running = get(editor, word, INNERMOST);
    let go_on = editor.write_block(|editor| {
        editor.call_nothrow(ARM, &[word], &[]);
        answer(editor, 0);
    });
    editor.leave_unless(running, go_on);
    let handling = get(editor, running, HANDLING);

    let call_handler = editor.new_block();
    let stop_for = |editor: &mut Editor<'_>, limit: Value, stop: usize| {
        let stop = number(editor, stop as i64);
        editor
            .ins()
            .jump(call_handler, &[limit.into(), stop.into()]);
    };
    let may_overflow = (editor.ins()).icmp_imm_u(IntCC::NotEqual, handling, limit::OVERFLOW as i64);
    when(editor, may_overflow, |editor| {
        let overflowed = editor.write_block(|editor| stop_for(editor, running, limit::OVERFLOW));
        let is_too_deep = overflows_at(editor, running, stack_pointer);
        editor.leave_if(is_too_deep, overflowed);
    });
    for_each_in_list(editor, running, OUTER, |editor, limit| {
        let (held, handling) = (get(editor, limit, HELD), get(editor, limit, HANDLING));
        let must_wait = editor.ins().bor(held, handling);
        editor.leave_if(must_wait, go_on);
        let interrupted = editor.write_block(|editor| stop_for(editor, limit, limit::INTERRUPT));
        let was_pending = update(editor, AtomicRmwOp::Xchg, (limit, PENDING), 0);
        editor.leave_if(was_pending, interrupted);
    });
    editor.ins().jump(go_on, &[]);

    editor.pos.goto_bottom(call_handler);
    let dfg = &mut editor.pos.func.dfg;
    let [limit, stop] = [(); 2].map(|()| dfg.append_block_param(call_handler, pointer));
    editor.call_nothrow(ARM, &[word], &[]);
    let handler = get(editor, limit, HANDLER);
    when(editor, handler, |editor| {
        let signature = (editor.plan.target).c_signature(&[pointer, I32, pointer], &[I32]);
        let signature = editor.pos.func.import_signature(signature);
        editor.store(stop, running, HANDLING);
        let args = [
            get(editor, limit, DATA),
            editor.ins().ireduce(I32, stop),
            exception,
        ];
        let call = editor.ins().call_indirect(signature, handler, &args);
        editor.store(handling, running, HANDLING);
        let (throws, throw) = (
            editor.pos.func.dfg.first_result(call),
            editor.write_block(|editor| answer(editor, 1)),
        );
        editor.leave_if(throws, throw);
    });
    let is_interrupt = (editor.ins()).icmp_imm_u(IntCC::Equal, stop, limit::INTERRUPT as i64);
    require(editor, is_interrupt, message::UNHANDLED_OVERFLOW);
    answer(editor, 0);
}

/// Whether a frame at `stack_pointer` is too deep. If it is, this makes room for the cleanups.
fn overflows_at(editor: &mut Editor<'_>, limit: Value, stack_pointer: Value) -> Value {
    let (low, headroom) = (get(editor, limit, LOW), get(editor, limit, HEADROOM));
    let first_floor = editor.ins().iadd(low, headroom);
    let quarter = editor.ins().ushr_imm_u(headroom, 2);
    let safe = editor.ins().iadd(first_floor, quarter);
    let is_near = (editor.ins()).icmp(IntCC::UnsignedLessThan, stack_pointer, safe);
    let (counted, none) = (get(editor, limit, OVERFLOWS), number(editor, 0));
    let overflows = editor.ins().select(is_near, counted, none);

    let for_cleanups = editor.ins().ushr_imm_u(headroom, 1);
    let left = editor.ins().ushr(for_cleanups, overflows);
    let opened = editor.ins().isub(for_cleanups, left);
    let floor = editor.ins().isub(first_floor, opened);
    let is_too_deep = (editor.ins()).icmp(IntCC::UnsignedLessThan, stack_pointer, floor);

    let one_more = editor.ins().iadd_imm_u(overflows, 1);
    let most = number(editor, limit::MOST_OVERFLOWS as i64);
    let one_more = editor.ins().umin(one_more, most);
    let overflows = editor.ins().select(is_too_deep, one_more, overflows);
    editor.store(overflows, limit, OVERFLOWS);
    is_too_deep
}

fn enter(editor: &mut Editor<'_>, [limit, word]: [Value; 2]) {
    let (address, none) = (field(editor, (limit, WORD)), number(editor, 0));
    let before = (editor.ins()).atomic_cas(MemFlagsData::trusted(), address, none, word);
    let was_free = editor.ins().icmp_imm_u(IntCC::Equal, before, 0);
    require(editor, was_free, message::LIMIT_ENTERED_TWICE);
    let outer = get(editor, word, INNERMOST);
    editor.store(outer, limit, OUTER);
    editor.store(limit, word, INNERMOST);
    editor.call_nothrow(ARM, &[word], &[]);
    editor.ins().return_(&[]);
}

fn leave(editor: &mut Editor<'_>, [limit]: [Value; 1]) {
    let word = atomic_get(editor, (limit, WORD));
    require(editor, word, message::LIMIT_NOT_INNERMOST);
    let innermost = get(editor, word, INNERMOST);
    let is_innermost = editor.ins().icmp(IntCC::Equal, innermost, limit);
    require(editor, is_innermost, message::LIMIT_NOT_INNERMOST);
    let outer = get(editor, limit, OUTER);
    editor.store(outer, word, INNERMOST);
    update(editor, AtomicRmwOp::Xchg, (limit, WORD), 0);

    let has_senders =
        |editor: &mut Editor<'_>, []: [Value; 0]| atomic_get(editor, (limit, SENDERS));
    repeat(editor, [], has_senders, |_, []| []);
    editor.call_nothrow(ARM, &[word], &[]);
    editor.ins().return_(&[]);
}

fn interrupt(editor: &mut Editor<'_>, [limit]: [Value; 1]) {
    update(editor, AtomicRmwOp::Xchg, (limit, PENDING), 1);
    update(editor, AtomicRmwOp::Add, (limit, SENDERS), 1);
    let word = atomic_get(editor, (limit, WORD));
    when(editor, word, |editor| {
        update(editor, AtomicRmwOp::Xchg, (word, THRESHOLD), ALL_ONES);
    });
    update(editor, AtomicRmwOp::Sub, (limit, SENDERS), 1);
    editor.ins().return_(&[]);
}

fn cancel(editor: &mut Editor<'_>, [limit]: [Value; 1]) {
    let was_pending = update(editor, AtomicRmwOp::Xchg, (limit, PENDING), 0);
    let was_pending = editor.ins().ireduce(I32, was_pending);
    editor.ins().return_(&[was_pending]);
}

fn hold(editor: &mut Editor<'_>, [word, hold]: [Value; 2]) {
    let (pointer, running) = (editor.pointer, get(editor, word, INNERMOST));
    unless(editor, running, |editor| answer(editor, 0));
    let was_held = get(editor, running, HELD);
    let is_held = editor.ins().icmp_imm_u(IntCC::NotEqual, hold, 0);
    let is_held = editor.ins().uextend(pointer, is_held);
    editor.store(is_held, running, HELD);
    let was_held = editor.ins().ireduce(I32, was_held);
    editor.ins().return_(&[was_held]);
}

fn for_thread(editor: &mut Editor<'_>, [limit]: [Value; 1]) {
    let Some((low, size)) = bounds::thread_stack(editor) else {
        return answer(editor, 0);
    };
    unless(editor, size, |editor| answer(editor, 0));
    let quarter = editor.ins().ushr_imm_u(size, 2);
    let most = number(editor, limit::MOST_DEFAULT_HEADROOM as i64);
    let headroom = editor.ins().umin(quarter, most);
    editor.store(low, limit, LOW);
    editor.store(headroom, limit, HEADROOM);
    answer(editor, 1);
}

/// Runs `exit`, which ends its block, if `condition` is zero.
fn unless(editor: &mut Editor<'_>, condition: Value, exit: impl FnOnce(&mut Editor<'_>)) {
    let exit = editor.write_block(exit);
    editor.leave_unless(condition, exit);
}

fn require(editor: &mut Editor<'_>, condition: Value, message: &str) {
    unless(editor, condition, |editor| abort_with(editor, message));
}

fn answer(editor: &mut Editor<'_>, value: u32) {
    let value = editor.constant(I32, value);
    editor.ins().return_(&[value]);
}

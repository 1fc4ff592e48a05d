//! Limits and interrupts. `limit/state.rs` in the runtime crate explains the protocol.

use cranelift_codegen::cursor::Cursor;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I32;
use cranelift_codegen::ir::{AtomicRmwOp, InstBuilder, MemFlagsData, Value};
use cranelift_sjlj_runtime::abi::limit::{self, Limit, PollWord};
use cranelift_sjlj_runtime::abi::{RESERVED_TAG, message, symbol};

use super::bounds;
use super::catching::catch_into;
use super::fatal::{abort_with, stopping};
use super::flow::{for_each_in_list, repeat, when};
use super::memory::{
    atomic_get, field, get, get_byte, number, set, set_byte, store_byte, store_exception, update,
};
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
const HIGH: i32 = offset!(Limit, high);
// These are bytes.
const OVERFLOWS: i32 = offset!(Limit, overflows);
const HELD: i32 = offset!(Limit, held);
const HANDLERS: i32 = offset!(Limit, handlers);
const OVERFLOW_HANDLERS: i32 = offset!(Limit, overflow_handlers);
const FOLLOWS_THREAD: i32 = offset!(Limit, follows_thread);
const IS_CONFIRMED: i32 = offset!(Limit, is_confirmed);

const ALL_ONES: i64 = -1;

/// `arm(word)` sets a poll word's threshold from its limits.
const ARM: &str = "sjlj_own.arm";
/// `call_handler(limit, stop, exception) -> int` also takes what the limit's handler throws.
const CALL_HANDLER: &str = "sjlj_own.call_handler";
/// `follow_thread(limit) -> int` gives a limit the running thread's stack.
const FOLLOW_THREAD: &str = "sjlj_own.follow_thread";

impl Runtime {
    pub(super) fn limits(&mut self, word: ChainLocation, has_own_chain: bool) -> Result<(), Error> {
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
        self.function(CALL_HANDLER, [pointer; 3], &[I32], |editor, params| {
            call_handler(editor, params, has_own_chain)
        })?;
        self.function(FOLLOW_THREAD, [pointer], &[I32], follow_thread)?;
        self.function(symbol::POLL, [pointer; 4], &[I32], poll)?;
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
    let (low, headroom) = (get(editor, running, LOW), real_headroom(editor, running));
    let floor = editor.ins().iadd(low, headroom);
    let (overflows, ones) = (
        get_byte(editor, running, OVERFLOWS),
        number(editor, ALL_ONES),
    );
    let threshold = editor.ins().select(overflows, ones, floor);
    let is_confirmed = get_byte(editor, running, IS_CONFIRMED);
    let threshold = editor.ins().select(is_confirmed, threshold, ones);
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

fn poll(editor: &mut Editor<'_>, [word, stack_pointer, frame, exception]: [Value; 4]) {
    let pointer = editor.pointer;
    let running = get(editor, word, INNERMOST);
    let go_on = editor.write_block(|editor| {
        editor.call_nothrow(ARM, &[word], &[]);
        answer(editor, 0);
    });
    editor.leave_unless(running, go_on);
    let is_inside = contains(editor, running, stack_pointer);
    require(editor, is_inside, message::WRONG_STACK);
    set_byte(editor, (running, IS_CONFIRMED), 1);
    let counts = [HANDLERS, OVERFLOW_HANDLERS].map(|count| get_byte(editor, running, count));

    let stopped = editor.new_block();
    let stop_for = |editor: &mut Editor<'_>, limit: Value, stop: usize| {
        let stop = number(editor, stop as i64);
        editor.ins().jump(stopped, &[limit.into(), stop.into()]);
    };
    let overflowed = editor.write_block(|editor| stop_for(editor, running, limit::OVERFLOW));
    let uses_last_floor = editor.ins().bor(frame, counts[1]);
    when(editor, uses_last_floor, |editor| {
        let floor = last_floor(editor, running, counts[1]);
        let needed = editor.ins().iadd(floor, frame);
        let is_too_deep = editor
            .ins()
            .icmp(IntCC::UnsignedLessThan, stack_pointer, needed);
        editor.leave_if(is_too_deep, overflowed);
        editor.ins().jump(go_on, &[]);
        let unreachable = editor.new_block();
        editor.pos.goto_bottom(unreachable);
    });
    let is_too_deep = overflows_at(editor, running, stack_pointer);
    editor.leave_if(is_too_deep, overflowed);
    for_each_in_list(editor, running, OUTER, |editor, limit| {
        let (held, handlers) = (
            get_byte(editor, limit, HELD),
            get_byte(editor, limit, HANDLERS),
        );
        let must_wait = editor.ins().bor(held, handlers);
        editor.leave_if(must_wait, go_on);
        let interrupted = editor.write_block(|editor| stop_for(editor, limit, limit::INTERRUPT));
        let was_pending = update(editor, AtomicRmwOp::Xchg, (limit, PENDING), 0);
        editor.leave_if(was_pending, interrupted);
    });
    editor.ins().jump(go_on, &[]);

    editor.pos.goto_bottom(stopped);
    let dfg = &mut editor.pos.func.dfg;
    let [limit, stop] = [(); 2].map(|()| dfg.append_block_param(stopped, pointer));
    editor.call_nothrow(ARM, &[word], &[]);
    let may_call = (editor.ins()).icmp_imm_u(
        IntCC::NotEqual,
        counts[1],
        i64::from(limit::MOST_OVERFLOW_HANDLERS),
    );
    unless(editor, may_call, |editor| {
        let tag = editor.constant(I32, RESERVED_TAG);
        let [first, second] = [0, limit::OVERFLOW_MARK as i64].map(|word| number(editor, word));
        store_exception(editor, [tag, first, second], exception);
        answer(editor, 1);
    });
    let is_overflow = editor
        .ins()
        .icmp_imm_u(IntCC::Equal, stop, limit::OVERFLOW as i64);
    let (one_more, for_overflow) = (
        editor.ins().iadd_imm_u(counts[0], 1),
        editor.ins().uextend(pointer, is_overflow),
    );
    let store_counts = |editor: &mut Editor<'_>, [all, overflows]: [Value; 2]| {
        store_byte(editor, all, (running, HANDLERS));
        store_byte(editor, overflows, (running, OVERFLOW_HANDLERS));
    };
    let overflows = editor.ins().iadd(counts[1], for_overflow);
    store_counts(editor, [one_more, overflows]);
    let throws = editor.ask(CALL_HANDLER, &[limit, stop, exception], I32);
    store_counts(editor, counts);
    let throw = editor.write_block(|editor| answer(editor, 1));
    editor.leave_if(throws, throw);
    let unhandled = stopping(editor, message::UNHANDLED_OVERFLOW);
    editor.leave_if(is_overflow, unhandled);
    answer(editor, 0);
}

fn call_handler(editor: &mut Editor<'_>, [limit, stop, exception]: [Value; 3], can_catch: bool) {
    let (pointer, handler) = (editor.pointer, get(editor, limit, HANDLER));
    unless(editor, handler, |editor| answer(editor, 0));
    let signature = (editor.plan.target).c_signature(&[pointer, I32, pointer], &[I32]);
    let signature = editor.pos.func.import_signature(signature);
    let args = [
        get(editor, limit, DATA),
        editor.ins().ireduce(I32, stop),
        exception,
    ];
    if can_catch {
        let table = catch_into(editor, signature, exception);
        editor.ins().try_call_indirect(handler, &args, table);
    } else {
        let call = editor.ins().call_indirect(signature, handler, &args);
        let throws = editor.pos.func.dfg.first_result(call);
        editor.ins().return_(&[throws]);
    }
}

fn real_headroom(editor: &mut Editor<'_>, limit: Value) -> Value {
    let (given, least) = (
        get(editor, limit, HEADROOM),
        number(editor, limit::LEAST_HEADROOM as i64),
    );
    editor.ins().umax(given, least)
}

fn last_floor(editor: &mut Editor<'_>, limit: Value, overflow_handlers: Value) -> Value {
    let (low, headroom) = (get(editor, limit, LOW), real_headroom(editor, limit));
    let half = editor.ins().ushr_imm_u(headroom, 1);
    let (left, least) = (
        editor.ins().ushr(half, overflow_handlers),
        number(editor, limit::LEAST_HEADROOM as i64 / 2),
    );
    let left = editor.ins().umax(left, least);
    editor.ins().iadd(low, left)
}

/// Whether a frame there may be on the limit's stack.
fn contains(editor: &mut Editor<'_>, limit: Value, stack_pointer: Value) -> Value {
    let (low, high) = (get(editor, limit, LOW), get(editor, limit, HIGH));
    let (known, unknown) = (
        editor.ins().iadd_imm_u(high, limit::LEAST_HEADROOM as i64),
        number(editor, ALL_ONES),
    );
    let end = editor.ins().select(high, known, unknown);
    let is_above = (editor.ins()).icmp(IntCC::UnsignedLessThanOrEqual, low, stack_pointer);
    let is_below = editor
        .ins()
        .icmp(IntCC::UnsignedLessThan, stack_pointer, end);
    editor.ins().band(is_above, is_below)
}

fn contains_caller(editor: &mut Editor<'_>, limit: Value) -> Value {
    let pointer = editor.pointer;
    let here = editor.ins().get_stack_pointer(pointer);
    contains(editor, limit, here)
}

/// What is known as a limit is entered.
fn check_stack(editor: &mut Editor<'_>, limit: Value) {
    let follows_thread = get_byte(editor, limit, FOLLOWS_THREAD);
    when(editor, follows_thread, |editor| {
        let is_here = contains_caller(editor, limit);
        let has_moved = editor.ins().bxor_imm_u(is_here, 1);
        when(editor, has_moved, |editor| {
            _ = editor.ask(FOLLOW_THREAD, &[limit], I32)
        });
    });
    let (low, high) = (get(editor, limit, LOW), get(editor, limit, HIGH));
    when(editor, high, |editor| {
        let needed = editor.ins().iadd_imm_u(low, limit::LEAST_STACK as i64);
        let is_enough = editor
            .ins()
            .icmp(IntCC::UnsignedLessThanOrEqual, needed, high);
        require(editor, is_enough, message::STACK_TOO_SMALL);
    });
    let is_here = contains_caller(editor, limit);
    when(editor, is_here, |editor| {
        set_byte(editor, (limit, IS_CONFIRMED), 1)
    });
}

/// Has the thread's next poll check its stack, if the innermost limit is for the caller's.
pub(super) fn doubt_stack(editor: &mut Editor<'_>) {
    let word = editor.thread_local(ThreadLocal::PollWord, ThreadAccess::Variable);
    let running = get(editor, word, INNERMOST);
    when(editor, running, |editor| {
        let is_here = contains_caller(editor, running);
        when(editor, is_here, |editor| {
            set(editor, (word, THRESHOLD), ALL_ONES)
        });
    });
}

/// Whether a frame at `stack_pointer` is too deep. If it is, this makes room for the cleanups.
fn overflows_at(editor: &mut Editor<'_>, limit: Value, stack_pointer: Value) -> Value {
    let (low, headroom) = (get(editor, limit, LOW), real_headroom(editor, limit));
    let first_floor = editor.ins().iadd(low, headroom);
    let quarter = editor.ins().ushr_imm_u(headroom, 2);
    let safe = editor.ins().iadd(first_floor, quarter);
    let is_near = (editor.ins()).icmp(IntCC::UnsignedLessThan, stack_pointer, safe);
    let (counted, none) = (get_byte(editor, limit, OVERFLOWS), number(editor, 0));
    let overflows = editor.ins().select(is_near, counted, none);

    let for_cleanups = editor.ins().ushr_imm_u(headroom, 1);
    let left = editor.ins().ushr(for_cleanups, overflows);
    let opened = editor.ins().isub(for_cleanups, left);
    let floor = editor.ins().isub(first_floor, opened);
    let is_too_deep = (editor.ins()).icmp(IntCC::UnsignedLessThan, stack_pointer, floor);

    let one_more = editor.ins().iadd_imm_u(overflows, 1);
    let most = number(editor, limit::MOST_OVERFLOWS.into());
    let one_more = editor.ins().umin(one_more, most);
    let overflows = editor.ins().select(is_too_deep, one_more, overflows);
    store_byte(editor, overflows, (limit, OVERFLOWS));
    is_too_deep
}

fn enter(editor: &mut Editor<'_>, [limit, word]: [Value; 2]) {
    let (address, none) = (field(editor, (limit, WORD)), number(editor, 0));
    let before = (editor.ins()).atomic_cas(MemFlagsData::trusted(), address, none, word);
    let was_free = editor.ins().icmp_imm_u(IntCC::Equal, before, 0);
    require(editor, was_free, message::LIMIT_ENTERED_TWICE);
    check_stack(editor, limit);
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
    let (low, high) = (get(editor, limit, LOW), get(editor, limit, HIGH));
    let (is_here, is_unbounded) = (
        contains_caller(editor, limit),
        editor.ins().icmp_imm_u(IntCC::Equal, low, 0),
    );
    let is_own = editor.ins().select(high, is_here, is_unbounded);
    when(editor, is_own, |editor| set_byte(editor, (limit, HELD), 0));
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
    let was_held = get_byte(editor, running, HELD);
    let is_held = editor.ins().icmp_imm_u(IntCC::NotEqual, hold, 0);
    let is_held = editor.ins().uextend(pointer, is_held);
    store_byte(editor, is_held, (running, HELD));
    let was_held = editor.ins().ireduce(I32, was_held);
    editor.ins().return_(&[was_held]);
}

fn for_thread(editor: &mut Editor<'_>, [limit]: [Value; 1]) {
    for offset in [LOW, HIGH, HEADROOM] {
        set(editor, (limit, offset), 0);
    }
    let is_known = editor.ask(FOLLOW_THREAD, &[limit], I32);
    editor.ins().return_(&[is_known]);
}

fn follow_thread(editor: &mut Editor<'_>, [limit]: [Value; 1]) {
    let Some((low, size)) = bounds::thread_stack(editor) else {
        return answer(editor, 0);
    };
    unless(editor, size, |editor| answer(editor, 0));
    let [old_low, old_high, headroom] =
        [LOW, HIGH, HEADROOM].map(|offset| get(editor, limit, offset));
    let old_size = editor.ins().isub(old_high, old_low);
    let [old_default, new_default] = [old_size, size].map(|size| {
        let quarter = editor.ins().ushr_imm_u(size, 2);
        let most = number(editor, limit::MOST_DEFAULT_HEADROOM as i64);
        editor.ins().umin(quarter, most)
    });
    let was_default = editor.ins().icmp(IntCC::Equal, headroom, old_default);
    let (headroom, high) = (
        editor.ins().select(was_default, new_default, headroom),
        editor.ins().iadd(low, size),
    );
    for (value, offset) in [(low, LOW), (high, HIGH), (headroom, HEADROOM)] {
        editor.store(value, limit, offset);
    }
    set_byte(editor, (limit, FOLLOWS_THREAD), 1);
    set_byte(editor, (limit, IS_CONFIRMED), 0);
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

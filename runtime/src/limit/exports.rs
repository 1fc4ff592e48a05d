//! The entry points for generated code and for C. `sjlj.h` and `docs/abi.md` describe them. Each
//! requires valid pointers, and what [`Limit::enter`] requires.

use core::ffi::c_int;

use super::state::{Limit, PollWord};
use super::word::{GLOBAL_POLL_WORD, thread_word};
use crate::abi::message;
use crate::abi::symbol::{self, name};
use crate::exception::Exception;
use crate::fatal::fatal;

#[unsafe(export_name = name!(POLL))]
unsafe extern "C" fn poll(
    word: &PollWord,
    stack_pointer: usize,
    frame: usize,
    exception: *mut Exception,
) -> c_int {
    // SAFETY: the module's contract.
    unsafe { word.poll(stack_pointer, frame, exception) }.into()
}

#[unsafe(export_name = name!(ENTER_LIMIT))]
unsafe extern "C" fn sjlj_enter_limit(limit: &Limit, word: &PollWord) {
    // SAFETY: the module's contract.
    if !unsafe { limit.claim(word) } {
        fatal(format_args!("{}", message::LIMIT_ENTERED_TWICE))
    }
}

#[unsafe(export_name = name!(LEAVE_LIMIT))]
unsafe extern "C" fn sjlj_leave_limit(limit: &Limit) {
    // SAFETY: the module's contract.
    unsafe { limit.leave() }
}

#[unsafe(export_name = name!(INTERRUPT))]
extern "C" fn sjlj_interrupt(limit: &Limit) {
    limit.interrupt();
}

#[unsafe(export_name = name!(CANCEL_INTERRUPT))]
extern "C" fn sjlj_cancel_interrupt(limit: &Limit) -> c_int {
    limit.cancel_interrupt().into()
}

#[unsafe(export_name = name!(HOLD_INTERRUPTS))]
extern "C" fn sjlj_hold_interrupts(word: &PollWord, hold: c_int) -> c_int {
    word.hold_interrupts(hold != 0).into()
}

#[cfg(feature = "std")]
#[unsafe(export_name = name!(LIMIT_FOR_THREAD))]
extern "C" fn sjlj_limit_for_thread(limit: &Limit) -> c_int {
    for word in [&limit.0.low, &limit.0.high, &limit.0.headroom] {
        word.store(0, core::sync::atomic::Ordering::Relaxed);
    }
    limit.follow_thread().into()
}

pub(crate) fn symbol(name: &str) -> Option<*const u8> {
    Some(match name {
        symbol::POLL => poll as _,
        symbol::THREAD_POLL_WORD_ADDRESS => thread_word as _,
        symbol::GLOBAL_POLL_WORD => GLOBAL_POLL_WORD.as_ptr().cast(),
        symbol::ENTER_LIMIT => sjlj_enter_limit as _,
        symbol::LEAVE_LIMIT => sjlj_leave_limit as _,
        symbol::INTERRUPT => sjlj_interrupt as _,
        symbol::CANCEL_INTERRUPT => sjlj_cancel_interrupt as _,
        symbol::HOLD_INTERRUPTS => sjlj_hold_interrupts as _,
        #[cfg(feature = "std")]
        symbol::LIMIT_FOR_THREAD => sjlj_limit_for_thread as _,
        _ => return None,
    })
}

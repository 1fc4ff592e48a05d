//! The entry points for generated code and for C. `sjlj.h` and `docs/abi.md` describe them. Each
//! requires valid pointers, and what [`Limit::enter`] requires.

use core::ffi::c_int;

use super::state::{Limit, PollWord};
use super::word::{global_word, thread_word};
use crate::abi::{message, symbol};
use crate::exception::Exception;
use crate::fatal::fatal;

#[unsafe(no_mangle)]
unsafe extern "C" fn sjlj_v1_poll(
    word: &PollWord,
    stack_pointer: usize,
    exception: *mut Exception,
) -> c_int {
    // SAFETY: the module's contract.
    unsafe { word.poll(stack_pointer, exception) }.into()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sjlj_enter_limit(limit: &Limit, word: &PollWord) {
    // SAFETY: the module's contract.
    if !unsafe { limit.claim(word) } {
        fatal(format_args!("{}", message::LIMIT_ENTERED_TWICE))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn sjlj_leave_limit(limit: &Limit) {
    // SAFETY: the module's contract.
    unsafe { limit.leave() }
}

#[unsafe(no_mangle)]
extern "C" fn sjlj_interrupt(limit: &Limit) {
    limit.interrupt();
}

#[unsafe(no_mangle)]
extern "C" fn sjlj_cancel_interrupt(limit: &Limit) -> c_int {
    limit.cancel_interrupt().into()
}

#[unsafe(no_mangle)]
extern "C" fn sjlj_hold_interrupts(word: &PollWord, hold: c_int) -> c_int {
    word.hold_interrupts(hold != 0).into()
}

#[cfg(feature = "std")]
#[unsafe(no_mangle)]
unsafe extern "C" fn sjlj_limit_for_thread(limit: *mut Limit) -> c_int {
    let Some(found) = Limit::for_thread() else {
        return 0;
    };
    // SAFETY: the module's contract. A sender may be using the other fields.
    unsafe { ((*limit).low, (*limit).headroom) = (found.low, found.headroom) };
    1
}

pub(crate) fn symbol(name: &str) -> Option<*const u8> {
    Some(match name {
        symbol::POLL => sjlj_v1_poll as _,
        symbol::THREAD_POLL_WORD_ADDRESS => thread_word as _,
        symbol::GLOBAL_POLL_WORD => global_word().cast(),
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

//! The runtime's own poll words: each thread's, and the global one.

use super::state::PollWord;
use crate::abi::symbol::name;
use crate::shared::{self, Unsynchronised};

crate::tls::define!(THREAD_POLL_WORD: PollWord);
shared::define!(pub(super) static GLOBAL_POLL_WORD: Unsynchronised<PollWord>);

/// The running thread's word.
#[unsafe(export_name = name!(THREAD_POLL_WORD_ADDRESS))]
#[inline(never)]
pub(super) extern "C" fn thread_word() -> *const PollWord {
    address()
}

/// The thread is switching stacks. If the limit for this one is still the innermost, the next poll finds
/// that out, wherever the other stack lies.
#[inline]
pub(crate) fn expect_another_stack() {
    // SAFETY: the reference is used at once.
    unsafe { &*address() }.doubt_stack();
}

impl PollWord {
    /// The word of code compiled for a plain global.
    ///
    /// # Safety
    ///
    /// One thread at a time uses it.
    #[inline(never)]
    pub unsafe fn global() -> &'static Self {
        // SAFETY: it is only ever shared, and the caller rules out races on its cell.
        unsafe { &*GLOBAL_POLL_WORD.as_ptr() }
    }
}

//! What a helper is about to throw, and whether that is a rethrow.
//!
//! An [`Exception`] has no room for its past, and a program's own error type gives nothing else. So
//! when an `OwnedException` that was caught is converted, it leaves a note on the thread. The note
//! counts only if it was left while the helper's error was being converted.

use crate::Exception;

/// An exception that is leaving a helper.
#[derive(Debug)]
pub struct PendingThrow {
    pub(crate) exception: Exception,
    pub(crate) is_rethrow: bool,
}

impl PendingThrow {
    #[inline]
    pub(crate) fn of<E: Into<Exception>>(error: E) -> Self {
        // An error with nothing to drop holds no `OwnedException`.
        #[cfg(feature = "std")]
        if core::mem::needs_drop::<E>() {
            replace_note(None);
            let exception = error.into();
            return Self {
                exception,
                is_rethrow: replace_note(None) == Some(exception),
            };
        }
        Self {
            exception: error.into(),
            is_rethrow: false,
        }
    }
}

// Inlining would let the compiler keep the variable's address across a switch of threads.
#[cfg(feature = "std")]
#[inline(never)]
pub(crate) fn replace_note(caught: Option<Exception>) -> Option<Exception> {
    use core::cell::Cell;

    std::thread_local!(static NOTE: Cell<Option<Exception>> = const { Cell::new(None) });
    NOTE.replace(caught)
}

//! Rethrowing in Rust.

use crate::notify::Origin;
use crate::raise::raise;
use crate::{Chain, Exception};

/// [`throw`](crate::throw), for an exception that was caught and goes on its way. The only
/// difference is that [first-throw hooks](crate::set_first_throw_hook) do not run.
///
/// # Safety
///
/// As for [`throw`](crate::throw).
#[inline]
pub unsafe fn rethrow(exception: Exception) -> ! {
    let [first, second] = exception.payload;
    // SAFETY: the caller's contract.
    unsafe { crate::exports::sjlj_rethrow(exception.tag, first, second) }
}

impl Chain {
    /// [`rethrow`] on this chain.
    ///
    /// # Safety
    ///
    /// As for [`throw`](crate::throw).
    pub unsafe fn rethrow(&self, exception: Exception) -> ! {
        // SAFETY: the caller's contract.
        unsafe { raise(self, exception, Origin::Rethrown) }
    }
}

//! Noticing, in a debug build, a throw that leaves the body of a helper.

use crate::chain::catch_exceptions;
use crate::fatal::fatal;
use crate::{Chain, Exception};

/// A release build leaves the check out, since it costs as much as a `catch`.
pub const CHECKS_BODIES: bool = cfg!(debug_assertions);

/// Runs the body of a helper that throws on `chain`.
///
/// # Safety
///
/// [Rule 2](crate#safety-rules) holds for `chain`.
#[inline(always)]
pub(crate) unsafe fn without_throws<'chain, T>(
    chain: impl Fn() -> &'chain Chain,
    body: impl FnOnce() -> T,
) -> T {
    if !CHECKS_BODIES {
        return body();
    }
    // SAFETY: the caller's contract. Nothing goes on after a jump that has skipped work.
    unsafe { catch_exceptions(chain, body) }.unwrap_or_else(|exception| left(exception))
}

#[cold]
fn left(exception: Exception) -> ! {
    fatal(format_args!(
        "an exception with tag {} has left the body of a helper, and skipped its destructors; call \
         generated code inside `catch`",
        exception.tag
    ))
}

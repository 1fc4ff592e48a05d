//! The limit under which run lines run, so that a file's polls stop a runaway recursion.

use cranelift_sjlj::ChainLocation;
use cranelift_sjlj::runtime::{Exception, Limit, PollWord};

/// The tag of the exception that an overflow becomes.
pub const OVERFLOW_TAG: u32 = 1_000_000;

/// Runs `body` with the thread's stack as the limit of the word at `location`.
///
/// # Safety
///
/// No throw leaves `body`, and there is one thread.
pub unsafe fn within<T>(location: ChainLocation, body: impl FnOnce() -> T) -> T {
    let Some(limit) = Limit::for_thread() else {
        return body();
    };
    // Nobody else has the limit, so nobody interrupts it.
    let handler = |_| Err(Exception::new(OVERFLOW_TAG, [0, 0]));
    // SAFETY: the caller's contract.
    unsafe {
        match location {
            ChainLocation::Global => limit.enter_on(PollWord::global(), handler, body),
            _ => limit.enter(handler, body),
        }
    }
}

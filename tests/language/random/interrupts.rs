//! Making a poll behave as a call of the thrower does.

use std::cell::Cell;

use cranelift_sjlj::runtime::{Exception, Limit};

thread_local! {
    static LIMIT: Limit = Limit::for_thread().expect("the system knows the stack");
    static NEXT: Cell<Option<Exception>> = const { Cell::new(None) };
}

/// The next poll throws if `state` is odd. For half of the even ones it is interrupted, and goes on.
pub extern "C" fn interrupt(tag: u32, state: usize) {
    NEXT.set((state & 1 == 1).then(|| Exception::new(tag, [state, !state])));
    if state & 3 != 0 {
        LIMIT.with(Limit::interrupt);
    }
}

/// # Safety
///
/// No throw leaves `run`.
pub unsafe fn with_limit<T>(run: impl FnOnce() -> T) -> T {
    // SAFETY: the handler does not throw either.
    LIMIT.with(|limit| unsafe { limit.enter(|_| NEXT.take().map_or(Ok(()), Err), run) })
}

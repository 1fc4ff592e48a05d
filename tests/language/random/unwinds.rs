//! Making one call of the thrower unwind, as a panic.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

thread_local! {
    static COUNTDOWN: Cell<Option<usize>> = const { Cell::new(None) };
}

/// The thrower calls it first.
pub extern "C-unwind" fn may_unwind() {
    if COUNTDOWN.replace(COUNTDOWN.get().and_then(|left| left.checked_sub(1))) == Some(0) {
        resume_unwind(Box::new(()));
    }
}

/// `None` if `run` has called that more often than `countdown` says.
pub fn with_countdown<T>(countdown: Option<usize>, run: impl FnOnce() -> T) -> Option<T> {
    COUNTDOWN.set(countdown);
    catch_unwind(AssertUnwindSafe(run)).ok()
}

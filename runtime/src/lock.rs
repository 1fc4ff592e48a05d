//! A lock that needs no `std`, for state that changes a few times in a process's life.

use core::cell::UnsafeCell;
use core::panic::RefUnwindSafe;
use core::sync::atomic::{AtomicBool, Ordering};

/// With no value it is one byte, which the emitted runtime can take too.
#[derive(Debug)]
#[repr(C)]
pub(crate) struct Lock<T> {
    is_held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only the thread that set `is_held` reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> RefUnwindSafe for Lock<T> {}

impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self {
            is_held: AtomicBool::new(false),
            value: UnsafeCell::new(value),
        }
    }

    /// `work` is short, and neither panics nor throws.
    pub(crate) fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        while self.is_held.swap(true, Ordering::Acquire) {
            core::hint::spin_loop();
        }
        // SAFETY: this thread holds the lock.
        let result = work(unsafe { &mut *self.value.get() });
        self.is_held.store(false, Ordering::Release);
        result
    }
}

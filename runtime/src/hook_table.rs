//! The table of hooks, and calling what is in it.

use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering};

use crate::Exception;

/// A hook that sees an exception while the thrower's frames are still on the stack.
///
/// A hook may throw. The new exception replaces the old one and runs the hooks again.
pub type ThrowHook = unsafe extern "C" fn(exception: &Exception);

/// A hook that also gets the stack pointer of the frame that is about to be resumed. Everything on
/// that stack below `frame` is about to vanish, and nothing at or above it is.
///
/// To stand for a function, compare the address of one of its stack slots or locals. Arguments that
/// are passed on the stack lie in the caller's frame, and so do the slots of an inlined function.
pub type JumpHook = unsafe extern "C" fn(exception: &Exception, frame: *const u8);

/// Laid out as [`HookWords`](crate::abi::HookWords).
#[repr(C)]
pub(crate) struct Hooks {
    pub(crate) throw: AtomicUsize,
    pub(crate) jump: AtomicUsize,
    pub(crate) uncaught: AtomicUsize,
}

impl Hooks {
    /// Whether a throw that finds a handler has no hook to run.
    #[cfg(can_jump)]
    #[inline(always)]
    pub(crate) fn are_idle(&self) -> bool {
        self.throw.load(Ordering::Relaxed) | self.jump.load(Ordering::Relaxed) == 0
    }

    pub(crate) fn on_throw(&self, exception: &Exception) {
        run(&self.throw, exception);
    }

    #[cfg(can_jump)]
    pub(crate) fn on_uncaught(&self, exception: &Exception) {
        run(&self.uncaught, exception);
    }

    /// # Safety
    ///
    /// `landing` is the jump buffer of a live context.
    #[cfg(can_jump)]
    pub(crate) unsafe fn before_jump(
        &self,
        exception: &Exception,
        landing: *const crate::abi::JumpBuffer,
    ) {
        let word = self.jump.load(Ordering::Acquire);
        // SAFETY: the caller's contract, and the word is 0 or a hook that its setter's caller
        // vouched for.
        unsafe {
            if let Some(hook) = transmute::<usize, Option<JumpHook>>(word) {
                hook(exception, (*landing).stack_pointer as *const u8);
            }
        }
    }
}

fn run(slot: &AtomicUsize, exception: &Exception) {
    // SAFETY: the word is 0 or a hook that its setter's caller vouched for.
    unsafe {
        if let Some(hook) = transmute::<usize, Option<ThrowHook>>(slot.load(Ordering::Acquire)) {
            hook(exception);
        }
    }
}

//! Running the hooks, process-wide and scoped. Any of them may throw, so nothing here owns a value.

use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering};

use crate::Exception;
use crate::hook_table::ThrowHook;
#[cfg(feature = "std")]
use crate::scoped_hooks::tell;
use crate::storage::{HOOKS, MORE_HOOKS};

/// Why an exception is setting out, which decides the hooks that see it do so.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Origin {
    Thrown,
    Rethrown,
    /// It landed in a frame that had no handler for it.
    PassedOn,
}

#[inline(always)]
pub(crate) fn on_throw(exception: &Exception, origin: Origin) {
    #[cold]
    fn run_all(exception: &Exception, origin: Origin) {
        if origin == Origin::Thrown {
            on_first_throw(exception);
        }
        run(&HOOKS.throw, exception);
        tell(|hooks| hooks.throw(exception));
    }

    if origin != Origin::PassedOn && HOOKS.watch_throws() {
        run_all(exception, origin);
    }
}

pub(crate) fn on_first_throw(exception: &Exception) {
    run(&MORE_HOOKS.first_throw, exception);
    tell(|hooks| hooks.first_throw(exception));
}

/// The process-wide hook comes first, since it is also what forbids a jump.
///
/// # Safety
///
/// `landing` is the jump buffer of a live context.
#[cfg(can_jump)]
#[cold]
pub(crate) unsafe fn before_jump(exception: &Exception, landing: *const crate::abi::JumpBuffer) {
    use crate::hook_table::JumpHook;

    // SAFETY: the caller's contract, and the word is 0 or a hook that its setter's caller
    // vouched for.
    unsafe {
        let frame = (*landing).stack_pointer as *const u8;
        let word = HOOKS.jump.load(Ordering::Acquire);
        if let Some(hook) = transmute::<usize, Option<JumpHook>>(word) {
            hook(exception, frame);
        }
        tell(|hooks| hooks.jump(exception, frame));
    }
}

/// The process-wide hook comes last, since it is likely to end the process.
#[cfg(can_jump)]
pub(crate) fn on_uncaught(exception: &Exception) {
    tell(|hooks| hooks.uncaught(exception));
    run(&HOOKS.uncaught, exception);
}

/// Nothing puts scoped hooks in force.
#[cfg(not(feature = "std"))]
fn tell(_: impl FnOnce(&dyn crate::hook_table::Hooks)) {}

fn run(slot: &AtomicUsize, exception: &Exception) {
    // SAFETY: the word is 0 or a hook that its setter's caller vouched for.
    unsafe {
        if let Some(hook) = transmute::<usize, Option<ThrowHook>>(slot.load(Ordering::Acquire)) {
            hook(exception);
        }
    }
}

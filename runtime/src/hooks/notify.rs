//! Running the hooks, process-wide and scoped. Any of them may throw, so nothing here owns a value.

use core::mem::transmute;
use core::sync::atomic::{AtomicUsize, Ordering};

#[cfg(feature = "std")]
use super::installed::tell;
use super::table::{HOOKS, concerns_every_throw};
use super::types::ThrowHook;
use crate::Exception;
use crate::abi::message;
use crate::fatal::fatal;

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

    if origin != Origin::PassedOn && concerns_every_throw() {
        run_all(exception, origin);
    }
}

pub(crate) fn on_first_throw(exception: &Exception) {
    run(&HOOKS.first_throw, exception);
    tell(|hooks| hooks.first_throw(exception));
}

/// `frame` is the stack pointer of the frame that is to be resumed.
#[cfg(can_jump)]
#[cold]
pub(crate) fn before_jump(exception: &Exception, frame: *const u8) {
    abort_if_jumps_are_banned(exception);
    // SAFETY: the word is 0 or a function that its setter vouched for.
    unsafe {
        let word = HOOKS.neighbours_chain.load(Ordering::Acquire);
        if let Some(chain) = transmute::<usize, Option<extern "C" fn() -> *const usize>>(word)
            && (crate::arch::stack_pointer()..frame.addr()).contains(&*chain())
        {
            fatal(format_args!("{}", message::TWO_RUNTIMES))
        }
    }
    on_jump(exception, frame);
}

/// Only the hooks, which is all that another unwinder's landing needs.
#[cfg(can_jump)]
#[inline]
pub(crate) fn on_jump(exception: &Exception, frame: *const u8) {
    use super::types::JumpHook;

    // SAFETY: the word is 0 or a hook that its setter's caller vouched for.
    unsafe {
        let word = HOOKS.jump.load(Ordering::Acquire);
        if let Some(hook) = transmute::<usize, Option<JumpHook>>(word) {
            hook(exception, frame);
        }
        let jump = |hooks: &dyn super::types::Hooks| hooks.jump(exception, frame);
        if concerns_every_throw() {
            tell(jump);
        }
        #[cfg(feature = "std")]
        super::installed::end_those_below(frame, jump);
    }
}

/// Ends the process. The process-wide hook comes last, since it is likely to do that itself.
#[cfg(can_jump)]
pub(crate) fn uncaught(exception: &Exception) -> ! {
    abort_if_jumps_are_banned(exception);
    tell(|hooks| hooks.uncaught(exception));
    run(&HOOKS.uncaught, exception);
    fatal(format_args!("{}{}", message::UNCAUGHT, exception.tag))
}

#[cfg(can_jump)]
fn abort_if_jumps_are_banned(exception: &Exception) {
    if HOOKS.jump_bans.load(Ordering::Acquire) != 0 {
        abort_in_abort_model(exception);
    }
}

pub(crate) fn abort_in_abort_model(exception: &Exception) -> ! {
    fatal(format_args!("{}{}", message::ABORT_MODEL, exception.tag))
}

/// Nothing puts scoped hooks in force.
#[cfg(not(feature = "std"))]
fn tell(_: impl FnOnce(&dyn super::types::Hooks)) {}

fn run(slot: &AtomicUsize, exception: &Exception) {
    let word = slot.load(Ordering::Acquire);
    // SAFETY: the word is 0 or a hook that its setter's caller vouched for.
    unsafe {
        if let Some(hook) = transmute::<usize, Option<ThrowHook>>(word) {
            hook(exception);
        }
    }
}

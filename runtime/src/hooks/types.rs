//! The types of the hooks.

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

/// The hooks of one virtual machine, for `with_hooks`. Each method does nothing by default, and
/// runs when the process-wide hook of its name does.
///
/// A method may throw and catch, which runs the hooks again, so it should hold no `RefCell` or lock
/// meanwhile. A panic that leaves a method aborts the process.
#[expect(unused_variables, reason = "the names are documentation")]
pub trait Hooks {
    /// An exception is thrown for the first time. See
    /// [`set_first_throw_hook`](crate::set_first_throw_hook).
    fn first_throw(&self, exception: &Exception) {}

    /// An exception is thrown or rethrown. See [`set_throw_hook`](crate::set_throw_hook).
    fn throw(&self, exception: &Exception) {}

    /// The stack below `frame` is about to vanish. See [`JumpHook`](crate::JumpHook).
    fn jump(&self, exception: &Exception, frame: *const u8) {}

    /// There is no handler. If this returns, the process-wide uncaught hook runs, and then the
    /// runtime aborts.
    fn uncaught(&self, exception: &Exception) {}
}

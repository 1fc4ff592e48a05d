//! Hooks with state of their own, in force while a closure runs.

use super::installed;
use super::types::Hooks;

/// Runs `body` with `hooks` in force on this thread, for throws on any chain.
///
/// ```
/// use cranelift_sjlj_runtime::{Exception, Hooks, catch, throw, with_hooks};
/// use std::cell::Cell;
///
/// #[derive(Default)]
/// struct Vm {
///     errors: Cell<u32>,
/// }
///
/// impl Hooks for Vm {
///     fn first_throw(&self, _: &Exception) {
///         self.errors.update(|count| count + 1);
///     }
/// }
///
/// // SAFETY: the closure owns nothing.
/// let fail = || unsafe { catch::<()>(|| throw(Exception::new(5, [0, 0]))) }.unwrap_err();
/// let (one, other) = (Vm::default(), Vm::default());
/// with_hooks(&one, || {
///     fail();
///     with_hooks(&other, fail);
///     fail();
/// });
/// assert_eq!((one.errors.get(), other.errors.get()), (2, 1));
/// ```
///
/// Calls nest, and only the innermost one's hooks run. The outer ones are back when `body` returns,
/// panics or throws. Process-wide hooks run too: each before its method, but for the uncaught hook.
///
/// While it runs on any thread, throws on all of them take the slower way that looks for hooks.
///
/// # Fibers
///
/// Hooks belong to the thread. Put this around the code that resumes a fiber, as `with_chain` is.
/// A fiber may call it too, but must not suspend inside `body`. The process aborts if calls end in
/// another order than they began in, or on another thread.
pub fn with_hooks<T>(hooks: &dyn Hooks, body: impl FnOnce() -> T) -> T {
    installed::run(Some(hooks), &|| {}, body)
}

//! Hooks with state of their own, in force while a closure runs.

use core::cell::Cell;
use core::ptr::NonNull;

use super::table;
use super::types::Hooks;
use crate::fatal::fatal;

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
/// Calls nest, and only the innermost one's hooks run. The outer ones are back when `body` returns
/// or panics. Process-wide hooks run too: each before its method, but for the uncaught hook.
///
/// This function has work left after `body`, so by [rule 1](crate#safety-rules) no throw may leave
/// it: put the `catch` inside. While it runs on any thread, throws on all of them take the slower
/// way that looks for hooks.
///
/// # Fibers
///
/// Hooks belong to the thread. Put this around the code that resumes a fiber, as `with_chain` is.
/// A fiber may call it too, but must not suspend inside `body`. The process aborts if calls end in
/// another order than they began in, or on another thread.
pub fn with_hooks<T>(hooks: &dyn Hooks, body: impl FnOnce() -> T) -> T {
    let scope = Scope { hooks };
    let own = Some(NonNull::from(&scope).cast());
    table::activate();
    let _in_force = InForce {
        own,
        outer: replace_innermost(own),
    };
    body()
}

/// Calls `run` with the hooks that are in force on this thread, if any are. It may throw.
pub(super) fn tell(run: impl FnOnce(&dyn Hooks)) {
    if let Some(scope) = innermost() {
        // SAFETY: a scope is the innermost only while its `with_hooks` runs, since no throw skips
        // that frame (rule 1) and no fiber leaves it suspended (rule 2).
        run(unsafe { scope.as_ref() }.hooks);
    }
}

/// One call of [`with_hooks`], which its address identifies.
struct Scope<'a> {
    hooks: &'a dyn Hooks,
}

type Link = Option<NonNull<Scope<'static>>>;

std::thread_local!(static INNERMOST: Cell<Link> = const { Cell::new(None) });

// Inlining these would let the compiler keep the address across a switch of threads.
#[inline(never)]
fn innermost() -> Link {
    INNERMOST.get()
}

#[inline(never)]
fn replace_innermost(scope: Link) -> Link {
    INNERMOST.replace(scope)
}

struct InForce {
    own: Link,
    outer: Link,
}

impl Drop for InForce {
    fn drop(&mut self) {
        table::deactivate();
        if replace_innermost(self.outer) != self.own {
            fatal(format_args!(
                "a fiber was suspended inside with_hooks, or a throw left it"
            ));
        }
    }
}

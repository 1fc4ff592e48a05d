//! The running calls that have installed something on this thread, such as hooks or a limit.
//!
//! A jump that leaves such a call first undoes what it installed. While there is one, every throw that could
//! leave it takes the slow way, which is where that happens.

use core::cell::Cell;
#[cfg(can_jump)]
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::AtomicUsize;
#[cfg(can_jump)]
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::table::{self, Concern};
use super::types::Hooks;
use crate::fatal::fatal;
use crate::on_exit::OnExit;

/// One such call. It lies in that call's frame.
struct Installed<'a> {
    outer: Link,
    hooks: Option<&'a dyn Hooks>,
    undo: &'a dyn Fn(),
}

type Link = Option<NonNull<Installed<'static>>>;

std::thread_local!(static INNERMOST: Cell<Link> = const { Cell::new(None) });

// Inlining these would let the compiler keep the address across a switch of threads.
#[inline(never)]
fn innermost() -> Link {
    INNERMOST.get()
}

#[inline(never)]
fn replace_innermost(link: Link) -> Link {
    INNERMOST.replace(link)
}

/// Those of this thread, from the innermost outwards.
fn calls<'running>() -> impl Iterator<Item = &'running Installed<'static>> {
    // SAFETY: a call is on the list only while it runs, since no fiber leaves it suspended (rule 2).
    let at = |link: Link| link.map(|call| unsafe { call.as_ref() });
    core::iter::successors(at(innermost()), move |call| at(call.outer))
}

impl Installed<'_> {
    fn concern(&self) -> Concern {
        match self.hooks {
            Some(_) => Concern::EveryThrow,
            None => Concern::FarThrows,
        }
    }

    fn end(&self) {
        table::deactivate(self.concern());
        if replace_innermost(self.outer) != Some(NonNull::from(self).cast()) {
            fatal(format_args!(
                "a fiber was suspended inside `with_hooks` or `Limit::enter`"
            ));
        }
        (self.undo)();
    }
}

/// Runs `body` with `hooks` in force, and then `undo`, however `body` ends.
pub(crate) fn run<T>(hooks: Option<&dyn Hooks>, undo: &dyn Fn(), body: impl FnOnce() -> T) -> T {
    let outer = innermost();
    let call = Installed { outer, hooks, undo };
    table::activate(call.concern());
    replace_innermost(Some(NonNull::from(&call).cast()));
    let _end = OnExit(|| call.end());
    body()
}

/// Calls `run` with the hooks that are in force on this thread, if any are. It may throw.
pub(super) fn tell(run: impl FnOnce(&dyn Hooks)) {
    calls().find_map(|call| call.hooks).map(run);
}

/// Ends the calls that a jump to `frame` leaves. `jump` runs for each set of hooks that comes into force.
///
/// A call on another stack does not lie between the thrower and `frame`.
#[cfg(can_jump)]
pub(super) fn end_those_below(frame: *const u8, jump: impl Fn(&dyn Hooks)) {
    let skipped = crate::arch::stack_pointer()..frame.addr();
    while let Some(call) = calls().next()
        && skipped.contains(&core::ptr::from_ref(call).addr())
    {
        call.end();
        if call.hooks.is_some() {
            tell(&jump);
        }
    }
}

std::thread_local! {
    /// The two ends of the stack above the innermost call that no jump would undo.
    static ABOVE_UNWATCHED: [AtomicUsize; 2] = const { [const { AtomicUsize::new(0) }; 2] };
}

#[cfg(can_jump)]
#[inline]
fn above_unwatched() -> Range<usize> {
    ABOVE_UNWATCHED.with(|[start, end]| start.load(Relaxed)..end.load(Relaxed))
}

/// The range is empty while it changes, for a signal handler may look.
#[cfg(can_jump)]
#[inline]
fn set_above_unwatched(stack: Range<usize>) {
    ABOVE_UNWATCHED.with(|[start, end]| {
        end.store(0, Relaxed);
        start.store(stack.start, Release);
        end.store(stack.end, Release);
    });
}

/// Runs `body` in a call that has installed something, and has seen no try around it. That call's stack ends
/// at `high`, which is 0 if nobody knows.
#[cfg(can_jump)]
pub(crate) fn run_unwatched<T>(high: usize, body: impl FnOnce() -> T) -> T {
    let outer = above_unwatched();
    set_above_unwatched(crate::arch::stack_pointer()..high);
    let _end = OnExit(|| set_above_unwatched(outer.clone()));
    // In a frame of its own, so that a `catch` in it lies below that stack pointer.
    #[inline(never)]
    fn call<T>(body: impl FnOnce() -> T) -> T {
        body()
    }
    call(body)
}

/// For a `catch` on a chain of the program's own, which such a call cannot see, once it has caught.
#[cfg(can_jump)]
#[inline(always)]
pub(crate) fn check_nothing_was_skipped() {
    #[inline(never)]
    fn check(catcher: usize) {
        // A signal's stack may be a local of one of those frames.
        if above_unwatched().contains(&catcher) && !crate::signals::is_on_their_stack() {
            fatal(format_args!(
                "a throw has left `Limit::enter`; on a chain of your own, put the `catch` inside it"
            ));
        }
    }
    check(crate::arch::stack_pointer());
}

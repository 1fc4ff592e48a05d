//! The runtime for code compiled with `cranelift-sjlj`, for hosts written in Rust.
//!
//! Call generated code inside [`catch`], and write the helpers that it calls with [`helpers!`] or
//! [`throwing`]:
//!
//! ```
//! use cranelift_sjlj_runtime::{Exception, catch, throwing};
//!
//! const DIVISION_BY_ZERO: Exception = Exception::new(1, [0, 0]);
//!
//! extern "C" fn divide(a: i64, b: i64) -> i64 {
//!     // SAFETY: this frame owns nothing, and its callers keep rule 1.
//!     unsafe { throwing(|| a.checked_div(b).ok_or(DIVISION_BY_ZERO)) }
//! }
//!
//! // SAFETY: the closures own nothing.
//! assert_eq!(unsafe { catch(|| divide(6, 3)) }, Ok(2));
//! assert_eq!(unsafe { catch(|| divide(6, 0)) }, Err(DIVISION_BY_ZERO));
//! ```
//!
//! # Safety rules
//!
//! A throw is a jump. The frames between the thrower and the handler vanish without running
//! anything, which the compiler cannot check; that is why throwing and catching are `unsafe`.
//! The functions here cite these rules by number.
//!
//! 1. **No skipped Rust frame has work left.** It owns no value with a destructor and is not
//!    inside [`catch_unwind`], the closure of [`throwing`], a thread scope or any other function
//!    that counts on regaining control. [`throwing`] gets a helper's own frames out of the way first,
//!    and a throw undoes a `with_hooks` or a [`Limit::enter`] that it leaves.
//! 2. **A chain belongs to one running stack.** Every context on it is in a live frame of the
//!    stack that throws. Code that switches stacks switches chains with [`with_chain`],
//!    [`swap_chain`] or [`Chain::swap`]. Generated code may call `sjlj_swap_chain` anywhere, but its
//!    other calls return, or throw, with the chain that they were entered with. No `longjmp`
//!    or throw on another chain leaves a frame that is inside a try. A panic may, and runs only cleanups.
//!    No fiber is suspended inside `with_hooks`.
//! 3. **Everyone uses the same chain.** Hosts throw and catch on the chain that the generated
//!    code was configured with: the free functions for the thread's, [`Chain`] for any other.
//! 4. **A throw leaves only through calls that may throw.** It does not leave a signal handler, a
//!    matcher, or a function that was promised not to throw.
//! 5. **A foreign exception lives while a handler holds it.** Once another language's exception
//!    has landed in generated code or a [`catch`], its header stays valid until it is thrown again
//!    or given to `sjlj_unwind_delete_exception`, through the same copy of this runtime.
//!
//! Any [`Exception`] may be thrown. One that merely looks like a panic or a foreign exception, or is
//! a copy of one that has ended, is an ordinary exception. But the words that a cleanup gets for another
//! unwinder's exception may be thrown only by that cleanup.
//!
//! # Features
//!
//! `std` (default) carries panics and owned values across generated code, and adds backtraces,
//! `with_hooks`, the walk model and the personality model's unwinder.
//! Without it the crate is `no_std`, for Linux and bare metal.
//!
//! [`catch_unwind`]: https://doc.rust-lang.org/std/panic/fn.catch_unwind.html

#![warn(missing_debug_implementations)]
#![no_std]

#[cfg(feature = "std")]
extern crate std;

#[doc(hidden)]
pub mod abi;
#[doc(hidden)]
pub mod jit;

mod arch;
mod exception;
mod fatal;
#[cfg(feature = "helper-list")]
mod helper_list;
mod hooks;
#[cfg(any(can_jump, feature = "std"))]
mod on_exit;
mod shared;

#[cfg(feature = "helper-list")]
#[doc(hidden)]
pub use inventory as __inventory;

pub use exception::{Exception, ExceptionKind};
pub use hooks::{
    Hooks, JumpHook, ThrowHook, set_first_throw_hook, set_jump_hook, set_throw_hook,
    set_uncaught_hook,
};

#[cfg(feature = "std")]
mod backtrace;
#[cfg(all(
    feature = "std",
    target_os = "linux",
    any(can_jump, target_env = "gnu")
))]
mod fde;
#[cfg(feature = "std")]
mod fork;
#[cfg(all(feature = "std", unix))]
mod loader;
#[cfg(feature = "std")]
mod signals;
#[cfg(feature = "std")]
mod walk;
#[cfg(feature = "std")]
pub use {
    backtrace::{Backtrace, CallSite, Frame},
    hooks::with_hooks,
};

// Other architectures have the abort model only, which needs none of this.
#[cfg(can_jump)]
mod chain;
#[cfg(can_jump)]
mod fiber;
#[cfg(can_jump)]
mod foreign_unwind;
#[cfg(can_jump)]
mod host;
#[cfg(can_jump)]
mod limit;
#[cfg(all(can_jump, feature = "std", target_os = "linux"))]
mod neighbour;
#[cfg(all(can_jump, feature = "std"))]
mod personality;
#[cfg(can_jump)]
mod throw;
#[cfg(can_jump)]
mod tls;

#[cfg(can_jump)]
#[doc(hidden)]
pub use host::{Outcome as __Outcome, barrier::CHECKS_BODIES as __CHECKS_BODIES};
#[cfg(all(can_jump, feature = "std"))]
pub use host::{OwnedException, catch_owned};
#[cfg(can_jump)]
pub use {
    chain::Chain,
    fiber::{swap_chain, with_chain},
    host::{catch, rethrow, throw, throwing},
    limit::{Limit, PollWord, Stop, hold_interrupts},
};

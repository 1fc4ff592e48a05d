//! Hooks: functions that a program can have called during a throw, for the process or for a scope.

#[cfg(feature = "std")]
pub(crate) mod installed;
pub(crate) mod notify;
#[cfg(feature = "std")]
mod scoped;
mod set;
pub(crate) mod table;
mod types;

#[cfg(feature = "std")]
pub use scoped::with_hooks;
pub use set::{set_first_throw_hook, set_jump_hook, set_throw_hook, set_uncaught_hook};
pub use types::{Hooks, JumpHook, ThrowHook};

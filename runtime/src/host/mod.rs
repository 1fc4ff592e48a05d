//! What a host in Rust uses: catching and throwing, helpers, and exceptions that own a value or a panic.

pub(crate) mod barrier;
mod catch;
mod helper_macro;
pub(crate) mod panics;
mod pending_throw;
pub(crate) mod release;

#[cfg(feature = "std")]
mod owned;
#[cfg(feature = "std")]
mod tickets;

pub use catch::{catch, rethrow, throw, throwing};
pub use helper_macro::Outcome;
#[cfg(feature = "std")]
pub use {catch::catch_owned, owned::OwnedException};

//! What a host in Rust uses: catching and throwing, helpers, and exceptions that own a value or a panic.

mod catch;
mod helper_macro;
pub(crate) mod panics;
mod pending_throw;

#[cfg(feature = "std")]
mod owned;
#[cfg(feature = "std")]
mod tickets;

pub use catch::{catch, rethrow, throw, throwing};
pub use helper_macro::Outcome;
#[cfg(feature = "std")]
pub use {catch::catch_owned, owned::OwnedException};

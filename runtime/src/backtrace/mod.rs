//! Backtraces of generated code.
//!
//! A walk goes from one return address to the next, and asks the same question of each: what is the
//! *step* to its caller? An address in a table of calls is generated code, whose step follows the
//! frame pointer. Any other is the host's, whose step the platform's unwind tables describe. The
//! answers are cached, so a frame that has been seen before costs one look-up.

mod cache;
mod capture;
mod exports;
mod frame;
mod index;
mod registry;
mod sources;
mod table;

#[cfg(can_jump)]
mod host;
#[cfg(can_jump)]
mod registers;
#[cfg(all(test, can_jump))]
mod tests;
#[cfg(can_jump)]
mod walk;

pub use capture::Backtrace;
pub(crate) use exports::symbol;
pub use frame::{CallSite, Frame};
pub use registry::Registration;

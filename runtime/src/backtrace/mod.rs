//! Backtraces of generated code: the numbers of the calls that a [walk](crate::walk) meets.

mod capture;
mod exports;
mod frame;

pub use capture::Backtrace;
pub(crate) use exports::symbol;
pub use frame::{CallSite, Frame};

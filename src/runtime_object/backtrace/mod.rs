//! Backtraces: the part of the runtime that is emitted only for a program that asks for them, and
//! the two functions with which each of its objects registers its table.
//!
//! It shares the list of tables with the runtime crate, but is as plain as can be: it searches every
//! function for each frame, under the list's lock, and leaves the host's frames to the system's unwinder.

mod build;
mod hosts;
mod registry;
mod walk;

pub(crate) use build::{ON_LOAD, ON_UNLOAD, TABLE};

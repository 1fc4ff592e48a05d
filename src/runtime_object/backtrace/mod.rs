//! Backtraces: the part of the runtime that is emitted only for a program that asks for them, and
//! the two functions with which each of its objects registers its table.
//!
//! It shares the list of tables with the runtime crate. Unlike that, it holds the list's lock while
//! it follows generated frames, and leaves the host's frames to the system's unwinder every time.

mod build;
mod hosts;
mod registry;
mod walk;

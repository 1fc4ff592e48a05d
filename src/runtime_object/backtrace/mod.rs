//! Backtraces: the part of the runtime that is emitted only for a program that asks for them, and
//! the two functions with which each of its objects registers its table.
//!
//! It shares a list of sources with the runtime crate, whose index it can so ask. It has no index of its own:
//! it searches every function of its tables for each frame, and leaves the host's frames to the system's unwinder.

mod build;
mod hosts;
mod registry;
mod table;
mod walk;

pub(crate) use build::{ON_LOAD, ON_UNLOAD, TABLE};

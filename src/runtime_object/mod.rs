//! The runtime of the direct and abort models, as IR, so that it can be emitted for any target.
//!
//! It behaves as `cranelift-sjlj-runtime` does; `sjlj.h` and `docs/abi.md` describe the symbols.

mod abort;
mod accessors;
mod backtrace;
mod bounds;
mod build;
mod catching;
mod direct;
mod fatal;
mod flow;
mod foreign_unwind;
mod hooks;
mod limits;
mod memory;
mod neighbour;
mod runtime;
mod shadow_stack;
mod unwound_frame;

pub(crate) use backtrace::{ON_LOAD, ON_UNLOAD, TABLE};
pub(crate) use neighbour::MEET;
pub(crate) use runtime::{Runtime, Variable};

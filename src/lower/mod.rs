//! Replaces the protected calls of an optimised function by a context, call-site stores, a landing
//! with its dispatch, and spills. `docs/lowering.md` shows the IR before and after.

mod foreign_unwind;
mod form;
mod landing;
mod large_frame;
mod merges;
mod pads;
mod phase;
mod polls;
mod returns;
mod setjmp;
mod spill;
mod straighten;
mod transitions;

pub(crate) use large_frame::count_frame;
pub(crate) use phase::run;
pub(crate) use polls::{lower_polls_alone, write_poll_tests};
pub(crate) use straighten::straighten;

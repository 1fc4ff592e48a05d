//! Walking the stack, for backtraces and for the throws of the walk model.
//!
//! A walk goes from one return address to the next, and asks the same question of each: what is the
//! *step* to its caller? An address in a table of calls is generated code, whose step follows the
//! frame pointer. Any other is the host's, whose step the platform's unwind tables describe. The
//! answers are cached, so a frame that has been seen before costs one look-up.

mod cache;
mod index;
pub(crate) mod jit_code;
pub(crate) mod registry;
mod sources;
mod table;

#[cfg(can_jump)]
mod host;
#[cfg(can_jump)]
mod registers;
#[cfg(can_jump)]
mod stack;
#[cfg(all(test, can_jump))]
mod tests;

#[cfg(can_walk)]
mod search;
#[cfg(all(can_walk, unix))]
mod side_stack;
pub(crate) mod walkers;

#[cfg(can_walk)]
pub(crate) use {
    host::{Lifetime, lifetime_of},
    search::{Search, land_among_cached_frames},
};
#[cfg(can_jump)]
pub(crate) use {
    registers::Registers,
    stack::{Step, Walk},
};

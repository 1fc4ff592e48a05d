//! The entry points that throw and catch, and the one that other languages' unwinders call.

mod exports;
mod foreign_unwind;
mod raise;
#[cfg(can_walk)]
pub(crate) mod walked;

pub(crate) use exports::{default_chain, sjlj_rethrow, sjlj_throw, symbol};
pub(crate) use foreign_unwind::foreign_unwind;
pub(crate) use raise::raise;

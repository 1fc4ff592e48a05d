//! The entry points that throw and catch.

mod exports;
mod raise;
#[cfg(can_walk)]
pub(crate) mod walked;

pub(crate) use exports::{default_chain, sjlj_rethrow, sjlj_throw, symbol};
pub(crate) use raise::raise;

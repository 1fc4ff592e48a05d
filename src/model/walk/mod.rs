//! The walk model: a throw finds the nearest call that has handlers by its return address.
//!
//! It is the direct model without links and call-site stores. The table of calls says which pad each return
//! address has, and the function's [landing](crate::target::append_landing) stores that number for the dispatch.

mod entrance;
mod model;

pub(crate) use entrance::{Anchor, write_entrance};
pub(super) use model::Walk;

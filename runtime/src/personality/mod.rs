//! The personality model's unwinder: the Itanium ABI's two phases, over the chain.
//!
//! A direct-model context on the chain counts as a handler for everything; its own code passes on
//! what it does not want. So does a walk-model call that has handlers. That is how the models mix, and how a host catches.
//!
//! Every `unsafe fn` here requires the [safety rules](crate#safety-rules), and pointers that are
//! valid as the Itanium ABI describes them.

mod exports;
mod foreign;
mod itanium;
mod phases;
mod pointer;
mod record;
mod routines;

pub(crate) use exports::symbol;
pub(crate) use phases::throw;
pub(crate) use record::end_if_foreign;

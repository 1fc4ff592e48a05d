//! What the front end has said about its symbols and tags, and which of that a function's code rests on.

mod escapes;
mod known;
mod layered;
mod premises;
mod suspects;

pub(crate) use escapes::{Escapes, Place, Way};
pub(crate) use known::{Basis, Callee, Facts, exposes_chain, never_throws};
pub use known::{Intrinsic, Symbol};
pub(crate) use layered::LayeredMap;
pub(crate) use premises::Premises;
pub(crate) use suspects::{Doubt, Serial, Suspicion, mark_at};

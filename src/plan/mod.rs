//! Every decision that holds for a whole compiler, made once.
//!
//! A [`Plan`] comes from the ISA, the `Config`, the model's [`Rules`] and the [`Placement`]. The
//! phases get that and the front end's facts as their [`Environment`], and never see what it was made from.

mod chain;
mod decisions;
mod environment;
mod isas;
mod rules;

pub(crate) use chain::{Chain, ThreadAccess};
pub(crate) use decisions::{Placement, Plan};
pub(crate) use environment::Environment;
pub(crate) use isas::Isas;
#[cfg(all(test, feature = "all-arch"))]
pub(crate) use isas::Tls;
pub(crate) use rules::{Catching, Route, Rules};

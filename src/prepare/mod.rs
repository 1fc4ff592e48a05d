//! What comes before the optimiser: refusals, and the rewrites that it can profit from.

mod caught_tag;
mod finally;
mod generator;
mod payload;
mod phase;
mod polls;
mod redundant_params;
mod release;
mod return_area;
mod suspects;
mod unwinds;
mod validate;
mod wrap;

pub(crate) use phase::run;
pub(crate) use suspects::judge_suspects;
pub(crate) use validate::{intrinsic_address, takes_an_exception, validate};

//! The exception models, each in one place.
//!
//! A model states its `Rules`, which is all that the analyses read, and implements [`Model`] and, if
//! it catches, [`Protocol`]. Neither trait has a default. The two other places that name the models,
//! the emitted runtime and the checker, do so in exhaustive matches.

mod abort;
mod direct;
mod interface;
mod links;
mod personality;
mod select;
mod tables;
pub(crate) mod walk;

pub(crate) use interface::{Group, Model, Protocol, Throws};
pub(crate) use select::select;
pub(crate) use tables::Tables;

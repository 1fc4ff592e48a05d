//! Gives the ways through a `finally` their own copies of it, so that a cleanup leads to no
//! `return` and the normal path carries nothing for it.
//!
//! - A *selector* is a block parameter that is a constant on every edge, and that a `brif` tests.
//! - Its *body* is its block, and every block on a path from there to such a test.
//! - A *border* is a block outside a body whose immediate dominator is inside.
//!
//! The edges with each constant get a copy of the body, in which the tests are jumps. What follows
//! the body is never copied, so nested statements have one cleanup each.
//!
//! The cost is linear: there are a fixed number of rounds, a search gives up at a fixed size, and
//! all rewriting is paid from a budget in proportion to the function. Only a function with the
//! builder helpers' mark is looked at.
//!
//! `tags` does a like service for the ladders of cleanups, which have no selector.

mod borders;
mod copy;
mod graph;
mod rounds;
mod selectors;
mod tags;
mod tidy;

pub(super) use rounds::unshare;
pub(super) use tags::read_tags_late;

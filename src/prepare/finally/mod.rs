//! Gives an exception its own copy of each `finally`, so that a cleanup leads to no `return` and the
//! normal path carries nothing for it.
//!
//! The builder helpers emit a `finally` once. Its first block, the *header*, has a *flag* for its first
//! parameter. The exception passes the address of the function's mark for that, and every other way in
//! passes 0. The *body* is the header and every block on a path from there to a test of the flag.
//!
//! ```text
//!   normal   exception            normal   exception
//!      \0     /&mark                |          |
//!       header(flag)       =>     header     header'
//!       brif flag                   |          |
//!      /       \                    |          |
//!   go on    rethrow              go on     rethrow
//! ```
//!
//! What follows the body is never copied, so nested statements have one cleanup each. The cost is linear:
//! a search gives up at a fixed size, and all rewriting is paid from a budget in proportion to the function.
//!
//! `tags` does a like service for the ladders of cleanups, which have no flag.

mod body;
mod closing;
mod copy;
mod dead_params;
mod graph;
mod phase;
mod tags;

pub(super) use phase::copy_for_exceptions;
pub(super) use tags::read_tags_late;

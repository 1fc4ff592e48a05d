//! Everything that only reads IR.
//!
//! A *protected call* is a `try_call` whose handlers an exception can reach by a jump. Its *pad*
//! is the block where the matching for that call begins. A block is *after a landing* if a pad
//! can reach it, and *handler-only* if nothing else can.

mod call_sites;
mod chain_changes;
pub(crate) mod finally_flags;
mod flow;
mod nothrow;
mod region;
mod saves;
mod spills;
mod survey;
mod throwers;

pub(crate) use call_sites::{CallSites, Site};
pub(crate) use chain_changes::changes_chain;
pub(crate) use flow::Flow;
pub(crate) use nothrow::{cannot_throw, find_nothrow};
pub(crate) use region::{Region, Transition};
pub(crate) use saves::{integers_across_a_call, reached_by_a_landing, resumes};
pub(crate) use spills::{Home, Spill, Spills, StorePoint, plan_spills};
pub(crate) use survey::{Role, Survey, callee_of};

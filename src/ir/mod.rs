//! Tools for writing IR, shared by the phases before and after the optimiser. None knows a model.

mod blocks;
mod calls;
mod chain;
mod clauses;
mod cold;
pub(crate) mod edges;
mod editor;
mod frame;
mod jump;
mod matching;
mod polls;
mod switch;
mod throws;
mod zero;

pub(crate) use blocks::{copy_inst, join_blocks, remove_params, remove_unreachable, split_before};
pub(crate) use calls::make_try_call;
pub(crate) use clauses::{Clause, ClauseKind, MatcherContext, Test, clause_edges};
pub(crate) use cold::{make_cold_since, spread_cold};
#[cfg(feature = "frontend")]
pub(crate) use editor::NEVER_REACHED;
#[cfg(feature = "object")]
pub(crate) use editor::write_function;
pub(crate) use editor::{Additions, Editor, empty_wrapper};
pub(crate) use frame::Frame;
pub(crate) use matching::{Source, Thrown};
pub(crate) use polls::{MUST_THROW, PollStub};
pub(crate) use switch::Arguments;
pub(crate) use throws::{needs_thunk, thunk};
pub(crate) use zero::zero;

//! Tools for writing IR, shared by the phases before and after the optimiser.

mod calls;
mod clauses;
mod editor;
mod frame;
mod matching;
mod switch;

pub(crate) use calls::{call_signature, direct_callee};
pub(crate) use clauses::{Clause, Context, Test};
pub(crate) use editor::{Additions, Editor};
pub(crate) use frame::{Frame, offset};
pub(crate) use matching::{Source, Thrown};

pub(crate) use crate::names::local;

use cranelift_codegen::ir::TrapCode;

/// The code of the traps after calls that never return. None of them can run.
pub(crate) const NEVER_REACHED: TrapCode = TrapCode::unwrap_user(1);

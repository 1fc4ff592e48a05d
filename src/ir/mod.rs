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

use cranelift_codegen::ir::TrapCode;

/// The code of the traps after calls that never return. None of them can run.
pub(crate) const NEVER_REACHED: TrapCode = TrapCode::unwrap_user(1);

/// Names that stand for a function's own parts, and never reach a symbol table as imports.
pub(crate) mod local {
    pub(crate) const BODY: &str = "sjlj_body";
    pub(crate) const TABLES: &str = "sjlj_tables";
    /// The address of this is to become a read of the thread pointer.
    pub(crate) const THREAD_POINTER: &str = "sjlj_thread_pointer";
    /// A call to this marks a return whose epilogue is to be shortened.
    pub(crate) const RETURN: &str = "sjlj_return";
    /// The same, for one that is also to become an indirect jump.
    pub(crate) const RETURN_BY_JUMP: &str = "sjlj_return_by_jump";
}

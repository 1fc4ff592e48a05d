//! The edge by which an exception gets from a call to the cleanups of a scope.
//!
//! It is one item in the call's table, with the tag of a `finally`. The items after it never get
//! control, but tell the personality model's search that the function has a handler. If no cleanup
//! turns out to be due at the call, the item moves outwards or goes, and those items take over.

use cranelift_codegen::ir::{Block, Inst};

use super::clauses::Handler;

#[derive(Debug)]
pub(super) struct Landing {
    pub(super) call: Inst,
    /// It takes the payload, and is empty and unsealed.
    pub(super) block: Block,
    /// The other clauses of the call.
    pub(super) handlers: Vec<Handler>,
}

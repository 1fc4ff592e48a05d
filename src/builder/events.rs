//! Cleanups, and the places where each is deferred or cancelled.

use cranelift_codegen::ir::{Block, Inst};

/// Code that [`Scopes::defer`](super::Scopes::defer) has put off until its scope is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cleanup {
    /// How many levels are open, with its scope.
    pub(super) depth: usize,
    pub(super) scope: ScopeId,
    /// How many its scope had before it.
    pub(super) index: usize,
}

/// Tells a scope from every other in the function.
pub(super) type ScopeId = u32;

/// The place where a cleanup is deferred or cancelled.
#[derive(Clone, Copy, Debug)]
pub(super) struct Event {
    pub(super) cleanup: Cleanup,
    pub(super) is_due: bool,
    pub(super) block: Block,
    /// Absent at the top of the block.
    pub(super) follows: Option<Inst>,
}

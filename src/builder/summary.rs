//! What the scopes outside need to know of one that has ended, so that they need not walk its blocks again.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::ir::{Block, Inst};

use super::states::States;

/// Where control can get to from a scope's blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Target {
    Block(Block),
    /// By a return.
    Caller,
    /// By a call, which may throw past a cleanup that was deferred later.
    Callee,
    /// Wherever the exit with this entrance resumes, after a `finally` that is still to come.
    Resumption(Block),
}

/// It stands for everything from the end of the scope's first block on. Its states are those of outer cleanups.
#[derive(Debug, Default)]
pub(super) struct Summary {
    /// Each with one of the terminators that lead there.
    pub(super) ways: FxHashMap<(Target, States), Inst>,
    /// What is cancelled somewhere, and so must be due at the beginning.
    pub(super) cancels: States,
}

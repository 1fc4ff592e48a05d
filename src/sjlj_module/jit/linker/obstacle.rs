//! Why a definition is blocked.

use cranelift_module::{FuncId, FuncOrDataId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Obstacle {
    Missing(FuncOrDataId),
    MissingLibCall(String),
    /// This import is a helper, and was promised not to throw.
    WrongPromise(FuncId),
    TooFar {
        from: FuncOrDataId,
        to: String,
    },
    /// The module does not accept this function yet. The text says why.
    Refused(FuncId, String),
    /// What the JIT's memory said.
    Failed(String),
    /// What the JIT said as it panicked.
    Panicked(String),
}

impl Obstacle {
    /// Whether it can go although no symbol has come, so that every link has to try again.
    pub(super) fn may_pass(&self) -> bool {
        matches!(self, Self::Refused(..) | Self::Failed(_))
    }
}

//! How generated code finds the head of its chain.

/// A `ChainLocation`, resolved for a target and a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Chain {
    /// No context is ever linked.
    Unused,
    Thread(ThreadAccess),
    Global,
    VmContext {
        offset: i32,
    },
    PinnedRegister {
        offset: i32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ThreadAccess {
    /// By calling the runtime.
    Call,
    /// With a `tls_value`.
    Variable,
    /// From the thread pointer, at this distance for the head.
    Offset(i32),
}

impl Chain {
    /// Whether the runtime must be given the head's address, because it is not the thread's.
    pub(crate) fn is_passed_to_runtime(self) -> bool {
        match self {
            Self::Unused | Self::Thread(_) => false,
            Self::Global | Self::VmContext { .. } | Self::PinnedRegister { .. } => true,
        }
    }

    pub(crate) fn is_in_vmctx(self) -> bool {
        matches!(self, Self::VmContext { .. })
    }

    pub(crate) fn is_behind_pinned_register(self) -> bool {
        matches!(self, Self::PinnedRegister { .. })
    }
}

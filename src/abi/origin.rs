//! The one difference between a throw and a rethrow: which entries of the runtime they call.

use cranelift_sjlj_runtime::abi::symbol;

use crate::abi::names::local;

/// Whether hooks are told that an exception is new.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    Throw,
    Rethrow,
}

/// The names that go with an [`Origin`]. `docs/abi.md` has the signatures.
pub(crate) struct Entries {
    /// It finds the chain by itself.
    pub(crate) plain: &'static str,
    pub(crate) on_chain: &'static str,
    /// For a personality-model function that has cleanups.
    pub(crate) from_context: &'static str,
    /// For a walk-model function.
    pub(crate) walking: &'static str,
    /// For a throw that became a branch.
    pub(crate) run_hooks: &'static str,
    pub(crate) thunk_prefix: &'static str,
}

impl Origin {
    #[cfg(feature = "object")]
    pub(crate) const ALL: [Self; 2] = [Self::Throw, Self::Rethrow];

    pub(crate) const fn entries(self) -> Entries {
        match self {
            Self::Throw => Entries {
                plain: symbol::THROW,
                on_chain: symbol::THROW_ON,
                from_context: symbol::THROW_FROM,
                walking: symbol::WALK_THROW,
                run_hooks: symbol::RUN_HOOKS,
                thunk_prefix: local::THUNK_PREFIX,
            },
            Self::Rethrow => Entries {
                plain: symbol::RETHROW,
                on_chain: symbol::RETHROW_ON,
                from_context: symbol::RETHROW_FROM,
                walking: symbol::WALK_RETHROW,
                run_hooks: symbol::RUN_RETHROW_HOOKS,
                thunk_prefix: local::RETHROW_THUNK_PREFIX,
            },
        }
    }
}

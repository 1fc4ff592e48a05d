//! The JIT, for methods that have only `&self`.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Asking the JIT for a symbol means declaring it, which `get_address` has to do through a shared
/// reference. A `RefCell` would take `Sync` away from modules that write objects.
pub(super) struct Shared<M>(Mutex<M>);

impl<M> Shared<M> {
    pub(super) fn new(jit: M) -> Self {
        Self(Mutex::new(jit))
    }

    /// The linker outlives the JIT's panics.
    pub(super) fn lock(&self) -> MutexGuard<'_, M> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn into_inner(self) -> M {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

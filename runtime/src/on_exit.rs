//! Work that a panic must not skip.

/// Runs a closure at the end of its scope, also when a panic ends it.
pub(crate) struct OnExit<F: Fn()>(pub(crate) F);

impl<F: Fn()> Drop for OnExit<F> {
    #[inline(always)]
    fn drop(&mut self) {
        self.0();
    }
}

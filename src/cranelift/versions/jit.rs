//! The JIT's defaults.

/// The `is_pic` flag that `JITBuilder::new` sets. A JIT that does not set it refuses it.
#[doc(hidden)]
pub fn jit_is_pic() -> bool {
    cfg!(all(cranelift_since = "0.136", target_arch = "x86_64"))
}

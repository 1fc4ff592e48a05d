//! One interface to what Cranelift's versions spell differently.
//!
//! The root manifest builds these sources with the oldest Cranelift. Each numbered folder here has a
//! manifest that builds them with a later one, for which `build.rs` sets `cranelift_since`. No file
//! outside this folder tests that.

pub(crate) mod code;
#[cfg(feature = "object")]
pub(crate) mod elf;
#[cfg(feature = "object")]
pub(crate) mod initializers;
#[cfg(feature = "jit")]
pub(super) mod jit;
pub(crate) mod stack_limit;

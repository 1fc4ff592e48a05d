//! What differs between targets: one file for each architecture's machine code, and what the rest
//! of the crate may ask about a triple. File formats are in `sjlj_module::object`.

mod aarch64;
mod arch;
mod description;
mod riscv64;
#[cfg(feature = "object")]
mod shadow_stack;
mod stub;
mod windows;
mod x86_64;

pub(crate) use arch::Arch;
pub(crate) use description::Target;
pub use description::object_flags;
#[cfg(feature = "object")]
pub(crate) use shadow_stack::shadow_stack_test;
#[cfg(feature = "object")]
pub(crate) use stub::Described;
pub(crate) use stub::{FrameRegisters, Stub, save_area};
pub(crate) use windows::{Code, Codes};

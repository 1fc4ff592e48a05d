//! The layouts, names and messages that generated code and both runtimes agree on.
//!
//! A change to any layout needs a new `SJLJ_ABI_VERSION` in `sjlj.h`. Addresses are `u64`, which keeps
//! the offsets right when a 32-bit host cross-compiles. A layout that threads share has a `Word`
//! parameter instead, so that this crate can use the same definition with atomics.

pub mod backtrace;
mod context;
mod hooks;
pub mod itanium;
pub mod limit;
pub mod lsda;
pub mod message;
pub mod neighbour;
pub mod symbol;
mod unwind_data;

pub use context::{
    BufferedContext, CXX_MARK, DirectContext, ExceptionWords, JumpBuffer, LLVM_LINK, LandingRecord,
    LlvmContext, NO_ACTION, PersonalityContext, RESERVED_TAG, RUNTIME_MARK, SELECTOR, WalkContext,
};
pub use hooks::HookTable;
pub use unwind_data::{StubResult, UNWIND_MARK, UnwindCall, UnwindData};

/// The text of `sjlj.h`.
pub const C_HEADER: &str = include_str!("../../include/sjlj.h");

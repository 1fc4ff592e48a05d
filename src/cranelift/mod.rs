//! What Cranelift's interface lacks or does not promise, and what differs between its versions.
//!
//! | File | What it relies on |
//! |---|---|
//! | `arithmetic` | which back ends have the overflow instructions, and divide `i128` |
//! | `call_sites` | the form of compiled code's calls and source locations, and where debug tags land |
//! | `return_area` | the error for results that do not fit in registers |
//! | `signatures`, `panics` | where the back ends panic, and where a tail call puts its frame |
//! | `verifier` | which conventions it refuses under a `try_call` |
//! | `symbols` | how a module numbers its symbols |
//! | `x86_64` | how it encodes an epilogue |
//! | `versions/` | the names and types that differ between versions, and a manifest for each |
//!
//! Other places rely on what it does:
//!
//! | Place | What it relies on |
//! |---|---|
//! | `plan/isas.rs`, `assemble/back_end.rs` | which flags switch off which passes, and which analyses the back end reads |
//! | `model/walk/entrance.rs` | which calls are the same under a `try_call` |
//! | `target/registers.rs` | what a call clobbers and a prologue saves, and how far a handler's address reaches |
//! | `target/patches/` | the bytes of an epilogue, a call, a constant and a thread-local access |
//! | `unwind/` | the instructions of prologues and epilogues |
//!
//! `tests.rs` has a test for each assumption, which fails when Cranelift stops meeting it.

#[cfg(feature = "frontend")]
mod arithmetic;
mod call_sites;
mod flags;
mod panics;
mod return_area;
mod signatures;
mod symbols;
#[cfg(all(test, feature = "all-arch"))]
mod tests;
mod verifier;
mod versions;
pub(crate) mod x86_64;

#[cfg(feature = "frontend")]
pub(crate) use arithmetic::{divides_i128, has_overflow_instructions};
pub(crate) use call_sites::{Returns, call_sites};
pub(crate) use flags::with_flags;
pub(crate) use panics::{in_cranelift, relocation_is_lacking};
pub(crate) use return_area::has_return_area;
pub(crate) use signatures::{check_signatures, lowest_slot, may_nest_a_frame, slot_depth};
pub(crate) use symbols::{describe, name_of, symbol_of};
pub use verifier::with_verifiable_calls;
#[cfg(feature = "jit")]
pub use versions::jit::jit_is_pic;
pub(crate) use versions::{code, stack_limit};
#[cfg(feature = "object")]
pub(crate) use versions::{elf, initializers};

//! All that leans on more than Cranelift promises, or differs between its versions.
//!
//! | File | What it relies on |
//! |---|---|
//! | `arithmetic` | which back ends have the overflow instructions, and divide `i128` |
//! | `isas` | which flags switch off which passes |
//! | `registers` | what a call clobbers and a prologue saves, and how far a handler's address reaches |
//! | `patches/` | the bytes of an epilogue, a call, a constant, a poll's test and a thread-local access, also in COFF |
//! | `assemble`, `call_sites` | the form of compiled code, its relocations and its calls |
//! | `frames/` | the instructions of prologues and epilogues, and where debug tags land |
//! | `return_area` | the error for results that do not fit in registers |
//! | `signatures`, `panics` | where the back ends panic, and where a tail call puts its frame |
//! | `verifier` | which conventions it refuses under a `try_call` |
//! | `symbols` | how a module numbers its symbols |
//! | `versions/` | the names and types that differ between versions, and a manifest for each |
//!
//! `tests.rs` has a test for each assumption, which fails when Cranelift stops meeting it.

#[cfg(feature = "frontend")]
mod arithmetic;
mod assemble;
mod call_sites;
mod frames;
mod isas;
mod panics;
mod patches;
mod registers;
mod return_area;
mod shared_code;
mod signatures;
mod symbols;
#[cfg(all(test, feature = "all-arch"))]
mod tests;
mod verifier;
mod versions;
mod x86_64;

#[cfg(feature = "frontend")]
pub(crate) use arithmetic::{divides_i128, has_overflow_instructions};
pub(crate) use assemble::{Assembler, Companions, EncodedTables};
#[cfg(any(feature = "jit", feature = "object"))]
pub(crate) use frames::common_entry;
pub(crate) use frames::{ChainWord, Guarding, Passable};
#[cfg(any(test, feature = "jit", feature = "object"))]
pub(crate) use isas::with_flags;
pub(crate) use isas::{Isas, Tls};
#[cfg(feature = "object")]
pub(crate) use isas::{for_runtime, without_signed_returns};
pub(crate) use panics::{compile, in_cranelift, relocation_is_lacking};
pub(crate) use patches::{Patches, ThreadPointerForm, poll_test};
#[cfg(feature = "object")]
pub(crate) use patches::{descriptor, poll_descriptor};
pub(crate) use registers::{
    can_preserve_all, clobbering_signature, inline_setjmp_obstacle, ordinary_signature,
    preserved_registers,
};
pub(crate) use return_area::has_return_area;
pub(crate) use shared_code::SharedCode;
pub(crate) use signatures::{check_signatures, lowest_slot, may_nest_a_frame};
pub(crate) use symbols::{describe, name_of, symbol_of};
pub use verifier::with_verifiable_calls;
#[cfg(feature = "jit")]
pub use versions::jit::jit_is_pic;
#[cfg(feature = "object")]
pub(crate) use versions::{elf, initializers};
#[cfg(feature = "jit")]
pub(crate) use x86_64::VENEER;

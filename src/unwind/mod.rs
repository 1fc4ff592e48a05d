//! Unwind tables: how the system's unwinder gets out of a part, at each of its instructions.
//!
//! Debuggers, profilers and other languages' exceptions use them. Cranelift describes only prologues,
//! which serves a walk that starts at a call. A profiler starts anywhere, so these tables also cover
//! epilogues, jumps and the stubs.
//!
//! | Step | Where |
//! |---|---|
//! | Read a compiled function's frame | `frames/` |
//! | Say where its context and its cleanups are, for a foreign unwind | `passage` |
//! | Hold the result | `unwinding`, as `dwarf` rules or as `windows` codes |
//! | Encode DWARF | `eh_frame` |
//! | Put the tables where the unwinder looks | `object/`, `jit` |
#![cfg_attr(
    not(all(feature = "jit", feature = "object")),
    allow(dead_code, reason = "only modules write tables")
)]

mod dwarf;
mod eh_frame;
mod frames;
#[cfg(feature = "jit")]
pub(crate) mod jit;
#[cfg(feature = "object")]
mod object;
mod passage;
mod unwinding;
mod windows;

pub(crate) use dwarf::{FrameRegisters, Row, Rule};
pub(crate) use frames::describe;
#[cfg(feature = "object")]
pub(crate) use object::add_to_object;
pub(crate) use passage::{ContextKind, Entrance, Passage, UnwindPoints};
pub(crate) use unwinding::{Described, Landing, Unwinding};
pub(crate) use windows::{Code, Codes, Windows};

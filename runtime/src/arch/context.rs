//! The context of a catch in Rust, and the offsets by which the assembly reaches into it.
//!
//! ```text
//!  direct    previous, tag, jump buffer    what a throw knows of any context
//!  payload   two words                     written by the landing
//!  saved     the saved registers           laid out by each architecture's file
//! ```

use core::mem::offset_of;

use crate::abi::{DirectContext, JumpBuffer};

/// Room for the saved registers of any architecture. Windows on x86-64 has the most.
const SAVED_WORDS: usize = 29;

/// The context of a catch in Rust. It starts uninitialised.
#[repr(C)]
pub(crate) struct HostContext {
    pub(crate) direct: DirectContext,
    pub(crate) payload: [usize; 2],
    saved: [u64; SAVED_WORDS],
}

/// What `call_with_landing` runs. It returns `false`.
pub(super) type Callback = unsafe extern "C-unwind" fn(*mut u8) -> bool;

// In a jump buffer.
pub(super) const FRAME_POINTER: usize = offset_of!(JumpBuffer, frame_pointer);
pub(super) const RESUME: usize = offset_of!(JumpBuffer, resume);
pub(super) const STACK_POINTER: usize = offset_of!(JumpBuffer, stack_pointer);

// In a `HostContext`.
pub(super) const BUFFER: usize = offset_of!(HostContext, direct.jump);
pub(super) const PAYLOAD: usize = offset_of!(HostContext, payload);
pub(super) const SAVED: usize = offset_of!(HostContext, saved);

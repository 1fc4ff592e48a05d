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
const SAVED_WORDS: usize = 30;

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

/// Where a direct context with this jump buffer starts. A throw has that address in a register already.
#[inline(always)]
pub(super) fn around(buffer: *const JumpBuffer) -> *const u8 {
    buffer.cast::<u8>().wrapping_sub(BUFFER)
}

/// The directive that makes the word at `{resume}` from the CFA the return address, in this register.
/// It adds one, because an unwinder looks one byte before, for a call.
#[cfg(unix)]
macro_rules! returns_to_landing {
    ($register:literal) => {
        // DW_CFA_val_expression, of five bytes: DW_OP_plus_uconst, DW_OP_deref, DW_OP_plus_uconst.
        concat!(
            ".cfi_escape 0x16, ",
            $register,
            ", 5, 0x23, {resume}, 0x06, 0x23, 1"
        )
    };
}
#[cfg(unix)]
pub(super) use returns_to_landing;

//! The context of a catch in Rust, and the offsets by which the assembly reaches into it.
//!
//! ```text
//!  direct    previous, landing, tag        as in any context
//!  buffer    the stack pointer             the other two words are unused
//!  payload   two words                     written by the landing
//!  saved     the saved registers           laid out by each architecture's file
//! ```

use core::mem::offset_of;

use crate::abi::BufferedContext;

/// Room for the saved registers of any architecture. Windows on x86-64 has the most.
const SAVED_WORDS: usize = 30;

/// The context of a catch in Rust. It starts uninitialised.
#[repr(C)]
pub(crate) struct HostContext {
    pub(crate) buffered: BufferedContext,
    pub(crate) payload: [usize; 2],
    saved: [u64; SAVED_WORDS],
}

/// What `call_with_landing` runs. It returns `false`.
pub(super) type Callback = unsafe extern "C-unwind" fn(*mut u8) -> bool;

pub(super) const LANDING: usize = offset_of!(HostContext, buffered.direct.landing);
pub(super) const TAG: usize = offset_of!(HostContext, buffered.direct.tag);
pub(super) const STACK_POINTER: usize = offset_of!(HostContext, buffered.jump.stack_pointer);
pub(super) const PAYLOAD: usize = offset_of!(HostContext, payload);
pub(super) const SAVED: usize = offset_of!(HostContext, saved);

/// The directive that makes the word at `{resume}` from the CFA the return address, in this register.
/// It adds one, because an unwinder looks one byte before, for a call.
#[cfg(all(unix, feature = "std"))]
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
#[cfg(all(unix, feature = "std"))]
pub(super) use returns_to_landing;

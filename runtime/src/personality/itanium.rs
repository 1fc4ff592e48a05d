//! The types of the Itanium ABI's unwinder interface.

use core::ffi::{c_int, c_void};

use crate::abi::LlvmContext;
use crate::abi::itanium::{Actions, Reason};

/// The ABI's opaque `_Unwind_Context` is the function context itself.
pub(super) type Personality =
    unsafe extern "C" fn(c_int, Actions, u64, *mut Header, *mut LlvmContext) -> Reason;

pub(super) type Stop =
    unsafe extern "C" fn(c_int, Actions, u64, *mut Header, *mut LlvmContext, *mut c_void) -> Reason;

/// `_Unwind_Exception`.
#[repr(C, align(16))]
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) class: u64,
    pub(super) cleanup: Option<unsafe extern "C" fn(Reason, *mut Header)>,
    /// The stop function of a forced unwind, or 0.
    pub(super) stop: u64,
    /// The link that the search found, or the stop function's argument.
    pub(super) handler: u64,
}

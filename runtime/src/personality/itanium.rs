//! The types and numbers of the Itanium ABI's unwinder interface.

use core::ffi::{c_int, c_void};

use crate::abi::LlvmContext;

/// `_Unwind_Reason_Code`.
pub(super) type Reason = c_int;
pub(super) const NO_REASON: Reason = 0;
pub(super) const FOREIGN_EXCEPTION_CAUGHT: Reason = 1;
pub(super) const FATAL_PHASE2_ERROR: Reason = 2;
pub(super) const FATAL_PHASE1_ERROR: Reason = 3;
pub(super) const END_OF_STACK: Reason = 5;
pub(super) const HANDLER_FOUND: Reason = 6;
pub(super) const INSTALL_CONTEXT: Reason = 7;
pub(super) const CONTINUE_UNWIND: Reason = 8;

/// `_Unwind_Action`.
pub(super) type Actions = c_int;
pub(super) const SEARCH_PHASE: Actions = 1;
pub(super) const CLEANUP_PHASE: Actions = 2;
pub(super) const HANDLER_FRAME: Actions = 4;
pub(super) const FORCE_UNWIND: Actions = 8;
pub(super) const AT_END_OF_STACK: Actions = 16;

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

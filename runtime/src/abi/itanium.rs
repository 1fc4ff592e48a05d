//! The numbers of the Itanium ABI's unwinder interface.

#![expect(missing_docs, reason = "each is that ABI's, without its prefix")]

use core::ffi::c_int;

/// `_Unwind_Reason_Code`.
pub type Reason = c_int;
pub const NO_REASON: Reason = 0;
pub const FOREIGN_EXCEPTION_CAUGHT: Reason = 1;
pub const FATAL_PHASE2_ERROR: Reason = 2;
pub const FATAL_PHASE1_ERROR: Reason = 3;
pub const END_OF_STACK: Reason = 5;
pub const HANDLER_FOUND: Reason = 6;
pub const INSTALL_CONTEXT: Reason = 7;
pub const CONTINUE_UNWIND: Reason = 8;

/// `_Unwind_Action`.
pub type Actions = c_int;
pub const SEARCH_PHASE: Actions = 1;
pub const CLEANUP_PHASE: Actions = 2;
pub const HANDLER_FRAME: Actions = 4;
pub const FORCE_UNWIND: Actions = 8;
pub const AT_END_OF_STACK: Actions = 16;

//! The personality model's unwinder: the Itanium ABI's two phases, over the chain.
//!
//! A direct-model context on the chain counts as a handler for everything; its own code passes on
//! what it does not want. That is how the two models mix, and how a host catches.
//!
//! Every `unsafe fn` here requires the [safety rules](crate#safety-rules), and pointers that are
//! valid as the Itanium ABI describes them.

mod exports;
mod foreign;
mod personality;
mod phases;
mod record;

pub(crate) use exports::symbol;
pub(crate) use phases::throw;

use core::ffi::{c_int, c_void};

use crate::abi::{LlvmContext, SELECTOR};
use record::Header;

/// `_Unwind_Reason_Code`.
type Reason = c_int;
const NO_REASON: Reason = 0;
const FOREIGN_EXCEPTION_CAUGHT: Reason = 1;
const FATAL_PHASE2_ERROR: Reason = 2;
const FATAL_PHASE1_ERROR: Reason = 3;
const END_OF_STACK: Reason = 5;
const HANDLER_FOUND: Reason = 6;
const INSTALL_CONTEXT: Reason = 7;
const CONTINUE_UNWIND: Reason = 8;

/// `_Unwind_Action`.
type Actions = c_int;
const SEARCH_PHASE: Actions = 1;
const CLEANUP_PHASE: Actions = 2;
const HANDLER_FRAME: Actions = 4;
const FORCE_UNWIND: Actions = 8;
const AT_END_OF_STACK: Actions = 16;

/// The ABI's opaque `_Unwind_Context` is the function context itself.
type Personality =
    unsafe extern "C" fn(c_int, Actions, u64, *mut Header, *mut LlvmContext) -> Reason;

type Stop =
    unsafe extern "C" fn(c_int, Actions, u64, *mut Header, *mut LlvmContext, *mut c_void) -> Reason;

/// The index of the jump buffer's last word in [`LlvmContext::unused`].
const IN_CLEANUP: usize = 1;

impl LlvmContext {
    /// Clang keeps only 32 bits of the pointer, so the high half travels in a spare word.
    fn exception_pointer(&self) -> *mut Header {
        (u64::from(self.data[2]) << 32 | u64::from(self.data[0])) as *mut Header
    }

    fn set_exception_pointer(&mut self, header: *mut Header) {
        self.data[0] = header as u64 as u32;
        self.data[2] = (header as u64 >> 32) as u32;
    }

    /// Remembers the exception that is landing, if that is for a cleanup. A destructor that clang
    /// has inlined may catch in the same frame before the cleanup resumes, which overwrites `data`.
    /// An exception that lands for a cleanup leaves the frame, so only the newest can still resume.
    fn remember_cleanup(&mut self) {
        if self.data[SELECTOR] == 0 {
            self.unused[IN_CLEANUP] = self.exception_pointer() as u64;
        }
    }

    /// The exception that this frame means by `header`, which may have lost its high half.
    fn widen(&self, header: *mut Header) -> *mut Header {
        let Ok(low_half) = u32::try_from(header as u64) else {
            return header;
        };
        let in_cleanup = self.unused[IN_CLEANUP] as *mut Header;
        [in_cleanup, self.exception_pointer()]
            .into_iter()
            .find(|&landed| landed as u32 == low_half)
            .unwrap_or(header)
    }
}

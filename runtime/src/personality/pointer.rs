//! The exception pointer in a function context, of which clang keeps only the low half.

use super::itanium::Header;
use crate::abi::{LlvmContext, SELECTOR};

/// The index of the jump buffer's last word in [`LlvmContext::unused`].
const IN_CLEANUP: usize = 1;

impl LlvmContext {
    /// The exception that landed last. Its high half travels in a spare word.
    pub(super) fn exception_pointer(&self) -> *mut Header {
        (u64::from(self.data[2]) << 32 | u64::from(self.data[0])) as *mut Header
    }

    pub(super) fn set_exception_pointer(&mut self, header: *mut Header) {
        self.data[0] = header as u64 as u32;
        self.data[2] = (header as u64 >> 32) as u32;
    }

    /// Remembers the exception that is landing, if that is for a cleanup. A destructor that clang
    /// has inlined may catch in the same frame before the cleanup resumes, which overwrites `data`.
    /// An exception that lands for a cleanup leaves the frame, so only the newest can still resume.
    pub(super) fn remember_cleanup(&mut self) {
        if self.data[SELECTOR] == 0 {
            self.unused[IN_CLEANUP] = self.exception_pointer() as u64;
        }
    }

    /// The exception that this frame means by `header`, which may have lost its high half.
    pub(super) fn widen(&self, header: *mut Header) -> *mut Header {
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

//! Platforms whose ABI makes every function that calls keep a frame record.

use crate::backtrace::registers::Registers;

/// Elsewhere a record would be a guess, so a walk ends at once.
const HAS_RECORDS: bool = cfg!(any(target_vendor = "apple", windows));

/// # Safety
///
/// The frame is live.
pub(super) unsafe fn leave_frame(registers: &mut Registers) -> bool {
    let has_caller = HAS_RECORDS && registers.frame_pointer != 0;
    if has_caller {
        // SAFETY: the ABI's promise, and the caller's.
        unsafe { registers.follow_record() };
    }
    has_caller
}

//! The personality routines without `std`. No unwinder is linked, so there is nobody to ask for the frame.

use core::ffi::c_int;

use crate::abi::itanium::{CLEANUP_PHASE, CONTINUE_UNWIND, FORCE_UNWIND};
use crate::abi::message;
use crate::abi::symbol::name;
use crate::fatal::fatal;
use crate::throw::default_chain;

/// A forced unwind ends its thread, and with it every context of that thread.
///
/// # Safety
///
/// An unwinder is at a frame of this thread.
#[unsafe(export_name = name!(FOREIGN_UNWIND))]
pub(super) unsafe extern "C" fn foreign_unwind(version: c_int, actions: c_int) -> c_int {
    if actions & FORCE_UNWIND == 0 {
        return foreign_cleanup(version, actions);
    }
    // SAFETY: the reference is used at once.
    unsafe { default_chain() }.head.set(0);
    CONTINUE_UNWIND
}

#[unsafe(export_name = name!(FOREIGN_CLEANUP))]
pub(super) extern "C" fn foreign_cleanup(_version: c_int, actions: c_int) -> c_int {
    if actions & CLEANUP_PHASE != 0 {
        resume_unwind()
    }
    CONTINUE_UNWIND
}

#[unsafe(export_name = name!(RESUME_UNWIND))]
pub(super) extern "C" fn resume_unwind() -> ! {
    fatal(format_args!("{}", message::NO_ACCESSORS))
}

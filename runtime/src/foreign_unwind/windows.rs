//! The termination handler for Windows.
//!
//! It cannot land. An exception and the unwinder's state lie on the stack below the frame, where the calls of a cleanup
//! would overwrite them.

use core::ffi::c_int;

use super::frame::Frame;
use crate::abi::message;
use crate::abi::symbol::name;
use crate::fatal::fatal;

/// The start of `DISPATCHER_CONTEXT`.
#[repr(C)]
pub(super) struct Dispatcher {
    control_pc: usize,
    image_base: usize,
    unused: [usize; 5],
    /// The function's start in the image, and then its `UnwindData`.
    handler_data: *const u32,
}

/// # Safety
///
/// Windows is unwinding a function that names it.
#[unsafe(export_name = name!(FOREIGN_UNWIND))]
pub(super) unsafe extern "system" fn foreign_unwind(
    _record: *const u8,
    establisher: *mut u8,
    _registers: *const u8,
    dispatcher: &Dispatcher,
) -> c_int {
    const CONTINUE_SEARCH: c_int = 1;
    // SAFETY: the unwinder found these in the function's table.
    let frame = unsafe {
        let start = dispatcher.image_base + *dispatcher.handler_data as usize;
        let data = dispatcher.handler_data.add(1).cast();
        Frame::at(data, establisher, dispatcher.control_pc - start)
    };
    if frame.cleans_up() {
        fatal(format_args!("{}", message::SKIPS_CLEANUP))
    }
    frame.unlink();
    CONTINUE_SEARCH
}

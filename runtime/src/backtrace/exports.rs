//! The entry points for generated code and for C. `sjlj.h` and `docs/abi.md` describe them. Each
//! requires valid pointers.

use core::ffi::c_int;

use super::frame::Frame;
use super::registry;
use crate::abi::backtrace::{CallSiteWords, Table};
use crate::abi::symbol::{self, name};

#[unsafe(export_name = name!(CAPTURE_BACKTRACE))]
pub(super) unsafe extern "C" fn sjlj_capture_backtrace(
    frames: *mut Frame,
    capacity: usize,
) -> usize {
    cfg_select! {
        can_jump => {
            // SAFETY: the module's contract.
            unsafe { super::walk::walk(frames.cast(), capacity) }
        }
        // Nothing can be compiled with tables for this architecture.
        _ => {{
            let _ = (frames, capacity);
            0
        }}
    }
}

#[unsafe(export_name = name!(RESOLVE_FRAME))]
unsafe extern "C" fn sjlj_resolve_frame(frame: Frame, site: *mut CallSiteWords) -> c_int {
    let found = registry::describe(frame.0, |function, source_loc| CallSiteWords {
        function: function.as_ptr().expose_provenance() as u64,
        source_loc,
    });
    let Some(found) = found else { return 0 };
    // SAFETY: the module's contract.
    unsafe { site.write(found) };
    1
}

#[unsafe(export_name = name!(REGISTER_CALLS))]
unsafe extern "C" fn register_calls(table: *mut Table) {
    // SAFETY: the module's contract.
    unsafe { registry::add(table) }
}

#[unsafe(export_name = name!(UNREGISTER_CALLS))]
unsafe extern "C" fn unregister_calls(table: *const Table) {
    // SAFETY: the module's contract.
    unsafe { registry::remove(table) }
}

pub(crate) fn symbol(name: &str) -> Option<*const u8> {
    Some(match name {
        symbol::CAPTURE_BACKTRACE => sjlj_capture_backtrace as _,
        symbol::RESOLVE_FRAME => sjlj_resolve_frame as _,
        _ => return None,
    })
}

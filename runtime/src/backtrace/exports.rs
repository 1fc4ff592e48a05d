//! The entry points for generated code and for C. `sjlj.h` and `docs/abi.md` describe them. Each
//! requires valid pointers.

use core::ffi::c_int;

use super::frame::Frame;
use crate::abi::backtrace::{CallSiteWords, Table};
use crate::abi::symbol::{self, name};
use crate::walk::registry;

#[unsafe(export_name = name!(CAPTURE_BACKTRACE))]
pub(super) unsafe extern "C" fn sjlj_capture_backtrace(
    frames: *mut Frame,
    capacity: usize,
) -> usize {
    cfg_select! {
        can_jump => {
            // SAFETY: the module's contract.
            unsafe { capture(frames.cast(), capacity) }
        }
        // Nothing can be compiled with tables for this architecture.
        _ => {{
            let _ = (frames, capacity);
            0
        }}
    }
}

/// Writes the number of each generated frame, and returns how many it wrote.
#[cfg(can_jump)]
#[inline(always)]
unsafe fn capture(frames: *mut u64, capacity: usize) -> usize {
    use crate::abi::backtrace::HIDDEN_FRAME;
    use crate::walk::{Registers, Step, Walk};

    if !registry::has_had_a_table() || capacity == 0 {
        return 0;
    }
    let (mut walk, mut count) = (Walk::from(Registers::here()), 0);
    while let Some(step) = walk.step() {
        if let Step::Generated(call) = step
            && call.frame != HIDDEN_FRAME
        {
            // SAFETY: the loop ends when `count` reaches the capacity.
            unsafe { frames.add(count).write(call.frame) };
            count += 1;
            if count == capacity {
                break;
            }
        }
        // SAFETY: it is the step of a live frame.
        if unsafe { walk.take(step) }.is_err() && !unsafe { walk.guess() } {
            break;
        }
    }
    count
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

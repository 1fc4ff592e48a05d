//! Windows on x86-64, whose own unwinder can take one step from any frame.

use core::ffi::c_void;
use core::ptr;

use super::step::{End, Lifetime, Step};
use crate::abi::UnwindData;
use crate::abi::backtrace::windows::{self, Context, RuntimeFunction};
use crate::walk::registers::Registers;

#[link(name = "kernel32")]
unsafe extern "system" {
    fn RtlLookupFunctionEntry(
        address: u64,
        image: &mut *const u8,
        history: *mut c_void,
    ) -> Option<&'static RuntimeFunction>;

    fn RtlVirtualUnwind(
        handler_kind: u32,
        image: *const u8,
        address: u64,
        function: &RuntimeFunction,
        context: &mut Context,
        handler_data: &mut *const u32,
        establisher: &mut u64,
        saved_at: *mut c_void,
    ) -> *mut c_void;

    safe fn RtlPcToFileHeader(address: usize, image: &mut usize) -> usize;
}

/// `UNW_FLAG_UHANDLER`.
const TERMINATION_HANDLER: u32 = 2;

/// The system is asked at each frame, so the cache says only that it is the host's.
pub(crate) fn find(_call: usize) -> Step {
    Step::BY_RECORD
}

/// The address of the executable or DLL that has this one, or 0.
pub(super) fn image_of(address: usize) -> usize {
    RtlPcToFileHeader(address, &mut 0)
}

/// Only this runtime's own image is permanent.
pub(crate) fn lifetime_of(address: usize) -> Lifetime {
    match image_of(address) {
        0 => Lifetime::Unknown,
        image if image == image_of(image_of as *const () as usize) => Lifetime::Permanent,
        _ => Lifetime::UntilUnloaded,
    }
}

/// No step depends on them.
pub(crate) fn libraries_unloaded() -> usize {
    0
}

pub(crate) unsafe fn take(step: Step, frame: Registers) -> Result<Registers, End> {
    step.end().map_or(Ok(()), Err)?;
    let (address, mut image) = (frame.address as u64, ptr::null());
    // SAFETY: the function's image stays loaded while its frame is live. The unwinder finds the frame
    // from `rsp`, or from the one register that the function names, and the context has both.
    unsafe {
        let function = RtlLookupFunctionEntry(address, &mut image, ptr::null_mut());
        let function = function.ok_or(End::NoTables)?;
        let info = image.add(function.unwind_info as usize);
        let frame_register = *info.add(windows::FRAME_REGISTER_BYTE) & windows::FRAME_REGISTER_MASK;
        if ![0, windows::RBP].contains(&frame_register) {
            return Err(End::NoTables);
        }
        let mut context = Context {
            rsp: frame.stack_pointer as u64,
            rbp: frame.frame_pointer as u64,
            rip: address,
            ..core::mem::zeroed()
        };
        let (mut data, unused) = (ptr::null(), ptr::null_mut());
        let kind = TERMINATION_HANDLER;
        let handler = RtlVirtualUnwind(kind, image, address, function, &mut context, &mut data, &mut 0, unused);
        // Our handler's data is the function's start, and then its `UnwindData`. Other handlers' data that
        // starts with so low a number has a second word too.
        if !handler.is_null() && *data <= function.begin && *data.add(1) == UnwindData::WALKED {
            return Err(End::Unregistered);
        }
        Ok(Registers {
            address: context.rip as usize,
            stack_pointer: context.rsp as usize,
            frame_pointer: context.rbp as usize,
        })
    }
}

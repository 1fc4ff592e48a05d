//! Windows on x86-64, whose own unwinder can take one step from any frame.

use core::ffi::c_void;
use core::ptr;

use crate::abi::backtrace::windows::{self, Context, RuntimeFunction};
use crate::backtrace::registers::Registers;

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
        handler_data: &mut *mut c_void,
        establisher: &mut u64,
        saved_at: *mut c_void,
    ) -> *mut c_void;
}

/// # Safety
///
/// The frame is live.
pub(super) unsafe fn leave_frame(registers: &mut Registers) -> bool {
    let (address, mut image) = (registers.address as u64, ptr::null());
    // SAFETY: the function's image stays loaded while its frame is live. The unwinder finds the frame
    // from `rsp`, or from the one register that the function names, and the context has both.
    unsafe {
        let Some(function) = RtlLookupFunctionEntry(address, &mut image, ptr::null_mut()) else {
            return false;
        };
        let info = image.add(function.unwind_info as usize);
        let frame_register = *info.add(windows::FRAME_REGISTER_BYTE) & windows::FRAME_REGISTER_MASK;
        if ![0, windows::RBP].contains(&frame_register) {
            return false;
        }
        let mut context = Context {
            rsp: registers.stack_pointer as u64,
            rbp: registers.frame_pointer as u64,
            rip: address,
            ..core::mem::zeroed()
        };
        let (data, unused) = (&mut ptr::null_mut(), ptr::null_mut());
        RtlVirtualUnwind(0, image, address, function, &mut context, data, &mut 0, unused);
        *registers = Registers {
            address: context.rip as usize,
            stack_pointer: context.rsp as usize,
            frame_pointer: context.rbp as usize,
        };
    }
    true
}

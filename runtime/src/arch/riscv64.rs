//! RISC-V, in the words of [the contract](super). `s0` is the frame pointer.
//!
//! A call leaves its return address in `ra`, so `sp` on entry is the catcher's stack pointer:
//!
//! ```text
//!  higher  | the catcher      |      saved + 0     the return address
//!          +------------------+ <-.        + 8     s0 to s11
//!  lower   | function         |   |        + 104   fs0 to fs11
//!                                 the buffer's stack pointer
//! ```
//!
//! The `fs` registers belong to the *D extension*. Cranelift's code needs it, so it is used here
//! whatever the Rust target says.

use core::arch::{asm, naked_asm};

use super::context::{Callback, HostContext, LANDING, PAYLOAD, SAVED, STACK_POINTER, TAG};
use crate::Exception;
use crate::abi::{DirectContext, LandingRecord};
#[cfg(feature = "std")]
use {crate::abi::JumpBuffer, core::mem::offset_of};

#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let address;
    // SAFETY: reads a register.
    unsafe { asm!("mv {}, sp", out(reg) address, options(nomem, nostack, preserves_flags)) };
    address
}

#[inline(always)]
pub(crate) unsafe fn enter(code: u64, exception: Exception, context: *mut DirectContext) -> ! {
    // SAFETY: the module's contract.
    unsafe {
        asm!(
            "jr t1",
            in("t1") code,
            in("a0") exception.tag,
            in("a1") exception.payload[0],
            in("a2") exception.payload[1],
            in("a3") context,
            options(noreturn, nostack),
        )
    }
}

#[cfg(feature = "std")]
#[inline(always)]
pub(crate) unsafe fn jump(buffer: *const JumpBuffer) -> ! {
    // SAFETY: the module's contract.
    unsafe {
        asm!(
            "tail {}",
            sym finish_jump,
            in("a2") buffer,
            options(noreturn, nostack),
        )
    }
}

#[cfg(feature = "std")]
#[unsafe(naked)]
unsafe extern "C" fn finish_jump() -> ! {
    naked_asm!(
        #[cfg(unix)]
        ".cfi_startproc
         .cfi_def_cfa a2, 0
         .cfi_offset sp, {stack_pointer}
         .cfi_offset s0, {frame_pointer}",
        #[cfg(unix)]
        super::context::returns_to_landing!(1),
        "ld s0, {frame_pointer}(a2)",
        "ld t1, {resume}(a2)",
        "ld sp, {stack_pointer}(a2)",
        "jr t1",
        #[cfg(unix)]
        ".cfi_endproc",
        frame_pointer = const offset_of!(JumpBuffer, frame_pointer),
        stack_pointer = const offset_of!(JumpBuffer, stack_pointer),
        resume = const offset_of!(JumpBuffer, resume),
    )
}

#[unsafe(naked)]
pub(crate) unsafe extern "C-unwind" fn call_with_landing(
    argument: *mut u8,
    function: Callback,
    context: *mut HostContext,
) -> bool {
    naked_asm!(
        ".option push",
        ".option arch, +d",
        #[cfg(unix)]
        ".cfi_startproc",
        "sd ra, {saved}(a2)",
        r".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
          sd s\n, {saved} + 8 + 8 * \n(a2)
          fsd fs\n, {saved} + 104 + 8 * \n(a2)
          .endr",
        "sd sp, {stack_pointer}(a2)",
        "lla t1, 2f",
        "neg t1, t1",
        "sd t1, {landing}(a2)",
        "jr a1",
        ".balign 4",
        "2: .long {in_buffer}",
        // The landing.
        #[cfg(unix)]
        r".cfi_def_cfa a3, 0
          .cfi_offset sp, {stack_pointer}
          .cfi_offset ra, {saved}
          .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
          .cfi_offset s\n, {saved} + 8 + 8 * \n
          .endr",
        "ld sp, {stack_pointer}(a3)",
        "sw a0, {tag}(a3)",
        "sd a1, {payload}(a3)",
        "sd a2, {payload} + 8(a3)",
        "ld ra, {saved}(a3)",
        r".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
          ld s\n, {saved} + 8 + 8 * \n(a3)
          fld fs\n, {saved} + 104 + 8 * \n(a3)
          .endr",
        "li a0, 1",
        "ret",
        #[cfg(unix)]
        ".cfi_endproc",
        ".option pop",
        saved = const SAVED,
        payload = const PAYLOAD,
        stack_pointer = const STACK_POINTER,
        landing = const LANDING,
        tag = const TAG,
        in_buffer = const LandingRecord::IN_BUFFER,
    )
}

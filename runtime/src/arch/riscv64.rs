//! RISC-V, in the words of [the contract](super). The payload travels in `a0` and `a1`, and `s0` is
//! the frame pointer.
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

use super::context::{
    BUFFER, Callback, FRAME_POINTER, HostContext, PAYLOAD, RESUME, SAVED, STACK_POINTER, around,
};
use crate::abi::JumpBuffer;

#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let address;
    // SAFETY: reads a register.
    unsafe { asm!("mv {}, sp", out(reg) address, options(nomem, nostack, preserves_flags)) };
    address
}

#[inline(always)]
pub(crate) unsafe fn jump(buffer: *const JumpBuffer, payload: [usize; 2]) -> ! {
    // SAFETY: the module's contract.
    unsafe {
        asm!(
            "tail {}",
            sym finish_jump,
            in("a2") around(buffer),
            in("a0") payload[0],
            in("a1") payload[1],
            options(noreturn, nostack),
        )
    }
}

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
        frame_pointer = const BUFFER + FRAME_POINTER,
        stack_pointer = const BUFFER + STACK_POINTER,
        resume = const BUFFER + RESUME,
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
        "sd a2, {frame_pointer}(a2)",
        "sd sp, {stack_pointer}(a2)",
        "lla t1, 2f",
        "sd t1, {resume}(a2)",
        "jr a1",
        // The landing.
        #[cfg(unix)]
        r".cfi_def_cfa s0, 0
          .cfi_offset sp, {stack_pointer}
          .cfi_offset ra, {saved}
          .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
          .cfi_offset s\n, {saved} + 8 + 8 * \n
          .endr",
        "2:",
        "mv a2, s0",
        #[cfg(unix)]
        ".cfi_def_cfa_register a2",
        "sd a0, {payload}(a2)",
        "sd a1, {payload} + 8(a2)",
        "ld ra, {saved}(a2)",
        r".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
          ld s\n, {saved} + 8 + 8 * \n(a2)
          fld fs\n, {saved} + 104 + 8 * \n(a2)
          .endr",
        "li a0, 1",
        "ret",
        #[cfg(unix)]
        ".cfi_endproc",
        ".option pop",
        saved = const SAVED,
        payload = const PAYLOAD,
        frame_pointer = const BUFFER + FRAME_POINTER,
        stack_pointer = const BUFFER + STACK_POINTER,
        resume = const BUFFER + RESUME,
    )
}

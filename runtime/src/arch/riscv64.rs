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
    BUFFER, Callback, FRAME_POINTER, HostContext, PAYLOAD, RESUME, SAVED, STACK_POINTER,
};
use crate::abi::JumpBuffer;

#[inline(always)]
pub(crate) unsafe fn jump(buffer: *const JumpBuffer, payload: [usize; 2]) -> ! {
    // SAFETY: the module's contract.
    unsafe {
        asm!(
            "ld s0, {frame_pointer}(a2)",
            "ld t1, {resume}(a2)",
            "ld sp, {stack_pointer}(a2)",
            "jr t1",
            frame_pointer = const FRAME_POINTER,
            stack_pointer = const STACK_POINTER,
            resume = const RESUME,
            in("a2") buffer,
            in("a0") payload[0],
            in("a1") payload[1],
            options(noreturn, nostack),
        )
    }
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
        #[cfg(target_os = "linux")]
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
        #[cfg(target_os = "linux")]
        ".cfi_endproc",
        // The landing.
        "2:",
        "mv a2, s0",
        "sd a0, {payload}(a2)",
        "sd a1, {payload} + 8(a2)",
        "ld ra, {saved}(a2)",
        r".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11
          ld s\n, {saved} + 8 + 8 * \n(a2)
          fld fs\n, {saved} + 104 + 8 * \n(a2)
          .endr",
        "li a0, 1",
        "ret",
        ".option pop",
        saved = const SAVED,
        payload = const PAYLOAD,
        frame_pointer = const BUFFER + FRAME_POINTER,
        stack_pointer = const BUFFER + STACK_POINTER,
        resume = const BUFFER + RESUME,
    )
}

//! AArch64, in the words of [the contract](super). The payload travels in `x0` and `x1`.
//!
//! A call leaves its return address in `x30`, so `sp` on entry is the catcher's stack pointer:
//!
//! ```text
//!  higher  | the catcher      |      saved + 0    x19 to x28
//!          +------------------+ <-.        + 80   x29, and the return address
//!  lower   | function         |   |        + 96   d8 to d15, unless the target is soft-float
//!                                 the buffer's stack pointer
//! ```
//!
//! Under *BTI*, an indirect branch must arrive at a marker: `bti c` admits calls and a `br` through
//! `x16`, and `ret` needs none. The return address is saved before anyone has signed it.

use core::arch::{asm, naked_asm};

use super::context::{
    BUFFER, Callback, FRAME_POINTER, HostContext, PAYLOAD, RESUME, SAVED, STACK_POINTER, around,
};
use crate::abi::JumpBuffer;

#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let address;
    // SAFETY: reads a register.
    unsafe { asm!("mov {}, sp", out(reg) address, options(nomem, nostack, preserves_flags)) };
    address
}

#[inline(always)]
pub(crate) unsafe fn jump(buffer: *const JumpBuffer, payload: [usize; 2]) -> ! {
    // SAFETY: the module's contract.
    unsafe {
        asm!(
            "b {}",
            sym finish_jump,
            in("x2") around(buffer),
            in("x0") payload[0],
            in("x1") payload[1],
            options(noreturn, nostack),
        )
    }
}

/// Landing code has no `bti j`, which `ret` does not ask for.
#[unsafe(naked)]
unsafe extern "C" fn finish_jump() -> ! {
    const _: () = assert!(RESUME == FRAME_POINTER + 8);
    naked_asm!(
        #[cfg(unix)]
        ".cfi_startproc
         .cfi_def_cfa x2, 0
         .cfi_offset sp, {stack_pointer}
         .cfi_offset x29, {frame_pointer}",
        #[cfg(unix)]
        super::context::returns_to_landing!(30),
        "ldr x3, [x2, {stack_pointer}]",
        "ldp x29, x4, [x2, {frame_pointer}]",
        "mov sp, x3",
        "ret x4",
        #[cfg(unix)]
        ".cfi_endproc",
        frame_pointer = const BUFFER + FRAME_POINTER,
        stack_pointer = const BUFFER + STACK_POINTER,
        #[cfg(unix)]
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
        #[cfg(unix)]
        ".cfi_startproc",
        // `bti c`, for a linker's veneer.
        "hint 34",
        "stp x19, x20, [x2, {saved} + 0]",
        "stp x21, x22, [x2, {saved} + 16]",
        "stp x23, x24, [x2, {saved} + 32]",
        "stp x25, x26, [x2, {saved} + 48]",
        "stp x27, x28, [x2, {saved} + 64]",
        "stp x29, x30, [x2, {saved} + 80]",
        #[cfg(target_feature = "neon")]
        "stp d8, d9, [x2, {saved} + 96]
         stp d10, d11, [x2, {saved} + 112]
         stp d12, d13, [x2, {saved} + 128]
         stp d14, d15, [x2, {saved} + 144]",
        "str x2, [x2, {frame_pointer}]",
        "mov x3, sp",
        "str x3, [x2, {stack_pointer}]",
        "adr x3, 2f",
        "str x3, [x2, {resume}]",
        "mov x16, x1",
        "br x16",
        // The landing.
        #[cfg(unix)]
        r".cfi_def_cfa x29, 0
          .cfi_offset sp, {stack_pointer}
          .irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30
          .cfi_offset \n, {saved} + 8 * (\n - 19)
          .endr",
        "2:",
        "mov x2, x29",
        #[cfg(unix)]
        ".cfi_def_cfa_register x2",
        "stp x0, x1, [x2, {payload}]",
        "ldp x19, x20, [x2, {saved} + 0]",
        "ldp x21, x22, [x2, {saved} + 16]",
        "ldp x23, x24, [x2, {saved} + 32]",
        "ldp x25, x26, [x2, {saved} + 48]",
        "ldp x27, x28, [x2, {saved} + 64]",
        "ldp x29, x30, [x2, {saved} + 80]",
        #[cfg(target_feature = "neon")]
        "ldp d8, d9, [x2, {saved} + 96]
         ldp d10, d11, [x2, {saved} + 112]
         ldp d12, d13, [x2, {saved} + 128]
         ldp d14, d15, [x2, {saved} + 144]",
        "mov w0, 1",
        "ret",
        #[cfg(unix)]
        ".cfi_endproc",
        saved = const SAVED,
        payload = const PAYLOAD,
        frame_pointer = const BUFFER + FRAME_POINTER,
        stack_pointer = const BUFFER + STACK_POINTER,
        resume = const BUFFER + RESUME,
    )
}

//! AArch64, in the words of [the contract](super).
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
//! `x16`, `bti jc` any `br` too, and `ret` needs none. The return address is saved before anyone has signed it.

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
    unsafe { asm!("mov {}, sp", out(reg) address, options(nomem, nostack, preserves_flags)) };
    address
}

#[inline(always)]
pub(crate) unsafe fn enter(code: u64, exception: Exception, context: *mut DirectContext) -> ! {
    // SAFETY: the module's contract.
    unsafe {
        asm!(
            "br x16",
            in("x16") code,
            in("w0") exception.tag,
            in("x1") exception.payload[0],
            in("x2") exception.payload[1],
            in("x3") context,
            options(noreturn, nostack),
        )
    }
}

#[cfg(can_walk)]
#[inline(always)]
pub(crate) unsafe fn enter_walked(
    code: usize,
    exception: Exception,
    frame_pointer: usize,
    pad: u32,
) -> ! {
    // SAFETY: the module's contract.
    unsafe {
        asm!(
            "br x16",
            in("x16") code,
            in("w0") exception.tag,
            in("x1") exception.payload[0],
            in("x2") exception.payload[1],
            in("x3") frame_pointer,
            in("w4") pad,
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
            "b {}",
            sym finish_jump,
            in("x2") buffer,
            options(noreturn, nostack),
        )
    }
}

/// Landing code has no `bti j`, which `ret` does not ask for.
#[cfg(feature = "std")]
#[unsafe(naked)]
unsafe extern "C" fn finish_jump() -> ! {
    const _: () =
        assert!(offset_of!(JumpBuffer, resume) == offset_of!(JumpBuffer, frame_pointer) + 8);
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
        frame_pointer = const offset_of!(JumpBuffer, frame_pointer),
        stack_pointer = const offset_of!(JumpBuffer, stack_pointer),
        #[cfg(unix)]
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
        "mov x3, sp",
        "str x3, [x2, {stack_pointer}]",
        "adr x3, 2f",
        "neg x3, x3",
        "str x3, [x2, {landing}]",
        "mov x16, x1",
        "br x16",
        "2: .long {in_buffer}",
        // The landing.
        #[cfg(unix)]
        r".cfi_def_cfa x3, 0
          .cfi_offset sp, {stack_pointer}
          .irp n, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30
          .cfi_offset \n, {saved} + 8 * (\n - 19)
          .endr",
        // `bti jc`
        "hint 38",
        "ldr x4, [x3, {stack_pointer}]",
        "mov sp, x4",
        "str w0, [x3, {tag}]",
        "stp x1, x2, [x3, {payload}]",
        "ldp x19, x20, [x3, {saved} + 0]",
        "ldp x21, x22, [x3, {saved} + 16]",
        "ldp x23, x24, [x3, {saved} + 32]",
        "ldp x25, x26, [x3, {saved} + 48]",
        "ldp x27, x28, [x3, {saved} + 64]",
        "ldp x29, x30, [x3, {saved} + 80]",
        #[cfg(target_feature = "neon")]
        "ldp d8, d9, [x3, {saved} + 96]
         ldp d10, d11, [x3, {saved} + 112]
         ldp d12, d13, [x3, {saved} + 128]
         ldp d14, d15, [x3, {saved} + 144]",
        "mov w0, 1",
        "ret",
        #[cfg(unix)]
        ".cfi_endproc",
        saved = const SAVED,
        payload = const PAYLOAD,
        stack_pointer = const STACK_POINTER,
        landing = const LANDING,
        tag = const TAG,
        in_buffer = const LandingRecord::IN_BUFFER,
    )
}

#[cfg(all(can_walk, unix))]
#[unsafe(naked)]
pub(crate) unsafe extern "C" fn call_on_stack(
    argument: *mut u8,
    function: extern "C" fn(*mut u8),
    top: *mut u8,
) {
    naked_asm!(
        ".cfi_startproc",
        // `bti c`
        "hint 34",
        "stp x29, x30, [sp, -16]!",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset x29, -16",
        ".cfi_offset x30, -8",
        "mov x29, sp",
        ".cfi_def_cfa_register x29",
        "mov sp, x2",
        "blr x1",
        "mov sp, x29",
        "ldp x29, x30, [sp], 16",
        ".cfi_def_cfa sp, 0",
        ".cfi_restore x29",
        ".cfi_restore x30",
        "ret",
        ".cfi_endproc",
    )
}

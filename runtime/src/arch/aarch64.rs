//! AArch64. The payload travels in `x0` and `x1`; `x19` and `x29` are the reserved registers.

use core::arch::asm;

use super::{BUFFER, Callback, FRAME_POINTER, HostContext, RESERVED, RESUME, STACK_POINTER};
use crate::abi::JumpBuffer;

#[inline(always)]
pub(crate) unsafe fn jump(buffer: *const JumpBuffer, payload: [usize; 2]) -> ! {
    // SAFETY: the module's contract. Landing code has no `bti j`, which `ret` does not ask for.
    unsafe {
        asm!(
            "ldr x29, [x2, {frame_pointer}]",
            "ldr x3, [x2, {stack_pointer}]",
            "ldr x2, [x2, {resume}]",
            "mov sp, x3",
            "ret x2",
            frame_pointer = const FRAME_POINTER,
            stack_pointer = const STACK_POINTER,
            resume = const RESUME,
            in("x2") buffer,
            in("x0") payload[0],
            in("x1") payload[1],
            options(noreturn, nostack),
        )
    }
}

#[inline(always)]
pub(crate) unsafe fn call_with_landing(
    context: *mut HostContext,
    function: Callback,
    argument: *mut u8,
) -> Option<[usize; 2]> {
    let (landed, first, second): (usize, usize, usize);
    // SAFETY: the module's contract.
    unsafe {
        asm!(
            "stp x19, x29, [x2, {reserved}]",
            "str x2, [x2, {frame_pointer}]",
            "mov x3, sp",
            "str x3, [x2, {stack_pointer}]",
            "adr x3, 2f",
            "str x3, [x2, {resume}]",
            "blr x1",
            "mov x2, 0",
            "b 3f",
            "2:",
            "ldp x19, x29, [x29, {reserved}]",
            "mov x2, 1",
            "3:",
            reserved = const RESERVED,
            frame_pointer = const BUFFER + FRAME_POINTER,
            stack_pointer = const BUFFER + STACK_POINTER,
            resume = const BUFFER + RESUME,
            inout("x0") argument => first,
            inout("x1") function => second,
            inout("x2") context => landed,
            lateout("x20") _, lateout("x21") _, lateout("x22") _, lateout("x23") _,
            lateout("x24") _, lateout("x25") _, lateout("x26") _, lateout("x27") _,
            lateout("x28") _,
            // This covers the whole of v8 to v15, since only their low halves are callee-saved.
            clobber_abi("C"),
        );
    }
    (landed != 0).then_some([first, second])
}

#[cfg(target_os = "linux")]
#[inline(always)]
pub(crate) fn thread_pointer() -> *const u8 {
    let pointer;
    // SAFETY: the register is readable at every exception level.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, preserves_flags)) };
    pointer
}

#[cfg(target_os = "linux")]
#[inline(always)]
pub(crate) fn thread_head_offset() -> isize {
    let offset;
    // SAFETY: reads a constant that the linker or loader has filled in.
    unsafe {
        asm!(
            "adrp {0}, :gottprel:sjlj_v1_thread_head",
            "ldr {0}, [{0}, :gottprel_lo12:sjlj_v1_thread_head]",
            out(reg) offset,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    offset
}

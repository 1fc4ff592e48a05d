//! RISC-V. The payload travels in `a0` and `a1`; `s0` and `s1` are the reserved registers.

use core::arch::asm;

use super::{BUFFER, Callback, FRAME_POINTER, HostContext, RESERVED, RESUME, STACK_POINTER};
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
            "sd s0, {reserved}(a2)",
            "sd s1, {reserved} + 8(a2)",
            "sd a2, {frame_pointer}(a2)",
            "sd sp, {stack_pointer}(a2)",
            "lla t1, 2f",
            "sd t1, {resume}(a2)",
            "jalr a1",
            "li a2, 0",
            "j 3f",
            "2:",
            "ld s1, {reserved} + 8(s0)",
            "ld s0, {reserved}(s0)",
            "li a2, 1",
            "3:",
            reserved = const RESERVED,
            frame_pointer = const BUFFER + FRAME_POINTER,
            stack_pointer = const BUFFER + STACK_POINTER,
            resume = const BUFFER + RESUME,
            inout("a0") argument => first,
            inout("a1") function => second,
            inout("a2") context => landed,
            lateout("s2") _, lateout("s3") _, lateout("s4") _, lateout("s5") _, lateout("s6") _,
            lateout("s7") _, lateout("s8") _, lateout("s9") _, lateout("s10") _, lateout("s11") _,
            lateout("fs0") _, lateout("fs1") _, lateout("fs2") _, lateout("fs3") _,
            lateout("fs4") _, lateout("fs5") _, lateout("fs6") _, lateout("fs7") _,
            lateout("fs8") _, lateout("fs9") _, lateout("fs10") _, lateout("fs11") _,
            clobber_abi("C"),
        );
    }
    (landed != 0).then_some([first, second])
}

#[cfg(target_os = "linux")]
#[inline(always)]
pub(crate) fn thread_pointer() -> *const u8 {
    let pointer;
    // SAFETY: copies a register.
    unsafe { asm!("mv {}, tp", out(reg) pointer, options(nostack, preserves_flags)) };
    pointer
}

#[cfg(target_os = "linux")]
#[inline(always)]
pub(crate) fn thread_head_offset() -> isize {
    let offset;
    // SAFETY: reads a constant that the linker or loader has filled in.
    unsafe {
        asm!(
            "la.tls.ie {}, sjlj_v1_thread_head",
            out(reg) offset,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    offset
}

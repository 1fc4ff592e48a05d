//! x86-64, in the words of [the contract](super). The payload travels in `rax` and `rdx`.
//!
//! A call pushes its return address, so the catcher's stack pointer is 8 above `rsp` on entry:
//!
//! ```text
//!  higher  | the catcher      |      saved + 0    the return address
//!          +------------------+ <-.        + 8    rbx, rbp, r12 to r15
//!          | return address   |   |        + 56   rdi, rsi         in Microsoft's convention
//!  lower   +------------------+   |        + 72   xmm6 to xmm15    likewise
//!            `rsp` on entry       the buffer's stack pointer
//! ```
//!
//! The landing finds that word below `rsp`, where a signal may have overwritten it, and so uses the
//! copy. It leaves by `jmp`, because the discarded calls have left the return predictor out of step.

use core::arch::{asm, naked_asm};

use super::context::{
    BUFFER, Callback, FRAME_POINTER, HostContext, PAYLOAD, RESUME, SAVED, STACK_POINTER,
};
use crate::abi::JumpBuffer;

#[inline(always)]
pub(crate) unsafe fn jump(buffer: *const JumpBuffer, payload: [usize; 2]) -> ! {
    // SAFETY: the module's contract. The buffer is above the new stack pointer, so a signal
    // between the last two instructions cannot overwrite it.
    unsafe {
        asm!(
            "mov rbp, [rcx + {frame_pointer}]",
            "mov rsp, [rcx + {stack_pointer}]",
            "jmp [rcx + {resume}]",
            frame_pointer = const FRAME_POINTER,
            stack_pointer = const STACK_POINTER,
            resume = const RESUME,
            in("rcx") buffer,
            in("rax") payload[0],
            in("rdx") payload[1],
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
        #[cfg(target_os = "linux")]
        ".cfi_startproc",
        // From here on, `rdx` is the function and `r8` the context, as in Microsoft's convention.
        #[cfg(not(any(windows, target_os = "uefi", target_os = "cygwin")))]
        "mov r8, rdx
         mov rdx, rsi",
        "mov rax, [rsp]",
        "mov [r8 + {saved}], rax",
        "mov [r8 + {saved} + 8], rbx",
        "mov [r8 + {saved} + 16], rbp",
        "mov [r8 + {saved} + 24], r12",
        "mov [r8 + {saved} + 32], r13",
        "mov [r8 + {saved} + 40], r14",
        "mov [r8 + {saved} + 48], r15",
        #[cfg(any(windows, target_os = "uefi", target_os = "cygwin"))]
        r"mov [r8 + {saved} + 56], rdi
          mov [r8 + {saved} + 64], rsi
          .irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
          movups [r8 + {saved} + 72 + 16 * (\n - 6)], xmm\n
          .endr",
        "mov [r8 + {frame_pointer}], r8",
        "lea rax, [rsp + 8]",
        "mov [r8 + {stack_pointer}], rax",
        "lea rax, [rip + 2f]",
        "mov [r8 + {resume}], rax",
        "jmp rdx",
        #[cfg(target_os = "linux")]
        ".cfi_endproc",
        // The landing.
        "2:",
        "mov r8, rbp",
        "mov [r8 + {payload}], rax",
        "mov [r8 + {payload} + 8], rdx",
        "mov rbx, [r8 + {saved} + 8]",
        "mov rbp, [r8 + {saved} + 16]",
        "mov r12, [r8 + {saved} + 24]",
        "mov r13, [r8 + {saved} + 32]",
        "mov r14, [r8 + {saved} + 40]",
        "mov r15, [r8 + {saved} + 48]",
        #[cfg(any(windows, target_os = "uefi", target_os = "cygwin"))]
        r"mov rdi, [r8 + {saved} + 56]
          mov rsi, [r8 + {saved} + 64]
          .irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
          movups xmm\n, [r8 + {saved} + 72 + 16 * (\n - 6)]
          .endr",
        "mov eax, 1",
        "jmp [r8 + {saved}]",
        saved = const SAVED,
        payload = const PAYLOAD,
        frame_pointer = const BUFFER + FRAME_POINTER,
        stack_pointer = const BUFFER + STACK_POINTER,
        resume = const BUFFER + RESUME,
    )
}

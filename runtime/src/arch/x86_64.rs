//! x86-64, in the words of [the contract](super). The payload travels in `rax` and `rdx`.
//!
//! A call pushes its return address, so the catcher's stack pointer is 8 above `rsp` on entry:
//!
//! ```text
//!  higher  | the catcher      |      saved + 0    the return address
//!          +------------------+ <-.        + 8    rbx, rbp
//!          | return address   |   |        + 24   the stack pointer again, for Windows' unwinder
//!  lower   +------------------+   |        + 32   r12 to r15
//!            `rsp` on entry       |        + 64   rdi, rsi         in Microsoft's convention
//!                                 |        + 80   xmm6 to xmm15    likewise
//!                                 the buffer's stack pointer
//! ```
//!
//! The landing finds that word below `rsp`, where a signal may have overwritten it, and so uses the
//! copy. It leaves by `jmp`, because the discarded calls have left the return predictor out of step.

use core::arch::{asm, naked_asm};

use super::context::{
    BUFFER, Callback, FRAME_POINTER, HostContext, PAYLOAD, RESUME, SAVED, STACK_POINTER, around,
};
use crate::abi::JumpBuffer;

#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let address;
    // SAFETY: reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) address, options(nomem, nostack, preserves_flags)) };
    address
}

#[inline(always)]
pub(crate) unsafe fn jump(buffer: *const JumpBuffer, payload: [usize; 2]) -> ! {
    // SAFETY: the module's contract.
    unsafe {
        asm!(
            #[cfg(not(windows))]
            "jmp {}",
            // Windows would take a `jmp` for the end of an epilogue.
            #[cfg(windows)]
            "call {}",
            sym finish_jump,
            in("rcx") around(buffer),
            in("rax") payload[0],
            in("rdx") payload[1],
            #[cfg(not(windows))]
            options(nostack),
            options(noreturn),
        )
    }
}

/// The buffer is above the new stack pointer, so a signal before the `jmp` cannot overwrite it.
#[unsafe(naked)]
unsafe extern "C" fn finish_jump() -> ! {
    naked_asm!(
        #[cfg(unix)]
        ".cfi_startproc
         .cfi_def_cfa rcx, 0
         .cfi_offset rsp, {stack_pointer}
         .cfi_offset rbp, {frame_pointer}",
        #[cfg(unix)]
        super::context::returns_to_landing!(16),
        // To Windows the buffer is a frame record. That leaves a wrong stack pointer, which does no
        // harm: every landing finds its frame through `rbp`.
        #[cfg(windows)]
        ".seh_proc {this}
         .seh_pushreg rbp
         .seh_stackalloc {frame_pointer}
         .seh_setframe rcx, 0
         .seh_endprologue",
        "mov rbp, [rcx + {frame_pointer}]",
        "mov rsp, [rcx + {stack_pointer}]",
        "jmp [rcx + {resume}]",
        #[cfg(unix)]
        ".cfi_endproc",
        #[cfg(windows)]
        ".seh_endproc",
        #[cfg(windows)]
        this = sym finish_jump,
        frame_pointer = const BUFFER + FRAME_POINTER,
        stack_pointer = const BUFFER + STACK_POINTER,
        resume = const BUFFER + RESUME,
    )
}

/// Starts a piece of the landing in which this register points to the context. A *machine frame* has
/// a return address, and 24 bytes on a stack pointer.
#[cfg(windows)]
macro_rules! landing_piece {
    ($base:literal) => {
        concat!(
            ".seh_proc {this}
             .seh_pushframe
             .seh_stackalloc {saved}
             .seh_savereg rbx, {saved} + 8
             .seh_savereg rbp, {saved} + 16
             .seh_savereg r12, {saved} + 32
             .seh_savereg r13, {saved} + 40
             .seh_savereg r14, {saved} + 48
             .seh_savereg r15, {saved} + 56
             .seh_savereg rdi, {saved} + 64
             .seh_savereg rsi, {saved} + 72
             .seh_setframe ",
            $base,
            ", 0
             .seh_endprologue"
        )
    };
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
        // From here on, `rdx` is the function and `r8` the context, as in Microsoft's convention.
        #[cfg(not(any(windows, target_os = "uefi", target_os = "cygwin")))]
        "mov r8, rdx
         mov rdx, rsi",
        "mov rax, [rsp]",
        "mov [r8 + {saved}], rax",
        "mov [r8 + {saved} + 8], rbx",
        "mov [r8 + {saved} + 16], rbp",
        "mov [r8 + {saved} + 32], r12",
        "mov [r8 + {saved} + 40], r13",
        "mov [r8 + {saved} + 48], r14",
        "mov [r8 + {saved} + 56], r15",
        #[cfg(any(windows, target_os = "uefi", target_os = "cygwin"))]
        r"mov [r8 + {saved} + 64], rdi
          mov [r8 + {saved} + 72], rsi
          .irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
          movups [r8 + {saved} + 80 + 16 * (\n - 6)], xmm\n
          .endr",
        "mov [r8 + {frame_pointer}], r8",
        "lea rax, [rsp + 8]",
        "mov [r8 + {stack_pointer}], rax",
        #[cfg(windows)]
        "mov [r8 + {saved} + 24], rax",
        "lea rax, [rip + 2f]",
        "mov [r8 + {resume}], rax",
        "jmp rdx",
        // The landing.
        #[cfg(unix)]
        ".cfi_def_cfa rbp, 0
         .cfi_offset rsp, {stack_pointer}
         .cfi_offset rip, {saved}
         .cfi_offset rbx, {saved} + 8
         .cfi_offset rbp, {saved} + 16
         .cfi_offset r12, {saved} + 32
         .cfi_offset r13, {saved} + 40
         .cfi_offset r14, {saved} + 48
         .cfi_offset r15, {saved} + 56",
        #[cfg(windows)]
        landing_piece!("rbp"),
        "2:",
        "mov r8, rbp",
        #[cfg(unix)]
        ".cfi_def_cfa_register r8",
        #[cfg(windows)]
        ".seh_endproc",
        #[cfg(windows)]
        landing_piece!("r8"),
        "mov [r8 + {payload}], rax",
        "mov [r8 + {payload} + 8], rdx",
        "mov rbx, [r8 + {saved} + 8]",
        "mov rbp, [r8 + {saved} + 16]",
        "mov r12, [r8 + {saved} + 32]",
        "mov r13, [r8 + {saved} + 40]",
        "mov r14, [r8 + {saved} + 48]",
        "mov r15, [r8 + {saved} + 56]",
        #[cfg(any(windows, target_os = "uefi", target_os = "cygwin"))]
        r"mov rdi, [r8 + {saved} + 64]
          mov rsi, [r8 + {saved} + 72]
          .irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
          movups xmm\n, [r8 + {saved} + 80 + 16 * (\n - 6)]
          .endr",
        "mov eax, 1",
        "jmp [r8 + {saved}]",
        #[cfg(unix)]
        ".cfi_endproc",
        #[cfg(windows)]
        ".seh_endproc",
        #[cfg(windows)]
        this = sym call_with_landing,
        saved = const SAVED,
        payload = const PAYLOAD,
        frame_pointer = const BUFFER + FRAME_POINTER,
        stack_pointer = const BUFFER + STACK_POINTER,
        resume = const BUFFER + RESUME,
    )
}

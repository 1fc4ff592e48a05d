//! x86-64, in the words of [the contract](super).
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

use super::context::{Callback, HostContext, LANDING, PAYLOAD, SAVED, STACK_POINTER, TAG};
use crate::Exception;
use crate::abi::{DirectContext, LandingRecord};
#[cfg(feature = "std")]
use {crate::abi::JumpBuffer, core::mem::offset_of};

#[inline(always)]
pub(crate) fn stack_pointer() -> usize {
    let address;
    // SAFETY: reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) address, options(nomem, nostack, preserves_flags)) };
    address
}

#[inline(always)]
pub(crate) unsafe fn enter(code: u64, exception: Exception, context: *mut DirectContext) -> ! {
    // SAFETY: the module's contract.
    unsafe {
        asm!(
            // Windows might take a jump with a prefix for the end of an epilogue, and `rax` needs none.
            "jmp rax",
            in("rax") code,
            in("edi") exception.tag,
            in("rsi") exception.payload[0],
            in("rdx") exception.payload[1],
            in("rcx") context,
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
            "jmp rax",
            in("rax") code,
            in("edi") exception.tag,
            in("rsi") exception.payload[0],
            in("rdx") exception.payload[1],
            in("rcx") frame_pointer,
            in("r8d") pad,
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
            #[cfg(not(windows))]
            "jmp {}",
            // Windows would take a `jmp` for the end of an epilogue.
            #[cfg(windows)]
            "call {}",
            sym finish_jump,
            in("rcx") buffer,
            options(noreturn),
        )
    }
}

/// The buffer is above the new stack pointer, so a signal before the `jmp` cannot overwrite it.
#[cfg(feature = "std")]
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
        "lea rax, [rsp + 8]",
        "mov [r8 + {stack_pointer}], rax",
        #[cfg(windows)]
        "mov [r8 + {saved} + 24], rax",
        "lea rax, [rip + 2f]",
        "neg rax",
        "mov [r8 + {landing}], rax",
        "jmp rdx",
        "2: .long {in_buffer}",
        // The landing.
        #[cfg(unix)]
        ".cfi_def_cfa rcx, 0
         .cfi_offset rsp, {stack_pointer}
         .cfi_offset rip, {saved}
         .cfi_offset rbx, {saved} + 8
         .cfi_offset rbp, {saved} + 16
         .cfi_offset r12, {saved} + 32
         .cfi_offset r13, {saved} + 40
         .cfi_offset r14, {saved} + 48
         .cfi_offset r15, {saved} + 56",
        // A *machine frame* has a return address, and 24 bytes on a stack pointer.
        #[cfg(windows)]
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
         .seh_setframe rcx, 0
         .seh_endprologue",
        "mov rsp, [rcx + {stack_pointer}]",
        "mov [rcx + {tag}], edi",
        "mov [rcx + {payload}], rsi",
        "mov [rcx + {payload} + 8], rdx",
        "mov rbx, [rcx + {saved} + 8]",
        "mov rbp, [rcx + {saved} + 16]",
        "mov r12, [rcx + {saved} + 32]",
        "mov r13, [rcx + {saved} + 40]",
        "mov r14, [rcx + {saved} + 48]",
        "mov r15, [rcx + {saved} + 56]",
        #[cfg(any(windows, target_os = "uefi", target_os = "cygwin"))]
        r"mov rdi, [rcx + {saved} + 64]
          mov rsi, [rcx + {saved} + 72]
          .irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
          movups xmm\n, [rcx + {saved} + 80 + 16 * (\n - 6)]
          .endr",
        "mov eax, 1",
        "jmp [rcx + {saved}]",
        #[cfg(unix)]
        ".cfi_endproc",
        #[cfg(windows)]
        ".seh_endproc",
        #[cfg(windows)]
        this = sym call_with_landing,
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
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        ".cfi_restore rbp",
        "ret",
        ".cfi_endproc",
    )
}

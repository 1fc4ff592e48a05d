//! x86-64. The payload travels in `rax` and `rdx`; `rbx` and `rbp` are the reserved registers.

use core::arch::asm;

use super::{BUFFER, Callback, FRAME_POINTER, HostContext, RESERVED, RESUME, STACK_POINTER};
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

#[inline(always)]
pub(crate) unsafe fn call_with_landing(
    context: *mut HostContext,
    function: Callback,
    argument: *mut u8,
) -> Option<[usize; 2]> {
    /// Spares the assembly from knowing Windows' convention and its shadow space.
    unsafe extern "sysv64" fn call(argument: *mut u8, function: Callback) {
        // SAFETY: the module's contract.
        unsafe { function(argument) }
    }

    let (landed, first, second): (u32, usize, usize);
    // SAFETY: the module's contract.
    unsafe {
        asm!(
            "mov [rcx + {reserved}], rbx",
            "mov [rcx + {reserved} + 8], rbp",
            "mov [rcx + {frame_pointer}], rcx",
            "mov [rcx + {stack_pointer}], rsp",
            "lea rax, [rip + 2f]",
            "mov [rcx + {resume}], rax",
            "call {call}",
            "xor ecx, ecx",
            "jmp 3f",
            "2:",
            "mov rbx, [rbp + {reserved}]",
            "mov rbp, [rbp + {reserved} + 8]",
            "mov ecx, 1",
            "3:",
            call = sym call,
            reserved = const RESERVED,
            frame_pointer = const BUFFER + FRAME_POINTER,
            stack_pointer = const BUFFER + STACK_POINTER,
            resume = const BUFFER + RESUME,
            in("rdi") argument,
            in("rsi") function,
            in("rcx") context,
            lateout("ecx") landed,
            lateout("rax") first,
            lateout("rdx") second,
            lateout("r12") _, lateout("r13") _, lateout("r14") _, lateout("r15") _,
            clobber_abi("sysv64"),
        );
    }
    (landed != 0).then_some([first, second])
}

#[cfg(target_os = "linux")]
#[inline(always)]
pub(crate) fn thread_pointer() -> *const u8 {
    let pointer;
    // SAFETY: the ELF TLS ABI keeps the thread pointer at `fs:0`.
    unsafe { asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, preserves_flags)) };
    pointer
}

#[cfg(target_os = "linux")]
#[inline(always)]
pub(crate) fn thread_head_offset() -> isize {
    let offset;
    // SAFETY: reads a constant that the linker or loader has filled in.
    unsafe {
        asm!(
            "mov {}, [rip + sjlj_v1_thread_head@GOTTPOFF]",
            out(reg) offset,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    offset
}

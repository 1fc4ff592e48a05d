//! The three registers that a walk follows.

use core::arch::naked_asm;

use crate::arch::pointer_authentication::without_signature;

/// A frame, as it will be when the call that it is making returns.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Registers {
    /// The return address, without a signature.
    pub(super) address: usize,
    pub(super) stack_pointer: usize,
    /// Whatever is in that register, which a host may use for anything.
    pub(super) frame_pointer: usize,
}

impl Registers {
    /// Those of the function that this is inlined into.
    #[inline(always)]
    pub(crate) fn here() -> Self {
        let mut registers = core::mem::MaybeUninit::uninit();
        // SAFETY: it fills in all three.
        unsafe {
            of_caller(registers.as_mut_ptr());
            registers.assume_init()
        }
    }

    /// Those of the caller of the frame whose *frame record* this is: a frame pointer, then the return address.
    ///
    /// # Safety
    ///
    /// `record` is the frame pointer of a live frame that keeps one, as all of Cranelift's code that calls does.
    #[inline(always)]
    pub(crate) unsafe fn above(record: usize) -> Self {
        // SAFETY: the caller's contract.
        unsafe {
            Self {
                address: without_signature(word_at(record + 8)),
                stack_pointer: record + 16,
                frame_pointer: word_at(record),
            }
        }
    }
}

/// # Safety
///
/// `address` is that of a saved register, in a live frame.
#[inline(always)]
pub(super) unsafe fn word_at(address: usize) -> usize {
    // SAFETY: the caller's contract.
    unsafe { core::ptr::with_exposed_provenance::<usize>(address).read() }
}

/// A function that leaves the stack alone, with the unwind rules that say so.
macro_rules! leaf {
    ($($line:tt)*) => {
        naked_asm!(
            #[cfg(unix)]
            ".cfi_startproc",
            $($line)*,
            "ret",
            #[cfg(unix)]
            ".cfi_endproc",
        )
    };
}

#[unsafe(naked)]
unsafe extern "C" fn of_caller(registers: *mut Registers) {
    cfg_select! {
        target_arch = "x86_64" => {
            leaf!(
                #[cfg(not(any(windows, target_os = "uefi", target_os = "cygwin")))]
                "mov rcx, rdi",
                "mov rax, [rsp]",
                "mov [rcx], rax",
                "lea rax, [rsp + 8]",
                "mov [rcx + 8], rax",
                "mov [rcx + 16], rbp"
            )
        }
        target_arch = "aarch64" => {
            // The first is `bti c`, for a linker's veneer.
            leaf!("hint 34", "mov x1, sp", "stp x30, x1, [x0]", "str x29, [x0, 16]")
        }
        target_arch = "riscv64" => { leaf!("sd ra, 0(a0)", "sd sp, 8(a0)", "sd s0, 16(a0)") }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    #[test]
    fn a_profiler_can_unwind_the_reading_of_the_registers() {
        let found = crate::fde::find(super::of_caller as *const () as usize);
        assert_eq!(found.map(|(_, offset)| offset), Some(0));
    }
}

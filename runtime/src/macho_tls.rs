//! Thread-locals that generated code can name, on Apple's systems. Stable Rust cannot export one.
//!
//! The symbol is a *descriptor* of three words. The first is a function, which takes the descriptor
//! and returns the variable's address, and keeps more registers than a C function must.

/// Defines a thread-local that starts as zeros, and a function that returns its address. The compiler
/// cannot see into that, so it never keeps the address past a switch of threads.
macro_rules! define {
    ($name:literal: $type:ty, fn $address:ident) => {
        core::arch::global_asm!(
            concat!(".tbss _", $name, "$tlv$init, {size}, {log_alignment}"),
            ".pushsection __DATA, __thread_vars, thread_local_variables",
            ".balign 8",
            concat!(".globl _", $name),
            concat!("_", $name, ": .quad __tlv_bootstrap, 0, _", $name, "$tlv$init"),
            ".popsection",
            size = const size_of::<$type>(),
            log_alignment = const align_of::<$type>().ilog2(),
        );

        // SAFETY: it hands its own call, with the stack as it was, to the descriptor's function.
        #[unsafe(naked)]
        extern "C" fn $address() -> *const $type {
            core::arch::naked_asm!(
                ".cfi_startproc",
                #[cfg(target_arch = "x86_64")]
                concat!("mov rdi, [rip + _", $name, "@TLVP]\n jmp [rdi]"),
                #[cfg(target_arch = "aarch64")]
                concat!(
                    "adrp x0, _", $name, "@TLVPPAGE\n",
                    "ldr x0, [x0, _", $name, "@TLVPPAGEOFF]\n",
                    "ldr x16, [x0]\n",
                    "br x16",
                ),
                ".cfi_endproc",
            )
        }
    };
}

pub(crate) use define;

//! Thread-locals on Apple's systems.
//!
//! The symbol is a *descriptor* of three words. The first is a function, which takes the descriptor
//! and returns the variable's address, and keeps more registers than a C function must.

macro_rules! define {
    ($name:ident: $type:ty) => {
        core::arch::global_asm!(
            concat!(".tbss _", $crate::abi::symbol::name!($name), "$tlv$init, {size}, {log_alignment}"),
            ".pushsection __DATA, __thread_vars, thread_local_variables",
            ".balign 8",
            concat!(".globl _", $crate::abi::symbol::name!($name)),
            concat!("_", $crate::abi::symbol::name!($name), ": .quad __tlv_bootstrap, 0, _", $crate::abi::symbol::name!($name), "$tlv$init"),
            ".popsection",
            size = const size_of::<$type>(),
            log_alignment = const align_of::<$type>().ilog2(),
        );

        // SAFETY: it hands its own call, with the stack as it was, to the descriptor's function.
        #[unsafe(naked)]
        extern "C" fn address() -> *const $type {
            core::arch::naked_asm!(
                ".cfi_startproc",
                #[cfg(target_arch = "x86_64")]
                concat!("mov rdi, [rip + _", $crate::abi::symbol::name!($name), "@TLVP]\n jmp [rdi]"),
                #[cfg(target_arch = "aarch64")]
                concat!(
                    "adrp x0, _", $crate::abi::symbol::name!($name), "@TLVPPAGE\n",
                    "ldr x0, [x0, _", $crate::abi::symbol::name!($name), "@TLVPPAGEOFF]\n",
                    "ldr x16, [x0]\n",
                    "br x16",
                ),
                ".cfi_endproc",
            )
        }

        pub(crate) fn fixed_offset() -> Option<isize> {
            None
        }
    };
}

pub(crate) use define;

//! Thread-locals on Windows.
//!
//! A thread has a block of them for each executable and DLL, in an array at `gs:0x58`. Each is named
//! as in the compiler's objects, so that no linker exports it to an image that has another block.

use core::arch::asm;

macro_rules! define {
    ($name:ident: $type:ty) => {
        core::arch::global_asm!(
            r#".section .tls$, "dw""#,
            concat!(".globl .", $crate::abi::symbol::name!($name), ".in_the_same_dll_or_exe"),
            ".balign 8",
            concat!(".", $crate::abi::symbol::name!($name), ".in_the_same_dll_or_exe: .zero {size}"),
            ".text",
            size = const size_of::<$type>(),
        );

        #[inline(always)]
        fn offset_in_block() -> isize {
            let offset: i32;
            // SAFETY: loads a constant that the linker has filled in.
            unsafe {
                core::arch::asm!(
                    concat!("movl $.", $crate::abi::symbol::name!($name), ".in_the_same_dll_or_exe@SECREL32, {:e}"),
                    out(reg) offset,
                    options(att_syntax, pure, nomem, nostack, preserves_flags),
                );
            }
            offset as isize
        }

        // Another crate may be in another DLL, which has another block.
        #[inline(never)]
        fn address() -> *const $type {
            $crate::tls::windows::block().wrapping_offset(offset_in_block()).cast()
        }

        pub(crate) fn fixed_offset() -> Option<isize> {
            Some(offset_in_block())
        }
    };
}

pub(crate) use define;

/// Where the block of this image is in the array.
#[inline(always)]
pub(crate) fn index() -> u32 {
    unsafe extern "C" {
        /// The loader sets it before any of the image's code runs.
        safe static _tls_index: u32;
    }
    _tls_index
}

/// The running thread's block.
#[inline(always)]
pub(crate) fn block() -> *const u8 {
    let block: *const u8;
    // SAFETY: the array has an entry for every image that has thread-locals. This is not `pure`, as
    // a fiber may have changed threads since the last time.
    unsafe {
        asm!(
            "mov {block}, gs:[0x58]",
            "mov {block}, [{block} + 8 * {index}]",
            block = out(reg) block,
            index = in(reg) u64::from(index()),
            options(nostack, preserves_flags),
        );
    }
    block
}

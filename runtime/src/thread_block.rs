//! Thread-locals on Windows that generated code reaches by itself.
//!
//! A thread has a block of them for each executable and DLL, in an array at `gs:0x58`. Each is named
//! as in the compiler's objects, so that no linker exports it to an image that has another block.

use core::arch::asm;

/// Defines a variable that starts as zeroes, and a function for its offset in the block.
macro_rules! define_in_block {
    ($name:literal: $type:ty, $visibility:vis fn $offset:ident) => {
        core::arch::global_asm!(
            r#".section .tls$, "dw""#,
            concat!(".globl .", $name, ".in_the_same_dll_or_exe"),
            ".balign 8",
            concat!(".", $name, ".in_the_same_dll_or_exe: .zero {size}"),
            ".text",
            size = const size_of::<$type>(),
        );

        #[inline(always)]
        $visibility fn $offset() -> i32 {
            let offset;
            // SAFETY: loads a constant that the linker has filled in.
            unsafe {
                core::arch::asm!(
                    concat!("movl $.", $name, ".in_the_same_dll_or_exe@SECREL32, {:e}"),
                    out(reg) offset,
                    options(att_syntax, pure, nomem, nostack, preserves_flags),
                );
            }
            offset
        }
    };
}

define_in_block!("sjlj_v1_thread_head": crate::Chain, pub(crate) fn head_offset);
define_in_block!("sjlj_v1_thread_poll_word": crate::PollWord, pub(crate) fn poll_word_offset);

/// Where the block of this image is in the array.
#[inline(always)]
pub(crate) fn index() -> u32 {
    unsafe extern "C" {
        /// The loader sets it before any of the image's code runs.
        safe static _tls_index: u32;
    }
    _tls_index
}

/// An address in the running thread's block. A caller must not be inlined into another crate, which
/// may be in another DLL.
#[inline(always)]
pub(crate) fn address<T>(offset: i32) -> *const T {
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
    block.wrapping_offset(offset as isize).cast()
}

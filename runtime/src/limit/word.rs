//! The runtime's own poll words: each thread's, and the global one.

use super::state::PollWord;

cfg_select! {
    target_os = "linux" => {
        crate::storage::define_unique!("sjlj_v1_thread_poll_word": PollWord, ".tbss", "awT", "tls_object");
        crate::storage::define_unique!("sjlj_v1_global_poll_word": PollWord, ".bss", "aw", "object");

        unsafe extern "C" {
            #[link_name = "sjlj_v1_global_poll_word"]
            static mut GLOBAL: PollWord;
        }
    }
    _ => {
        #[unsafe(export_name = "sjlj_v1_global_poll_word")]
        static mut GLOBAL: PollWord = PollWord::new();
    }
}

#[cfg(target_vendor = "apple")]
crate::macho_tls::define!("sjlj_v1_thread_poll_word": PollWord, fn thread_word_address);

pub(super) fn global_word() -> *const PollWord {
    &raw const GLOBAL
}

/// The running thread's word. Inlining would let the compiler keep it across a switch of threads.
#[unsafe(export_name = "sjlj_thread_poll_word")]
#[inline(never)]
pub(super) extern "C" fn thread_word() -> *const PollWord {
    cfg_select! {
        target_os = "linux" => {
            crate::elf_tls::place_of!("sjlj_v1_thread_poll_word").address.cast()
        }
        target_vendor = "apple" => {
            thread_word_address()
        }
        all(windows, target_arch = "x86_64") => {
            crate::thread_block::address(crate::thread_block::poll_word_offset())
        }
        feature = "std" => {
            std::thread_local!(static WORD: PollWord = const { PollWord::new() });
            core::hint::black_box(WORD.with(core::ptr::from_ref))
        }
        // Bare metal has no threads but those that the program switches itself, with their limits.
        _ => { global_word() }
    }
}

impl PollWord {
    /// The word of code compiled for a plain global.
    ///
    /// # Safety
    ///
    /// One thread at a time uses it.
    pub unsafe fn global() -> &'static Self {
        // SAFETY: it is only ever shared, and the caller rules out races on its cell.
        unsafe { &*global_word() }
    }
}

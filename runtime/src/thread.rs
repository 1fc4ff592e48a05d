//! Where each thread's chain is.

use crate::Chain;

/// The running thread's chain, found afresh on each call: a fiber may have moved since the last.
///
/// # Safety
///
/// The reference must not be used on another thread, or after this one has exited.
#[inline(always)]
pub(crate) unsafe fn thread_chain<'thread>() -> &'thread Chain {
    // SAFETY: the storage lives as long as the thread, which the caller does not outlast.
    unsafe { &*address() }
}

cfg_select! {
    target_os = "linux" => {
        #[inline(always)]
        fn address() -> *const Chain {
            use crate::arch::{thread_head_offset, thread_pointer};
            thread_pointer().wrapping_offset(thread_head_offset()).cast()
        }
    }
    feature = "std" => {
        std::thread_local!(static CHAIN: Chain = const { Chain::new() });

        // Inlining would let the compiler keep the address across a switch of threads.
        #[inline(never)]
        fn address() -> *const Chain {
            core::hint::black_box(CHAIN.with(core::ptr::from_ref))
        }
    }
    target_os = "none" => {
        // Bare metal has no threads but those that the program switches itself, with their chains.
        fn address() -> *const Chain {
            &raw const crate::storage::GLOBAL_CHAIN
        }
    }
    _ => {
        compile_error!("this operating system needs the `std` feature for thread-local storage");
    }
}

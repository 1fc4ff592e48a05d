//! Each thread's chain.

use super::head::Chain;

crate::tls::define!(THREAD_HEAD: Chain);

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

/// The same for other images: generated code, and [Rust that is instantiated there](crate::shared).
#[unsafe(export_name = crate::abi::symbol::name!(THREAD_CHAIN))]
#[inline(never)]
pub(crate) extern "C" fn thread_chain_address() -> *const Chain {
    address()
}

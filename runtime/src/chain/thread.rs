//! Each thread's chain: where it is, and exchanging it for a fiber's.

use super::head::Chain;
use crate::on_exit::OnExit;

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

/// Runs `body` with `parked` as the thread's chain, and swaps back however `body` ends.
///
/// Give each fiber a [`Chain`], and put everything that runs its stack inside this: resuming it,
/// and also unwinding it, as dropping a suspended fiber does. The fiber may then move to another
/// thread, even from inside a try.
///
/// ```
/// use cranelift_sjlj_runtime::{Chain, catch, with_chain};
///
/// let parked = Chain::new();
/// let switch_to_fiber = || assert!(!parked.is_empty(), "the host's catch waits there");
/// // SAFETY: nothing throws.
/// unsafe { catch(|| with_chain(&parked, switch_to_fiber)) }.unwrap();
/// assert!(parked.is_empty());
/// ```
///
/// # Safety
///
/// [Rule 2](crate#safety-rules): whatever throws or catches in `body` runs on the stack that
/// `parked` belongs to.
pub unsafe fn with_chain<T>(parked: &Chain, body: impl FnOnce() -> T) -> T {
    // SAFETY: the caller's contract.
    let swap = || unsafe { swap_chain(parked) };
    swap();
    let _swap_back = OnExit(swap);
    body()
}

/// Exchanges the thread's chain with `parked`, for code that switches stacks itself.
///
/// Call it just before a fiber's stack runs, to resume it or to unwind it, and again as soon as
/// that stops, also when it stops by a panic. [`with_chain`] does both.
///
/// # Safety
///
/// [Rule 2](crate#safety-rules): this goes with a switch of stacks.
pub unsafe extern "C" fn swap_chain(parked: &Chain) {
    // SAFETY: the reference is used at once, and the caller keeps rule 2.
    unsafe { thread_chain().swap(parked) }
}

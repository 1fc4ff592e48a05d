//! Exchanging the thread's chain for a fiber's.

use crate::abi::symbol::name;
use crate::chain::{Chain, thread_chain};
use crate::on_exit::OnExit;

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
#[inline(never)]
pub unsafe extern "C" fn swap_chain(parked: &Chain) {
    crate::limit::word::expect_another_stack();
    // SAFETY: the reference is used at once, and the caller keeps rule 2.
    unsafe { thread_chain().swap(parked) }
}

/// The same for C and for objects, whose chain may be the global one.
#[unsafe(export_name = name!(SWAP_CHAIN))]
unsafe extern "C" fn swap_default_chain(parked: &Chain) {
    crate::limit::word::expect_another_stack();
    // SAFETY: as for `swap_chain`.
    unsafe { crate::throw::default_chain().swap(parked) }
}

//! The list of frames that are inside a try.

use core::cell::Cell;

use crate::on_exit::OnExit;
use crate::storage::GLOBAL_CHAIN;
use crate::thread::thread_chain;

/// The head of a list of frames that are inside a try, newest first: one word, zero when empty.
///
/// Every thread has one. Make your own to keep it in a `vmctx` or behind the pinned register,
/// or to park the frames of a suspended fiber.
///
/// ```
/// use cranelift_sjlj_runtime::{Chain, Exception};
///
/// let chain = Chain::new();
/// let thrown = Exception::new(3, [1, 2]);
/// // SAFETY: only this stack uses the chain, and the closure owns nothing.
/// let result: Result<(), _> = unsafe { chain.catch(|| chain.throw(thrown)) };
/// assert_eq!(result, Err(thrown));
/// assert!(chain.is_empty());
/// ```
#[repr(transparent)]
#[derive(Debug, Default)]
pub struct Chain {
    pub(crate) head: Cell<u64>,
}

impl Chain {
    /// An empty chain.
    pub const fn new() -> Self {
        Self { head: Cell::new(0) }
    }

    /// The chain of code compiled for a plain global.
    ///
    /// # Safety
    ///
    /// One thread at a time uses it.
    pub unsafe fn global() -> &'static Self {
        let chain = &raw const GLOBAL_CHAIN;
        // SAFETY: it is only ever shared, and the caller rules out races on its cell.
        unsafe { &*chain }
    }

    /// Whether no frame on this chain is inside a try.
    pub fn is_empty(&self) -> bool {
        self.head.get() == 0
    }

    /// Exchanges the frames of two chains, at the moments that [`swap_chain`] describes.
    ///
    /// # Safety
    ///
    /// [Rule 2](crate#safety-rules): this goes with a switch of stacks.
    pub unsafe fn swap(&self, other: &Self) {
        self.head.swap(&other.head);
    }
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

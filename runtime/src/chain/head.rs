//! The list of frames that are inside a try.

use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering};

use crate::shared::{self, Unsynchronised};

shared::define!(pub(crate) static GLOBAL_HEAD: Unsynchronised<Chain>);

/// [`Chain::global`] for this crate's own code, under the same contract.
#[inline(always)]
pub(crate) unsafe fn global_chain() -> &'static Chain {
    // SAFETY: it is only ever shared, and the caller rules out races on its cell.
    unsafe { &*GLOBAL_HEAD.as_ptr() }
}

/// The global chain's head, which may belong to another thread. It is only for comparing.
#[inline(always)]
pub(crate) fn global_head() -> u64 {
    // Other crates inline this, and can name only a static of Rust's.
    static PLACE: &Unsynchronised<Chain> = &GLOBAL_HEAD;
    // SAFETY: the variable is one aligned word, and lives as long as the process.
    unsafe { AtomicU64::from_ptr(PLACE.as_ptr().cast_mut().cast()) }.load(Ordering::Relaxed)
}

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
    #[inline(never)]
    pub unsafe fn global() -> &'static Self {
        // SAFETY: the caller's contract.
        unsafe { global_chain() }
    }

    /// Whether no frame on this chain is inside a try.
    pub fn is_empty(&self) -> bool {
        self.head.get() == 0
    }

    /// Exchanges the frames of two chains, at the moments that [`swap_chain`](crate::swap_chain)
    /// describes.
    ///
    /// # Safety
    ///
    /// [Rule 2](crate#safety-rules): this goes with a switch of stacks.
    pub unsafe fn swap(&self, other: &Self) {
        self.head.swap(&other.head);
    }
}

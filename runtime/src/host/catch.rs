//! Throwing and catching in Rust.

use super::helper_macro::Outcome;
#[cfg(feature = "std")]
use super::owned::OwnedException;
use super::panics;
use super::pending_throw::PendingThrow;
use crate::chain::{
    catch_exceptions, check_other_chains, global_head, thread_chain, thread_chain_address,
};
use crate::hooks::notify::Origin;
use crate::hooks::table;
use crate::throw::{raise, sjlj_rethrow, sjlj_throw};
use crate::{Chain, Exception};

/// Runs `body`, which calls generated code, and catches what it throws. Calls nest to any depth.
///
/// A panic in `body`, or in a helper that uses [`throwing`], continues from here as a panic.
/// If the exception may own a Rust value, use `catch_owned`: dropping an [`Exception`] frees nothing.
///
/// ```
/// use cranelift_sjlj_runtime::{Exception, catch, throw};
///
/// extern "C" fn generated(x: usize) -> usize {
///     // SAFETY: this frame and its caller's own nothing.
///     unsafe { throw(Exception::new(1, [x, 0])) }
/// }
///
/// // SAFETY: the closure owns nothing.
/// let result = unsafe { catch(|| generated(42)) };
/// assert_eq!(result, Err(Exception::new(1, [42, 0])));
/// ```
///
/// # Safety
///
/// The [safety rules](crate#safety-rules) hold. Rule 1 covers `body` itself: let it borrow what
/// it needs and do no more than make the call.
pub unsafe fn catch<T>(body: impl FnOnce() -> T) -> Result<T, Exception> {
    // SAFETY: the caller's contract; each reference to the thread's chain is used at once.
    unsafe { catch_exceptions(|| &*thread_chain_address(), body) }
        .inspect_err(panics::resume_if_panic)
}

/// [`catch`], with an error that owns the value that was thrown, if one was.
/// [`OwnedException`] has an example.
///
/// # Safety
///
/// As for [`catch`].
#[cfg(feature = "std")]
pub unsafe fn catch_owned<T>(body: impl FnOnce() -> T) -> Result<T, OwnedException> {
    // SAFETY: the caller's contract.
    panics::owning(|| unsafe { catch(body) })
}

/// Runs the `body` of a helper that generated code calls, and throws its error once `body` has
/// returned and dropped its values. [`helpers!`](crate::helpers) writes this for you.
///
/// A panic in `body` crosses the generated frames as an exception with the tag `u32::MAX`, so
/// their `finally` blocks run, and continues as a panic from the nearest [`catch`]. A catch-all
/// handler on the way ends the panic, unless it rethrows.
///
/// ```
/// use cranelift_sjlj_runtime::{Exception, catch, throwing};
///
/// extern "C" fn digit_at(number: u64, index: usize) -> u8 {
///     let body = || {
///         let text = number.to_string(); // Dropped before the throw.
///         let digit = text.as_bytes().get(index).ok_or(Exception::new(2, [index, 0]))?;
///         Ok(digit - b'0')
///     };
///     // SAFETY: this frame owns nothing but `body`, which is consumed.
///     unsafe { throwing(body) }
/// }
///
/// // SAFETY: the closure owns nothing.
/// assert_eq!(unsafe { catch(|| digit_at(42, 9)) }, Err(Exception::new(2, [9, 0])));
/// ```
///
/// # Safety
///
/// The [safety rules](crate#safety-rules) hold for the frames from the helper's own outwards.
/// No throw leaves `body`: it calls generated code, or anything else that throws, inside [`catch`].
/// A debug build checks that, and stops the process.
#[inline]
pub unsafe fn throwing<T>(body: impl FnOnce() -> Result<T, Exception>) -> T {
    // SAFETY: the caller's contract; nothing of `body` is left at the throw.
    unsafe {
        match Outcome::of(None, body) {
            Ok(value) => value,
            Err(pending) => pending.throw(),
        }
    }
}

/// Throws at once, from the middle of a function. [`throwing`] is easier to use soundly.
///
/// ```
/// use cranelift_sjlj_runtime::{Exception, catch, throw};
///
/// let zero = Exception::new(0, [0, 0]);
/// // SAFETY: the closure owns nothing.
/// let result: Result<(), _> = unsafe { catch(|| throw(zero)) };
/// assert_eq!(result, Err(zero));
/// ```
///
/// # Safety
///
/// The [safety rules](crate#safety-rules) hold, for the caller's frame too.
#[inline]
pub unsafe fn throw(exception: Exception) -> ! {
    let [first, second] = exception.payload;
    // SAFETY: the caller's contract.
    unsafe {
        check_global_chain();
        sjlj_throw(exception.tag, first, second)
    }
}

/// [`throw`], for an exception that was caught and goes on its way. The only
/// difference is that [first-throw hooks](crate::set_first_throw_hook) do not run.
///
/// # Safety
///
/// As for [`throw`].
#[inline]
pub unsafe fn rethrow(exception: Exception) -> ! {
    let [first, second] = exception.payload;
    // SAFETY: the caller's contract.
    unsafe {
        check_global_chain();
        sjlj_rethrow(exception.tag, first, second)
    }
}

/// Stops the process if a throw on `chain` would skip a try on another. A walk may land before the head, so it
/// asks for itself.
#[inline(always)]
fn check_way_to_head(chain: &Chain) {
    if !table::has_walkers() {
        check_other_chains(chain.head.get());
    }
}

/// [`check_way_to_head`] for a throw on the thread's chain.
#[inline(always)]
fn check_global_chain() {
    #[cold]
    #[inline(never)]
    fn check() {
        // SAFETY: the reference is used at once.
        check_way_to_head(unsafe { thread_chain() });
    }
    if global_head() != 0 {
        check();
    }
}

impl Chain {
    /// [`catch`] on this chain.
    ///
    /// # Safety
    ///
    /// As for [`catch`].
    pub unsafe fn catch<T>(&self, body: impl FnOnce() -> T) -> Result<T, Exception> {
        // SAFETY: the caller's contract.
        unsafe { catch_exceptions(|| self, body) }.inspect_err(|exception| {
            #[cfg(feature = "std")]
            crate::hooks::installed::check_nothing_was_skipped();
            panics::resume_if_panic(exception);
        })
    }

    /// [`catch_owned`] on this chain.
    ///
    /// # Safety
    ///
    /// As for [`catch`].
    #[cfg(feature = "std")]
    pub unsafe fn catch_owned<T>(&self, body: impl FnOnce() -> T) -> Result<T, OwnedException> {
        // SAFETY: the caller's contract.
        panics::owning(|| unsafe { self.catch(body) })
    }

    /// [`throwing`] on this chain.
    ///
    /// # Safety
    ///
    /// As for [`throwing`].
    #[inline]
    pub unsafe fn throwing<T>(&self, body: impl FnOnce() -> Result<T, Exception>) -> T {
        // SAFETY: the caller's contract; nothing of `body` is left at the throw.
        unsafe {
            match Outcome::of(Some(self), body) {
                Ok(value) => value,
                Err(pending) => pending.throw_on(self),
            }
        }
    }

    /// [`throw`] on this chain.
    ///
    /// # Safety
    ///
    /// As for [`throw`].
    pub unsafe fn throw(&self, exception: Exception) -> ! {
        check_way_to_head(self);
        // SAFETY: the caller's contract.
        unsafe { raise(self, exception, Origin::Thrown) }
    }

    /// [`rethrow`] on this chain.
    ///
    /// # Safety
    ///
    /// As for [`throw`].
    pub unsafe fn rethrow(&self, exception: Exception) -> ! {
        check_way_to_head(self);
        // SAFETY: the caller's contract.
        unsafe { raise(self, exception, Origin::Rethrown) }
    }
}

impl PendingThrow {
    /// # Safety
    ///
    /// As for [`throw`].
    #[inline(always)]
    pub unsafe fn throw(self) -> ! {
        /// Its arguments are in registers, so that a helper needs no frame for them.
        #[inline(never)]
        unsafe fn with_words(tag: u32, first: usize, second: usize, is_rethrow: bool) -> ! {
            let exception = Exception::new(tag, [first, second]);
            // SAFETY: the caller's contract.
            unsafe {
                if is_rethrow {
                    rethrow(exception)
                }
                throw(exception)
            }
        }
        let Exception { tag, payload } = self.exception;
        // SAFETY: the caller's contract.
        unsafe { with_words(tag, payload[0], payload[1], self.is_rethrow) }
    }

    /// # Safety
    ///
    /// As for [`throw`].
    #[inline(always)]
    pub unsafe fn throw_on(self, chain: &Chain) -> ! {
        // SAFETY: the caller's contract.
        unsafe {
            if self.is_rethrow {
                chain.rethrow(self.exception)
            }
            chain.throw(self.exception)
        }
    }
}

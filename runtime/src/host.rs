//! Throwing and catching in Rust.

use core::mem::{self, ManuallyDrop, MaybeUninit};

use crate::arch::{self, HostContext};
use crate::on_exit::OnExit;
use crate::raise::{Origin, raise};
use crate::thread::thread_chain;
use crate::{Chain, Exception, panics};

/// Runs `body`, which calls generated code, and catches what it throws. Calls nest to any depth.
///
/// A panic in `body`, or in a helper that uses [`throwing`], continues from here as a panic.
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
    unsafe { catch_exceptions(|| thread_chain(), body) }.inspect_err(panics::resume_if_panic)
}

/// Runs the `body` of a helper that generated code calls, and throws its error once `body` has
/// returned and dropped its values. Write helpers this way: with `Result` and `?`.
///
/// A panic in `body` crosses the generated frames as an exception with the tag `u32::MAX`, so
/// their `finally` blocks run, and continues as a panic from the nearest [`catch`]. A catch-all
/// handler on the way ends the panic, and leaks its payload unless it rethrows.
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
#[inline]
pub unsafe fn throwing<T>(body: impl FnOnce() -> Result<T, Exception>) -> T {
    match panics::into_exception(body) {
        Ok(value) => value,
        // SAFETY: the caller's contract; nothing of `body` is left.
        Err(exception) => unsafe { throw(exception) },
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
    unsafe { crate::exports::sjlj_throw(exception.tag, first, second) }
}

impl Chain {
    /// [`catch`] on this chain.
    ///
    /// # Safety
    ///
    /// As for [`catch`].
    pub unsafe fn catch<T>(&self, body: impl FnOnce() -> T) -> Result<T, Exception> {
        // SAFETY: the caller's contract.
        unsafe { catch_exceptions(|| self, body) }.inspect_err(panics::resume_if_panic)
    }

    /// [`throwing`] on this chain.
    ///
    /// # Safety
    ///
    /// As for [`throwing`].
    #[inline]
    pub unsafe fn throwing<T>(&self, body: impl FnOnce() -> Result<T, Exception>) -> T {
        match panics::into_exception(body) {
            Ok(value) => value,
            // SAFETY: the caller's contract; nothing of `body` is left.
            Err(exception) => unsafe { self.throw(exception) },
        }
    }

    /// [`throw`] on this chain.
    ///
    /// # Safety
    ///
    /// As for [`throw`].
    pub unsafe fn throw(&self, exception: Exception) -> ! {
        // SAFETY: the caller's contract.
        unsafe { raise(self, exception, Origin::Thrown) }
    }
}

/// Runs `body` with a direct-model context on the chain. `chain` is asked again afterwards,
/// because a fiber may have moved to another thread.
///
/// Nothing with work left lies between this frame and `body`, so a throw keeps rule 1.
///
/// # Safety
///
/// As for [`catch`].
pub(crate) unsafe fn catch_exceptions<'chain, T, F: FnOnce() -> T>(
    chain: impl Fn() -> &'chain Chain,
    body: F,
) -> Result<T, Exception> {
    struct Call<T, F> {
        body: ManuallyDrop<F>,
        result: MaybeUninit<T>,
    }

    unsafe extern "C-unwind" fn run<T, F: FnOnce() -> T>(call: *mut u8) -> bool {
        let call = call.cast::<Call<T, F>>();
        // SAFETY: `call` is the local below, and this runs once.
        unsafe {
            (*call)
                .result
                .write(ManuallyDrop::take(&mut (*call).body)())
        };
        false
    }

    let mut call = Call {
        body: ManuallyDrop::new(body),
        result: MaybeUninit::uninit(),
    };
    let mut context = MaybeUninit::<HostContext>::uninit();
    let context = context.as_mut_ptr();
    // SAFETY: the context is on the chain only while this frame lives: a throw takes it off before
    // landing, and `unlink` does on a return or a panic. A landing has written the tag and the
    // payload, and a return the result.
    unsafe {
        (*context).direct.previous = chain().head.replace(context as u64);
        let unlink = OnExit(|| chain().head.set((*context).direct.previous));
        if arch::call_with_landing((&raw mut call).cast(), run::<T, F>, context) {
            mem::forget(unlink);
            Err(Exception::new((*context).direct.tag, (*context).payload))
        } else {
            Ok(call.result.assume_init())
        }
    }
}

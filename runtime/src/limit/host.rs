//! Entering a limit in Rust.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;

use super::state::{Handler, Limit, PollWord};
use super::word::thread_word;
use crate::abi::{limit, message};
use crate::exception::Exception;
use crate::host::barrier::without_throws;
use crate::host::panics;
use crate::on_exit::OnExit;
use crate::throw::default_chain;

/// Why a poll calls the handler of a [`Limit`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The stack has grown into its headroom.
    Overflow,
    /// [`Limit::interrupt`] was called.
    Interrupt,
}

impl Limit {
    /// A limit for the running thread's own stack, and later for that of any other thread that enters it.
    /// `None` if the system does not say where a stack is; Linux, macOS and Windows do.
    #[cfg(feature = "std")]
    pub fn for_thread() -> Option<Self> {
        Some(Self::new(0..0)).filter(Self::follow_thread)
    }

    /// Runs `body` with this as the limit of the thread's polls.
    ///
    /// A poll that finds the stack too deep, or an interrupt, calls `handler` and throws its error.
    /// After `Ok` an interrupted program goes on, and one that has overflowed aborts. A panic crosses
    /// generated code as it does from [`throwing`](crate::throwing). No interrupt arrives while
    /// `handler` runs. If code that it calls overflows too, it is called again; the exception after that is
    /// a [foreign](crate::ExceptionKind::Foreign) one that the poll makes itself.
    ///
    /// The limit is left however `body` ends, and a [hold](hold_interrupts) that began on this stack ends
    /// with it.
    ///
    /// Limits nest. The innermost one bounds the stack, so enter a fiber's around the call that resumes
    /// it. An interrupt of an outer one still arrives, through that one's handler.
    ///
    /// ```
    /// use cranelift_sjlj_runtime::{Exception, Limit, Stop, catch};
    ///
    /// # extern "C" fn generated() -> i64 { 42 }
    /// let limit = Limit::for_thread().expect("the system knows the stack");
    /// let handler = |stop| match stop {
    ///     Stop::Overflow => Err(Exception::new(1, [0, 0])),
    ///     Stop::Interrupt => Err(Exception::new(2, [0, 0])),
    /// };
    /// // SAFETY: `catch` lets no throw out, and its closure owns nothing.
    /// let result = unsafe { limit.enter(handler, || catch(|| generated())) };
    /// assert_eq!(result, Ok(42));
    /// ```
    ///
    /// # Panics
    ///
    /// If it is entered already, except as the thread's innermost limit.
    ///
    /// # Safety
    ///
    /// The [safety rules](crate#safety-rules) hold for `body`, and `handler` is like the body of a helper.
    /// A throw may leave this function if it is on the thread's chain or the global one, and `handler` owns
    /// nothing. No fiber is suspended from inside either closure, except one that it has resumed itself.
    pub unsafe fn enter<T>(
        &self,
        handler: impl Fn(Stop) -> Result<(), Exception>,
        body: impl FnOnce() -> T,
    ) -> T {
        // SAFETY: the caller's contract, by which this frame stays on the thread.
        unsafe { self.enter_on(&*thread_word(), handler, body) }
    }

    /// [`enter`](Self::enter), for code that polls another word than the thread's.
    ///
    /// # Safety
    ///
    /// As for [`enter`](Self::enter).
    pub unsafe fn enter_on<T, H: Fn(Stop) -> Result<(), Exception>>(
        &self,
        word: &PollWord,
        handler: H,
        body: impl FnOnce() -> T,
    ) -> T {
        let is_reentered = word.has_innermost(self);
        // SAFETY: both are borrowed until the guard has left, and nothing polls before `body`.
        let is_entered = is_reentered || unsafe { self.claim(word) };
        assert!(
            is_entered,
            "{}{}",
            message::PREFIX,
            message::LIMIT_ENTERED_TWICE
        );

        let set_handler = |function, data| {
            self.0.handler.store(function, Relaxed);
            self.0.data.store(data, Relaxed);
        };
        let (old_function, old_data) = (self.0.handler.load(Relaxed), self.0.data.load(Relaxed));
        set_handler(
            call::<H> as Handler as usize,
            (&raw const handler).expose_provenance(),
        );
        let was_held = self.0.held.load(Relaxed);
        let leave = || {
            set_handler(old_function, old_data);
            if is_reentered {
                self.0.held.store(was_held, Relaxed);
            } else {
                // SAFETY: by the caller's contract this is the thread that entered.
                unsafe { self.leave() }
            }
        };
        self.run_and_leave(body, leave)
    }

    #[cfg(feature = "std")]
    fn run_and_leave<T>(&self, body: impl FnOnce() -> T, leave: impl Fn()) -> T {
        use crate::chain::{global_head, thread_chain};
        use crate::hooks::{installed, table};

        #[inline(never)]
        fn may_be_in_a_try() -> bool {
            // SAFETY: the reference is used at once.
            !unsafe { thread_chain() }.is_empty() || global_head() != 0 || table::has_walkers()
        }

        // Watching for a jump slows every throw, so it is done only where one can leave `body`. A fiber's
        // throws stay on its own stack.
        let is_own = self.is_for_this_stack();
        if is_own && may_be_in_a_try() {
            return installed::run(None, &leave, body);
        }
        let _leave = OnExit(leave);
        installed::run_unwatched(if is_own { self.stack().end } else { 0 }, body)
    }

    #[cfg(not(feature = "std"))]
    fn run_and_leave<T>(&self, body: impl FnOnce() -> T, leave: impl Fn()) -> T {
        let _leave = OnExit(leave);
        body()
    }
}

/// # Safety
///
/// `handler` points to an `H`, and `exception` can be written.
unsafe extern "C" fn call<H: Fn(Stop) -> Result<(), Exception>>(
    handler: *mut c_void,
    stop: c_int,
    exception: *mut Exception,
) -> c_int {
    let stop = match stop as usize {
        limit::OVERFLOW => Stop::Overflow,
        _ => Stop::Interrupt,
    };
    // SAFETY: the caller's contract.
    unsafe {
        let body = || panics::into_exception(|| (*handler.cast::<H>())(stop));
        without_throws(|| default_chain(), body)
            .map_err(|thrown| exception.write(thrown.exception))
            .is_err()
            .into()
    }
}

/// Says whether interrupts are to wait, and returns what was said before, for you to put back.
///
/// Hold them around a destructor, or anything else that an exception must not cut short. The setting
/// belongs to the thread's innermost [`Limit`], so each fiber has its own. It does not stop overflows.
pub fn hold_interrupts(hold: bool) -> bool {
    // SAFETY: the reference is used at once.
    unsafe { (*thread_word()).hold_interrupts(hold) }
}

//! Limits and poll words, and the protocol between them. The emitted runtime follows the same one.
//!
//! A poll goes the slow way when the stack pointer is below its word's *threshold*. That is the
//! innermost limit's *floor*, or all ones while an interrupt waits or an overflow is being cleaned up.
//!
//! ```text
//!  higher  | ordinary code              |
//!          +----------------------------+ <- the floor: low + headroom
//!          | cleanups                   |    each overflow opens half of what is left here
//!          +----------------------------+
//!          | helpers, the newest frame  |    an overflow's handler may run polled code in part of this
//!  lower   +----------------------------+ <- low
//! ```
//!
//! It is also all ones until a poll has shown that the code runs on the limit's stack.
//!
//! No interrupt is lost. A sender sets `pending` and then the threshold; [`PollWord::arm`] sets the
//! threshold and then reads `pending`. All four are sequentially consistent, so the ones win.

use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::marker::PhantomData;
use core::mem::{transmute, zeroed};
use core::ops::Range;
use core::ptr;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU8, AtomicUsize};

use crate::abi::{RESERVED_TAG, limit, message};
use crate::arch;
use crate::chain::catch_exceptions;
use crate::exception::Exception;
use crate::fatal::fatal;
use crate::throw::default_chain;

/// `sjlj_stop_handler`.
pub(super) type Handler = unsafe extern "C" fn(*mut c_void, c_int, *mut Exception) -> c_int;

/// What `sjlj_poll` compares the stack pointer with: two words, zero at first.
///
/// Every thread has one. Make your own to keep it in a `vmctx` or behind the pinned register. While no
/// [`Limit`] is entered on it, polls do nothing.
#[repr(transparent)]
#[derive(Debug, Default)]
pub struct PollWord(limit::PollWord<AtomicUsize>, PhantomData<Cell<usize>>);

/// How deep one stack may grow, and the target of interrupts for the code that runs on it.
///
/// Share it, by reference or in an `Arc`, with whoever may [`interrupt`](Self::interrupt). That
/// stays sound when the thread or fiber has ended.
#[repr(transparent)]
#[derive(Debug)]
pub struct Limit(pub(super) limit::Limit<AtomicUsize, AtomicU8>);

const fn default_headroom(stack: &Range<usize>) -> usize {
    let quarter = stack.end.saturating_sub(stack.start) / 4;
    let most = limit::MOST_DEFAULT_HEADROOM;
    if quarter < most { quarter } else { most }
}

impl Limit {
    /// A limit for the stack at these addresses, which exclude any guard page. Its
    /// [headroom](Self::headroom) is a quarter of the stack, from 16 to 256 KiB.
    ///
    /// With `0..0` it only takes interrupts. Entering any other stack of under 32 KiB stops the process.
    pub const fn new(stack: Range<usize>) -> Self {
        Self(limit::Limit {
            low: AtomicUsize::new(stack.start),
            high: AtomicUsize::new(stack.end),
            headroom: AtomicUsize::new(default_headroom(&stack)),
            // SAFETY: the fields are all integers.
            ..unsafe { zeroed() }
        })
    }

    /// Makes the stack overflow this many bytes before its end, and at least 16 KiB.
    ///
    /// The cleanups of an overflow can use a quarter of them. Half must hold the deepest helper, hook
    /// or handler.
    #[must_use]
    pub const fn headroom(mut self, bytes: usize) -> Self {
        self.0.headroom = AtomicUsize::new(bytes);
        self
    }

    /// Makes a poll call this limit's handler with [`Stop::Interrupt`](crate::Stop::Interrupt).
    ///
    /// Any thread may call this, and so may a signal handler. The interrupt waits until the limit is
    /// entered and some code polls, and several that wait count as one.
    pub fn interrupt(&self) {
        self.0.pending.store(1, SeqCst);
        self.0.senders.fetch_add(1, SeqCst);
        // SAFETY: `leave` waits for the senders that saw the word, which lives until then.
        if let Some(word) = unsafe { self.entered_on().as_ref() } {
            word.0.threshold.store(usize::MAX, SeqCst);
        }
        self.0.senders.fetch_sub(1, SeqCst);
    }

    /// Withdraws an interrupt that still waits, and says whether there was one.
    pub fn cancel_interrupt(&self) -> bool {
        self.0.pending.swap(0, SeqCst) != 0
    }

    /// Makes this the innermost limit of `word`. False if it is entered already.
    ///
    /// # Safety
    ///
    /// Both stay where they are until [`leave`](Self::leave), and the handler can be called until then.
    #[must_use]
    pub(super) unsafe fn claim(&self, word: &PollWord) -> bool {
        let address = ptr::from_ref(word).expose_provenance();
        let was_free = (self.0.word.compare_exchange(0, address, SeqCst, SeqCst)).is_ok();
        if was_free {
            self.check_stack();
            self.0.outer.store(word.0.innermost.load(Relaxed), Relaxed);
            word.0
                .innermost
                .store(ptr::from_ref(self).expose_provenance(), Relaxed);
            word.arm();
        }
        was_free
    }

    /// # Safety
    ///
    /// If it is entered, that was on this thread.
    pub(super) unsafe fn leave(&self) {
        // SAFETY: the word of an entered limit lives, and belongs to this thread.
        let word = unsafe { self.entered_on().as_ref() };
        let Some(word) = word.filter(|word| word.has_innermost(self)) else {
            fatal(format_args!("{}", message::LIMIT_NOT_INNERMOST))
        };
        word.0.innermost.store(self.0.outer.load(Relaxed), Relaxed);
        if self.is_for_this_stack() {
            self.0.held.store(0, Relaxed);
        }
        self.0.word.store(0, SeqCst);
        while self.0.senders.load(SeqCst) != 0 {
            core::hint::spin_loop();
        }
        word.arm();
    }

    /// Makes this the limit for the running thread's stack, and keeps a headroom that was chosen.
    #[cfg(feature = "std")]
    pub(super) fn follow_thread(&self) -> bool {
        let Some(stack) = super::bounds::thread_stack() else {
            return false;
        };
        if self.0.headroom.load(Relaxed) == default_headroom(&self.stack()) {
            self.0.headroom.store(default_headroom(&stack), Relaxed);
        }
        self.0.low.store(stack.start, Relaxed);
        self.0.high.store(stack.end, Relaxed);
        self.0.follows_thread.store(1, Relaxed);
        self.0.is_confirmed.store(0, Relaxed);
        true
    }

    /// What is known as it is entered. A fiber's limit is entered from another stack.
    fn check_stack(&self) {
        #[cfg(feature = "std")]
        if self.0.follows_thread.load(Relaxed) != 0 && !self.contains(arch::stack_pointer()) {
            self.follow_thread();
        }
        if self.stack().end != 0 && self.stack().len() < limit::LEAST_STACK {
            fatal(format_args!("{}", message::STACK_TOO_SMALL))
        }
        if self.contains(arch::stack_pointer()) {
            self.0.is_confirmed.store(1, Relaxed);
        }
    }

    pub(super) fn stack(&self) -> Range<usize> {
        self.0.low.load(Relaxed)..self.0.high.load(Relaxed)
    }

    /// Whether a frame there may be on its stack. A limit that ends at the address of some local is a
    /// little short.
    fn contains(&self, stack_pointer: usize) -> bool {
        let Range { start, end } = self.stack();
        start <= stack_pointer
            && (end == 0 || stack_pointer.saturating_sub(limit::LEAST_HEADROOM) < end)
    }

    /// Whether the caller runs on its stack, as far as its ends tell.
    pub(super) fn is_for_this_stack(&self) -> bool {
        match self.stack() {
            Range { start, end: 0 } => start == 0,
            _ => self.contains(arch::stack_pointer()),
        }
    }

    fn entered_on(&self) -> *const PollWord {
        ptr::with_exposed_provenance(self.0.word.load(SeqCst))
    }

    fn real_headroom(&self) -> usize {
        self.0.headroom.load(Relaxed).max(limit::LEAST_HEADROOM)
    }

    fn floor(&self, overflows: u8) -> usize {
        let (headroom, for_cleanups) = (self.real_headroom(), self.real_headroom() / 2);
        let opened = for_cleanups - (for_cleanups >> overflows);
        self.0.low.load(Relaxed).wrapping_add(headroom - opened)
    }

    /// What no large frame may reach below, nor the code that the handler of an overflow runs.
    fn last_floor(&self) -> usize {
        let left = (self.real_headroom() / 2) >> self.0.overflow_handlers.load(Relaxed);
        (self.0.low.load(Relaxed)).wrapping_add(left.max(limit::LEAST_HEADROOM / 2))
    }

    /// Whether a frame at `stack_pointer` is too deep. If it is, this makes room for the cleanups.
    fn overflows_at(&self, stack_pointer: usize) -> bool {
        // Whatever cleanups remain have as much room from here as the first one had.
        if stack_pointer >= self.floor(0).wrapping_add(self.real_headroom() / 4) {
            self.0.overflows.store(0, Relaxed);
        }
        let overflows = self.0.overflows.load(Relaxed);
        let is_too_deep = stack_pointer < self.floor(overflows);
        if is_too_deep {
            let count = (overflows + 1).min(limit::MOST_OVERFLOWS);
            self.0.overflows.store(count, Relaxed);
        }
        is_too_deep
    }

    fn takes_interrupts(&self) -> bool {
        self.0.held.load(Relaxed) | self.0.handlers.load(Relaxed) == 0
    }
}

impl PollWord {
    /// A word with no limit.
    pub const fn new() -> Self {
        // SAFETY: the fields are all integers.
        unsafe { zeroed() }
    }

    /// [`hold_interrupts`](crate::hold_interrupts) for the limits that are entered on this word.
    pub fn hold_interrupts(&self, hold: bool) -> bool {
        self.limits().next().is_some_and(|limit| {
            let was_held = limit.0.held.load(Relaxed) != 0;
            limit.0.held.store(hold.into(), Relaxed);
            was_held
        })
    }

    /// Has the next poll check its stack, if the innermost limit is for the caller's.
    #[inline]
    pub(super) fn doubt_stack(&self) {
        let is_for_caller = |limit: &Limit| limit.stack().contains(&arch::stack_pointer());
        if self.limits().next().is_some_and(is_for_caller) {
            self.0.threshold.store(usize::MAX, Relaxed);
        }
    }

    pub(super) fn has_innermost(&self, limit: &Limit) -> bool {
        self.0.innermost.load(Relaxed) == ptr::from_ref(limit) as usize
    }

    /// Those that are entered, from the innermost outwards.
    fn limits<'entered>(&self) -> impl Iterator<Item = &'entered Limit> + Clone {
        // SAFETY: a limit stays where it is while it is entered.
        let at = |address: usize| unsafe { (address as *const Limit).as_ref() };
        core::iter::successors(at(self.0.innermost.load(Relaxed)), move |limit| {
            at(limit.0.outer.load(Relaxed))
        })
    }

    fn arm(&self) {
        let threshold = match self.limits().next() {
            None => 0,
            Some(limit) if limit.0.is_confirmed.load(Relaxed) == 0 => usize::MAX,
            Some(limit) if limit.0.overflows.load(Relaxed) == 0 => limit.floor(0),
            // Only the slow way can notice that the stack has shrunk again.
            Some(_) => usize::MAX,
        };
        self.0.threshold.store(threshold, SeqCst);
        if self.limits().any(|limit| limit.0.pending.load(SeqCst) != 0) {
            self.0.threshold.store(usize::MAX, SeqCst);
        }
    }

    /// Whose handler a poll is to call, and why. Its arguments are those of [`poll`](Self::poll).
    fn find_stop<'entered>(
        &self,
        stack_pointer: usize,
        frame: usize,
    ) -> Option<(&'entered Limit, usize)> {
        let running = self.limits().next()?;
        if !running.contains(stack_pointer) {
            fatal(format_args!("{}", message::WRONG_STACK))
        }
        running.0.is_confirmed.store(1, Relaxed);
        let is_too_deep = match (frame, running.0.overflow_handlers.load(Relaxed)) {
            (0, 0) => running.overflows_at(stack_pointer),
            _ => stack_pointer < running.last_floor().wrapping_add(frame),
        };
        if is_too_deep {
            return Some((running, limit::OVERFLOW));
        }
        let mut open = (self.limits()).take_while(|limit| frame == 0 && limit.takes_interrupts());
        Some((
            open.find(|limit| limit.cancel_interrupt())?,
            limit::INTERRUPT,
        ))
    }

    /// The slow way of a poll. Returns whether it is to throw `*exception`.
    ///
    /// With a `frame`, it asks only whether that many more bytes fit. The function that needs them has not
    /// begun, so its own poll, which has its cleanups, is left to report anything else.
    ///
    /// # Safety
    ///
    /// `exception` can be written.
    pub(super) unsafe fn poll(
        &self,
        stack_pointer: usize,
        frame: usize,
        exception: *mut Exception,
    ) -> bool {
        let (running, stop) = (self.limits().next(), self.find_stop(stack_pointer, frame));
        self.arm();
        let (Some(running), Some((limit, stop))) = (running, stop) else {
            return false;
        };
        let is_overflow = u8::from(stop == limit::OVERFLOW);
        let count = |change: fn(u8, u8) -> u8| {
            for (word, by) in [
                (&running.0.handlers, 1),
                (&running.0.overflow_handlers, is_overflow),
            ] {
                word.store(change(word.load(Relaxed), by), Relaxed);
            }
        };

        let data = ptr::with_exposed_provenance_mut(limit.0.data.load(Relaxed));
        // SAFETY: whoever entered the limit has put a handler there, or none, and its data. The closure
        // that a throw may skip owns nothing.
        unsafe {
            if running.0.overflow_handlers.load(Relaxed) == limit::MOST_OVERFLOW_HANDLERS {
                exception.write(Exception::new(
                    RESERVED_TAG,
                    [0, limit::OVERFLOW_MARK as usize],
                ));
                return true;
            }
            let handler = transmute::<usize, Option<Handler>>(limit.0.handler.load(Relaxed));
            let call = || handler.is_some_and(|it| it(data, stop as c_int, exception) != 0);
            count(u8::wrapping_add);
            let result = catch_exceptions(|| default_chain(), call);
            count(u8::wrapping_sub);
            match result {
                Ok(false) if stop == limit::OVERFLOW => {
                    fatal(format_args!("{}", message::UNHANDLED_OVERFLOW))
                }
                Ok(throws) => throws,
                Err(thrown) => {
                    exception.write(thrown);
                    true
                }
            }
        }
    }
}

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
//!          | helpers, the newest frame  |
//!  lower   +----------------------------+ <- low
//! ```
//!
//! No interrupt is lost. A sender sets `pending` and then the threshold; [`PollWord::arm`] sets the
//! threshold and then reads `pending`. All four are sequentially consistent, so the ones win.

use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::marker::PhantomData;
use core::mem::{transmute, zeroed};
use core::ops::Range;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::abi::{limit, message};
use crate::exception::Exception;
use crate::fatal::fatal;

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
pub struct Limit(pub(super) limit::Limit<AtomicUsize>);

impl Limit {
    /// A limit for the stack at these addresses, which exclude any guard page. Its
    /// [headroom](Self::headroom) is a quarter of the stack, and at most 256 KiB.
    ///
    /// With `0..0` it only takes interrupts.
    pub const fn new(stack: Range<usize>) -> Self {
        let quarter = stack.end.saturating_sub(stack.start) / 4;
        let most = limit::MOST_DEFAULT_HEADROOM;
        Self(limit::Limit {
            low: AtomicUsize::new(stack.start),
            headroom: AtomicUsize::new(if quarter < most { quarter } else { most }),
            // SAFETY: the fields are all integers.
            ..unsafe { zeroed() }
        })
    }

    /// Makes the stack overflow this many bytes before its end.
    ///
    /// The cleanups of an overflow can use a quarter of them. Half are never given to code that polls,
    /// and must hold your largest frame together with the deepest helper, hook or handler.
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
        self.0.word.store(0, SeqCst);
        while self.0.senders.load(SeqCst) != 0 {
            core::hint::spin_loop();
        }
        word.arm();
    }

    fn entered_on(&self) -> *const PollWord {
        ptr::with_exposed_provenance(self.0.word.load(SeqCst))
    }

    fn floor(&self, overflows: usize) -> usize {
        let headroom = self.0.headroom.load(Relaxed);
        let for_cleanups = headroom / 2;
        let opened = for_cleanups - (for_cleanups >> overflows);
        self.0.low.load(Relaxed).wrapping_add(headroom - opened)
    }

    /// Whether a frame at `stack_pointer` is too deep. If it is, this makes room for the cleanups.
    fn overflows_at(&self, stack_pointer: usize) -> bool {
        // Whatever cleanups remain have as much room from here as the first one had.
        if stack_pointer
            >= self
                .floor(0)
                .wrapping_add(self.0.headroom.load(Relaxed) / 4)
        {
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
        self.0.held.load(Relaxed) | self.0.handling.load(Relaxed) == 0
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
            Some(limit) if limit.0.overflows.load(Relaxed) == 0 => limit.floor(0),
            // Only the slow way can notice that the stack has shrunk again.
            Some(_) => usize::MAX,
        };
        self.0.threshold.store(threshold, SeqCst);
        if self.limits().any(|limit| limit.0.pending.load(SeqCst) != 0) {
            self.0.threshold.store(usize::MAX, SeqCst);
        }
    }

    /// Whose handler a poll at `stack_pointer` is to call, and why.
    fn find_stop<'entered>(&self, stack_pointer: usize) -> Option<(&'entered Limit, usize)> {
        let running = self.limits().next()?;
        if running.0.handling.load(Relaxed) != limit::OVERFLOW
            && running.overflows_at(stack_pointer)
        {
            return Some((running, limit::OVERFLOW));
        }
        let mut open = self.limits().take_while(|limit| limit.takes_interrupts());
        Some((
            open.find(|limit| limit.cancel_interrupt())?,
            limit::INTERRUPT,
        ))
    }

    /// The slow way of a poll. Returns whether it is to throw `*exception`.
    ///
    /// # Safety
    ///
    /// `exception` can be written.
    pub(super) unsafe fn poll(&self, stack_pointer: usize, exception: *mut Exception) -> bool {
        let (running, stop) = (self.limits().next(), self.find_stop(stack_pointer));
        self.arm();
        let (Some(running), Some((limit, stop))) = (running, stop) else {
            return false;
        };

        let before = running.0.handling.swap(stop, Relaxed);
        let data = ptr::with_exposed_provenance_mut(limit.0.data.load(Relaxed));
        // SAFETY: whoever entered the limit has put a handler there, or none, and its data.
        let throws = unsafe {
            transmute::<usize, Option<Handler>>(limit.0.handler.load(Relaxed))
                .is_some_and(|handler| handler(data, stop as c_int, exception) != 0)
        };
        running.0.handling.store(before, Relaxed);
        if stop == limit::OVERFLOW && !throws {
            fatal(format_args!("{}", message::UNHANDLED_OVERFLOW))
        }
        throws
    }
}

//! Keeping `fork` from copying a lock that is held.
//!
//! A child has only the thread that forked, so what another thread held would stay held for ever. Whoever takes a
//! lock, or calls a system library that does, therefore *postpones* forks first. A fork waits for each thread's
//! *gate* to be empty, and closes it until the child exists.
//!
//! A gate only counts, so postponements can nest, as when an allocator captures a backtrace.

use core::cell::Cell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// Threads share a shard only when there are more than this.
pub(crate) const SHARDS: usize = 64;
/// In a gate that has this bit, the others say who has closed it.
const CLOSED: usize = 1 << (usize::BITS - 1);

/// Aligned so that two threads do not write to one cache line.
#[repr(align(128))]
struct Gate(AtomicUsize);

static GATES: [Gate; SHARDS] = [const { Gate(AtomicUsize::new(0)) }; _];

std::thread_local!(static SHARD: Cell<usize> = const { Cell::new(SHARDS) });

/// What a gate holds once this thread has closed it.
fn closed_by_this_thread() -> usize {
    CLOSED | SHARD.with(|shard| core::ptr::from_ref(shard).addr() >> 1)
}

/// A number below [`SHARDS`] that this thread keeps.
// Inlining would let the compiler keep the variable's address across a switch of threads.
#[inline(never)]
pub(crate) fn own_shard() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    if SHARD.get() == SHARDS {
        SHARD.set(THREADS.fetch_add(1, Relaxed) % SHARDS);
    }
    SHARD.get()
}

/// No other thread forks while this lives.
pub(crate) struct Postponement(Option<&'static AtomicUsize>);

pub(crate) fn postpone() -> Postponement {
    #[cfg(unix)]
    handlers::install();
    let gate = &GATES[own_shard()].0;
    let enter = |count| (count & CLOSED == 0).then(|| count + 1);
    while let Err(closed) = gate.fetch_update(Acquire, Relaxed, enter) {
        // This is a signal handler, or another handler of the fork, which cannot go on until this ends.
        if closed == closed_by_this_thread() {
            return Postponement(None);
        }
        std::thread::yield_now();
    }
    Postponement(Some(gate))
}

impl Drop for Postponement {
    fn drop(&mut self) {
        if let Some(gate) = self.0 {
            gate.fetch_sub(1, Release);
        }
    }
}

/// Locks a mutex that a forked child may need. A panic does not poison it.
pub fn lock<T>(mutex: &Mutex<T>) -> impl DerefMut<Target = T> {
    let postponement = postpone();
    Locked {
        guard: mutex.lock().unwrap_or_else(PoisonError::into_inner),
        _postponement: postponement,
    }
}

/// The fields are dropped in this order.
struct Locked<'a, T> {
    guard: MutexGuard<'a, T>,
    _postponement: Postponement,
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.guard
    }
}

impl<T> DerefMut for Locked<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.guard
    }
}

#[cfg(unix)]
mod handlers {
    use core::sync::atomic::AtomicBool;
    use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
    use std::boxed::Box;
    use std::thread::yield_now;

    use super::{GATES, Gate, closed_by_this_thread};

    /// How often a fork yields to a thread in a gate before it lets the others go on, for which that one may be
    /// waiting.
    const PATIENCE: usize = 100;

    /// A fork runs the newest handler first. These come after the allocator's, or the fork would hold the
    /// allocator's lock while it waited for a thread that allocates.
    pub(super) fn install() {
        static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
        if !IS_INSTALLED.load(Relaxed) && !IS_INSTALLED.swap(true, Relaxed) {
            drop(core::hint::black_box(Box::new(0_u8)));
            // SAFETY: the C library forgets the handlers if their library is unloaded.
            unsafe { libc::pthread_atfork(Some(close), Some(open), Some(open)) };
        }
    }

    extern "C" fn close() {
        let closed = closed_by_this_thread();
        let closes = |Gate(gate): &Gate| {
            (0..PATIENCE).any(|_| {
                let is_closed = gate.compare_exchange(0, closed, Acquire, Relaxed).is_ok();
                if !is_closed {
                    yield_now();
                }
                is_closed
            })
        };
        while !GATES.iter().all(closes) {
            open();
            yield_now();
        }
    }

    /// A fork that was under way as the handlers were installed has closed none.
    extern "C" fn open() {
        let closed = closed_by_this_thread();
        for Gate(gate) in &GATES {
            _ = gate.compare_exchange(closed, 0, Release, Relaxed);
        }
    }
}

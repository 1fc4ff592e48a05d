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
const CLOSED: usize = usize::MAX;

/// Aligned so that two threads do not write to one cache line.
#[repr(align(128))]
struct Gate(AtomicUsize);

static GATES: [Gate; SHARDS] = [const { Gate(AtomicUsize::new(0)) }; _];

std::thread_local! {
    static SHARD: Cell<usize> = const { Cell::new(SHARDS) };
    /// Other handlers of this thread's fork may run while the gates are closed.
    static IS_FORKING: Cell<bool> = const { Cell::new(false) };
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
    let enter = |count| (count != CLOSED).then(|| count + 1);
    while gate.fetch_update(Acquire, Relaxed, enter).is_err() {
        if IS_FORKING.get() {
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

    use super::{CLOSED, GATES, Gate, IS_FORKING};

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
            unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
        }
    }

    extern "C" fn before() {
        let closes = |Gate(gate): &Gate| {
            (0..PATIENCE).any(|_| {
                let is_closed = gate.compare_exchange(0, CLOSED, Acquire, Relaxed).is_ok();
                if !is_closed {
                    yield_now();
                }
                is_closed
            })
        };
        while let Some(busy) = GATES.iter().position(|gate| !closes(gate)) {
            open(&GATES[..busy]);
            yield_now();
        }
        IS_FORKING.set(true);
    }

    extern "C" fn after() {
        if IS_FORKING.replace(false) {
            open(&GATES);
        }
    }

    fn open(gates: &[Gate]) {
        gates.iter().for_each(|Gate(gate)| gate.store(0, Release));
    }
}

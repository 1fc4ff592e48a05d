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

/// Gives `pthread_atfork` these handlers as the runtime is loaded. Use it in the module that has the variables
/// which they guard, because a linker takes only the parts of a static library that something refers to.
#[cfg(unix)]
macro_rules! at_fork {
    ($before:expr, $in_parent:expr, $in_child:expr) => {
        #[cfg_attr(
            target_vendor = "apple",
            unsafe(link_section = "__DATA,__mod_init_func")
        )]
        #[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
        #[used]
        static AT_FORK: extern "C" fn() = {
            extern "C" fn install() {
                // SAFETY: the C library forgets the handlers if their library is unloaded.
                unsafe { libc::pthread_atfork($before, $in_parent, $in_child) };
            }
            install
        };
    };
}
#[cfg(unix)]
pub(crate) use at_fork;

#[cfg(unix)]
at_fork!(Some(close_gates), Some(open_gates), Some(open_gates));

#[cfg(unix)]
extern "C" fn close_gates() {
    for Gate(gate) in &GATES {
        while gate.compare_exchange(0, CLOSED, Acquire, Relaxed).is_err() {
            std::thread::yield_now();
        }
    }
    IS_FORKING.set(true);
}

#[cfg(unix)]
extern "C" fn open_gates() {
    IS_FORKING.set(false);
    for Gate(gate) in &GATES {
        gate.store(0, Release);
    }
}

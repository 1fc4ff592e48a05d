//! Where Rust values wait while an exception stands for them.
//!
//! Generated code can copy or forge an exception, so it is given a *ticket* rather than a pointer.
//! No ticket is issued twice, and a value can be taken only while it is here.
//!
//! Any thread may take a value, because fibers move and handlers store what they catch. So there
//! are locks, but each thread has a *shelf* of its own until there are more threads than shelves.

use core::sync::atomic::{AtomicUsize, Ordering};
use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

const SHELVES: usize = 64;

pub(crate) struct Tickets<T>([Shelf<T>; SHELVES]);

/// Aligned so that two threads do not write to one cache line.
#[repr(align(128))]
struct Shelf<T> {
    issued: AtomicUsize,
    values: Mutex<BTreeMap<usize, T>>,
}

impl<T> Tickets<T> {
    pub(crate) const fn new() -> Self {
        Self(
            [const {
                Shelf {
                    issued: AtomicUsize::new(0),
                    values: Mutex::new(BTreeMap::new()),
                }
            }; SHELVES],
        )
    }

    pub(crate) fn issue(&self) -> usize {
        let shelf = own_shelf();
        self.0[shelf].issued.fetch_add(1, Ordering::Relaxed) * SHELVES + shelf
    }

    /// The caller was issued the ticket, or has taken its value.
    pub(crate) fn put(&self, ticket: usize, value: T) {
        self.values(ticket).insert(ticket, value);
    }

    /// `None` if the ticket is forged or spent.
    pub(crate) fn take(&self, ticket: usize) -> Option<T> {
        self.values(ticket).remove(&ticket)
    }

    fn values(&self, ticket: usize) -> MutexGuard<'_, BTreeMap<usize, T>> {
        let values = &self.0[ticket % SHELVES].values;
        values.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

// Inlining would let the compiler keep the variable's address across a switch of threads.
#[inline(never)]
fn own_shelf() -> usize {
    static THREADS: AtomicUsize = AtomicUsize::new(0);
    std::thread_local!(static SHELF: usize = THREADS.fetch_add(1, Ordering::Relaxed) % SHELVES);
    SHELF.with(|shelf| *shelf)
}

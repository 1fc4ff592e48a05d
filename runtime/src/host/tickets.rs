//! Where Rust values wait while an exception stands for them.
//!
//! Generated code can copy or forge an exception, so it is given a *ticket* rather than a pointer.
//! A value can be taken only while it is here. A ticket's low half starts small, so that a collector
//! does not take it for an address.
//!
//! Any thread may take a value, because fibers move and handlers store what they catch. So there
//! are locks, but each thread has a shard of its own until there are more threads than shards.

use core::sync::atomic::{AtomicUsize, Ordering};
use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::fork::{SHARDS, lock, own_shard};

pub(crate) struct Tickets<T>([Shard<T>; SHARDS]);

/// Aligned so that two threads do not write to one cache line.
#[repr(align(128))]
struct Shard<T> {
    issued: AtomicUsize,
    values: Mutex<BTreeMap<usize, T>>,
}

impl<T> Tickets<T> {
    pub(crate) const fn new() -> Self {
        Self(
            [const {
                Shard {
                    issued: AtomicUsize::new(0),
                    values: Mutex::new(BTreeMap::new()),
                }
            }; SHARDS],
        )
    }

    pub(crate) fn issue(&self) -> usize {
        let shard = own_shard();
        // Each copy of this crate in a process counts from a place of its own.
        let place = core::ptr::from_ref(self).addr() >> 12;
        let first = place << 32 | ((place & 0xffff) * SHARDS);
        first.wrapping_add(self.0[shard].issued.fetch_add(1, Ordering::Relaxed) * SHARDS + shard)
    }

    /// The caller was issued the ticket, or has taken its value.
    pub(crate) fn put(&self, ticket: usize, value: T) {
        lock(&self.0[ticket % SHARDS].values).insert(ticket, value);
    }

    /// `None` if the ticket is forged or spent.
    pub(crate) fn take(&self, ticket: usize) -> Option<T> {
        lock(&self.0[ticket % SHARDS].values).remove(&ticket)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_from_another_copy_of_the_runtime_takes_nothing() {
        let copies = [const { Tickets::new() }; 2];
        let tickets = copies.each_ref().map(Tickets::issue);
        copies[0].put(tickets[0], ());
        assert_eq!(copies[0].take(tickets[1]), None);
        assert_eq!(copies[0].take(tickets[0]), Some(()));
    }
}

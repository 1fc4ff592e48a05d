//! Two words for each return address that a walk has met, shared by all threads without a lock.
//!
//! Each slot has a sequence number, which is odd while the slot is written. A reader that sees the same even one
//! before and after has read one entry, whole. Nobody waits for a slot: a reader misses, and a writer gives up.
//!
//! Only a thread that has an address on its stack inserts it. So its code cannot have gone by then, and whoever
//! evicts it afterwards finds it.

// Without a walk nothing is inserted.
#![cfg_attr(not(can_jump), expect(dead_code))]

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize, fence};

const INDEX_BITS: u32 = 12;
const SLOTS: usize = 1 << INDEX_BITS;
/// An address may be in this many slots in a row.
const NEIGHBOURS: usize = 8;
/// In place of an address.
const EMPTY: usize = 0;

#[repr(align(32))]
struct Slot {
    sequence: AtomicUsize,
    address: AtomicUsize,
    words: [AtomicU64; 2],
}

static CACHE: [Slot; SLOTS + NEIGHBOURS] = [const {
    Slot {
        sequence: AtomicUsize::new(0),
        address: AtomicUsize::new(EMPTY),
        words: [const { AtomicU64::new(0) }; 2],
    }
}; _];

impl Slot {
    /// Does nothing if another thread is writing it, and so replacing what it holds.
    fn write(&self, address: usize, words: [u64; 2]) {
        let claim = |sequence: usize| sequence.is_multiple_of(2).then_some(sequence + 1);
        if let Ok(sequence) = self.sequence.fetch_update(Acquire, Relaxed, claim) {
            fence(Release);
            self.address.store(address, Relaxed);
            self.words[0].store(words[0], Relaxed);
            self.words[1].store(words[1], Relaxed);
            self.sequence.store(sequence.wrapping_add(2), Release);
        }
    }
}

#[inline(always)]
fn slots_for(address: usize) -> &'static [Slot] {
    let hash = (address as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - INDEX_BITS);
    &CACHE[hash as usize..][..NEIGHBOURS]
}

/// The address is not 0.
#[inline(always)]
pub(super) fn get(address: usize) -> Option<[u64; 2]> {
    for slot in slots_for(address) {
        let sequence = slot.sequence.load(Acquire);
        if slot.address.load(Relaxed) == address {
            let words = [slot.words[0].load(Relaxed), slot.words[1].load(Relaxed)];
            fence(Acquire);
            return (slot.sequence.load(Relaxed) == sequence & !1).then_some(words);
        }
    }
    None
}

/// Takes an empty slot, or else each of the address's slots in its turn.
pub(super) fn insert(address: usize, words: [u64; 2]) {
    let rank = |slot: &&Slot| {
        (
            slot.address.load(Relaxed) != EMPTY,
            slot.sequence.load(Relaxed),
        )
    };
    // In a forked child, a slot that another thread was writing stays odd.
    let is_idle = |slot: &&Slot| slot.sequence.load(Relaxed).is_multiple_of(2);
    if let Some(slot) = slots_for(address).iter().filter(is_idle).min_by_key(rank) {
        slot.write(address, words);
    }
}

pub(super) fn evict(is_stale: impl Fn(usize) -> bool) {
    for slot in &CACHE {
        let address = slot.address.load(Relaxed);
        if address != EMPTY && is_stale(address) {
            slot.write(EMPTY, [0; 2]);
        }
    }
}

/// Empties the cache if `count` is not what it was the last time that `seen` was given.
#[inline(always)]
pub(super) fn clear_if_changed(count: usize, seen: &AtomicUsize) {
    if seen.load(Acquire) != count {
        evict(|_| true);
        seen.store(count, Release);
    }
}

//! Two words for each return address that a walk has met, shared by all threads without a lock.
//!
//! An entry counts only in the *generation* that it was found in. A slot is written at most once in
//! a generation, and generations only grow. So a reader that sees the same one before and after it
//! reads a slot has read one entry, whole.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU64, AtomicUsize, fence};

const INDEX_BITS: u32 = 12;
const SLOTS: usize = 1 << INDEX_BITS;
/// An address may be in this many slots in a row.
const NEIGHBOURS: usize = 8;
/// In place of the generation of a slot that is being written.
const BUSY: usize = usize::MAX;

#[repr(align(32))]
struct Slot {
    generation: AtomicUsize,
    address: AtomicUsize,
    words: [AtomicU64; 2],
}

static CACHE: [Slot; SLOTS + NEIGHBOURS] = [const {
    Slot {
        generation: AtomicUsize::new(0),
        address: AtomicUsize::new(0),
        words: [const { AtomicU64::new(0) }; 2],
    }
}; _];

#[inline(always)]
fn slots_for(address: usize) -> &'static [Slot] {
    let hash = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (usize::BITS - INDEX_BITS);
    &CACHE[hash..hash + NEIGHBOURS]
}

#[inline(always)]
pub(super) fn get(address: usize, generation: usize) -> Option<[u64; 2]> {
    for slot in slots_for(address) {
        if slot.generation.load(Acquire) == generation && slot.address.load(Relaxed) == address {
            let words = [slot.words[0].load(Relaxed), slot.words[1].load(Relaxed)];
            fence(Acquire);
            return (slot.generation.load(Relaxed) == generation).then_some(words);
        }
    }
    None
}

/// False if this generation has filled every slot that the address could have.
#[must_use]
pub(super) fn insert(address: usize, generation: usize, words: [u64; 2]) -> bool {
    for slot in slots_for(address) {
        let claim = |found| (found < generation).then_some(BUSY);
        match slot.generation.fetch_update(Acquire, Relaxed, claim) {
            Ok(_) => {
                fence(Release);
                slot.address.store(address, Relaxed);
                slot.words[0].store(words[0], Relaxed);
                slot.words[1].store(words[1], Relaxed);
                slot.generation.store(generation, Release);
                return true;
            }
            // The entry is out of date already.
            Err(found) if found > generation && found != BUSY => return true,
            Err(_) => {}
        }
    }
    false
}

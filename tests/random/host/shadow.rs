//! A shadow stack, kept as the guide says. `shadow.c` is the same for executables.

use std::cell::RefCell;

struct Entry {
    address: *const u8,
    id: u64,
}

thread_local!(static STACK: RefCell<Vec<Entry>> = const { RefCell::new(Vec::new()) });

pub extern "C" fn push(address: *const u8, id: u64) {
    STACK.with_borrow_mut(|stack| stack.push(Entry { address, id }));
}

pub extern "C" fn pop() {
    STACK.with_borrow_mut(Vec::pop);
}

pub extern "C" fn hash() -> u64 {
    let step = |hash: u64, entry: &Entry| hash.wrapping_mul(31).wrapping_add(entry.id);
    STACK.with_borrow(|stack| stack.iter().fold(0, step))
}

/// Drops the entries of the frames that a jump to `frame` leaves.
pub fn trim(frame: *const u8) {
    STACK.with_borrow_mut(|stack| stack.retain(|entry| entry.address >= frame));
}

pub fn is_empty() -> bool {
    STACK.with_borrow(Vec::is_empty)
}

//! The foreign exceptions that handlers hold.
//!
//! A handler gets one as three plain words, which anyone can copy or make up. So the pointer among
//! them is believed only while it is listed here: from its landing until it is thrown or deleted.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::fork::lock;

static HELD: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// Records that a handler has the exception whose header is at `address`.
#[cold]
pub(super) fn hold(address: usize) {
    lock(&HELD).insert(address);
}

/// Takes the exception back from its handler. False if no handler has it.
#[cold]
pub(super) fn release(address: usize) -> bool {
    let mut held = lock(&HELD);
    let was_held = held.remove(&address);
    if held.is_empty() {
        // An emptied set keeps a node, which leak checkers report.
        *held = BTreeSet::new();
    }
    was_held
}

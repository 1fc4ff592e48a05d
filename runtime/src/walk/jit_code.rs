//! The code of this runtime's JITs that has unwind tables.
//!
//! With no table of calls, a walk crosses it as it does the host's. But it is in no image, so only this list
//! tells that its steps may be cached, and when they have to go. Without that each frame takes microseconds.

use core::ops::Range;
use std::collections::BTreeMap;
use std::sync::Mutex;

use super::cache;
use crate::fork::lock;

/// Each function's end, by its start.
static FUNCTIONS: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

pub(crate) fn add(functions: &[Range<usize>]) {
    lock(&FUNCTIONS).extend(functions.iter().map(|code| (code.start, code.end)));
}

pub(crate) fn remove(mut functions: std::vec::Vec<Range<usize>>) {
    functions.sort_unstable_by_key(|code| code.start);
    cache::evict(|address| {
        let before = &functions[..functions.partition_point(|code| code.start < address)];
        before.last().is_some_and(|code| address <= code.end)
    });
    let mut known = lock(&FUNCTIONS);
    functions
        .iter()
        .for_each(|code| _ = known.remove(&code.start));
    if known.is_empty() {
        // An emptied map keeps a node, which leak checkers report.
        *known = BTreeMap::new();
    }
}

#[cfg(can_jump)]
pub(super) fn contains(address: usize) -> bool {
    (lock(&FUNCTIONS).range(..=address).next_back()).is_some_and(|(_, &end)| address < end)
}

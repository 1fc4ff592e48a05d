//! The tables that were registered with this runtime, by address and by frame number.
//!
//! There are two copies of the index, as in Ramalhete and Correia's Left-Right. Readers use one, and never wait. A
//! writer changes the other, sends new readers there, waits for the old ones, and repeats its change.
//! So a change takes logarithmic time for each page of the table's code.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::collections::BTreeMap;
use std::sync::Mutex;

use super::sources::{Reading, wait_for_readers};
use super::table::{Call, Calls};
use crate::abi::backtrace::CallSiteWords;
use crate::fork::lock;

/// The smallest page that a JIT makes executable, so that tables seldom share one.
const PAGE: u64 = 4096;

pub(super) struct Index {
    /// By page and first frame. Two tables' functions may alternate in memory.
    by_page: BTreeMap<(u64, u64), Calls<'static>>,
    by_first_frame: BTreeMap<u64, Calls<'static>>,
}

struct Copies([UnsafeCell<Index>; 2]);

// SAFETY: `change` writes only a copy that nobody reads.
unsafe impl Sync for Copies {}

static COPIES: Copies = Copies([const { UnsafeCell::new(Index::EMPTY) }; 2]);
static FOR_READERS: AtomicUsize = AtomicUsize::new(0);
static WRITER: Mutex<()> = Mutex::new(());

pub(super) fn read(_: &Reading) -> &Index {
    // SAFETY: a writer waits for this reading before it changes this copy.
    unsafe { &*COPIES.0[FOR_READERS.load(SeqCst)].get() }
}

/// When this returns, no reader sees the index as it was.
pub(super) fn change(edit: impl Fn(&mut Index)) {
    let _writer = lock(&WRITER);
    let old = FOR_READERS.load(Relaxed);
    // SAFETY: the last change waited for this copy's readers.
    edit(unsafe { &mut *COPIES.0[1 - old].get() });
    FOR_READERS.store(1 - old, SeqCst);
    wait_for_readers();
    // SAFETY: this change has.
    edit(unsafe { &mut *COPIES.0[old].get() });
}

impl Index {
    const EMPTY: Self = Self {
        by_page: BTreeMap::new(),
        by_first_frame: BTreeMap::new(),
    };

    pub(super) fn insert(&mut self, table: Calls<'static>) {
        for_each_key(&table, |key| _ = self.by_page.insert(key, table));
        self.by_first_frame.insert(table.first_frame, table);
    }

    pub(super) fn remove(&mut self, table: Calls<'_>) {
        for_each_key(&table, |key| _ = self.by_page.remove(&key));
        self.by_first_frame.remove(&table.first_frame);
        if self.by_first_frame.is_empty() {
            // An emptied map keeps a node, which leak checkers report.
            *self = Self::EMPTY;
        }
    }

    pub(super) fn call_at(&self, address: u64) -> Option<Call> {
        let page = address / PAGE;
        let mut tables = self.by_page.range((page, 0)..(page + 1, 0));
        tables.find_map(|(_, table)| table.call_at(address))
    }

    pub(super) fn site_of(&self, frame: u64) -> Option<CallSiteWords> {
        let (_, table) = self.by_first_frame.range(..=frame).next_back()?;
        table.site_of(frame)
    }
}

fn for_each_key(table: &Calls<'_>, mut visit: impl FnMut((u64, u64))) {
    let mut next = 0;
    for code in table.extents() {
        let end = code.end() / PAGE + 1;
        for page in next.max(code.start() / PAGE)..end {
            visit((page, table.first_frame));
        }
        next = next.max(end);
    }
}

//! Registering with the libgcc of GCC 12 and earlier, in few tables.
//!
//! It keeps its tables in a list, which it sorts by insertion and searches for every frame, so a table
//! for each line of a REPL would take quadratic time. It also needs their addresses not to interleave.
//! So all the functions that start in one *window* of the address space share a table, whichever JIT
//! made them. A table is only pointers to FDEs, and is replaced when its window changes. The new one is
//! registered first, so that another thread never misses a function.

use std::boxed::Box;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::vec::Vec;

const WINDOW: usize = 1 << 20;

/// libgcc reads a table's record for a few instructions after it has let go of its lock. So the records
/// of this many replaced tables are kept, for as long as their window has code.
const MOST_RETIRED: usize = 1024;

/// Room for libgcc's `struct object`, which has six or seven words.
type Record = [usize; 8];

unsafe extern "C" {
    fn __register_frame_info_table(fdes: *const usize, record: *mut Record);
    fn __deregister_frame_info(fdes: *const usize) -> *mut Record;
    fn __register_frame_info(entries: *const usize, record: *mut Record);
}

/// A record, which libgcc writes to for as long as it is registered.
struct Lent(*mut Record);

// SAFETY: it owns its allocation, which libgcc reaches only under its own lock.
unsafe impl Send for Lent {}

impl Lent {
    fn new() -> Self {
        Self(Box::into_raw(Box::default()))
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        // SAFETY: `new` made it, and it is dropped only when no longer registered.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

#[derive(Default)]
struct Window {
    /// The addresses of the FDEs and then a zero, unless there are none.
    table: Vec<usize>,
    /// The table's is the last.
    records: VecDeque<Lent>,
}

static WINDOWS: Mutex<BTreeMap<usize, Window>> = Mutex::new(BTreeMap::new());

/// Whether the unwinder keeps that list: if so, a record points to the one registered before it.
pub(super) fn is_linked() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    let probe = || {
        let records = [Lent::new(), Lent::new()];
        let entries = records
            .each_ref()
            .map(|record| describe_byte(record.0.addr()));
        let [first, second] = entries.each_ref().map(|entries| entries.as_ptr());
        // SAFETY: the entries are valid, and the records are read only once they are given back.
        unsafe {
            __register_frame_info(first, records[0].0);
            __register_frame_info(second, records[1].0);
            __deregister_frame_info(second);
            __deregister_frame_info(first);
            (*records[1].0).contains(&records[0].0.addr())
        }
    };
    // Another thread's unwind can reorder the list, but hardly every time.
    *ANSWER.get_or_init(|| (0..4).any(|_| probe()))
}

/// A CIE and an FDE without instructions, for one byte that is not code, and the zero.
fn describe_byte(address: usize) -> [usize; 9] {
    let mut words = [0_usize; 9];
    let fde_length = 4 + 2 * size_of::<usize>() as u32;
    // The CIE's length and id. Its version, no augmentation, and its factors. The return address.
    let common = [12, 0, u32::from_ne_bytes([1, 0, 1, 0x78]), 0];
    let fields = common.into_iter().chain([fde_length, 20]);
    let mut bytes = Vec::from_iter(fields.flat_map(u32::to_ne_bytes));
    bytes.extend([address, 1].into_iter().flat_map(usize::to_ne_bytes));
    for (word, &bytes) in words.iter_mut().zip(bytes.as_chunks().0) {
        *word = usize::from_ne_bytes(bytes);
    }
    words
}

/// Each function is its address and its FDE's.
///
/// # Safety
///
/// The FDEs are right, and stay until they are [removed](remove).
pub(super) unsafe fn add(functions: impl Iterator<Item = (usize, *const u8)>) {
    change(functions, |table, new| table.extend(new));
}

pub(super) fn remove(functions: impl Iterator<Item = (usize, *const u8)>) {
    change(functions, |table, mut gone| {
        gone.sort_unstable();
        table.retain(|fde| gone.binary_search(fde).is_err());
    });
}

fn change(
    functions: impl Iterator<Item = (usize, *const u8)>,
    edit: impl Fn(&mut Vec<usize>, Vec<usize>),
) {
    let mut changes = BTreeMap::<usize, Vec<usize>>::new();
    for (start, fde) in functions {
        let fdes = changes.entry(start / WINDOW).or_default();
        fdes.push(fde.expose_provenance());
    }
    let mut windows = WINDOWS.lock().unwrap_or_else(PoisonError::into_inner);
    for (number, fdes) in changes {
        let window = windows.entry(number).or_default();
        let mut table = Vec::from_iter(window.table.iter().copied().filter(|&fde| fde != 0));
        edit(&mut table, fdes);
        window.replace(table);
        if window.table.is_empty() {
            windows.remove(&number);
        }
    }
}

impl Window {
    fn replace(&mut self, mut table: Vec<usize>) {
        if !table.is_empty() {
            table.push(0);
            let record = Lent::new();
            // SAFETY: the FDEs are as `add` was promised. The table and record stay while registered.
            unsafe { __register_frame_info_table(table.as_ptr(), record.0) };
            self.records.push_back(record);
        }
        let old = core::mem::replace(&mut self.table, table);
        if !old.is_empty() {
            // SAFETY: the last call registered it.
            unsafe { __deregister_frame_info(old.as_ptr()) };
        }
        if self.records.len() > MOST_RETIRED {
            self.records.pop_front();
        }
    }
}

//! Registering with the libgcc of GCC 12 and earlier, in few tables.
//!
//! It keeps its tables in a list, which it sorts by insertion and searches for every frame, so a table
//! for each line of a REPL would take quadratic time. And it looks only in the last table that starts
//! at or below an address, so a table must leave no room inside it for another JIT's code.
//!
//! A *run* is a series of definitions, from any of our JITs, with no free page between them. It ends
//! with its *window* of the address space, which bounds the work of a change. The functions of a run
//! share a table. That is only pointers to FDEs, and is replaced when the run changes.

use core::ffi::c_void;
use std::boxed::Box;
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, OnceLock};
use std::vec::Vec;

use super::libunwind::library_of;
use crate::fde::sort_table_of;
use crate::fork::lock;

const WINDOW: usize = 1 << 20;

/// libgcc reads a table's record for a few instructions after it has let go of its lock. So the records
/// of this many replaced tables are kept, for as long as their window has code.
const MOST_RETIRED: usize = 1024;

/// Room for libgcc's `struct object`, which has six or seven words.
type Record = [usize; 8];

type Register = unsafe extern "C" fn(*const usize, *mut Record);

/// libgcc's own functions, which LLVM's libunwind lacks.
#[repr(C)]
struct Imports {
    register_entries: Option<Register>,
    register_table: Option<Register>,
    deregister: Option<unsafe extern "C" fn(*const usize) -> *mut Record>,
}

// Stable Rust has no weak imports.
core::arch::global_asm!(
    ".pushsection .data.rel.ro.sjlj_libgcc, \"aw\"",
    ".weak {imports}, __register_frame_info, __register_frame_info_table, __deregister_frame_info",
    ".hidden {imports}",
    ".balign 8",
    "{imports}: .dc.a __register_frame_info, __register_frame_info_table, __deregister_frame_info",
    ".popsection",
    imports = sym IMPORTS,
);

unsafe extern "C" {
    #[link_name = "sjlj_own_libgcc_imports"]
    safe static IMPORTS: Imports;
}

/// A record, which libgcc writes to for as long as it is registered.
struct BoxedRecord(*mut Record);

// SAFETY: it owns its allocation, which libgcc reaches only under its own lock.
unsafe impl Send for BoxedRecord {}

impl BoxedRecord {
    fn new() -> Self {
        Self(Box::into_raw(Box::default()))
    }
}

impl Drop for BoxedRecord {
    fn drop(&mut self) {
        // SAFETY: `new` made it, and it is dropped only when no longer registered.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

/// The memory of one definition.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Span {
    pub(super) start: usize,
    pub(super) end: usize,
    /// Its address, unless this is data.
    pub(super) fde: Option<usize>,
}

/// What libgcc is to know of a run.
#[derive(PartialEq, Eq)]
struct Table {
    first_function: usize,
    /// The addresses of the FDEs, and then a zero.
    fdes: Vec<usize>,
}

#[derive(Default)]
struct Window {
    /// In the order of their addresses, as are the tables.
    spans: Vec<Span>,
    tables: Vec<(Table, BoxedRecord)>,
    retired: VecDeque<BoxedRecord>,
}

static WINDOWS: Mutex<BTreeMap<usize, Window>> = Mutex::new(BTreeMap::new());

/// Whether the unwinder that has `register_frame` keeps that list: if so, a record points to the one registered before it.
pub(super) fn is_linked(register_frame: *const c_void) -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    let (Some(register), Some(deregister)) = (IMPORTS.register_entries, IMPORTS.deregister) else {
        return false;
    };
    let probe = || {
        let records = [BoxedRecord::new(), BoxedRecord::new()];
        let entries = records
            .each_ref()
            .map(|record| describe_byte(record.0.addr()));
        let [first, second] = entries.each_ref().map(|entries| entries.as_ptr());
        // SAFETY: the entries are valid, and the records are read only once they are given back.
        unsafe {
            register(first, records[0].0);
            register(second, records[1].0);
            deregister(second);
            deregister(first);
            (*records[1].0).contains(&records[0].0.addr())
        }
    };
    // Another unwinder may come before libgcc. Another thread's unwind can reorder the list, but hardly every time.
    *ANSWER.get_or_init(|| {
        library_of(register as _) == library_of(register_frame) && (0..4).any(|_| probe())
    })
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

/// # Safety
///
/// The FDEs are right, and stay until they are [removed](remove).
pub(super) unsafe fn add(spans: impl Iterator<Item = Span>) {
    change(spans, |spans, new| {
        spans.extend(new);
        spans.sort();
    });
}

pub(super) fn remove(spans: impl Iterator<Item = Span>) {
    change(spans, |spans, mut gone| {
        gone.sort_unstable();
        spans.retain(|span| gone.binary_search(span).is_err());
    });
}

fn change(spans: impl Iterator<Item = Span>, edit: impl Fn(&mut Vec<Span>, Vec<Span>)) {
    let mut changes = BTreeMap::<usize, Vec<Span>>::new();
    for span in spans.filter(|span| span.start < span.end) {
        changes.entry(span.start / WINDOW).or_default().push(span);
    }
    let mut windows = lock(&WINDOWS);
    for (number, spans) in changes {
        let window = windows.entry(number).or_default();
        edit(&mut window.spans, spans);
        window.replace_tables();
        if window.spans.is_empty() {
            windows.remove(&number);
        }
    }
}

impl Table {
    fn of(run: &[Span]) -> Option<Self> {
        Some(Self {
            first_function: run.iter().find(|span| span.fde.is_some())?.start,
            fdes: run.iter().filter_map(|span| span.fde).chain([0]).collect(),
        })
    }
}

impl Window {
    /// Another thread must never miss a function. So the new tables come before the old ones go, and
    /// in an order in which none hides a function that it lacks: the highest comes first and goes last.
    fn replace_tables(&mut self) {
        let imports = IMPORTS.register_table.zip(IMPORTS.deregister);
        let (register, deregister) = imports.expect("libgcc is linked");
        // SAFETY: it only reads a setting.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let touch = |low: &Span, high: &Span| high.start / page <= low.end.div_ceil(page);
        let mut old = core::mem::take(&mut self.tables);
        let (mut outdated, mut new) = (Vec::new(), Vec::new());
        for table in self.spans.chunk_by(touch).rev().filter_map(Table::of) {
            let is_passed = |(old, _): &mut (Table, _)| {
                old.first_function >= table.first_function && *old != table
            };
            outdated.extend(core::iter::from_fn(|| old.pop_if(is_passed)));
            let same = old.pop_if(|(old, _)| *old == table);
            self.tables.push(same.unwrap_or_else(|| {
                let record = BoxedRecord::new();
                // SAFETY: the FDEs are as `add` was promised. The table and record stay while registered.
                unsafe { register(table.fdes.as_ptr(), record.0) };
                new.push(table.first_function);
                (table, record)
            }));
        }
        self.tables.reverse();
        for (table, record) in old.into_iter().chain(outdated.into_iter().rev()) {
            // SAFETY: an earlier call registered it.
            unsafe { deregister(table.fdes.as_ptr()) };
            self.retired.push_back(record);
        }
        (self.retired).drain(..self.retired.len().saturating_sub(MOST_RETIRED));
        new.into_iter().for_each(sort_table_of);
    }
}

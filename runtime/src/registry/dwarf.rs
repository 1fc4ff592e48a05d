//! Registering with libgcc, or with LLVM's libunwind as on macOS.
//!
//! `__register_frame` takes one FDE in LLVM's, and in libgcc a series of entries that ends in a zero.
//! An FDE with a zero behind it is both, so there is no need to find out which is linked.

use std::boxed::Box;
use std::vec::Vec;

use super::table::UnwindTable;

unsafe extern "C" {
    fn __register_frame(fde: *const u8);
    fn __deregister_frame(fde: *const u8);
}

#[derive(Debug)]
struct Function {
    #[cfg_attr(
        not(all(target_os = "linux", target_env = "gnu")),
        expect(dead_code, reason = "only libgcc's tables go by it")
    )]
    start: usize,
    /// The CIE, the FDE and the zero, in aligned memory.
    entries: Box<[u64]>,
    /// Where the FDE is among them, in bytes.
    offset: usize,
    _guard: Option<Box<[u32]>>,
}

impl Function {
    fn new(table: UnwindTable) -> Option<Self> {
        let UnwindTable::Dwarf {
            start,
            mut entries,
            guard,
        } = table
        else {
            return None;
        };
        let offset = 4 + u32::from_ne_bytes(*entries.first_chunk()?) as usize;
        entries.resize((entries.len() + 4).next_multiple_of(8), 0);
        let words = entries.as_chunks().0.iter();
        Some(Self {
            start,
            entries: words.map(|&word| u64::from_ne_bytes(word)).collect(),
            offset,
            _guard: guard,
        })
    }

    fn fde(&self) -> *const u8 {
        self.entries.as_ptr().cast::<u8>().wrapping_add(self.offset)
    }
}

#[derive(Debug, Default)]
pub(super) struct Registered(Vec<Function>);

impl Registered {
    /// # Safety
    ///
    /// As for `UnwindTables::add`.
    pub(super) unsafe fn add(&mut self, tables: Vec<UnwindTable>) {
        let known = self.0.len();
        self.0.extend(tables.into_iter().filter_map(Function::new));
        let new = &self.0[known..];
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        if !new.is_empty() && super::old_libgcc::is_linked() {
            // SAFETY: the caller's contract, and the entries stay until they are removed.
            return unsafe { super::old_libgcc::add(new.iter().map(|one| (one.start, one.fde()))) };
        }
        for function in new {
            // SAFETY: likewise.
            unsafe { __register_frame(function.fde()) }
        }
    }

    pub(super) fn remove(self) {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        if !self.0.is_empty() && super::old_libgcc::is_linked() {
            return super::old_libgcc::remove(self.0.iter().map(|one| (one.start, one.fde())));
        }
        for function in self.0.iter().rev() {
            // SAFETY: `add` registered it.
            unsafe { __deregister_frame(function.fde()) }
        }
    }
}

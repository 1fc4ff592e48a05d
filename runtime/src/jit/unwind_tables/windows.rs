//! Dynamic function tables on Windows.

use std::boxed::Box;
use std::vec::Vec;

use super::table::UnwindTable;

#[link(name = "kernel32")]
unsafe extern "system" {
    fn RtlAddFunctionTable(pieces: *const [u32; 3], count: u32, base: usize) -> u8;
    fn RtlDeleteFunctionTable(pieces: *const [u32; 3]) -> u8;
}

#[derive(Debug, Default)]
pub(super) struct Registered(Vec<Box<[[u32; 3]]>>);

impl Registered {
    /// # Safety
    ///
    /// As for `UnwindTables::add`.
    pub(super) unsafe fn add(&mut self, tables: Vec<UnwindTable>) {
        for table in tables {
            if let UnwindTable::Windows { start, pieces } = table {
                let pieces = self.0.push_mut(pieces);
                // SAFETY: the caller's contract, and the pieces stay until they are deleted.
                unsafe { RtlAddFunctionTable(pieces.as_ptr(), pieces.len() as u32, start) };
            }
        }
    }

    /// Oldest first, which is where the system's search for a table starts.
    pub(super) fn remove(self) {
        for pieces in self.0 {
            // SAFETY: it takes any pointer, and only compares it.
            unsafe { RtlDeleteFunctionTable(pieces.as_ptr()) };
        }
    }
}

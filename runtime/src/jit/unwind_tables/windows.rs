//! Dynamic function tables on Windows. They are of the growable kind, though they never grow, because only those
//! reach the kernel, where ETW walks stacks.

use std::boxed::Box;
use std::vec::Vec;

use super::table::UnwindTable;

#[link(name = "ntdll")]
unsafe extern "system" {
    fn RtlAddGrowableFunctionTable(
        handle: &mut usize,
        pieces: *const [u32; 3],
        count: u32,
        capacity: u32,
        start: usize,
        end: usize,
    ) -> u32;
    fn RtlDeleteGrowableFunctionTable(handle: usize);
}

/// Each table, with its handle.
#[derive(Debug, Default)]
pub(super) struct Registered(Vec<(usize, Box<[[u32; 3]]>)>);

impl Registered {
    /// # Safety
    ///
    /// As for `UnwindTables::add`.
    pub(super) unsafe fn add(&mut self, tables: Vec<UnwindTable>) {
        for table in tables {
            if let (Some(code), UnwindTable::Windows { pieces, .. }) = (table.code(), table) {
                let (handle, pieces) = self.0.push_mut((0, pieces));
                let (first, count) = (pieces.as_ptr(), pieces.len() as u32);
                // SAFETY: the caller's contract, and the pieces stay until they are deleted.
                let status = unsafe {
                    RtlAddGrowableFunctionTable(handle, first, count, count, code.start, code.end)
                };
                self.0.pop_if(|_| status != 0);
            }
        }
    }

    /// Oldest first, which is where the system's search for a table starts.
    pub(super) fn remove(self) {
        for (handle, _pieces) in self.0 {
            // SAFETY: it is that of a table which is still registered.
            unsafe { RtlDeleteGrowableFunctionTable(handle) };
        }
    }
}

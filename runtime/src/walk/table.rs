//! Reading one table of calls.

use core::ops::RangeInclusive;
use core::slice;

use crate::abi::backtrace::{CallRow, CallSiteWords, FunctionRow, HIDDEN_FRAME, Table};

/// What a table says of a return address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Call {
    /// Its frame number, or [`HIDDEN_FRAME`].
    pub(crate) frame: u64,
    /// A [`WalkedCall`](crate::abi::backtrace::WalkedCall), or 0 in another model.
    pub(super) walked: u64,
}

/// A table whose functions are in the order of their addresses.
#[derive(Clone, Copy)]
pub(super) struct Calls<'table> {
    pub(super) first_frame: u64,
    functions: &'table [FunctionRow],
    calls: &'table [CallRow],
    /// The address of the first.
    names: usize,
    /// Empty, or one for each call.
    walked: &'table [u64],
}

impl Calls<'_> {
    /// Sorts a table's functions, and gives it the frame numbers that `issue` returns for its count of calls.
    ///
    /// # Safety
    ///
    /// A whole, writable table is at `table`, and no other thread knows of it.
    pub(super) unsafe fn prepare(table: *mut Table, issue: impl FnOnce(usize) -> u64) {
        // SAFETY: the caller's contract; the functions follow the header.
        unsafe {
            let (first, count) = (table.add(1).cast::<FunctionRow>(), (*table).functions);
            slice::from_raw_parts_mut(first, count as usize).sort_unstable_by_key(|row| row.start);
            // An empty table takes a number too, since the first is its key.
            (*table).first_frame = issue(((*table).calls as usize).max(1));
        }
    }

    /// # Safety
    ///
    /// A whole table is at `table`, and stays unchanged while the result lives.
    pub(super) unsafe fn of(table: *const Table) -> Self {
        // SAFETY: the caller's contract; each part follows the one before.
        unsafe {
            let functions: &[FunctionRow] =
                slice::from_raw_parts(table.add(1).cast(), (*table).functions as usize);
            let first_call = table.add(1).byte_add(size_of_val(functions)).cast();
            let calls: &[CallRow] = slice::from_raw_parts(first_call, (*table).calls as usize);
            Self {
                first_frame: (*table).first_frame,
                functions,
                calls,
                names: first_call.add(calls.len()).expose_provenance(),
                walked: match (*table).walked_calls as usize {
                    0 => &[],
                    offset => slice::from_raw_parts(table.byte_add(offset).cast(), calls.len()),
                },
            }
        }
    }

    fn calls_of(&self, function: &FunctionRow) -> &[CallRow] {
        &self.calls[function.first_call as usize..][..function.calls as usize]
    }

    /// For each function in order, from its start to its last return address.
    pub(super) fn extents(&self) -> impl Iterator<Item = RangeInclusive<u64>> {
        self.functions.iter().filter_map(|function| {
            let last = self.calls_of(function).last()?;
            Some(function.start..=function.start + u64::from(last.return_offset))
        })
    }

    pub(super) fn call_at(&self, address: u64) -> Option<Call> {
        let after = self.functions.partition_point(|row| row.start < address);
        let function = self.functions[..after].last()?;
        let offset = u32::try_from(address - function.start).ok()?;
        let calls = self.calls_of(function);
        let index = (calls.binary_search_by_key(&offset, |call| call.return_offset)).ok()?;
        let index = function.first_call as usize + index;
        Some(Call {
            frame: match self.calls[index].name {
                CallRow::HIDDEN => HIDDEN_FRAME,
                _ => self.first_frame + index as u64,
            },
            walked: self.walked.get(index).copied().unwrap_or(0),
        })
    }

    pub(super) fn site_of(&self, frame: u64) -> Option<CallSiteWords> {
        let index = usize::try_from(frame.checked_sub(self.first_frame)?).ok()?;
        let call = (self.calls.get(index)).filter(|call| call.name != CallRow::HIDDEN)?;
        Some(CallSiteWords {
            function: self.names as u64 + u64::from(call.name),
            source_loc: call.source_loc,
        })
    }
}

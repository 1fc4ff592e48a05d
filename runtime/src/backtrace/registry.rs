//! The tables of calls that are loaded: a list that every copy of the runtime in a process shares.
//!
//! Each table's calls get the next unused frame numbers, so a frame never comes to mean another
//! call, whatever is later loaded at the same address.

use core::ffi::CStr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::{iter, ptr, slice};
use std::boxed::Box;

use crate::abi::backtrace::{CallRow, FunctionRow, Registry, Table};

crate::shared::define!(static CALL_TABLES: Registry<AtomicUsize>);

/// Proof that this thread holds the registry's lock, under which no table comes or goes.
struct Locked(());

impl Locked {
    fn new() -> Self {
        while CALL_TABLES.is_locked.swap(1, Acquire) != 0 {
            std::thread::yield_now();
        }
        Self(())
    }

    /// Newest first.
    fn tables(&self) -> impl Iterator<Item = *mut Table> {
        let at = |word: usize| (word != 0).then(|| ptr::with_exposed_provenance_mut::<Table>(word));
        iter::successors(at(CALL_TABLES.newest.load(Relaxed)), move |&table| {
            // SAFETY: a table is valid while it is on the list.
            at(unsafe { (*table).older } as usize)
        })
    }

    fn contents(&self) -> impl Iterator<Item = Contents<'_>> {
        // SAFETY: a table is valid while it is on the list, where it stays while `self` lives.
        self.tables().map(|table| unsafe { Contents::of(table) })
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        CALL_TABLES.is_locked.store(0, Release);
    }
}

struct Contents<'table> {
    first_frame: u64,
    #[cfg_attr(not(can_jump), expect(dead_code, reason = "only a walk searches"))]
    functions: &'table [FunctionRow],
    calls: &'table [CallRow],
    names: *const u8,
}

impl Contents<'_> {
    /// # Safety
    ///
    /// A whole table is at `table`, and the lock is held while the result lives.
    unsafe fn of(table: *mut Table) -> Self {
        // SAFETY: the caller's contract; each part follows the one before. Nothing refers to the rows of
        // a table that has not been sorted.
        unsafe {
            let (first, count) = (
                table.add(1).cast::<FunctionRow>(),
                (*table).functions as usize,
            );
            // Not when it is added, since an emitted runtime may have done that.
            if core::mem::replace(&mut (*table).is_sorted, 1) == 0 {
                slice::from_raw_parts_mut(first, count).sort_unstable_by_key(|row| row.start);
            }
            let functions = slice::from_raw_parts(first, count);
            let calls = slice::from_raw_parts(
                table.add(1).byte_add(size_of_val(functions)).cast(),
                (*table).calls as usize,
            );
            Self {
                first_frame: (*table).first_frame,
                functions,
                calls,
                names: (table.add(1).cast::<u8>()).add(size_of_val(functions) + size_of_val(calls)),
            }
        }
    }

    /// The index of the call that returns to `address`.
    #[cfg(can_jump)]
    fn call_returning_to(&self, address: u64) -> Option<usize> {
        let after = self.functions.partition_point(|row| row.start < address);
        let function = self.functions[..after].last()?;
        let offset = u32::try_from(address - function.start).ok()?;
        let first = function.first_call as usize;
        let calls = &self.calls[first..][..function.calls as usize];
        let index = calls.binary_search_by_key(&offset, |call| call.return_offset);
        Some(first + index.ok()?)
    }
}

/// # Safety
///
/// A whole, writable table is at `table`, and stays until it is [removed](remove). Each of its calls
/// is one of Cranelift's code, for as long.
pub(super) unsafe fn add(table: *mut Table) {
    // SAFETY: the caller's contract; no other thread knows of the table before it is on the list.
    unsafe {
        let _locked = Locked::new();
        let issued = CALL_TABLES
            .frames_issued
            .fetch_add((*table).calls as usize, Relaxed);
        (*table).first_frame = issued as u64 + 1;
        (*table).older = CALL_TABLES.newest.swap(table.expose_provenance(), Relaxed) as u64;
        forget_cached_steps();
    }
}

/// Does nothing to a table that is not on the list.
pub(super) fn remove(table: *const Table) {
    let locked = Locked::new();
    let mut newer = None::<*mut Table>;
    for candidate in locked.tables() {
        if ptr::eq(candidate, table) {
            // SAFETY: both are on the list, and the lock is held.
            unsafe {
                let older = (*table).older;
                match newer {
                    Some(newer) => (*newer).older = older,
                    None => CALL_TABLES.newest.store(older as usize, Relaxed),
                }
            }
            return forget_cached_steps();
        }
        newer = Some(candidate);
    }
}

pub(super) fn forget_cached_steps() {
    CALL_TABLES.generation.fetch_add(1, Release);
}

/// What a cached step must have been found in. It is 0 until the first table comes.
#[cfg(can_jump)]
#[inline(always)]
pub(super) fn generation() -> usize {
    CALL_TABLES.generation.load(Acquire)
}

/// The frame number of the call that returns to `address`, or 0 if that call is hidden.
#[cfg(can_jump)]
pub(super) fn frame_at(address: usize) -> Option<u64> {
    Locked::new().contents().find_map(|table| {
        let index = table.call_returning_to(address as u64)?;
        let is_hidden = table.calls[index].name == CallRow::HIDDEN;
        Some(if is_hidden {
            0
        } else {
            table.first_frame + index as u64
        })
    })
}

/// Gives `read` the function's name and the source location of a frame, if its table is loaded.
pub(super) fn describe<T>(frame: u64, read: impl FnOnce(&CStr, u32) -> T) -> Option<T> {
    let locked = Locked::new();
    // Older tables have lower numbers.
    let table = locked.contents().find(|table| table.first_frame <= frame)?;
    let call = table
        .calls
        .get(usize::try_from(frame - table.first_frame).ok()?)
        .filter(|call| call.name != CallRow::HIDDEN)?;
    // SAFETY: a row that is not hidden has the offset of a name, which ends in a zero.
    let name = unsafe { CStr::from_ptr(table.names.add(call.name as usize).cast()) };
    Some(read(name, call.source_loc))
}

/// A table for code that no loader announces. It is registered until this is dropped.
#[derive(Debug)]
pub struct Registration(*mut [u64]);

// SAFETY: it owns the table, which others reach only under the registry's lock.
unsafe impl Send for Registration {}
// SAFETY: a shared reference gives no access.
unsafe impl Sync for Registration {}

impl Registration {
    /// # Safety
    ///
    /// `table` is laid out as [`Table`] says. Each of its calls is one of Cranelift's code, which
    /// stays in place until the result is dropped.
    pub unsafe fn new(table: Box<[u64]>) -> Self {
        let table = Box::into_raw(table);
        // SAFETY: the caller's contract; `drop` removes the table before it frees it.
        unsafe { add(table.cast()) };
        Self(table)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        remove(self.0.cast());
        // SAFETY: it came from a box, and nothing can reach it any more.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

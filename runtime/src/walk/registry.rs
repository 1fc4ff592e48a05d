//! Adding and removing tables, and asking them and the other runtimes' sources. Asking takes no lock.

use core::ffi::CStr;
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use std::boxed::Box;
use std::sync::Once;

use super::index;
use super::sources::{self, Reading, Source};
use super::table::{Call, Calls};
use crate::abi::backtrace::{CallSiteWords, Table};

/// How other runtimes ask this one's index.
static OWN: Source = Source {
    older: AtomicUsize::new(0),
    find: find_for_another,
    resolve: resolve_for_another,
    may_change: 1,
    find_walked: Some(find_walked_for_another),
};

extern "C" fn find_for_another(_: *const Source, address: u64) -> u64 {
    own_call_at(&Reading::begin(), address).map_or(0, |call| call.frame)
}

extern "C" fn find_walked_for_another(_: *const Source, address: u64) -> u64 {
    own_call_at(&Reading::begin(), address).map_or(0, |call| call.walked)
}

fn own_call_at(reading: &Reading, address: u64) -> Option<Call> {
    index::read(reading).call_at(address)
}

/// # Safety
///
/// `site` is writable.
unsafe extern "C" fn resolve_for_another(
    _: *const Source,
    frame: u64,
    site: *mut CallSiteWords,
) -> u32 {
    let found = index::read(&Reading::begin()).site_of(frame);
    // SAFETY: the caller's contract.
    found
        .map(|found| unsafe { site.write(found) })
        .is_some()
        .into()
}

/// Only there can the list outlive this runtime's library.
#[cfg(target_os = "linux")]
#[unsafe(link_section = ".fini_array")]
#[used]
static ON_UNLOAD: extern "C" fn() = {
    extern "C" fn leave() {
        if JOINED.is_completed() {
            sources::leave(&OWN);
        }
    }
    leave
};

static JOINED: Once = Once::new();

fn others(reading: &Reading) -> impl Iterator<Item = &Source> {
    reading.sources().filter(|&source| !ptr::eq(source, &OWN))
}

/// # Safety
///
/// A whole, writable table is at `table`, and stays until it is [removed](remove). Each of
/// its calls is one of Cranelift's code, for as long.
pub(crate) unsafe fn add(table: *mut Table) {
    let _forks = crate::fork::postpone();
    JOINED.call_once(|| sources::join(&OWN));
    // SAFETY: the caller's contract.
    let calls = unsafe {
        Calls::prepare(table, sources::issue_frames);
        Calls::of(table)
    };
    index::change(|index| index.insert(calls));
    forget_cached_steps_of(calls);
}

/// # Safety
///
/// The table has been [added](add). It may have been removed already.
pub(crate) unsafe fn remove(table: *const Table) {
    // SAFETY: the caller's contract.
    let calls = unsafe { Calls::of(table) };
    index::change(|index| index.remove(calls));
    forget_cached_steps_of(calls);
}

fn forget_cached_steps_of(table: Calls<'_>) {
    super::cache::evict(|address| table.call_at(address as u64).is_some());
}

/// False until some runtime registers one.
#[cfg(can_jump)]
#[inline(always)]
pub(crate) fn has_had_a_table() -> bool {
    sources::generation() != 0
}

/// The call that returns to `address`, and whether that may be cached.
#[cfg(can_jump)]
pub(super) fn call_at(address: usize) -> Option<(Call, bool)> {
    let (reading, address) = (Reading::begin(), address as u64);
    let own = own_call_at(&reading, address);
    own.map(|call| (call, true)).or_else(|| {
        // SAFETY: they are the source's own functions.
        others(&reading).find_map(|source| unsafe {
            let frame = Some((source.find)(source, address)).filter(|&frame| frame != 0)?;
            let walked = source.find_walked.map_or(0, |find| find(source, address));
            Some((Call { frame, walked }, source.may_change == 0))
        })
    })
}

/// Gives `read` the function's name and the source location of a frame, if its table is loaded.
pub(crate) fn describe<T>(frame: u64, read: impl FnOnce(&CStr, u32) -> T) -> Option<T> {
    let reading = Reading::begin();
    let site = index::read(&reading).site_of(frame).or_else(|| {
        let mut site = MaybeUninit::uninit();
        // SAFETY: it is the source's own function, which fills the site in if it returns 1.
        others(&reading).find_map(|source| unsafe {
            ((source.resolve)(source, frame, site.as_mut_ptr()) != 0)
                .then(|| site.assume_init_read())
        })
    })?;
    // SAFETY: the name ends in a zero, and its table stays while the reading lasts.
    let name = unsafe { CStr::from_ptr(ptr::with_exposed_provenance(site.function as usize)) };
    Some(read(name, site.source_loc))
}

/// A table for code that no loader announces. It is registered until this is dropped.
#[derive(Debug)]
pub struct Registration(*mut [u64]);

// SAFETY: it owns the table, which others only read.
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
        // SAFETY: `new` added it. It came from a box, and nothing can reach it once it is removed.
        unsafe {
            remove(self.0.cast());
            drop(Box::from_raw(self.0));
        }
    }
}

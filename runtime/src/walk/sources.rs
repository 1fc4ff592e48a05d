//! The list of sources that every runtime in a process shares, and [its protocol](Registry) for readers.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::{iter, ptr};
use std::thread::yield_now;

use crate::abi::backtrace::{self, Registry};

pub(super) type Source = backtrace::Source<AtomicUsize>;

crate::shared::define!(static CALL_TABLES: Registry<AtomicUsize>);

/// While this lives, no source or table that its thread can reach is freed. It never waits.
pub(super) struct Reading(&'static AtomicUsize);

impl Reading {
    pub(super) fn begin() -> Self {
        let readers = &CALL_TABLES.readers[CALL_TABLES.side.load(Relaxed) % 2];
        readers.fetch_add(1, SeqCst);
        Self(readers)
    }

    pub(super) fn sources(&self) -> impl Iterator<Item = &Source> {
        // SAFETY: a source that leaves the list is freed only after `wait_for_readers`.
        let at = |link: &AtomicUsize| unsafe {
            ptr::with_exposed_provenance::<Source>(link.load(SeqCst)).as_ref()
        };
        iter::successors(at(&CALL_TABLES.newest), move |source| at(&source.older))
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Release);
    }
}

/// Returns once each [`Reading`] that had begun has ended.
pub(super) fn wait_for_readers() {
    for (side, readers) in CALL_TABLES.readers.iter().enumerate() {
        CALL_TABLES.side.store(1 - side, Relaxed);
        while readers.load(SeqCst) != 0 {
            yield_now();
        }
    }
}

/// The first of `count` frame numbers that no other call gets, whatever is later loaded at the same address.
pub(super) fn issue_frames(count: usize) -> u64 {
    CALL_TABLES.frames_issued.fetch_add(count, Relaxed) as u64 + 1
}

/// It is 0 until the first table comes.
#[cfg(can_jump)]
#[inline(always)]
pub(super) fn generation() -> usize {
    CALL_TABLES.generation.load(Acquire)
}

/// Each change is one store, so a reader or a forked child never sees half of one.
fn change_list(change: impl FnOnce()) {
    while CALL_TABLES.is_locked.swap(1, Acquire) != 0 {
        yield_now();
    }
    change();
    CALL_TABLES.generation.fetch_add(1, Release);
    CALL_TABLES.is_locked.store(0, Release);
}

pub(super) fn join(source: &'static Source) {
    change_list(|| {
        source
            .older
            .store(CALL_TABLES.newest.load(Relaxed), Relaxed);
        (CALL_TABLES.newest).store(ptr::from_ref(source).expose_provenance(), SeqCst);
    });
}

/// Does nothing to a source that is not on the list.
#[cfg(target_os = "linux")]
pub(super) fn leave(source: &Source) {
    change_list(|| {
        let reading = Reading::begin();
        let mut links =
            iter::once(&CALL_TABLES.newest).chain(reading.sources().map(|it| &it.older));
        if let Some(link) = links.find(|link| link.load(Relaxed) == ptr::from_ref(source).addr()) {
            link.store(source.older.load(Relaxed), SeqCst);
        }
    });
    wait_for_readers();
}

#[cfg(unix)]
#[cfg_attr(
    target_vendor = "apple",
    unsafe(link_section = "__DATA,__mod_init_func")
)]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
#[used]
static ON_LOAD: extern "C" fn() = {
    extern "C" fn watch_forks() {
        // SAFETY: the C library forgets the handler if its library is unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(forget_other_threads)) };
    }
    watch_forks
};

#[cfg(unix)]
extern "C" fn forget_other_threads() {
    for word in CALL_TABLES.readers.iter().chain([&CALL_TABLES.is_locked]) {
        word.store(0, Relaxed);
    }
}

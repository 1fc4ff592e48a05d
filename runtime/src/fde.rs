//! Asking the system's unwinder on Linux for the FDE of some code.

use core::ffi::c_void;

#[derive(Default)]
#[repr(C)]
struct Bases {
    text: usize,
    data: usize,
    function: usize,
}

unsafe extern "C" {
    safe fn _Unwind_Find_FDE(address: *const c_void, bases: &mut Bases) -> *const u8;
}

/// The FDE, and how far into its function `address` is.
pub(crate) fn find(address: usize) -> Option<(*const u8, usize)> {
    // The unwinder may take a lock.
    let _forks = crate::fork::postpone();
    let mut bases = Bases::default();
    let fde = _Unwind_Find_FDE(core::ptr::without_provenance(address), &mut bases);
    (!fde.is_null()).then(|| (fde, address - bases.function))
}

/// libgcc calls `malloc` to sort a JIT's table when it first searches it. That must not be left to a
/// profiler's signal handler, which may have interrupted `malloc`.
#[cfg(target_env = "gnu")]
pub(crate) fn sort_table_of(function: usize) {
    find(function);
}

//! Asking the dynamic loader where an address is.

use core::ffi::c_void;
use core::mem::MaybeUninit;

/// The name and the start of the executable or library that has it. `None` in a static executable.
pub(crate) fn file_of(address: *const c_void) -> Option<libc::Dl_info> {
    let mut info = MaybeUninit::uninit();
    // SAFETY: it takes any address, and fills `info` in if it succeeds.
    unsafe { (libc::dladdr(address, info.as_mut_ptr()) != 0).then(|| info.assume_init()) }
}

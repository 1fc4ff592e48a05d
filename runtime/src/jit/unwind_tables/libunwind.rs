//! Registering many functions at once with LLVM's libunwind, as on macOS.
//!
//! It scans all that it knows for each removal. So to remove a module's FDEs one by one would take quadratic time.

use core::ffi::{CStr, c_void};
use core::mem::transmute;
use std::sync::OnceLock;

/// A CIE of no known version. Older releases end a section only at an entry that they cannot read, and not at a zero.
pub(super) const END_OF_SECTION: [u32; 3] = [8, 0, u32::MAX];

/// Each takes the start of a series of CIEs and FDEs.
pub(super) struct Sections {
    pub(super) add: unsafe extern "C" fn(*const u8),
    pub(super) remove: unsafe extern "C" fn(*const u8),
}

/// The functions, if the library that has `register_frame` exports them.
pub(super) fn beside(register_frame: *const c_void) -> Option<&'static Sections> {
    static ANSWER: OnceLock<Option<Sections>> = OnceLock::new();
    // SAFETY: the name is a C string, and both of those that are asked for have this type.
    let find = |name: &CStr| unsafe {
        let function = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        (library_of(function)? == library_of(register_frame)?)
            .then(|| transmute::<*mut c_void, unsafe extern "C" fn(*const u8)>(function))
    };
    let both = || {
        Some(Sections {
            add: find(c"__unw_add_dynamic_eh_frame_section")?,
            remove: find(c"__unw_remove_dynamic_eh_frame_section")?,
        })
    };
    ANSWER.get_or_init(both).as_ref()
}

/// `None` in a static executable.
pub(super) fn library_of(address: *const c_void) -> Option<*mut c_void> {
    crate::loader::file_of(address).map(|file| file.dli_fbase)
}

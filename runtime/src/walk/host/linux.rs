//! Linux, where `.eh_frame` describes each frame, and the dynamic loader knows the program and its libraries.
//!
//! The system's unwinder reads that afresh for every frame, cannot start from a frame of our
//! choice, and stops at JIT code. So it only finds the description, which is boiled down to a step.

use core::ffi::{c_int, c_void};
use core::slice;

use libc::{dl_iterate_phdr, dl_phdr_info as Image};

use super::dwarf;
use super::step::{End, Lifetime, Step};
use crate::fde;

pub(crate) fn find(call: usize) -> Step {
    // SAFETY: that is the function's FDE.
    let step = fde::find(call).map(|(fde, offset)| unsafe { dwarf::step_at(fde, offset as u64) });
    step.unwrap_or(Step::last(End::NoTables))
}

fn contains(image: &Image, address: usize) -> bool {
    // SAFETY: every `Image` here is the loader's.
    let segments = unsafe { slice::from_raw_parts(image.dlpi_phdr, image.dlpi_phnum.into()) };
    let offset = (address as u64).wrapping_sub(image.dlpi_addr);
    let mut loaded = segments.iter().filter(|it| it.p_type == libc::PT_LOAD);
    loaded.any(|segment| offset.wrapping_sub(segment.p_vaddr) < segment.p_memsz)
}

/// Shows `visit` each image, the program first, until it returns true.
fn search<F: FnMut(&Image) -> bool>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(&Image) -> bool>(
        image: *mut Image,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: it is the closure below, and the image is valid during the call.
        unsafe { (*visit.cast::<F>())(&*image) }.into()
    }
    // glibc does not reset the loader's lock in a child.
    let _forks = crate::fork::postpone();
    // SAFETY: the closure outlives the call.
    unsafe { dl_iterate_phdr(Some(call::<F>), (&raw mut visit).cast()) };
}

/// The program is permanent, and so are this runtime's own library and the C library that that needs.
pub(crate) fn lifetime_of(address: usize) -> Lifetime {
    let needed = [lifetime_of as *const (), dl_iterate_phdr as *const ()];
    let (mut lifetime, mut is_program) = (Lifetime::Unknown, true);
    search(|image| {
        if contains(image, address) {
            lifetime = if is_program || needed.iter().any(|code| contains(image, code.addr())) {
                Lifetime::Permanent
            } else {
                Lifetime::UntilUnloaded
            };
        }
        is_program = false;
        lifetime != Lifetime::Unknown
    });
    lifetime
}

#[inline(never)]
pub(crate) fn libraries_unloaded() -> usize {
    let mut unloads = 0;
    search(|program| {
        unloads = program.dlpi_subs as usize;
        true
    });
    unloads
}

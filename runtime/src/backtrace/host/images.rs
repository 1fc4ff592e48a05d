//! What the dynamic loader says about the program and its libraries.

use core::ffi::{c_char, c_int, c_void};
use core::slice;
use core::sync::atomic::{AtomicU64, Ordering};

/// `dl_phdr_info`, as far as it is needed.
#[repr(C)]
struct Image {
    base: usize,
    name: *const c_char,
    segments: *const Segment,
    segment_count: u16,
    loads: u64,
    unloads: u64,
}

/// `Elf64_Phdr`.
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    file_offset: usize,
    address: usize,
    physical_address: usize,
    file_size: usize,
    size: usize,
    alignment: usize,
}

const PT_LOAD: u32 = 1;

type Visit = unsafe extern "C" fn(&Image, usize, *mut c_void) -> c_int;

unsafe extern "C" {
    fn dl_iterate_phdr(visit: Visit, argument: *mut c_void) -> c_int;
}

impl Image {
    fn contains(&self, address: usize) -> bool {
        // SAFETY: only the loader makes an `Image`.
        let segments = unsafe { slice::from_raw_parts(self.segments, self.segment_count.into()) };
        let offset = address.wrapping_sub(self.base);
        (segments.iter()).any(|it| it.kind == PT_LOAD && offset.wrapping_sub(it.address) < it.size)
    }
}

/// Shows `visit` each image, the program first, until it returns true.
fn search<F: FnMut(&Image) -> bool>(mut visit: F) {
    unsafe extern "C" fn call<F: FnMut(&Image) -> bool>(
        image: &Image,
        _size: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: it is the closure below.
        unsafe { (*visit.cast::<F>())(image) }.into()
    }
    // SAFETY: the closure outlives the call.
    unsafe { dl_iterate_phdr(call::<F>, (&raw mut visit).cast()) };
}

/// How long an address goes on holding the same code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lifetime {
    /// It is in the program, in this runtime's own library or in the C library that that needs.
    Permanent,
    UntilUnloaded,
    /// It is in no image, so another JIT may free it at any time.
    Unknown,
}

pub(super) fn lifetime_of(address: usize) -> Lifetime {
    let needed = [lifetime_of as *const (), dl_iterate_phdr as *const ()];
    let (mut lifetime, mut is_program) = (Lifetime::Unknown, true);
    search(|image| {
        if image.contains(address) {
            lifetime = if is_program || needed.iter().any(|code| image.contains(code.addr())) {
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
pub(in crate::backtrace) fn when_libraries_have_changed(forget: fn()) {
    static SEEN: AtomicU64 = AtomicU64::new(0);
    let mut unloads = 0;
    search(|program| {
        unloads = program.unloads;
        true
    });
    if SEEN.load(Ordering::Acquire) != unloads {
        forget();
        SEEN.store(unloads, Ordering::Release);
    }
}

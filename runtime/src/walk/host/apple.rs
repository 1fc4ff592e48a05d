//! Apple's systems, whose unwinder says of each function that it keeps a frame record, or else gives its FDE.

use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;
use core::sync::atomic::Ordering::{AcqRel, Acquire};
use core::sync::atomic::AtomicUsize;
use std::sync::Once;

use super::dwarf;
use super::step::{End, Lifetime, Step};

/// Room for `unw_context_t` or `unw_cursor_t`.
type Opaque = MaybeUninit<[u128; 128]>;

/// `unw_proc_info_t`.
#[derive(Default)]
#[repr(C)]
struct Procedure {
    start: usize,
    unused: [usize; 5],
    /// The function's compact encoding.
    format: u32,
    fde_size: u32,
    fde: usize,
    /// The header of its image, or 0.
    image: usize,
}

const INSTRUCTION_POINTER: c_int = -1;
const MODE: u32 = 0x0f00_0000;
const FRAME_MODE: u32 = if cfg!(target_arch = "x86_64") { 0x0100_0000 } else { 0x0400_0000 };

unsafe extern "C" {
    fn unw_getcontext(context: *mut Opaque) -> c_int;
    fn unw_init_local(cursor: *mut Opaque, context: *mut Opaque) -> c_int;
    fn unw_set_reg(cursor: *mut Opaque, register: c_int, value: usize) -> c_int;
    fn unw_get_proc_info(cursor: *mut Opaque, procedure: &mut Procedure) -> c_int;
    fn _dyld_register_func_for_remove_image(callback: extern "C" fn(*const c_void, isize));
}

fn procedure_at(address: usize) -> Option<Procedure> {
    // The unwinder may take a lock.
    let _forks = crate::fork::postpone();
    let (mut context, mut cursor) = (Opaque::uninit(), Opaque::uninit());
    let mut procedure = Procedure::default();
    // SAFETY: each call gets what the one before has filled in, and the cursor is never resumed.
    let is_found = unsafe {
        unw_getcontext(&raw mut context) == 0
            && unw_init_local(&raw mut cursor, &raw mut context) == 0
            && unw_set_reg(&raw mut cursor, INSTRUCTION_POINTER, address) == 0
            && unw_get_proc_info(&raw mut cursor, &mut procedure) == 0
    };
    is_found.then_some(procedure)
}

pub(crate) fn find(call: usize) -> Step {
    match procedure_at(call) {
        // SAFETY: that is the function's FDE.
        Some(Procedure { start, fde: fde @ 1.., .. }) => unsafe {
            dwarf::step_at(core::ptr::with_exposed_provenance(fde), (call - start) as u64)
        },
        Some(Procedure { format, .. }) if format & MODE == FRAME_MODE => Step::BY_RECORD,
        _ => Step::last(End::NoTables),
    }
}

static UNLOADED: AtomicUsize = AtomicUsize::new(0);

/// Only this runtime's own image is permanent.
pub(crate) fn lifetime_of(address: usize) -> Lifetime {
    extern "C" fn count(_image: *const c_void, _slide: isize) {
        UNLOADED.fetch_add(1, AcqRel);
    }
    static IS_COUNTING: Once = Once::new();

    let image_of = |address| procedure_at(address).map_or(0, |procedure| procedure.image);
    match image_of(address) {
        0 => Lifetime::Unknown,
        image if image == image_of(lifetime_of as *const () as usize) => Lifetime::Permanent,
        _ => {
            // SAFETY: the loader keeps the image of such a callback loaded.
            IS_COUNTING.call_once(|| unsafe { _dyld_register_func_for_remove_image(count) });
            Lifetime::UntilUnloaded
        }
    }
}

pub(crate) fn libraries_unloaded() -> usize {
    UNLOADED.load(Acquire)
}

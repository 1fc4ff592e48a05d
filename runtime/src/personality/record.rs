//! Exception objects, and where they live.
//!
//! Ours start on the thrower's stack, and a frame that we compiled copies the three words out
//! before the jump. Only a frame with another personality needs the object to outlive the
//! thrower, so only then does it move to the heap.

use std::boxed::Box;

use super::foreign;
use super::itanium::Header;
use crate::Exception;
use crate::abi::itanium::{FOREIGN_EXCEPTION_CAUGHT, Reason};
use crate::exception::Reserved;

/// An [`Exception`] as the unwinder sees it.
#[repr(C)]
#[derive(Clone, Copy)]
pub(super) struct Record {
    header: Header,
    exception: Exception,
}

const CLASS: u64 = u64::from_be_bytes(*b"CLIFSJLJ");

impl Record {
    pub(super) fn new(exception: Exception) -> Self {
        Self {
            header: Header {
                class: CLASS,
                cleanup: None,
                stop: 0,
                handler: 0,
            },
            exception,
        }
    }
}

/// The exception behind `header`, if it is ours.
pub(super) unsafe fn native(header: *const Header) -> Option<Exception> {
    // SAFETY: the class says which type the header begins.
    unsafe { ((*header).class == CLASS).then(|| (*header.cast::<Record>()).exception) }
}

/// What handlers see of `header`.
pub(super) unsafe fn view(header: *const Header) -> Exception {
    // SAFETY: the module's contract.
    unsafe { native(header) }.unwrap_or(Reserved::Foreign.wrap(header as usize))
}

/// [`view`], for a frame that takes the exception over. Ours is freed; a foreign one stays alive.
pub(super) unsafe fn take(header: *mut Header) -> Exception {
    // SAFETY: the module's contract; nothing else refers to our object now.
    unsafe {
        let exception = view(header);
        if (*header).class == CLASS {
            delete(header);
        } else {
            foreign::hold(header as usize);
        }
        exception
    }
}

/// Undoes [`take`]: the foreign exception that these words stand for. Words that only look like one
/// give `None`, and are an ordinary exception.
#[inline]
pub(super) fn reclaim(exception: &Exception) -> Option<*mut Header> {
    let address = Reserved::Foreign.unwrap(exception)?;
    foreign::release(address).then_some(address as *mut Header)
}

/// Deletes the foreign exception that these words stand for, if a handler has one.
pub(crate) fn end_if_foreign(exception: &Exception) {
    if let Some(header) = reclaim(exception) {
        // SAFETY: a header is valid for as long as a handler has it.
        unsafe { delete(header) }
    }
}

/// Says that no handler has `header` any longer, so that copies of its words are stale.
pub(super) unsafe fn disown(header: *const Header) {
    // SAFETY: the module's contract.
    if unsafe { (*header).class } != CLASS {
        foreign::release(header as usize);
    }
}

pub(super) unsafe fn delete(header: *mut Header) {
    // SAFETY: the module's contract.
    unsafe {
        disown(header);
        if let Some(cleanup) = (*header).cleanup {
            cleanup(FOREIGN_EXCEPTION_CAUGHT, header);
        }
    }
}

/// Moves our exception off the thrower's stack, if it is there.
pub(super) unsafe fn outlive_thrower(header: *mut Header) -> *mut Header {
    unsafe extern "C" fn free(_: Reason, header: *mut Header) {
        // SAFETY: this is the cleanup of boxed records only, and runs once.
        drop(unsafe { Box::from_raw(header.cast::<Record>()) });
    }

    // SAFETY: the class says which type the header begins.
    unsafe {
        if (*header).class != CLASS || (*header).cleanup.is_some() {
            return header;
        }
        let mut record = Box::new(*header.cast::<Record>());
        record.header.cleanup = Some(free);
        Box::into_raw(record).cast()
    }
}

/// Moves an exception below 4 GiB, where the 32 bits that clang hands to `__cxa_begin_catch` can
/// reach it. A foreign one cannot move, so it gets a proxy that owns it.
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
pub(super) unsafe fn move_to_low_memory(header: *mut Header) -> *mut Header {
    /// Zeros where a C++ exception has its type, which libstdc++ reads in `std::terminate`.
    const MARGIN: usize = 256;
    const SIZE: usize = MARGIN + size_of::<Record>();

    unsafe extern "C" fn unmap(_: Reason, header: *mut Header) {
        // SAFETY: this is the cleanup of mapped records only, and runs once.
        unsafe {
            end_if_foreign(&view(header));
            libc::munmap(header.byte_sub(MARGIN).cast(), SIZE);
        }
    }

    // SAFETY: the module's contract, and the mapping is checked.
    unsafe {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let kind = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_32BIT;
        let page = libc::mmap(core::ptr::null_mut(), SIZE, access, kind, -1, 0);
        if page == libc::MAP_FAILED {
            crate::fatal::fatal(format_args!(
                "no memory below 4 GiB for an exception caught in C++"
            ));
        }
        let mut record = Record::new(take(header));
        record.header.cleanup = Some(unmap);
        let moved = page.byte_add(MARGIN).cast::<Record>();
        moved.write(record);
        moved.cast()
    }
}

//! A stack for reading unwind tables on.
//!
//! That takes up to 10 KiB, or several times as much unoptimised, and the throw that needs it may be for an overflow.

use core::cell::UnsafeCell;
use core::mem::MaybeUninit;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Acquire, Release};

use crate::arch::call_on_stack;

const SIZE: usize = 128 << 10;

#[repr(align(16))]
struct Stack(UnsafeCell<MaybeUninit<[u8; SIZE]>>);

// SAFETY: only the thread that has set `IS_TAKEN` uses it.
unsafe impl Sync for Stack {}

static STACK: Stack = Stack(UnsafeCell::new(MaybeUninit::uninit()));
static IS_TAKEN: AtomicBool = AtomicBool::new(false);

/// It never waits for the stack, whose user may be waiting for a lock of this thread's. It maps another.
pub(super) fn run<T, F: FnOnce() -> T>(body: F) -> T {
    extern "C" fn call<T, F: FnOnce() -> T>(work: *mut u8) {
        // SAFETY: it is the pair below.
        let (body, result) = unsafe { &mut *work.cast::<(Option<F>, Option<T>)>() };
        *result = body.take().map(|body| body());
    }
    let mut work = (Some(body), None::<T>);
    let argument = (&raw mut work).cast();
    // SAFETY: either stack is this call's alone, and has that size.
    unsafe {
        if !IS_TAKEN.swap(true, Acquire) {
            call_on_stack(argument, call::<T, F>, STACK.0.get().add(1).cast());
            IS_TAKEN.store(false, Release);
        } else {
            let (access, flags) = (
                libc::PROT_READ | libc::PROT_WRITE,
                libc::MAP_PRIVATE | libc::MAP_ANON,
            );
            match libc::mmap(core::ptr::null_mut(), SIZE, access, flags, -1, 0) {
                libc::MAP_FAILED => call::<T, F>(argument),
                stack => {
                    call_on_stack(argument, call::<T, F>, stack.cast::<u8>().add(SIZE));
                    libc::munmap(stack, SIZE);
                }
            }
        }
    }
    work.1.expect("the body has run")
}

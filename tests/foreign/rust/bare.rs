//! The runtime crate as a library that needs no particular C library.

#![no_std]

extern crate cranelift_sjlj_runtime;

unsafe extern "C" {
    safe fn abort() -> !;
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    abort()
}

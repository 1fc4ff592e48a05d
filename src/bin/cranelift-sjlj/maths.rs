//! Putting C's maths library where the JIT looks for imports and libcalls.

use cranelift_sjlj::jit::JITBuilder;

cfg_select! {
    windows => {
        #[link(name = "kernel32")]
        unsafe extern "system" {
            fn LoadLibraryA(name: *const std::ffi::c_char) -> *mut std::ffi::c_void;
        }

        /// The JIT looks in the Universal C Runtime, maths and all, but only if that is loaded. A
        /// MinGW or static build has not loaded it.
        pub fn provide(_builder: &mut JITBuilder) {
            // SAFETY: the name ends in NUL, and is that of a system library.
            unsafe { LoadLibraryA(c"ucrtbase.dll".as_ptr()) };
        }
    }
    _ => {
        #[link(name = "m")]
        unsafe extern "C" {
            fn cos(angle: f64) -> f64;
        }

        /// The JIT looks in every library of this process, but a linker leaves out one that nothing
        /// uses. Using one function keeps all of them, whatever this system calls the file. Rust
        /// has its own copies of some, such as `ceil`, so those would not do.
        pub fn provide(builder: &mut JITBuilder) {
            builder.symbol("cos", cos as *const u8);
        }
    }
}

//! Thread-locals that generated code can reach by itself, with a file for each way of doing so.
//!
//! Each has a macro, `define!(THREAD_HEAD: Type)`. That defines the thread-local that
//! `abi::symbol` calls `THREAD_HEAD`, which starts as zero bytes, and two functions:
//!
//! | Function | |
//! |---|---|
//! | `address()` | The running thread's copy. The compiler never keeps it across a call, in which a fiber may change threads. |
//! | `fixed_offset()` | Where a JIT's code finds every thread's copy, if that is a constant. It counts from the thread pointer, or on Windows from the image's block. |
//!
//! Bare metal has no threads but those that the program switches itself, so it uses the global.

cfg_select! {
    target_os = "linux" => {
        pub(crate) mod elf;
        pub(crate) use elf::define;
    }
    target_vendor = "apple" => {
        mod macho;
        pub(crate) use macho::define;
    }
    all(windows, target_arch = "x86_64") => {
        pub(crate) mod windows;
        pub(crate) use windows::define;
    }
    any(feature = "std", target_os = "none") => {
        mod portable;
        pub(crate) use portable::define;
    }
    _ => {
        compile_error!("this operating system needs the `std` feature for thread-local storage");
    }
}

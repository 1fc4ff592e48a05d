//! Asking the system where the running thread's stack is.

use core::ops::Range;

cfg_select! {
    any(target_os = "linux", target_os = "android") => {
        use core::ffi::{c_int, c_ulong};

        use crate::abi::limit::linux::*;

        type Attributes = [u64; ATTRIBUTES_SIZE / 8];

        unsafe extern "C" {
            safe fn pthread_self() -> usize;
            fn pthread_getattr_np(thread: usize, attributes: &mut Attributes) -> c_int;
            fn pthread_attr_getstack(from: &Attributes, low: &mut usize, size: &mut usize) -> c_int;
            fn pthread_attr_destroy(attributes: &mut Attributes) -> c_int;
            safe fn getauxval(key: c_ulong) -> usize;
            safe fn getrlimit(resource: c_int, limits: &mut [usize; 2]) -> c_int;
        }

        /// The C library is not believed about the main thread: musl reports only the part in use, and
        /// glibc needs `/proc`.
        pub(super) fn thread_stack() -> Option<Range<usize>> {
            let reported = reported_stack();
            let high = reported.as_ref().map_or(&raw const reported as usize, |stack| stack.end);
            let main = main_stack();
            let is_main = main.end.wrapping_sub(high) < main.len().min(MOST_ARGUMENTS);
            if is_main { Some(main) } else { reported }
        }

        fn reported_stack() -> Option<Range<usize>> {
            let (mut attributes, mut low, mut size) = (Attributes::default(), 0, 0);
            // SAFETY: the thread is running, and the attributes have room.
            let status = unsafe { pthread_getattr_np(pthread_self(), &mut attributes) };
            (status == 0).then(|| {
                // SAFETY: the attributes have just been initialised.
                unsafe {
                    pthread_attr_getstack(&attributes, &mut low, &mut size);
                    pthread_attr_destroy(&mut attributes);
                }
                low..low + size
            })
        }

        /// The kernel puts the program's path at the top, and counts the size from there.
        fn main_stack() -> Range<usize> {
            let mut limits = [0; 2];
            getrlimit(RLIMIT_STACK as c_int, &mut limits);
            let high = getauxval(AT_EXECFN as c_ulong) + LONGEST_PATH;
            high.saturating_sub(limits[0].min(LARGEST_MAIN_STACK))..high
        }
    }
    target_vendor = "apple" => {
        unsafe extern "C" {
            safe fn pthread_self() -> usize;
            fn pthread_get_stackaddr_np(thread: usize) -> usize;
            fn pthread_get_stacksize_np(thread: usize) -> usize;
        }

        pub(super) fn thread_stack() -> Option<Range<usize>> {
            let thread = pthread_self();
            // SAFETY: the thread is running.
            let (high, size) =
                unsafe { (pthread_get_stackaddr_np(thread), pthread_get_stacksize_np(thread)) };
            Some(high - size..high)
        }
    }
    windows => {
        #[link(name = "kernel32")]
        unsafe extern "system" {
            safe fn GetCurrentThreadStackLimits(low: &mut usize, high: &mut usize);
        }

        pub(super) fn thread_stack() -> Option<Range<usize>> {
            let (mut low, mut high) = (0, 0);
            GetCurrentThreadStackLimits(&mut low, &mut high);
            Some(low + crate::abi::limit::WINDOWS_GUARD..high)
        }
    }
    _ => {
        pub(super) fn thread_stack() -> Option<Range<usize>> {
            None
        }
    }
}

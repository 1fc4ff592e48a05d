//! Asking the system where the running thread's stack is.

use core::ops::Range;

cfg_select! {
    any(target_os = "linux", target_os = "android") => {
        use core::mem::MaybeUninit;

        use crate::abi::limit::linux::{
            ABOVE_MAPPINGS, HIGHEST_MAPPINGS, LARGEST_MAIN_STACK, LONGEST_PATH, MOST_ARGUMENTS,
            SURE_MAIN_STACK,
        };

        /// The C library is not enough for the main thread: musl reports only the part in use, and glibc
        /// needs `/proc`. But only glibc knows the top of a program that was started through `ld.so`.
        pub(super) fn thread_stack() -> Option<Range<usize>> {
            let reported = reported_stack();
            let high = reported.as_ref().map_or(&raw const reported as usize, |stack| stack.end);
            let main = main_stack();
            let is_main = main.end.wrapping_sub(high) < main.len().min(MOST_ARGUMENTS);
            if !is_main {
                return reported;
            }
            let is_whole = |stack: &Range<usize>| stack.len() >= main.len().min(SURE_MAIN_STACK) / 2;
            let mut low = reported.filter(is_whole).map_or(main.start, |it| it.start.max(main.start));
            if main.len() > SURE_MAIN_STACK {
                // SAFETY: it only reads the process's settings.
                let mappings = HIGHEST_MAPPINGS.map(|key| unsafe { libc::getauxval(key as _) } as usize);
                let below = mappings.into_iter().filter(|&address| address < main.end - SURE_MAIN_STACK);
                low = below.fold(low, usize::max) + ABOVE_MAPPINGS;
            }
            Some(low..main.end)
        }

        fn reported_stack() -> Option<Range<usize>> {
            let (mut attributes, mut low, mut size) = (MaybeUninit::uninit(), core::ptr::null_mut(), 0);
            // SAFETY: the thread is running, and the attributes are read only once they are initialised.
            unsafe {
                if libc::pthread_getattr_np(libc::pthread_self(), attributes.as_mut_ptr()) != 0 {
                    return None;
                }
                libc::pthread_attr_getstack(attributes.as_ptr(), &mut low, &mut size);
                libc::pthread_attr_destroy(attributes.as_mut_ptr());
            }
            Some(low.addr()..low.addr() + size)
        }

        /// The kernel puts the program's path at the top, and counts the size from there.
        fn main_stack() -> Range<usize> {
            let mut limits = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            // SAFETY: both only read the process's settings.
            let path = unsafe {
                libc::getrlimit(libc::RLIMIT_STACK, &mut limits);
                libc::getauxval(libc::AT_EXECFN)
            };
            let high = path as usize + LONGEST_PATH;
            high.saturating_sub((limits.rlim_cur as usize).min(LARGEST_MAIN_STACK))..high
        }
    }
    target_vendor = "apple" => {
        pub(super) fn thread_stack() -> Option<Range<usize>> {
            // SAFETY: the thread is running.
            unsafe {
                let high = libc::pthread_get_stackaddr_np(libc::pthread_self()).addr();
                Some(high - libc::pthread_get_stacksize_np(libc::pthread_self())..high)
            }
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

//! Thread-locals where generated code has to call the runtime for their addresses.

/// The type has a `new` and a `global`.
macro_rules! define {
    ($name:ident: $type:ty) => {
        #[cfg(feature = "std")]
        #[inline(never)]
        fn address() -> *const $type {
            std::thread_local!(static OWN: $type = const { <$type>::new() });
            core::hint::black_box(OWN.with(core::ptr::from_ref))
        }

        #[cfg(not(feature = "std"))]
        fn address() -> *const $type {
            // SAFETY: on bare metal one thread runs at a time.
            unsafe { <$type>::global() }
        }

        pub(crate) fn fixed_offset() -> Option<isize> {
            None
        }
    };
}

pub(crate) use define;

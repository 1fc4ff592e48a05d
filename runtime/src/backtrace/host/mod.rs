//! Crossing the host's frames, one file per kind of platform, under one contract.
//!
//! | Item | |
//! |---|---|
//! | `Step::find(address)` | how to leave the frame that a call returns to, and whether that may be cached |
//! | `to_words`, `from_words` | a step as two words, of which the first is not 0 |
//! | `take(registers)` | goes to the caller, or returns false where the stack ends or is not described. The frame must be live, and the step its own. |
//! | `is_in_unloadable_library` | whether a cached step holds only while the loader changes nothing |
//! | `libraries_unloaded()` | a count that grows when it has |

cfg_select! {
    target_os = "linux" => {
        mod dwarf;
        mod images;
        mod linux;

        pub(super) use {images::libraries_unloaded, linux::Step};
    }
    _ => {
        #[cfg_attr(all(windows, target_arch = "x86_64"), path = "windows.rs")]
        mod records;

        /// These platforms are asked at each frame, so the cache says only that it is the host's.
        #[derive(Clone, Copy)]
        pub(super) struct Step;

        impl Step {
            pub(super) fn find(_address: usize) -> (Self, bool) {
                (Self, true)
            }

            pub(super) fn to_words(self) -> [u64; 2] {
                [1, 0]
            }

            pub(super) fn from_words(_: [u64; 2]) -> Self {
                Self
            }

            pub(super) fn is_in_unloadable_library(self) -> bool {
                false
            }

            pub(super) unsafe fn take(self, registers: &mut super::registers::Registers) -> bool {
                // SAFETY: the module's contract.
                unsafe { records::leave_frame(registers) }
            }
        }

        pub(super) fn libraries_unloaded() -> usize {
            0
        }
    }
}

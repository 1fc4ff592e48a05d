//! Crossing the host's frames, one file per kind of platform, under one contract.
//!
//! | Item | |
//! |---|---|
//! | `find(call)` | the step out of the frame that makes the call at that address |
//! | `take(step, registers)` | the caller's registers. The frame must be live, and the step its own. |
//! | `lifetime_of(code)` | how long that address goes on holding the same code |
//! | `libraries_unloaded()` | a count that grows when the loader has freed some |

#[cfg(can_walk)]
mod place;
mod step;

cfg_select! {
    target_os = "linux" => {
        mod dwarf;
        mod linux;

        pub(crate) use {linux::*, step::take};
    }
    target_vendor = "apple" => {
        mod apple;
        mod dwarf;

        pub(crate) use {apple::*, step::take};
    }
    all(windows, target_arch = "x86_64") => {
        mod windows;

        pub(crate) use windows::*;
    }
    _ => {
        mod other;

        pub(crate) use {other::*, step::take};
    }
}

#[cfg(can_walk)]
pub(super) use place::{end_of_stack, ends_a_signal, place_of};
pub(crate) use step::{End, Lifetime, Step};

/// Whether the ABI asks every function that calls to keep a frame record.
pub(super) const HAS_RECORDS: bool = cfg!(any(
    target_vendor = "apple",
    all(windows, target_arch = "aarch64")
));

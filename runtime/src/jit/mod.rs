//! What a JIT needs in place of a linker and a loader: the runtime's addresses, a way to keep the models
//! apart, and the registration of its tables.

mod addresses;
#[cfg(feature = "std")]
mod reservation;
#[cfg(feature = "std")]
mod unwind_tables;

pub use addresses::{Code, thread_head_offset, thread_poll_word_offset, tls_index};
#[cfg(feature = "std")]
pub use {
    crate::{fork::lock, walk::registry::Registration},
    reservation::{Frames, Reservation},
    unwind_tables::{UnwindTable, UnwindTables},
};

#[cfg(feature = "helper-list")]
pub use crate::helper_list::Helper;

pub use crate::arch::pointer_authentication::address_mask;
pub use crate::arch::shadow_stack::has_hardware_shadow_stack;

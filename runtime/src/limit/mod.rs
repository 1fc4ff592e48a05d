//! Stack overflow and interrupts: what stands behind `sjlj_poll`.

#[cfg(feature = "std")]
mod bounds;
mod exports;
mod host;
mod state;
pub(crate) mod word;

pub(crate) use exports::symbol;
pub use host::{Stop, hold_interrupts};
pub use state::{Limit, PollWord};

//! Machine code that IR cannot ask for, written over code that it can.
//!
//! A relocation against one of our names marks each place. Every patch first checks the bytes that
//! it expects. If they are others it leaves code that is slower but right, or else fails.

mod aarch64;
mod choice;
pub(crate) mod descriptor;
pub(crate) mod poll_descriptor;
pub(crate) mod poll_test;
mod room;
mod x86_64;

pub(crate) use choice::{Patches, ThreadPointerForm};
pub(super) use room::make_room;

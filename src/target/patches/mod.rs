//! Machine code that IR cannot ask for, written over code that it can.
//!
//! A relocation against one of our names marks each place. Every patch first checks the bytes that
//! it expects. If they are others it leaves code that is slower but right, or else fails.

mod aarch64;
mod choice;
pub(crate) mod descriptor;
mod x86_64;

pub(crate) use choice::{Patches, ThreadPointerForm};
pub(crate) use x86_64::make_room;

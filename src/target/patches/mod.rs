//! Machine code that IR cannot ask for, written over code that it can.
//!
//! A relocation against one of our names marks each place. Every patch first checks the bytes that
//! it expects. If they are others it leaves code that is slower but right, or else fails.

mod aarch64;
mod choice;
pub(crate) mod descriptor;
mod enter;
mod x86_64;

pub(super) use choice::unexpected;
pub(crate) use choice::{Patches, make_room};

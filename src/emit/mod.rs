//! What goes into a program beside the user's functions.

mod assemble;
#[cfg(feature = "object")]
mod runtime;
mod tables;
#[cfg(feature = "object")]
mod unwind;

pub(crate) use assemble::assemble;
#[cfg(feature = "object")]
pub(crate) use runtime::{Runtime, Variable};
pub(crate) use tables::{Tables, TypeEntry};
#[cfg(feature = "object")]
pub(crate) use unwind::write_unwind_sections;

use cranelift_sjlj_runtime::abi::ExceptionWords;

use crate::ir::offset;

/// The offsets of the tag and the two payload words in an exception in memory.
pub(crate) const EXCEPTION_FIELDS: [i32; 3] = [
    offset!(ExceptionWords, tag),
    offset!(ExceptionWords, payload),
    offset!(ExceptionWords, payload) + 8,
];

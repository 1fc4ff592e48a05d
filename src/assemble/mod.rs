//! From lowered IR to the parts of a [`Compiled`](crate::Compiled): Cranelift's back end, then the
//! patches, the relocations and the unwind tables.

mod back_end;
mod parts;
mod shared_code;

pub(crate) use back_end::compile;
pub(crate) use parts::{Assembler, Companions, EncodedTables};
pub(crate) use shared_code::SharedCode;

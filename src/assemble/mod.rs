//! From lowered IR to the parts of a [`Compiled`](crate::Compiled): Cranelift's back end, then the
//! patches, the relocations and the unwind tables.

mod back_end;
mod parts;
mod protected_calls;
mod shared_code;

pub(crate) use back_end::compile;
pub(crate) use parts::{Assembler, Companions, EncodedTables, Handlers};
pub(crate) use protected_calls::ProtectedCalls;
pub(crate) use shared_code::SharedCode;

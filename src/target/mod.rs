//! What differs between targets: what the rest of the crate may ask about a triple, the stubs of each
//! architecture, and the patches to Cranelift's code. File formats are in `sjlj_module::object`.

mod aarch64;
mod arch;
mod description;
mod landing;
mod patches;
mod registers;
mod riscv64;
#[cfg(feature = "object")]
mod shadow_stack;
mod stub;
mod x86_64;

pub(crate) use arch::Arch;
pub(crate) use description::Target;
pub use description::object_flags;
pub(crate) use landing::{append_landing, append_unwind_entry, append_walked_landing};
pub(crate) use patches::{Patches, descriptor, make_room};
pub(crate) use registers::{
    can_preserve_all, clobbering_signature, inline_setjmp_obstacle, ordinary_signature,
    preserved_registers,
};
#[cfg(feature = "object")]
pub(crate) use shadow_stack::shadow_stack_test;
pub(crate) use stub::{Stub, save_area};

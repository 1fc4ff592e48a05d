//! What differs between ELF, COFF and Mach-O, and is added to what `cranelift-object` has written.

mod backtraces;
mod descriptors;
mod groups;
mod initial_exec;
mod macho_unwind;
mod symbols;
mod unwind;

pub(crate) use backtraces::{point_at_own_code, run_on_load};
pub(crate) use descriptors::relocate_descriptor;
pub(crate) use groups::{record_chain, record_tag, runtime_for_chain};
pub(crate) use initial_exec::relocate_initial_exec;
pub(crate) use symbols::{
    confine_thread_locals, drop_import, import_weakly, share_state_between_libraries,
    use_gnu_extensions,
};
pub(crate) use unwind::write_unwind_sections;

//! What differs between ELF, COFF and Mach-O, and is added to what `cranelift-object` has written.

mod backtraces;
mod groups;
mod note;
mod symbols;
mod thread_locals;

pub(crate) use backtraces::{point_at_own_code, run_on_load};
pub(crate) use groups::{
    record_chain, record_frames, record_promise, record_tag, runtime_for_chain,
};
pub(crate) use note::add_runtime_note;
pub(crate) use symbols::{
    bind_locally, confine_thread_locals, drop_import, import_weakly, share_state_between_libraries,
    use_gnu_extensions,
};
pub(crate) use thread_locals::TlsAccess;

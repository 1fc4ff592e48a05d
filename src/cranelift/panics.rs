//! Cranelift's panics, as errors that name it.

use cranelift_codegen::isa::TargetIsa;

use crate::error::{Fault, contain_panic};

/// Runs a part of Cranelift, which panics on some input that its verifier accepts.
pub(crate) fn in_cranelift<T, E: Into<Fault>>(
    work: impl FnOnce() -> Result<T, E>,
) -> Result<T, Fault> {
    contain_panic(work)
        .map_err(|message| Fault::new(format!("Cranelift cannot compile it: {message}")))?
        .map_err(Into::into)
}

/// Says why `cranelift-object` panics, which its own words do not.
pub(crate) fn relocation_is_lacking(isa: &dyn TargetIsa, panic: &str) -> String {
    log::debug!("cranelift-object panicked: {panic}");
    format!(
        "Cranelift cannot write one of its relocations for {}; check that `tls_model` and `is_pic` \
         suit that target",
        isa.triple()
    )
}

//! Changing the flags of an ISA, which Cranelift allows only by building another.

use cranelift_codegen::isa::{self, OwnedTargetIsa, TargetIsa};
use cranelift_codegen::settings::{self, Configurable, SetError};

use crate::error::Error;

/// A copy of `isa` with some flags changed. Each may be a shared flag or one of that back end's.
pub(crate) fn with_flags(
    isa: &dyn TargetIsa,
    changes: &[(&str, &str)],
) -> Result<OwnedTargetIsa, Error> {
    let refuse = |error: &dyn std::fmt::Display| Error::Config(error.to_string());
    let (mut builder, mut shared) = (isa::Builder::from_target_isa(isa), settings::builder());
    for flag in isa.flags().iter() {
        (shared.set(flag.name, &flag.value_string())).map_err(|error| refuse(&error))?;
    }
    for (name, value) in changes {
        match shared.set(name, value) {
            Err(SetError::BadName(_)) => builder.set(name, value),
            result => result,
        }
        .map_err(|error| refuse(&error))?;
    }
    (builder.finish(settings::Flags::new(shared))).map_err(|error| refuse(&error))
}

//! The integer instructions that only some back ends can compile.

use cranelift_codegen::isa::TargetIsa;
use target_lexicon::Architecture;

/// Whether it has all of `sadd_overflow` and its five siblings, whatever the processor.
pub(crate) fn has_overflow_instructions(isa: &dyn TargetIsa) -> bool {
    matches!(
        isa.triple().architecture,
        Architecture::X86_64 | Architecture::Aarch64(_)
    )
}

pub(crate) fn divides_i128(isa: &dyn TargetIsa) -> bool {
    (isa.isa_flags().iter())
        .any(|flag| flag.name == "has_vxrs_ext3" && flag.as_bool() == Some(true))
}

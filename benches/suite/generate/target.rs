//! The ISAs and signatures that generated code is compiled with.

use anyhow::Result;
use cranelift_codegen::ir::{AbiParam, Signature, Type};
use cranelift_codegen::isa::{self, CallConv, OwnedTargetIsa};
use cranelift_codegen::settings::{self, Configurable};

use super::offset::Offset;

/// An optimising ISA for `target`, with these settings besides.
pub fn isa(target: isa::Builder, extra: &[(&str, &str)]) -> Result<OwnedTargetIsa> {
    let alignment = Offset::STEP.ilog2().to_string();
    let common = [
        ("opt_level", "speed"),
        ("preserve_frame_pointers", "true"),
        ("log2_min_function_alignment", &alignment),
    ];
    let mut flags = settings::builder();
    for (name, value) in common.iter().chain(extra) {
        flags.set(name, value)?;
    }
    Ok(target.finish(settings::Flags::new(flags))?)
}

pub fn host() -> Result<isa::Builder> {
    cranelift_native::builder().map_err(anyhow::Error::msg)
}

pub fn signature(call_conv: CallConv, parameters: &[Type], results: &[Type]) -> Signature {
    let abi = |types: &[Type]| types.iter().copied().map(AbiParam::new).collect();
    Signature {
        params: abi(parameters),
        returns: abi(results),
        call_conv,
    }
}

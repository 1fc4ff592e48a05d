//! What Cranelift's back ends make of signatures: which they cannot compile, and which use the stack.

use cranelift_codegen::ir::{AbiParam, ArgumentPurpose, Function, Signature, types};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use target_lexicon::Architecture;

use crate::error::Fault;
use crate::inspect::{call_signature, insts};

/// Whether a call may leave a frame inside the caller's area for stack arguments. Cranelift builds a
/// tail callee's frame over the arguments of the function that it replaces, and the frame's slots
/// reach up there once those are more than its two-word record.
pub(crate) fn may_nest_a_frame(callee: &Signature) -> bool {
    /// Every `tail` convention has six integer registers, and a return area takes one.
    const MOST_WORDS: u32 = 6 - 1 + 2;
    let words = |param: &AbiParam| match (param.purpose, param.value_type.bytes()) {
        (ArgumentPurpose::StructArgument(_), _) => MOST_WORDS + 1,
        (_, 1..=8) if !param.value_type.is_vector() => 1,
        _ if param.value_type == types::I128 => 3,
        // Some targets pass these on the stack however few they are.
        _ => MOST_WORDS + 1,
    };
    callee.call_conv == CallConv::Tail && callee.params.iter().map(words).sum::<u32>() > MOST_WORDS
}

/// Refuses the signatures that pass the verifier but make a back end panic.
pub(crate) fn check_signatures(func: &Function, isa: &dyn TargetIsa) -> Result<(), Fault> {
    if let Some(reason) = unsupported(&func.signature, isa) {
        return Err(Fault::new(format!("its signature {reason}")));
    }
    if func
        .dfg
        .signatures
        .values()
        .all(|signature| unsupported(signature, isa).is_none())
    {
        return Ok(());
    }
    for inst in insts(func) {
        if let Some(reason) =
            call_signature(func, inst).and_then(|used| unsupported(&func.dfg.signatures[used], isa))
        {
            return Err(Fault::at(
                func,
                inst,
                format!("the callee's signature {reason}"),
            ));
        }
    }
    Ok(())
}

fn unsupported(signature: &Signature, isa: &dyn TargetIsa) -> Option<&'static str> {
    let architecture = isa.triple().architecture;
    let x86 = architecture == Architecture::X86_64;
    let aarch64 = matches!(architecture, Architecture::Aarch64(_));
    let riscv = matches!(architecture, Architecture::Riscv64(_));
    let convention = signature.call_conv;
    let all = || signature.params.iter().chain(&signature.returns);
    let needs_extensions = |param: &AbiParam| match param.value_type {
        types::I128 => x86 && convention != CallConv::Tail,
        types::F16 => x86 && convention == CallConv::WindowsFastcall,
        types::F128 => {
            (x86 && convention == CallConv::WindowsFastcall) || convention == CallConv::AppleAarch64
        }
        _ => false,
    };
    let has_sret = all().any(|param| param.purpose == ArgumentPurpose::StructReturn);
    let struct_argument = |param: &AbiParam| match param.purpose {
        ArgumentPurpose::StructArgument(size) => aarch64 || riscv || (x86 && size % 8 != 0),
        _ => false,
    };

    if convention == CallConv::Probestack
        || (x86 && convention == CallConv::AppleAarch64)
        || (riscv && convention == CallConv::Winch)
    {
        Some("has a calling convention that this target lacks")
    } else if !isa.flags().enable_llvm_abi_extensions() && all().any(needs_extensions) {
        Some("has a type that needs the `enable_llvm_abi_extensions` flag")
    } else if has_sret && !signature.returns.is_empty() {
        Some("has both `sret` and results")
    } else if has_sret && aarch64 && convention == CallConv::Tail {
        Some("has `sret` in the tail convention, which Cranelift lacks on aarch64")
    } else if all().any(struct_argument) {
        Some("has an `sarg` that Cranelift cannot pass on this target")
    } else {
        None
    }
}

//! What Cranelift's back ends make of signatures: which they cannot compile, and which use the stack.

use cranelift_codegen::MachBufferFrameLayout;
use cranelift_codegen::ir::{AbiParam, ArgumentPurpose, Function, Signature, StackSlot, types};
use cranelift_codegen::isa::{CallConv, TargetIsa};
use target_lexicon::Architecture;

use crate::error::Fault;
use crate::inspect::{call_signature, insts};

/// Whether a call may leave a frame inside the caller's area for stack arguments. Cranelift builds a
/// tail callee's frame over the arguments of the function that it replaces, and the frame's slots
/// reach up there once those are more than its two-word record.
pub(crate) fn may_nest_a_frame(callee: &Signature) -> bool {
    /// Every `tail` convention has six integer registers, of which a return area takes one.
    const REGISTERS: [u32; 2] = [6 - 1, 8];
    let (mut integers, mut floats, mut others) = (0, 0, false);
    for param in &callee.params {
        match (param.purpose, param.value_type) {
            (ArgumentPurpose::StructArgument(_), _) => others = true,
            // With a word for its alignment.
            (_, types::I128) => integers += 3,
            (_, ty) if ty.is_int() => integers += 1,
            (_, types::F16 | types::F32 | types::F64) => floats += 1,
            // Some targets pass these on the stack however few they are.
            _ => others = true,
        }
    }
    let on_stack =
        u32::saturating_sub(integers, REGISTERS[0]) + u32::saturating_sub(floats, REGISTERS[1]);
    callee.call_conv == CallConv::Tail && (others || on_stack > 2)
}

/// The slot that lies just above that area, since slots are laid out in order. The file test
/// `tail_call_frames` fails if either assumption stops holding.
pub(crate) fn lowest_slot() -> StackSlot {
    StackSlot::from_u32(0)
}

/// How far below the frame pointer a slot starts.
pub(crate) fn slot_depth(frame: &MachBufferFrameLayout, slot: StackSlot) -> u32 {
    frame.frame_to_fp_offset - frame.stackslots[slot].offset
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

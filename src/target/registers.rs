//! What Cranelift's back ends do with registers around a call, which the inline setjmp builds on.

use cranelift_codegen::ir::{Function, Signature};
use cranelift_codegen::isa::{CallConv, TargetIsa};

use super::arch::Arch;

/// On aarch64 the handler and the landing must be within 1 MiB of the `adr` that takes their address. No unit of
/// [`weight`] comes near 512 bytes, spill code included.
const MOST_WEIGHT_FOR_ADR: usize = 2048;

/// A callee that clobbers every register when it is under a `try_call`. So a function with such a
/// call saves all the callee-saved ones in its prologue, and expects none at the handler.
pub(crate) fn clobbering_signature() -> Signature {
    Signature::new(CallConv::Tail)
}

/// One that clobbers only what any call does, and so makes the prologue save nothing. Windows'
/// convention may not stand under a `try_call`, so there it saves those that System V does not keep.
pub(crate) fn ordinary_signature() -> Signature {
    Signature::new(CallConv::SystemV)
}

/// Why a handler of such a call cannot serve as this function's landing. `must_save` is whether the
/// prologue has to save the registers.
pub(crate) fn inline_setjmp_obstacle(
    func: &Function,
    arch: Arch,
    isa: &dyn TargetIsa,
    must_save: bool,
) -> Option<&'static str> {
    match arch {
        Arch::X86_64 => None,
        Arch::Aarch64 => {
            let is_padded = isa.flags().bb_padding_log2_minus_one() > 0;
            (is_padded || weight(func) > MOST_WEIGHT_FOR_ADR)
                .then_some("the function may be too long for `adr` to reach the landing")
        }
        Arch::Riscv64 => must_save.then_some("Cranelift does not save fs1 on riscv64"),
    }
}

/// How many integer and how many float registers a call in the platform's convention leaves
/// alone, as the register allocator sees it.
pub(crate) fn preserved_registers(arch: Arch, isa: &dyn TargetIsa) -> [u8; 2] {
    let [integers, floats] = match arch {
        Arch::X86_64 if isa.default_call_conv() == CallConv::WindowsFastcall => [7, 10],
        Arch::X86_64 => [5, 0],
        // Only the low halves of v8 to v15 survive, so Cranelift counts them as clobbered.
        Arch::Aarch64 => [10, 0],
        Arch::Riscv64 => [11, 11],
    };
    [integers - u8::from(isa.flags().enable_pinned_reg()), floats]
}

/// Instructions, operands and branch targets: what the size of the machine code grows with.
fn weight(func: &Function) -> usize {
    let of_block = |block| {
        let operands: usize = func
            .layout
            .block_insts(block)
            .map(|inst| 1 + func.dfg.inst_values(inst).count() + func.dfg.inst_results(inst).len())
            .sum();
        operands + func.dfg.num_block_params(block) + func.block_successors(block).count()
    };
    func.layout.blocks().map(of_block).sum()
}

/// Whether a `preserve_all` function that calls C runs on every processor. On riscv64 it saves the vector
/// registers, whether or not there are any.
pub(crate) fn can_preserve_all(arch: Option<Arch>) -> bool {
    matches!(arch, Some(Arch::X86_64 | Arch::Aarch64))
}

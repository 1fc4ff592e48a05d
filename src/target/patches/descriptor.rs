//! Reaching a thread-local in an x86-64 ELF object without losing registers.
//!
//! Cranelift's ELF sequence calls `__tls_get_addr`, so every value that crosses it needs a saved
//! register, even though the linker of an executable takes the call out. A *descriptor* is as good in
//! any library, and changes only `rax`. Cranelift has no such sequence, but its COFF one is long
//! enough and leaves the address in that register. So we ask for that, and write over it.

use cranelift_codegen::ir::{ExternalName, Function, GlobalValueData, Opcode};
use cranelift_codegen::isa::CallConv;

use crate::abi::thread_local::ThreadLocal;
use crate::inspect::{call_signature, insts};
use crate::target::registers::clobbering_signature;

/// In an executable the call is two instructions shorter, at a link and again at an unlink. An argument
/// that crosses it takes two moves.
const MOST_ARGUMENTS_FOR_CALL: usize = 2;

/// Whether every thread-local that `func` reaches can be given a descriptor, and gains by it.
pub(crate) fn suits(func: &Function) -> bool {
    let is_foreign = |global: &GlobalValueData| match global {
        GlobalValueData::Symbol {
            name, tls: true, ..
        } => {
            !matches!(name, ExternalName::TestCase(name) if ThreadLocal::named(name.raw()).is_some())
        }
        _ => false,
    };
    !func.global_values.values().any(is_foreign) && is_safe_in(func) && !call_is_cheaper(func)
}

/// Whether `func` keeps nothing in vector registers. Before glibc 2.40, a thread's first use of a
/// descriptor in a library that was opened at run time can overwrite them.
fn is_safe_in(func: &Function) -> bool {
    let dfg = &func.dfg;
    dfg.values().all(|value| dfg.value_type(value).is_int())
        && matches!(
            func.signature.call_conv,
            CallConv::SystemV | CallConv::Fast | CallConv::Tail
        )
}

/// Whether the prologue saves every register anyway, and few values have to move into those.
fn call_is_cheaper(func: &Function) -> bool {
    let mut saves_everything = false;
    for inst in insts(func) {
        let Some(callee) = call_signature(func, inst) else {
            continue;
        };
        let is_cold = |block| func.layout.is_cold(block);
        if func.dfg.insts[inst].opcode() == Opcode::TryCallIndirect {
            saves_everything |= func.dfg.signatures[callee] == clobbering_signature();
        } else if func.dfg.inst_args(inst).len() > MOST_ARGUMENTS_FOR_CALL
            && !func.layout.inst_block(inst).is_some_and(is_cold)
        {
            return false;
        }
    }
    saves_everything
}

/// Offsets in the sequence.
#[cfg(feature = "object")]
pub(crate) mod at {
    /// COFF's relocation against `_tls_index`.
    pub(crate) const INDEX: u32 = 2;
    /// COFF's relocation against the variable.
    pub(crate) const VARIABLE: u32 = 22;
    /// The displacement of the descriptor.
    pub(crate) const DESCRIPTOR: u32 = 3;
    pub(crate) const CALL: u32 = 7;
}

/// Writes over the sequence that begins at `start`. `None` if it is not the expected one.
#[cfg(feature = "object")]
pub(crate) fn write(code: &mut [u8], start: u32) -> Option<()> {
    // The linker of an executable makes the first a constant and the second a `nop`. Either way `rax`
    // is then the distance from the thread pointer.
    const ELF: [&[u8]; 4] = [
        &[0x48, 0x8d, 0x05, 0, 0, 0, 0], // lea rax, [rip + descriptor]
        &[0xff, 0x10],                   // call [rax]
        &[0x64, 0x48, 0x03, 0x04, 0x25, 0, 0, 0, 0], // add rax, fs:[0]
        &[0x0f, 0x1f, 0x84, 0, 0, 0, 0, 0], // nop
    ];
    let expected = super::x86_64::COFF_TLS.concat();
    let code = code.get_mut(start as usize..)?.get_mut(..expected.len())?;
    (*code == *expected).then(|| code.copy_from_slice(&ELF.concat()))
}

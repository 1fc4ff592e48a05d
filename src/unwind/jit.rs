//! Unwind tables for code in this process, in the form that the runtime registers.

use cranelift_codegen::isa::TargetIsa;
use cranelift_sjlj_runtime::abi::symbol;
use cranelift_sjlj_runtime::jit::{self, UnwindTable};
use gimli::write::{CallFrameInstruction, Expression};
use gimli::{AArch64, DW_EH_PE_absptr};

use super::dwarf::Dwarf;
use super::eh_frame::{EhFrame, Referent};
use super::unwinding::Unwinding;
use super::windows::Place;
use crate::cranelift::x86_64::VENEER;

const CODES_ALIGNMENT: usize = 4;

fn routine(name: &str) -> usize {
    let address = jit::Code::Jumping.symbol(name);
    address.map_or(0, <*const u8>::expose_provenance)
}

/// Adds what the unwinder must find near the code, and returns the alignment that the code then needs.
///
/// Windows finds a function's codes and its handler at 32-bit offsets from one base. So they go behind
/// the function's code, whose start is the base.
pub(crate) fn append_to_code(unwinding: &mut Unwinding, code: &mut Vec<u8>) -> u64 {
    let Unwinding::Windows(tables) = unwinding else {
        return 1;
    };
    let handler = code.len() as u32;
    if (tables.addresses.iter()).any(|&(_, place)| place == Place::Routine) {
        code.extend(VENEER);
        code.extend(routine(symbol::FOREIGN_UNWIND).to_le_bytes());
    }
    code.resize(code.len().next_multiple_of(CODES_ALIGNMENT), 0);
    let first_code = code.len() as u32;
    for (field, place) in tables.addresses.drain(..) {
        let offset = match place {
            Place::Code(at) => at,
            Place::Codes(at) => first_code + at,
            Place::Routine => handler,
        };
        tables.codes[field..][..4].copy_from_slice(&offset.to_le_bytes());
    }
    code.append(&mut tables.codes);
    for [_, _, codes] in &mut tables.pieces {
        *codes += first_code;
    }
    CODES_ALIGNMENT as u64
}

/// The table for a part that has been placed at `start`. Its `size` counts its veneers.
pub(crate) fn table(
    unwinding: Unwinding,
    isa: &dyn TargetIsa,
    (start, size): (usize, u32),
) -> Option<UnwindTable> {
    match unwinding {
        Unwinding::Dwarf(dwarf) => Some(UnwindTable::Dwarf {
            code: start..start + size as usize,
            entries: entries(&dwarf, isa, start, size)?,
            lsda: dwarf.personality.map(|personality| personality.data),
        }),
        Unwinding::Windows(tables) => Some(UnwindTable::Windows {
            start,
            pieces: tables.pieces.into(),
        }),
    }
}

fn entries(dwarf: &Dwarf, isa: &dyn TargetIsa, start: usize, size: u32) -> Option<Vec<u8>> {
    let mut frames = EhFrame::new(isa, DW_EH_PE_absptr, Some(jit::address_mask() as u64))?;
    if cfg!(all(target_vendor = "apple", target_arch = "aarch64")) {
        frames.common.add_instruction(return_address_is_plain());
    }
    frames.add(dwarf, (start, Some(size)), |words| {
        words.as_ptr().expose_provenance()
    });
    let written = frames.write().ok()?;
    let mut bytes = written.bytes.into_vec();
    for (field, referent) in written.fields {
        let address = match referent {
            Referent::Routine(name) => routine(name),
            Referent::Place(address) => address,
        };
        bytes[field..][..size_of::<usize>()].copy_from_slice(&address.to_ne_bytes());
    }
    Some(bytes)
}

/// Cranelift says this of every unsigned function for Apple's unwinder, which may take code outside an
/// image for signed. libgcc would misread it.
fn return_address_is_plain() -> CallFrameInstruction {
    let mut state = Expression::new();
    state.op_constu(0);
    CallFrameInstruction::ValExpression(AArch64::RA_SIGN_STATE, state)
}

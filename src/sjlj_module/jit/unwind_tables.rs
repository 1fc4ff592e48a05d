//! Telling the system's unwinder of a JIT's code.

use cranelift_jit::JITModule;
use cranelift_module::{FuncId, Module};
use cranelift_sjlj_runtime::abi::symbol;
use cranelift_sjlj_runtime::jit::{self, UnwindTable, UnwindTables};
use gimli::write::{
    Address, CallFrameInstruction, CommonInformationEntry, EhFrame, EndianVec, Expression,
    FrameTable,
};
use gimli::{AArch64, DW_EH_PE_absptr, NativeEndian};

use super::linker::Linker;
use crate::compiled::Part;
use crate::cranelift::{VENEER, common_entry};
use crate::sjlj_module::SjljModule;
use crate::sjlj_module::inner::Inner;
use crate::unwinding::{Dwarf, Place, Unwinding, Windows};

const CODES_ALIGNMENT: usize = 4;

fn routine() -> u64 {
    let address = jit::symbol(symbol::FOREIGN_UNWIND);
    address.map_or(0, |address| address.expose_provenance() as u64)
}

impl<M> SjljModule<M> {
    /// Windows finds a function's codes and its handler at 32-bit offsets from one base. So in a JIT they
    /// go behind the function's code, whose start is the base.
    pub(in crate::sjlj_module) fn with_unwind_codes(&self, mut parts: Vec<Part>) -> Vec<Part> {
        for part in &mut parts {
            if let (Inner::Jit(_), Some(Unwinding::Windows(tables))) =
                (&self.inner, &mut part.unwinding)
            {
                append(tables, &mut part.bytes);
                part.alignment = part.alignment.max(CODES_ALIGNMENT as u64);
            }
        }
        parts
    }
}

fn append(tables: &mut Windows, code: &mut Vec<u8>) {
    let handler = code.len() as u32;
    if (tables.addresses.iter()).any(|&(_, place)| place == Place::Routine) {
        code.extend(VENEER.into_iter().chain(routine().to_le_bytes()));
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
}

/// Registers those of the `waiting` parts that have been linked.
#[expect(unsafe_code, reason = "the unwinder trusts the tables")]
pub(super) fn register(
    linker: &mut Linker<JITModule>,
    waiting: &mut Vec<(FuncId, Unwinding)>,
    registered: &mut UnwindTables,
) {
    let (common, data) = (common_entry(linker.isa()), linker.take_linked_data());
    if !linker.isa().flags().unwind_info() {
        return;
    }
    let linked = waiting.extract_if(.., |(part, _)| linker.extent(*part).is_some());
    let tables = linked.filter_map(|(part, unwinding)| {
        let (start, size) = linker.extent(part)?;
        match unwinding {
            Unwinding::Dwarf(dwarf) => table(dwarf, common.clone()?, start, size),
            Unwinding::Windows(tables) => Some(UnwindTable::Windows {
                start,
                pieces: tables.pieces.into(),
            }),
        }
    });
    let tables = Vec::from_iter(tables.chain(data.into_iter().map(UnwindTable::Data)));
    // SAFETY: they describe linked code, which stays until `free_memory` has removed them.
    unsafe { registered.add(tables) }
}

fn table(
    dwarf: Dwarf,
    mut common: CommonInformationEntry,
    start: usize,
    size: u32,
) -> Option<UnwindTable> {
    let start_address = Address::Constant(start as u64);
    let mut entry = dwarf.entry(start_address, Some(size), Some(jit::address_mask() as u64));
    if cfg!(all(target_vendor = "apple", target_arch = "aarch64")) {
        common.add_instruction(return_address_is_plain());
    }
    if let Some(guard) = &dwarf.guard {
        common.personality = Some((DW_EH_PE_absptr, Address::Constant(routine())));
        common.lsda_encoding = Some(DW_EH_PE_absptr);
        entry.lsda = Some(Address::Constant(guard.as_ptr().expose_provenance() as u64));
    }
    let mut table = FrameTable::default();
    let common = table.add_cie(common);
    table.add_fde(common, entry);
    let mut entries = EhFrame(EndianVec::new(NativeEndian::default()));
    table.write_eh_frame(&mut entries).ok()?;
    Some(UnwindTable::Dwarf {
        code: start..start + size as usize,
        entries: entries.0.into_vec(),
        guard: dwarf.guard,
    })
}

/// Cranelift says this of every unsigned function for Apple's unwinder, which may take code outside an
/// image for signed. libgcc would misread it.
fn return_address_is_plain() -> CallFrameInstruction {
    let mut state = Expression::new();
    state.op_constu(0);
    CallFrameInstruction::ValExpression(AArch64::RA_SIGN_STATE, state)
}

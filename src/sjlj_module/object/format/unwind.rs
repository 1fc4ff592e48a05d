//! Unwind tables for an object file, for debuggers, profilers and other languages' exceptions.
//!
//! `cranelift-object` writes absolute addresses, which give a PIE text relocations, and nothing
//! for Windows. Mach-O's are in `macho_unwind.rs`.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::isa::TargetIsa;
use cranelift_object::object::write::{self, Object, SectionId, StandardSection, SymbolId};
use cranelift_object::object::{
    BinaryFormat, RelocationEncoding, RelocationFlags, RelocationKind, SectionKind, SymbolFlags,
    SymbolKind, SymbolScope,
};
use cranelift_sjlj_runtime::abi::symbol;
use gimli::write::{Address, FrameTable};
use gimli::{DW_EH_PE_indirect, DW_EH_PE_pcrel, DW_EH_PE_sdata4, RunTimeEndian};

use super::eh_frame::{Frames, failed};
use crate::cranelift::common_entry;
use crate::error::Error;
use crate::unwinding::{Place, Unwinding};

pub(crate) fn write_unwind_sections(
    object: &mut Object<'_>,
    isa: &dyn TargetIsa,
    functions: &[(SymbolId, Unwinding)],
) -> Result<(), Error> {
    match object.format() {
        _ if functions.is_empty() => Ok(()),
        BinaryFormat::Elf => eh_frame(object, isa, functions),
        BinaryFormat::Coff => pdata(object, functions),
        BinaryFormat::MachO => super::macho_unwind::write_tables(object, isa, functions, routine),
        _ => Ok(()),
    }
}

/// Makes a 32-bit field refer to a place in a function. It goes through the section, because an
/// exported symbol may be preempted.
fn refer(
    object: &mut Object<'_>,
    field: (SectionId, u64),
    kind: RelocationKind,
    (target, addend): (SectionId, u64),
) -> Result<(), Error> {
    let symbol = object.section_symbol(target);
    relocate(object, field, (kind, 32), (symbol, addend))
}

fn relocate(
    object: &mut Object<'_>,
    (section, offset): (SectionId, u64),
    (kind, size): (RelocationKind, u8),
    (symbol, addend): (SymbolId, u64),
) -> Result<(), Error> {
    let flags = RelocationFlags::Generic {
        kind,
        encoding: RelocationEncoding::Generic,
        size,
    };
    let relocation = write::Relocation {
        offset,
        symbol,
        addend: addend as i64,
        flags,
    };
    object.add_relocation(section, relocation).map_err(failed)
}

/// The runtime's routine for foreign unwinds, which this object may define.
fn routine(object: &mut Object<'_>) -> SymbolId {
    let name = symbol::FOREIGN_UNWIND.as_bytes();
    object.symbol_id(name).unwrap_or_else(|| {
        object.add_symbol(write::Symbol {
            name: name.into(),
            value: 0,
            size: 0,
            kind: SymbolKind::Text,
            scope: SymbolScope::Unknown,
            weak: false,
            section: write::SymbolSection::Undefined,
            flags: SymbolFlags::None,
        })
    })
}

/// A word with that routine's address. It may be in another library, and the tables are read-only.
fn pointer_to_routine(object: &mut Object<'_>) -> Result<(SectionId, u64), Error> {
    let section = object.section_id(StandardSection::ReadOnlyDataWithRel);
    let word = (section, object.append_section_data(section, &[0; 8], 8));
    let routine = routine(object);
    relocate(object, word, (RelocationKind::Absolute, 64), (routine, 0))?;
    Ok(word)
}

fn start_of(object: &Object<'_>, function: SymbolId) -> (SectionId, u64) {
    let symbol = object.symbol(function);
    (
        symbol.section.id().expect("the function is defined"),
        symbol.value,
    )
}

fn eh_frame(
    object: &mut Object<'_>,
    isa: &dyn TargetIsa,
    functions: &[(SymbolId, Unwinding)],
) -> Result<(), Error> {
    let Some(mut common) = common_entry(isa) else {
        return Ok(());
    };
    let relative = DW_EH_PE_pcrel | DW_EH_PE_sdata4;
    common.fde_address_encoding = relative;
    let mut table = FrameTable::default();
    let (plain, mut guarded) = (table.add_cie(common.clone()), None);
    let mut places = Vec::new();
    let mut address_of = |place| {
        places.push(place);
        let symbol = places.len() - 1;
        Address::Symbol { symbol, addend: 0 }
    };
    let mut guards = FxHashMap::default();
    for (function, unwinding) in functions {
        let Unwinding::Dwarf(dwarf) = unwinding else {
            continue;
        };
        let mut entry = dwarf.entry(address_of(start_of(object, *function)), None, None);
        let Some(guard) = &dwarf.guard else {
            table.add_fde(plain, entry);
            continue;
        };
        let guarded = match guarded {
            Some(guarded) => guarded,
            None => {
                let pointer = address_of(pointer_to_routine(object)?);
                common.personality = Some((relative | DW_EH_PE_indirect, pointer));
                common.lsda_encoding = Some(relative);
                *guarded.insert(table.add_cie(common.clone()))
            }
        };
        entry.lsda = Some(*guards.entry(guard).or_insert_with(|| {
            let bytes = Vec::from_iter(guard.iter().flat_map(|word| word.to_le_bytes()));
            let section = object.section_id(StandardSection::ReadOnlyData);
            address_of((section, object.append_section_data(section, &bytes, 4)))
        }));
        table.add_fde(guarded, entry);
    }
    let endian = match isa.endianness() {
        cranelift_codegen::ir::Endianness::Little => RunTimeEndian::Little,
        cranelift_codegen::ir::Endianness::Big => RunTimeEndian::Big,
    };
    let Frames { bytes, fields } = Frames::of(&table, endian)?;

    let section = object.section_id(StandardSection::EhFrame);
    let start = object.append_section_data(section, bytes.slice(), 8);
    for (field, index) in fields {
        let field = (section, start + field as u64);
        refer(object, field, RelocationKind::Relative, places[index])?;
    }
    Ok(())
}

/// A row of `.pdata` is the start and end of a piece of code and the place of its codes in `.xdata`.
fn pdata(object: &mut Object<'_>, functions: &[(SymbolId, Unwinding)]) -> Result<(), Error> {
    let [rows, codes] = [".pdata", ".xdata"]
        .map(|name| object.add_section(Vec::new(), name.into(), SectionKind::ReadOnlyData));
    let kind = RelocationKind::ImageOffset;
    for (function, unwinding) in functions {
        let Unwinding::Windows(tables) = unwinding else {
            continue;
        };
        let (text, start) = start_of(object, *function);
        let first_code = object.append_section_data(codes, &tables.codes, 4);
        let point = |object: &mut Object<'_>, field, place| match place {
            Place::Code(at) => refer(object, field, kind, (text, start + u64::from(at))),
            Place::Codes(at) => refer(object, field, kind, (codes, first_code + u64::from(at))),
            Place::Routine => {
                let routine = routine(object);
                relocate(object, field, (kind, 32), (routine, 0))
            }
        };
        for &(offset, place) in &tables.addresses {
            point(object, (codes, first_code + offset as u64), place)?;
        }
        for &[start, end, at] in &tables.pieces {
            for place in [Place::Code(start), Place::Code(end), Place::Codes(at)] {
                let offset = object.append_section_data(rows, &[0; 4], 4);
                point(object, (rows, offset), place)?;
            }
        }
    }
    Ok(())
}

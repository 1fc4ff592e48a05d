//! Unwind tables for Mach-O, in the form that clang gives a function with an unusual frame: an entry
//! in `__eh_frame`, and a row in `__compact_unwind` which says to use it. From the rows the linker
//! makes the index that the unwinder searches.
//!
//! That index has room for three personality routines. The unwinder takes ours from the entry, yet
//! Apple's linker and lld 16 follow the entry to its routine and count it, whatever the row says. Both
//! accept a routine only through the GOT, so no form escapes them. Only an object with no tables does.

use cranelift_codegen::isa::TargetIsa;
use cranelift_object::object::write::{
    Object, Relocation, SectionId, StandardSection, Symbol, SymbolId, SymbolSection,
};
use cranelift_object::object::{
    Architecture, RelocationEncoding, RelocationFlags, RelocationKind, SectionKind, SymbolFlags,
    SymbolKind, SymbolScope, macho,
};
use gimli::DW_EH_PE_pcrel;
use target_lexicon::OperatingSystem;

use super::relocate::{append_words, failed, routine};
use crate::error::Error;
use crate::unwind::dwarf::Dwarf;
use crate::unwind::eh_frame::{EhFrame, Referent};

pub(super) fn add_tables(
    object: &mut Object<'_>,
    isa: &dyn TargetIsa,
    functions: &[(SymbolId, &Dwarf)],
) -> Result<(), Error> {
    let use_dwarf: u32 = match object.architecture() {
        Architecture::X86_64 => 0x0400_0000,
        Architecture::Aarch64 => 0x0300_0000,
        _ => return Ok(()),
    };
    eh_frame(object, isa, functions)?;
    compact_unwind(object, use_dwarf, functions)
}

fn eh_frame(
    object: &mut Object<'_>,
    isa: &dyn TargetIsa,
    functions: &[(SymbolId, &Dwarf)],
) -> Result<(), Error> {
    let frames = EhFrame::new(isa, DW_EH_PE_pcrel, address_mask(isa));
    let (mut frames, mut except_table) = (frames.expect("both architectures have DWARF"), None);
    for (index, &(function, dwarf)) in functions.iter().enumerate() {
        // Equal words are not shared, because ld64 drops them with their function.
        frames.add(dwarf, (function, None), |words| {
            let section = *except_table.get_or_insert_with(|| {
                let (segment, name) = (b"__TEXT".into(), b"__gcc_except_tab".into());
                object.add_section(segment, name, SectionKind::ReadOnlyData)
            });
            let start = append_words(object, section, words);
            label(object, &format!("unwind_data{index}"), section, start)
        });
    }
    let written = frames.write().map_err(failed)?;

    let section = object.section_id(StandardSection::EhFrame);
    let start = object.append_section_data(section, written.bytes.slice(), 8);
    let base = label(object, "eh_frame", section, start);
    for (field, referent) in written.fields {
        let offset = start + field as u64;
        match referent {
            // Mach-O has no relative relocation for data, only the difference of two symbols.
            Referent::Place(symbol) => {
                let relocation = address(symbol, offset, -(field as i64));
                object.add_relocation_with_subtractor(section, relocation, Some(base))
            }
            Referent::Routine(name) => {
                let relocation = Relocation {
                    flags: through_the_got(object.architecture()),
                    ..address(routine(object, name), offset, 0)
                };
                object.add_relocation(section, relocation)
            }
        }
        .map_err(failed)?;
    }
    Ok(())
}

/// Apple's other systems have shorter addresses, whose size depends on the device.
fn address_mask(isa: &dyn TargetIsa) -> Option<u64> {
    use OperatingSystem::{Darwin, MacOSX};
    matches!(isa.triple().operating_system, Darwin(_) | MacOSX(_)).then_some((1 << 47) - 1)
}

/// A row is an address, a length, an encoding, and two pointers that the FDE makes needless.
fn compact_unwind(
    object: &mut Object<'_>,
    encoding: u32,
    functions: &[(SymbolId, &Dwarf)],
) -> Result<(), Error> {
    let (segment, name) = (b"__LD".into(), b"__compact_unwind".into());
    let section = object.add_section(segment, name, SectionKind::Debug);
    for &(function, _) in functions {
        let length = u32::try_from(object.symbol(function).size).map_err(failed)?;
        let mut row = [0; 32];
        row[8..12].copy_from_slice(&length.to_le_bytes());
        row[12..16].copy_from_slice(&encoding.to_le_bytes());
        let offset = object.append_section_data(section, &row, 8);
        (object.add_relocation(section, address(function, offset, 0))).map_err(failed)?;
    }
    Ok(())
}

fn label(object: &mut Object<'_>, name: &str, section: SectionId, value: u64) -> SymbolId {
    object.add_symbol(Symbol {
        // Linkers leave out a name that begins with this letter. The kind spares it an underscore.
        name: format!("l_{name}").into(),
        value,
        size: 0,
        kind: SymbolKind::Unknown,
        scope: SymbolScope::Compilation,
        weak: false,
        section: SymbolSection::Section(section),
        flags: SymbolFlags::None,
    })
}

fn address(symbol: SymbolId, offset: u64, addend: i64) -> Relocation {
    Relocation {
        offset,
        symbol,
        addend,
        flags: RelocationFlags::Generic {
            kind: RelocationKind::Absolute,
            encoding: RelocationEncoding::Generic,
            size: 64,
        },
    }
}

fn through_the_got(architecture: Architecture) -> RelocationFlags {
    RelocationFlags::MachO {
        r_type: match architecture {
            Architecture::X86_64 => macho::X86_64_RELOC_GOT,
            _ => macho::ARM64_RELOC_POINTER_TO_GOT,
        },
        r_pcrel: true,
        r_length: 2,
    }
}

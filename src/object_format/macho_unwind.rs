//! Unwind tables for Mach-O, in the form that clang gives a function with an unusual frame: an entry
//! in `__eh_frame`, and a row in `__compact_unwind` which says to use it. From the rows the linker
//! makes the index that the unwinder searches.

use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::isa::unwind::UnwindInfo;
use cranelift_object::object::write::{
    Object, Relocation, StandardSection, Symbol, SymbolId, SymbolSection,
};
use cranelift_object::object::{
    Architecture, RelocationEncoding, RelocationFlags, RelocationKind, SectionKind, SymbolFlags,
    SymbolKind, SymbolScope,
};
use gimli::write::{Address, EhFrame, EndianVec, FrameTable};
use gimli::{DW_EH_PE_pcrel, LittleEndian};

use crate::error::Error;

pub(super) fn write_tables(
    object: &mut Object<'_>,
    isa: &dyn TargetIsa,
    functions: &[(SymbolId, UnwindInfo)],
) -> Result<(), Error> {
    let use_dwarf: u32 = match object.architecture() {
        Architecture::X86_64 => 0x0400_0000,
        Architecture::Aarch64 => 0x0300_0000,
        _ => return Ok(()),
    };
    let Some(mut common) = isa.create_systemv_cie() else {
        return Ok(());
    };
    common.fde_address_encoding = DW_EH_PE_pcrel;
    // gimli cannot write the letter `B`, so it writes `S`, which has no operand either.
    let has_b_key = signs_with_b_key(isa);
    common.signal_trampoline = has_b_key;
    let mut table = FrameTable::default();
    let common = table.add_cie(common);
    let mut described = Vec::new();
    for (function, info) in functions {
        if let UnwindInfo::SystemV(info) = info {
            table.add_fde(common, info.to_fde(Address::Constant(0)));
            described.push(*function);
        }
    }
    if described.is_empty() {
        return Ok(());
    }
    let mut frames = EhFrame(EndianVec::new(LittleEndian));
    table.write_eh_frame(&mut frames).map_err(failed)?;
    let mut frames = frames.0.into_vec();
    if has_b_key {
        let letter = frames[AUGMENTATION..].iter_mut().find(|c| **c == b'S');
        *letter.expect("it was asked for") = b'B';
    }
    eh_frame(object, &frames, &described)?;
    compact_unwind(object, use_dwarf, &described)
}

/// Where the letters are in a CIE.
const AUGMENTATION: usize = 9;
/// Where the function's address is in an FDE.
const FUNCTION: usize = 8;

fn signs_with_b_key(isa: &dyn TargetIsa) -> bool {
    let flags = isa.isa_flags();
    let is_set =
        |name| (flags.iter()).any(|flag| flag.name == name && flag.as_bool() == Some(true));
    is_set("sign_return_address") && is_set("sign_return_address_with_bkey")
}

/// `frames` is a CIE, and an FDE for each function. Mach-O has no relative relocation for data, so an
/// address is the difference between the function and a label at the start of the section.
fn eh_frame(object: &mut Object<'_>, frames: &[u8], functions: &[SymbolId]) -> Result<(), Error> {
    let section = object.section_id(StandardSection::EhFrame);
    let start = object.append_section_data(section, frames, 8);
    let label = object.add_symbol(Symbol {
        // Linkers leave out a name that begins with this letter. The kind spares it an underscore.
        name: b"l_eh_frame".into(),
        value: start,
        size: 0,
        kind: SymbolKind::Unknown,
        scope: SymbolScope::Compilation,
        weak: false,
        section: SymbolSection::Section(section),
        flags: SymbolFlags::None,
    });
    let mut entry = 0;
    for &function in functions {
        let length = frames[entry..].first_chunk().expect("an entry has one");
        entry += 4 + u32::from_le_bytes(*length) as usize;
        let field = (entry + FUNCTION) as u64;
        let relocation = address_of(function, start + field, -(field as i64));
        (object.add_relocation_with_subtractor(section, relocation, Some(label)))
            .map_err(failed)?;
    }
    Ok(())
}

/// A row is an address, a length, an encoding, and two pointers that the FDE makes needless.
fn compact_unwind(
    object: &mut Object<'_>,
    encoding: u32,
    functions: &[SymbolId],
) -> Result<(), Error> {
    let (segment, name) = (b"__LD".into(), b"__compact_unwind".into());
    let section = object.add_section(segment, name, SectionKind::Debug);
    for &function in functions {
        let length = u32::try_from(object.symbol(function).size).map_err(failed)?;
        let mut row = [0; 32];
        row[8..12].copy_from_slice(&length.to_le_bytes());
        row[12..16].copy_from_slice(&encoding.to_le_bytes());
        let offset = object.append_section_data(section, &row, 8);
        (object.add_relocation(section, address_of(function, offset, 0))).map_err(failed)?;
    }
    Ok(())
}

fn address_of(symbol: SymbolId, offset: u64, addend: i64) -> Relocation {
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

fn failed(error: impl std::fmt::Display) -> Error {
    Error::Object(format!("its unwind tables: {error}"))
}

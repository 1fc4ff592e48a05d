//! Unwind tables for an object file, so that debuggers and profilers can walk its frames.
//!
//! `cranelift-object` writes absolute addresses, which give a PIE text relocations, and nothing
//! for Windows. Mach-O's are in `macho_unwind.rs`.

use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::isa::unwind::UnwindInfo;
use cranelift_object::object::write::{self, Object, SectionId, StandardSection, SymbolId};
use cranelift_object::object::{
    BinaryFormat, RelocationEncoding, RelocationFlags, RelocationKind, SectionKind,
};
use gimli::write::{
    Address, EhFrame, EndianVec, FrameTable, RelocateWriter, Relocation, RelocationTarget,
};
use gimli::{DW_EH_PE_pcrel, DW_EH_PE_sdata4, RunTimeEndian};

use crate::error::Error;

pub(crate) fn write_unwind_sections(
    object: &mut Object<'_>,
    isa: &dyn TargetIsa,
    functions: &[(SymbolId, UnwindInfo)],
) -> Result<(), Error> {
    match object.format() {
        _ if functions.is_empty() => Ok(()),
        BinaryFormat::Elf => eh_frame(object, isa, functions),
        BinaryFormat::Coff => pdata(object, functions),
        BinaryFormat::MachO => super::macho_unwind::write_tables(object, isa, functions),
        _ => Ok(()),
    }
}

/// Makes a 32-bit field refer to a place in a function. It goes through the section, because an
/// exported symbol may be preempted.
fn refer(
    object: &mut Object<'_>,
    (section, offset): (SectionId, u64),
    kind: RelocationKind,
    (target, addend): (SectionId, u64),
) -> Result<(), Error> {
    let flags = RelocationFlags::Generic {
        kind,
        encoding: RelocationEncoding::Generic,
        size: 32,
    };
    let relocation = write::Relocation {
        offset,
        symbol: object.section_symbol(target),
        addend: addend as i64,
        flags,
    };
    object.add_relocation(section, relocation).map_err(failed)
}

fn start_of(object: &Object<'_>, function: SymbolId) -> (SectionId, u64) {
    let symbol = object.symbol(function);
    (
        symbol.section.id().expect("the function is defined"),
        symbol.value,
    )
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::Object(format!("its unwind tables: {error}"))
}

struct Section {
    bytes: EndianVec<RunTimeEndian>,
    relocations: Vec<Relocation>,
}

impl RelocateWriter for Section {
    type Writer = EndianVec<RunTimeEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: Relocation) {
        self.relocations.push(relocation);
    }
}

fn eh_frame(
    object: &mut Object<'_>,
    isa: &dyn TargetIsa,
    functions: &[(SymbolId, UnwindInfo)],
) -> Result<(), Error> {
    let Some(mut common) = isa.create_systemv_cie() else {
        return Ok(());
    };
    common.fde_address_encoding = DW_EH_PE_pcrel | DW_EH_PE_sdata4;
    let mut table = FrameTable::default();
    let common = table.add_cie(common);
    for (symbol, (_, info)) in functions.iter().enumerate() {
        if let UnwindInfo::SystemV(info) = info {
            table.add_fde(common, info.to_fde(Address::Symbol { symbol, addend: 0 }));
        }
    }
    let endian = match isa.endianness() {
        cranelift_codegen::ir::Endianness::Little => RunTimeEndian::Little,
        cranelift_codegen::ir::Endianness::Big => RunTimeEndian::Big,
    };
    let mut frames = EhFrame(Section {
        bytes: EndianVec::new(endian),
        relocations: Vec::new(),
    });
    table.write_eh_frame(&mut frames).map_err(failed)?;

    let section = object.section_id(StandardSection::EhFrame);
    let start = object.append_section_data(section, frames.0.bytes.slice(), 8);
    for relocation in &frames.0.relocations {
        if let RelocationTarget::Symbol(index) = relocation.target {
            let function = start_of(object, functions[index].0);
            refer(
                object,
                (section, start + relocation.offset as u64),
                RelocationKind::Relative,
                function,
            )?;
        }
    }
    Ok(())
}

/// A row of `.pdata` is a function's start and end and the place of its codes in `.xdata`.
fn pdata(object: &mut Object<'_>, functions: &[(SymbolId, UnwindInfo)]) -> Result<(), Error> {
    let [rows, codes] = [".pdata", ".xdata"]
        .map(|name| object.add_section(Vec::new(), name.into(), SectionKind::ReadOnlyData));
    for (function, info) in functions {
        let UnwindInfo::WindowsX64(info) = info else {
            continue;
        };
        let mut bytes = vec![0; info.emit_size()];
        info.emit(&mut bytes);
        let (text, start) = start_of(object, *function);
        let fields = [
            (text, start),
            (text, start + object.symbol(*function).size),
            (codes, object.append_section_data(codes, &bytes, 4)),
        ];
        for target in fields {
            let offset = object.append_section_data(rows, &[0; 4], 4);
            refer(object, (rows, offset), RelocationKind::ImageOffset, target)?;
        }
    }
    Ok(())
}

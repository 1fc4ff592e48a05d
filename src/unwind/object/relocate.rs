//! The symbols and relocations that every format's tables need.

use cranelift_object::object::write::{self, Object, SectionId, SymbolId};
use cranelift_object::object::{
    RelocationEncoding, RelocationFlags, RelocationKind, SymbolFlags, SymbolKind, SymbolScope,
};

use crate::error::Error;

/// A section, and an offset in it.
pub(super) type Location = (SectionId, u64);

/// Makes a 32-bit field refer to a place in a function. It goes through the section, because an
/// exported symbol may be preempted.
pub(super) fn refer(
    object: &mut Object<'_>,
    field: Location,
    kind: RelocationKind,
    (target, addend): Location,
) -> Result<(), Error> {
    let symbol = object.section_symbol(target);
    relocate(object, field, (kind, 32), (symbol, addend))
}

pub(super) fn relocate(
    object: &mut Object<'_>,
    (section, offset): Location,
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

/// One of the runtime's routines for foreign unwinds, which this object may define.
pub(super) fn routine(object: &mut Object<'_>, name: &str) -> SymbolId {
    let name = name.as_bytes();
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

pub(super) fn start_of(object: &Object<'_>, function: SymbolId) -> Location {
    let symbol = object.symbol(function);
    (
        symbol.section.id().expect("the function is defined"),
        symbol.value,
    )
}

/// The words of an `UnwindData`. Every target that can have a context is little-endian.
pub(super) fn append_words(object: &mut Object<'_>, section: SectionId, words: &[u32]) -> u64 {
    let bytes = Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    object.append_section_data(section, &bytes, 4)
}

pub(super) fn failed(error: impl std::fmt::Display) -> Error {
    Error::Object(format!("its unwind tables: {error}"))
}

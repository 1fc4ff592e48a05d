//! The addresses in a table of calls, and having the loader register it.

use cranelift_object::object::write::{Object, Relocation, SectionId, Symbol, SymbolId};
use cranelift_object::object::{
    BinaryFormat, RelocationEncoding, RelocationFlags, RelocationKind, SectionKind, SymbolFlags,
    SymbolScope,
};

use crate::cranelift::initializers;
use crate::error::Error;

/// Makes a word of `table` the address of this object's code for `function`, even if a linker or
/// loader gives the name to another definition.
pub(crate) fn point_at_own_code(
    object: &mut Object<'_>,
    table: SymbolId,
    offset: usize,
    function: SymbolId,
) -> Result<(), Error> {
    let place_of = |symbol: &Symbol| (symbol.section.id().expect("it is defined"), symbol.value);
    let (data, table_start) = place_of(object.symbol(table));
    let (text, start) = place_of(object.symbol(function));
    let target = match (object.format(), object.symbol(function)) {
        // That format's linkers move each function by itself, and replace only weak ones.
        (BinaryFormat::MachO, Symbol { weak: false, .. }) => (function, 0),
        (
            BinaryFormat::MachO,
            &Symbol {
                size,
                kind,
                section,
                ..
            },
        ) => {
            let alias = Symbol {
                name: format!("sjlj_own.caller.{offset}").into(),
                value: start,
                size,
                kind,
                scope: SymbolScope::Compilation,
                weak: false,
                section,
                flags: SymbolFlags::None,
            };
            (object.add_symbol(alias), 0)
        }
        _ => (object.section_symbol(text), start),
    };
    write_address(object, (data, table_start + offset as u64), target)
}

/// Has `on_load` run before the program's own constructors. In ELF `on_unload` runs after its
/// destructors; elsewhere `on_load` must give it to `atexit`.
pub(crate) fn run_on_load(
    object: &mut Object<'_>,
    on_load: SymbolId,
    on_unload: Option<SymbolId>,
) -> Result<(), Error> {
    let lists = match object.format() {
        BinaryFormat::Elf => {
            let [first, last] = initializers::elf_sections(object);
            let last = on_unload.map(|function| (last, function));
            [(first, on_load)].into_iter().chain(last).collect()
        }
        BinaryFormat::MachO => vec![(initializers::mach_o_section(object), on_load)],
        _ => {
            let name = ".CRT$XCL".into();
            let list = object.add_section(Vec::new(), name, SectionKind::ReadOnlyData);
            vec![(list, on_load)]
        }
    };
    for (list, function) in lists {
        let offset = object.append_section_data(list, &[0; 8], 8);
        write_address(object, (list, offset), (function, 0))?;
    }
    Ok(())
}

fn write_address(
    object: &mut Object<'_>,
    (section, offset): (SectionId, u64),
    (symbol, addend): (SymbolId, u64),
) -> Result<(), Error> {
    let relocation = Relocation {
        offset,
        symbol,
        addend: addend as i64,
        flags: RelocationFlags::Generic {
            kind: RelocationKind::Absolute,
            encoding: RelocationEncoding::Generic,
            size: 64,
        },
    };
    (object.add_relocation(section, relocation))
        .map_err(|error| Error::Object(format!("its table of calls: {error}")))
}

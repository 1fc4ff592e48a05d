//! The ELF note by which a library's runtime finds that of the executable.

use cranelift_object::object::write::{Object, Relocation, SymbolId};
use cranelift_object::object::{RelocationEncoding, RelocationFlags, RelocationKind, SectionKind};
use cranelift_sjlj_runtime::abi::neighbour::NOTE_NAME;
use cranelift_sjlj_runtime::abi::symbol::VERSION;

use crate::cranelift::elf;
use crate::error::Error;

pub(crate) fn add_runtime_note(object: &mut Object<'_>, meet: SymbolId) -> Result<(), Error> {
    let section = object.add_section(Vec::new(), b".note.sjlj".into(), SectionKind::Note);
    object.section_mut(section).flags = elf::loaded_note();
    let header = [8, 4, VERSION].map(u32::to_le_bytes);
    object.append_section_data(section, header.as_flattened(), 4);
    object.append_section_data(section, &NOTE_NAME.to_le_bytes(), 4);
    let relocation = Relocation {
        offset: object.append_section_data(section, &[0; 4], 4),
        symbol: meet,
        addend: 0,
        flags: RelocationFlags::Generic {
            kind: RelocationKind::Relative,
            encoding: RelocationEncoding::Generic,
            size: 32,
        },
    };
    (object.add_relocation(section, relocation))
        .map_err(|error| Error::Object(format!("the runtime's note: {error}")))
}

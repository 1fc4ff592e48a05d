//! The relocations of an x86-64 TLS descriptor, which `cranelift-object` cannot be asked for.

use cranelift_object::object::write::{Object, Relocation, SymbolId};
use cranelift_object::object::{RelocationFlags, elf};

use crate::cranelift::descriptor::at;
use crate::error::Error;

/// For the access of `variable` that begins `start` bytes into `function`.
pub(crate) fn relocate_descriptor(
    object: &mut Object<'_>,
    function: SymbolId,
    start: u32,
    variable: SymbolId,
) -> Result<(), Error> {
    let function = object.symbol(function);
    let section = function.section.id().expect("it has been defined");
    let start = function.value + u64::from(start);
    for (offset, r_type, addend) in [
        (at::DESCRIPTOR, elf::R_X86_64_GOTPC32_TLSDESC, -4),
        (at::CALL, elf::R_X86_64_TLSDESC_CALL, 0),
    ] {
        let relocation = Relocation {
            offset: start + u64::from(offset),
            symbol: variable,
            addend,
            flags: RelocationFlags::Elf { r_type },
        };
        (object.add_relocation(section, relocation))
            .map_err(|error| Error::Object(error.to_string()))?;
    }
    Ok(())
}

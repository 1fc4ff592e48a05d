//! The relocation of an x86-64 initial-exec access, which `cranelift-object` cannot be asked for.

use cranelift_object::object::write::{Object, Relocation, SymbolId};
use cranelift_object::object::{RelocationFlags, elf};

use crate::error::Error;

/// For the load of `variable`'s offset whose displacement is `at` bytes into `function`.
pub(crate) fn relocate_initial_exec(
    object: &mut Object<'_>,
    function: SymbolId,
    at: u32,
    variable: SymbolId,
) -> Result<(), Error> {
    let function = object.symbol(function);
    let section = function.section.id().expect("it has been defined");
    let relocation = Relocation {
        offset: function.value + u64::from(at),
        symbol: variable,
        addend: -4,
        flags: RelocationFlags::Elf {
            r_type: elf::R_X86_64_GOTTPOFF,
        },
    };
    (object.add_relocation(section, relocation)).map_err(|error| Error::Object(error.to_string()))
}

//! Unwind tables for an object file.
//!
//! `cranelift-object` writes absolute addresses, which give a PIE text relocations, and nothing for
//! Windows.

mod coff;
mod elf;
mod macho;
mod relocate;

use cranelift_codegen::isa::TargetIsa;
use cranelift_object::object::BinaryFormat;
use cranelift_object::object::write::{Object, SymbolId};

use super::unwinding::Unwinding;
use crate::error::Error;

pub(crate) fn add_to_object(
    object: &mut Object<'_>,
    isa: &dyn TargetIsa,
    functions: &[(SymbolId, Unwinding)],
) -> Result<(), Error> {
    let (mut dwarf, mut windows) = (Vec::new(), Vec::new());
    for (function, unwinding) in functions {
        match unwinding {
            Unwinding::Dwarf(rules) => dwarf.push((*function, rules)),
            Unwinding::Windows(tables) => windows.push((*function, tables)),
        }
    }
    match object.format() {
        BinaryFormat::Elf if !dwarf.is_empty() => elf::add_tables(object, isa, &dwarf),
        BinaryFormat::MachO if !dwarf.is_empty() => macho::add_tables(object, isa, &dwarf),
        BinaryFormat::Coff if !windows.is_empty() => coff::add_tables(object, &windows),
        _ => Ok(()),
    }
}

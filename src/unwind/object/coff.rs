//! `.pdata` and `.xdata`.

use cranelift_object::object::write::{Object, SymbolId};
use cranelift_object::object::{RelocationKind, SectionKind};
use cranelift_sjlj_runtime::abi::symbol;

use super::relocate::{refer, relocate, routine, start_of};
use crate::error::Error;
use crate::unwind::windows::{Place, Windows};

/// A row of `.pdata` is the start and end of a piece of code and the place of its codes in `.xdata`.
pub(super) fn add_tables(
    object: &mut Object<'_>,
    functions: &[(SymbolId, &Windows)],
) -> Result<(), Error> {
    let [rows, codes] = [".pdata", ".xdata"]
        .map(|name| object.add_section(Vec::new(), name.into(), SectionKind::ReadOnlyData));
    let kind = RelocationKind::ImageOffset;
    for (function, tables) in functions {
        let (text, start) = start_of(object, *function);
        let first_code = object.append_section_data(codes, &tables.codes, 4);
        let point = |object: &mut Object<'_>, field, place| match place {
            Place::Code(at) => refer(object, field, kind, (text, start + u64::from(at))),
            Place::Codes(at) => refer(object, field, kind, (codes, first_code + u64::from(at))),
            Place::Routine => {
                let routine = routine(object, symbol::FOREIGN_UNWIND);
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

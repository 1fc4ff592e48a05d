//! `.eh_frame`, with relative addresses.
//!
//! When gold collects garbage it does not follow the references of `.eh_frame`. It keeps what they lead to by the names
//! of its sections.

use cranelift_codegen::FxHashMap;
use cranelift_codegen::isa::TargetIsa;
use cranelift_object::object::write::{Object, StandardSection, SymbolId};
use cranelift_object::object::{RelocationKind, SectionKind};
use gimli::{DW_EH_PE_pcrel, DW_EH_PE_sdata4};

use super::relocate::{Location, append_words, failed, refer, relocate, routine, start_of};
use crate::error::Error;
use crate::unwind::dwarf::Dwarf;
use crate::unwind::eh_frame::{EhFrame, Referent};

pub(super) fn add_tables(
    object: &mut Object<'_>,
    isa: &dyn TargetIsa,
    functions: &[(SymbolId, &Dwarf)],
) -> Result<(), Error> {
    let Some(mut frames) = EhFrame::new(isa, DW_EH_PE_pcrel | DW_EH_PE_sdata4, None) else {
        return Ok(());
    };
    let (mut placed, mut data) = (FxHashMap::default(), None);
    for &(function, dwarf) in functions {
        frames.add(dwarf, (start_of(object, function), None), |words| {
            let section = *data.get_or_insert_with(|| {
                object.add_section(
                    Vec::new(),
                    ".gcc_except_table".into(),
                    SectionKind::ReadOnlyData,
                )
            });
            let append = || append_words(object, section, words);
            (section, *placed.entry(words).or_insert_with(append))
        });
    }
    let written = frames.write().map_err(failed)?;

    let section = object.section_id(StandardSection::EhFrame);
    let start = object.append_section_data(section, written.bytes.slice(), 8);
    for (field, referent) in written.fields {
        let target = match referent {
            Referent::Routine(name) => pointer_to_routine(object, name)?,
            Referent::Place(place) => place,
        };
        let field = (section, start + field as u64);
        refer(object, field, RelocationKind::Relative, target)?;
    }
    Ok(())
}

/// A word with the personality routine's address. It may be in another library, and the tables are read-only.
fn pointer_to_routine(object: &mut Object<'_>, name: &str) -> Result<Location, Error> {
    let section = object.add_subsection(StandardSection::ReadOnlyDataWithRel, b"sjlj_personality");
    let word = (section, object.append_section_data(section, &[0; 8], 8));
    let routine = routine(object, name);
    relocate(object, word, (RelocationKind::Absolute, 64), (routine, 0))?;
    Ok(word)
}

//! The sections that list what a loader runs. The `object` crate of Cranelift 0.135 takes their
//! types in another form than later ones.

use cranelift_object::object::write::{Object, SectionId};
use cranelift_object::object::{SectionFlags, SectionKind, elf, macho};

/// For constructors and for destructors, with a priority that is kept for the implementation.
pub(crate) fn elf_sections(object: &mut Object<'_>) -> [SectionId; 2] {
    let lists = [
        (".init_array.00100", elf::SHT_INIT_ARRAY),
        (".fini_array.00100", elf::SHT_FINI_ARRAY),
    ];
    lists.map(|(name, sh_type)| {
        let sh_flags = elf::SHF_ALLOC | elf::SHF_WRITE;
        let (kind, flags) = cfg_select! {
            cranelift_since = "0.136" => {
                (SectionKind::Data, SectionFlags::Elf { sh_type, sh_flags })
            }
            _ => { (SectionKind::Elf(sh_type), SectionFlags::Elf { sh_flags: sh_flags.into() }) }
        };
        let section = object.add_section(Vec::new(), name.into(), kind);
        object.section_mut(section).flags = flags;
        section
    })
}

/// For constructors.
pub(crate) fn mach_o_section(object: &mut Object<'_>) -> SectionId {
    let flags = macho::S_MOD_INIT_FUNC_POINTERS;
    let section = object.add_section("__DATA".into(), "__mod_init_func".into(), SectionKind::Data);
    object.section_mut(section).flags = cfg_select! {
        cranelift_since = "0.136" => { SectionFlags::MachO { flags: flags.into(), reserved2: 0 } }
        _ => { SectionFlags::MachO { flags } }
    };
    section
}

//! ELF's flags, which are integers in the `object` crate of Cranelift 0.135 and have types after it.

use cranelift_object::object::write::{SectionId, SymbolId};
use cranelift_object::object::{SectionFlags, SymbolFlags, elf};

/// For read-only data that is a member of a group.
pub(crate) fn grouped_data() -> SectionFlags {
    let flags = elf::SHF_ALLOC | elf::SHF_GROUP;
    cfg_select! {
        cranelift_since = "0.136" => {
            SectionFlags::Elf { sh_type: elf::SHT_PROGBITS, sh_flags: flags }
        }
        _ => { SectionFlags::Elf { sh_flags: flags.into() } }
    }
}

/// For a note that is loaded.
pub(crate) fn loaded_note() -> SectionFlags {
    cfg_select! {
        cranelift_since = "0.136" => {
            SectionFlags::Elf { sh_type: elf::SHT_NOTE, sh_flags: elf::SHF_ALLOC }
        }
        _ => { SectionFlags::Elf { sh_flags: elf::SHF_ALLOC.into() } }
    }
}

/// For a visible `STB_GNU_UNIQUE` variable.
pub(crate) fn unique_variable(is_thread_local: bool) -> SymbolFlags<SectionId, SymbolId> {
    let kind = if is_thread_local {
        elf::STT_TLS
    } else {
        elf::STT_OBJECT
    };
    let (st_info, st_other) = cfg_select! {
        cranelift_since = "0.136" => {
            (elf::SymbolInfo::new(elf::STB_GNU_UNIQUE, kind), elf::STV_DEFAULT.into())
        }
        _ => { (elf::STB_GNU_UNIQUE << 4 | kind, elf::STV_DEFAULT) }
    };
    SymbolFlags::Elf { st_info, st_other }
}

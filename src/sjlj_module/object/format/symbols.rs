//! What linkers and loaders need to be told about symbols.

use cranelift_object::object::write::{Object, Symbol, SymbolId, SymbolSection};
use cranelift_object::object::{BinaryFormat, FileFlags, SymbolKind, SymbolScope, elf};
use cranelift_sjlj_runtime::abi::symbol;
use target_lexicon::{OperatingSystem, Triple};

use crate::abi::thread_local::ThreadLocal;
use crate::cranelift::elf::unique_variable;

/// Some linkers insist on finding even an import that nothing uses.
pub(crate) fn drop_import(object: &mut Object<'_>, import: SymbolId) {
    let symbol = object.symbol_mut(import);
    (symbol.section, symbol.scope, symbol.kind) = (
        SymbolSection::Absolute,
        SymbolScope::Compilation,
        SymbolKind::Data,
    );
}

/// Makes the object's own references to an exported function reach it, even if another library has the same name.
pub(crate) fn bind_locally(object: &mut Object<'_>, function: SymbolId) {
    if object.format() != BinaryFormat::Elf {
        return;
    }
    // The relocations stay with the old symbol.
    let old = object.symbol_mut(function);
    let exported = Symbol {
        name: old.name.clone(),
        ..*old
    };
    old.scope = SymbolScope::Compilation;
    object.add_symbol(exported);
}

/// Lets those of these names that are imports be missing, and null.
pub(crate) fn import_weakly(object: &mut Object<'_>, names: &[&str]) {
    for name in names {
        if let Some(id) = object.symbol_id(name.as_bytes()) {
            let symbol = object.symbol_mut(id);
            symbol.weak |= symbol.is_undefined();
        }
    }
}

/// COFF code finds a thread-local in the block of its own executable or DLL. Yet GNU ld exports one
/// like any variable, and silently links another image's code to it, which then has another chain.
/// No linker exports a name that starts with a dot by itself, so that link fails instead.
pub(crate) fn confine_thread_locals(object: &mut Object<'_>) {
    if object.format() != BinaryFormat::Coff {
        return;
    }
    for name in ThreadLocal::ALL.map(ThreadLocal::symbol) {
        if let Some(id) = object.symbol_id(name.as_bytes()) {
            object.symbol_mut(id).name = format!(".{name}.in_the_same_dll_or_exe").into();
        }
    }
}

fn is_linux(triple: &Triple) -> bool {
    triple.operating_system == OperatingSystem::Linux
}

/// glibc gives a `STB_GNU_UNIQUE` symbol one address in the whole process, so libraries that each
/// carry the runtime share a chain and hooks even when loaded with `RTLD_LOCAL`.
pub(crate) fn share_state_between_libraries(object: &mut Object<'_>, triple: &Triple) {
    if !is_linux(triple) || !triple.environment.to_string().starts_with("gnu") {
        return;
    }
    for name in [
        symbol::THREAD_HEAD,
        symbol::GLOBAL_HEAD,
        symbol::HOOKS,
        symbol::CALL_TABLES,
        symbol::THREAD_POLL_WORD,
        symbol::GLOBAL_POLL_WORD,
    ] {
        if let Some(id) = object.symbol_id(name.as_bytes()) {
            object.symbol_mut(id).flags =
                unique_variable(ThreadLocal::named(name.as_bytes()).is_some());
        }
    }
}

/// GNU ld honours unique symbols and retained sections only in objects of this ABI.
pub(crate) fn use_gnu_extensions(object: &mut Object<'_>, triple: &Triple) {
    if !is_linux(triple) {
        return;
    }
    let e_flags = match object.flags {
        FileFlags::Elf { e_flags, .. } => e_flags,
        _ => Default::default(),
    };
    object.flags = FileFlags::Elf {
        os_abi: elf::ELFOSABI_GNU,
        abi_version: 0,
        e_flags,
    };
}

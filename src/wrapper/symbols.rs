//! Naming what a module has declared.

use cranelift_module::{
    DataId, FuncId, FuncOrDataId, Linkage, ModuleDeclarations, ModuleRelocTarget,
};

pub(super) fn describe(declarations: &ModuleDeclarations, id: FuncOrDataId) -> (String, Linkage) {
    let (name, linkage) = match id {
        FuncOrDataId::Func(id) => {
            let declaration = declarations.get_function_decl(id);
            (declaration.linkage_name(id), declaration.linkage)
        }
        FuncOrDataId::Data(id) => {
            let declaration = declarations.get_data_decl(id);
            (declaration.linkage_name(id), declaration.linkage)
        }
    };
    (name.into_owned(), linkage)
}

/// The function or data that a relocation names, if it is in one of a module's two namespaces.
pub(super) fn symbol_of(target: &ModuleRelocTarget) -> Option<FuncOrDataId> {
    match *target {
        ModuleRelocTarget::User {
            namespace: 0,
            index,
        } => Some(FuncOrDataId::Func(FuncId::from_u32(index))),
        ModuleRelocTarget::User {
            namespace: 1,
            index,
        } => Some(FuncOrDataId::Data(DataId::from_u32(index))),
        _ => None,
    }
}

//! Naming what a module has declared.

use cranelift_codegen::ir::UserExternalName;
use cranelift_module::{
    DataId, FuncId, FuncOrDataId, Linkage, ModuleDeclarations, ModuleRelocTarget,
};

pub(crate) fn describe(declarations: &ModuleDeclarations, id: FuncOrDataId) -> (String, Linkage) {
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
pub(crate) fn symbol_of(target: &ModuleRelocTarget) -> Option<FuncOrDataId> {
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

/// How IR refers to a function or data of a module.
pub(crate) fn name_of(id: FuncOrDataId) -> UserExternalName {
    match id {
        FuncOrDataId::Func(id) => UserExternalName::new(0, id.as_u32()),
        FuncOrDataId::Data(id) => UserExternalName::new(1, id.as_u32()),
    }
}

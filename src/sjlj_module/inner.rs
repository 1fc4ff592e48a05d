//! The module that gets the bytes.

use cranelift_module::{FuncId, Linkage, Module};
use cranelift_sjlj_runtime::jit::Helper;

#[cfg(feature = "jit")]
use crate::sjlj_module::jit::linker::Linker;

pub(super) enum Inner<M> {
    #[cfg_attr(
        not(feature = "object"),
        expect(dead_code, reason = "only objects make it")
    )]
    Object(M),
    #[cfg(feature = "jit")]
    Jit(Box<Linker<M>>),
}

impl<M: Module> Inner<M> {
    pub(super) fn get(&self) -> &(dyn Module + '_) {
        match self {
            Self::Object(module) => module,
            #[cfg(feature = "jit")]
            Self::Jit(linker) => linker,
        }
    }

    /// Whether a function that is not defined is known to come from outside. An object cannot tell, since a
    /// later declaration may make an import its own.
    pub(super) fn is_supplied(&self, _function: FuncId) -> bool {
        match self {
            Self::Object(_) => false,
            #[cfg(feature = "jit")]
            Self::Jit(linker) => linker.import_address(_function).is_some(),
        }
    }

    pub(super) fn is_helper(&self, function: FuncId) -> bool {
        match self {
            Self::Object(module) => {
                let declared = module.declarations().get_function_decl(function);
                declared.linkage == Linkage::Import
                    && Helper::exists_named(&declared.linkage_name(function))
            }
            #[cfg(feature = "jit")]
            Self::Jit(linker) => linker
                .import_address(function)
                .is_some_and(Helper::exists_at),
        }
    }

    pub(super) fn get_mut(&mut self) -> &mut (dyn Module + '_) {
        match self {
            Self::Object(module) => module,
            #[cfg(feature = "jit")]
            Self::Jit(linker) => linker,
        }
    }
}

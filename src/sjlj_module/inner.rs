//! The module that gets the bytes.

use cranelift_module::Module;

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

    pub(super) fn get_mut(&mut self) -> &mut (dyn Module + '_) {
        match self {
            Self::Object(module) => module,
            #[cfg(feature = "jit")]
            Self::Jit(linker) => linker,
        }
    }
}

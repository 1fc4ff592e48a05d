//! One type for code that serves both the JIT and objects.

use cranelift_codegen::ir::{ExceptionTag, Function};
use cranelift_module::{FuncId, Module};

use super::SjljModule;
use crate::compiler::Compiler;
use crate::error::Error;
use crate::generator_frame::GeneratorFrame;

/// An [`SjljModule`] of either kind. Write `&mut dyn AnyModule` where you wrote `&mut dyn Module`, to which it
/// still converts.
pub trait AnyModule: Module + sealed::Sealed {
    /// [`SjljModule::assume_nothrow`].
    fn assume_nothrow(&mut self, function: FuncId);
    /// [`SjljModule::infer_nothrow`].
    fn infer_nothrow(&mut self, functions: Vec<(FuncId, &Function)>) -> Vec<FuncId>;
    /// [`SjljModule::is_helper`].
    fn is_helper(&self, function: FuncId) -> bool;
    /// [`SjljModule::compiler`].
    fn compiler(&self) -> &Compiler;
    /// [`SjljModule::tag`].
    fn tag(&mut self, name: &str) -> Result<ExceptionTag, Error>;
    /// [`SjljModule::frame_of`].
    fn frame_of(&self, function: FuncId) -> Option<&GeneratorFrame>;
}

mod sealed {
    /// So that the trait can gain methods.
    pub trait Sealed {}
}

impl<M> sealed::Sealed for SjljModule<M> {}

impl<M: Module> AnyModule for SjljModule<M> {
    fn assume_nothrow(&mut self, function: FuncId) {
        self.assume_nothrow(function);
    }

    fn infer_nothrow(&mut self, functions: Vec<(FuncId, &Function)>) -> Vec<FuncId> {
        self.infer_nothrow(functions)
    }

    fn is_helper(&self, function: FuncId) -> bool {
        self.is_helper(function)
    }

    fn compiler(&self) -> &Compiler {
        self.compiler()
    }

    fn tag(&mut self, name: &str) -> Result<ExceptionTag, Error> {
        self.tag(name)
    }

    fn frame_of(&self, function: FuncId) -> Option<&GeneratorFrame> {
        self.frame_of(function)
    }
}

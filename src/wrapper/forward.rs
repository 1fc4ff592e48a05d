//! The `Module` trait: the inner module's, with an eye on intrinsics and definitions.

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::Signature;
use cranelift_codegen::isa::TargetIsa;
use cranelift_module::{
    DataDescription, DataId, FuncId, FuncOrDataId, Init, Linkage, Module, ModuleDeclarations,
    ModuleReloc, ModuleResult,
};

use super::{SjljModule, user_name};
use crate::{Error, Intrinsic};

impl<M: Module> SjljModule<M> {
    fn refuse_jit_tls(&self, name: &str, tls: bool) -> Result<(), Error> {
        if tls && self.is_jit {
            Err(Error::symbol(
                name,
                "Cranelift's JIT has no thread-local data",
            ))
        } else {
            Ok(())
        }
    }
}

impl<M: Module> Module for SjljModule<M> {
    fn isa(&self) -> &dyn TargetIsa {
        self.inner.isa()
    }

    fn declarations(&self) -> &ModuleDeclarations {
        self.inner.declarations()
    }

    fn declare_function(
        &mut self,
        name: &str,
        linkage: Linkage,
        signature: &Signature,
    ) -> ModuleResult<FuncId> {
        let intrinsic = Intrinsic::named(name);
        if intrinsic.is_some() && linkage != Linkage::Import {
            return Err(Error::symbol(name, "an intrinsic can only be imported").into());
        }
        let id = self.inner.declare_function(name, linkage, signature)?;
        if let Some(intrinsic) = intrinsic {
            self.compiler.declare_intrinsic(user_name(id), intrinsic);
        }
        Ok(id)
    }

    fn declare_anonymous_function(&mut self, signature: &Signature) -> ModuleResult<FuncId> {
        self.inner.declare_anonymous_function(signature)
    }

    fn declare_data(
        &mut self,
        name: &str,
        linkage: Linkage,
        writable: bool,
        tls: bool,
    ) -> ModuleResult<DataId> {
        self.refuse_jit_tls(name, tls)?;
        self.inner.declare_data(name, linkage, writable, tls)
    }

    fn declare_anonymous_data(&mut self, writable: bool, tls: bool) -> ModuleResult<DataId> {
        self.refuse_jit_tls("(anonymous)", tls)?;
        self.inner.declare_anonymous_data(writable, tls)
    }

    fn define_function_with_control_plane(
        &mut self,
        function: FuncId,
        ctx: &mut Context,
        control: &mut ControlPlane,
    ) -> ModuleResult<()> {
        self.compile_and_define(function, ctx, control)
    }

    /// The bytes are not lowered: they may throw by calling `sjlj_throw`, and cannot catch.
    fn define_function_bytes(
        &mut self,
        function: FuncId,
        alignment: u64,
        bytes: &[u8],
        relocs: &[ModuleReloc],
    ) -> ModuleResult<()> {
        let identity = self.definable(function)?;
        if self.inferred.contains(function) {
            return Err(
                Error::symbol(identity.name, "another body was given to infer_nothrow").into(),
            );
        }
        let mut relocs = relocs.to_vec();
        relocs
            .iter_mut()
            .try_for_each(|reloc| self.replace_intrinsic(&mut reloc.name))?;
        self.define_bytes(function, alignment, bytes, &relocs)
    }

    fn define_data(&mut self, id: DataId, data: &DataDescription) -> ModuleResult<()> {
        if matches!(data.init, Init::Uninitialized) {
            return Err(Error::symbol(
                self.describe_symbol(FuncOrDataId::Data(id)).0,
                "it has no contents",
            )
            .into());
        }
        if data.function_decls.is_empty() {
            return self.define_contents(id, data);
        }
        let mut data = data.clone();
        data.function_decls
            .values_mut()
            .try_for_each(|function| self.replace_intrinsic(function))?;
        self.define_contents(id, &data)
    }
}

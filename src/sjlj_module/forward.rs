//! The `Module` trait: the inner module's, with an eye on intrinsics and definitions.

use cranelift_codegen::Context;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{FuncRef, Function, Signature, SourceLoc};
use cranelift_codegen::isa::TargetIsa;
use cranelift_module::{
    DataDescription, DataId, FuncId, FuncOrDataId, Init, Linkage, Module, ModuleDeclarations,
    ModuleReloc, ModuleResult,
};
use cranelift_sjlj_runtime::abi::symbol;

use super::inner::Inner;
use super::{SjljModule, user_name};
use crate::abi::names;
use crate::cranelift::{name_of, symbol_of};
use crate::error::Error;
use crate::facts::{Intrinsic, exposes_chain, never_throws};
use crate::prepare::takes_an_exception;

impl<M: Module> SjljModule<M> {
    fn check_name(&self, name: &str, linkage: Linkage, tls: bool) -> Result<(), Error> {
        let is_c_string = matches!(self.inner, Inner::Object(_))
            || (self.compiler.config.backtraces && linkage != Linkage::Import);
        let checked = match linkage {
            _ if is_c_string && name.contains('\0') => {
                Err("the name has a NUL, at which an object or a backtrace would cut it")
            }
            Linkage::Import => names::check_import(name, tls),
            _ => names::check_definition(name),
        };
        checked.map_err(|reason| Error::symbol(name, reason))
    }
}

/// Cranelift stores a location as its distance from the function's first, and takes -1 for none at all.
fn keep_every_location(func: &mut Function) {
    func.params.ensure_base_srcloc(SourceLoc::new(0));
}

impl<M: Module> Module for SjljModule<M> {
    fn isa(&self) -> &dyn TargetIsa {
        self.inner.get().isa()
    }

    fn declarations(&self) -> &ModuleDeclarations {
        self.inner.get().declarations()
    }

    fn get_name(&self, name: &str) -> Option<FuncOrDataId> {
        self.declarations().get_name(symbol::linked_name(name))
    }

    fn declare_function(
        &mut self,
        name: &str,
        linkage: Linkage,
        signature: &Signature,
    ) -> ModuleResult<FuncId> {
        self.check_name(name, linkage, false)?;
        if linkage == Linkage::Preemptible {
            self.check_preemption(name)?;
        }
        // With the wrong words it would release nothing, and say nothing.
        if name == symbol::RELEASE {
            takes_an_exception("it", signature, self.isa().pointer_type())
                .map_err(|reason| Error::symbol(name, reason))?;
        }
        let id = self
            .inner
            .get_mut()
            .declare_function(name, linkage, signature)?;
        if let Some(intrinsic) = Intrinsic::named(name) {
            self.compiler.declare_intrinsic(user_name(id), intrinsic);
        } else if exposes_chain(name.as_bytes()) {
            self.compiler.facts.chain_symbols.insert(user_name(id));
        } else if never_throws(name) {
            self.assume_nothrow(id);
        }
        Ok(id)
    }

    fn make_context(&self) -> Context {
        let mut ctx = self.inner.get().make_context();
        keep_every_location(&mut ctx.func);
        ctx
    }

    fn clear_context(&self, ctx: &mut Context) {
        self.inner.get().clear_context(ctx);
        keep_every_location(&mut ctx.func);
    }

    fn declare_func_in_func(&mut self, callee: FuncId, func: &mut Function) -> FuncRef {
        keep_every_location(func);
        self.inner.get_mut().declare_func_in_func(callee, func)
    }

    fn declare_anonymous_function(&mut self, signature: &Signature) -> ModuleResult<FuncId> {
        self.inner.get_mut().declare_anonymous_function(signature)
    }

    fn declare_data(
        &mut self,
        name: &str,
        linkage: Linkage,
        writable: bool,
        tls: bool,
    ) -> ModuleResult<DataId> {
        let name = symbol::linked_name(name);
        self.check_name(name, linkage, tls)?;
        let id = self
            .inner
            .get_mut()
            .declare_data(name, linkage, writable, tls)?;
        if exposes_chain(name.as_bytes()) {
            self.compiler
                .facts
                .chain_symbols
                .insert(name_of(FuncOrDataId::Data(id)));
        }
        Ok(id)
    }

    fn declare_anonymous_data(&mut self, writable: bool, tls: bool) -> ModuleResult<DataId> {
        self.inner.get_mut().declare_anonymous_data(writable, tls)
    }

    fn define_function_with_control_plane(
        &mut self,
        function: FuncId,
        ctx: &mut Context,
        control: &mut ControlPlane,
    ) -> ModuleResult<()> {
        self.compile_and_define(function, ctx, control)
    }

    /// The bytes are not lowered and cannot catch, so they are refused without
    /// [`assume_no_handlers`](SjljModule::assume_no_handlers). To compile elsewhere, use
    /// [`SjljModule::compiler`] in place of `Context::compile`.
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
        // Machine code does not show a `try_call`, but most handlers ask for their tag.
        let caught_tag = self.get_name(Intrinsic::CaughtTag.name());
        if relocs
            .iter()
            .any(|reloc| caught_tag.is_some() && symbol_of(&reloc.name) == caught_tag)
        {
            let reason = "it has handlers, but was not lowered and would catch nothing; compile it \
                          with `SjljModule::compiler`, and define it with `define_compiled`";
            return Err(Error::symbol(identity.name, reason).into());
        }
        if !self.without_handlers.contains(function) {
            let reason = "machine code is not lowered, so its handlers would never run; compile it with \
                          `SjljModule::compiler`, or if it has none, say so with `assume_no_handlers`";
            return Err(Error::symbol(identity.name, reason).into());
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

//! Object files, and the runtime as one.

mod descriptors;
pub(super) mod format;

use cranelift_codegen::isa::TargetIsa;
use cranelift_module::{
    FuncId, FuncOrDataId, Linkage, Module, ModuleResult, default_libcall_names,
};
use cranelift_object::{ObjectBuilder, ObjectModule, ObjectProduct};
use cranelift_sjlj_runtime::abi::symbol;

use super::SjljModule;
use super::inner::Inner;
use super::install::constant_data;
use crate::abi::names;
use crate::compiler::Compiler;
use crate::config::Config;
use crate::cranelift::{relocation_is_lacking, with_flags};
use crate::error::{Error, contain_panic};
use crate::facts::{Intrinsic, never_throws};
use crate::plan::Placement;
use crate::runtime_object::{MEET, Runtime, Variable};
use crate::unwind;

/// The runtime of the direct or abort model as an object file, for programs that do not link the
/// runtime crate. It needs only `write` and `abort` from the C library, and with
/// [`Config::backtraces`] the system's unwinder, which it otherwise imports weakly.
///
/// It serves code that [polls](Intrinsic::Poll) only if `config` has a [`poll_word`](Config::poll_word).
/// Then it also needs the functions by which the system tells where a thread's stack is.
///
/// ```
/// use cranelift_sjlj::codegen::settings;
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let isa = cranelift_native::builder()?.finish(settings::Flags::new(settings::builder()))?;
/// let object = cranelift_sjlj::runtime_object(&*isa, &Default::default())?;
/// assert!(object.windows(10).any(|bytes| bytes == b"sjlj_throw"));
/// # Ok(())
/// # }
/// ```
pub fn runtime_object(isa: &dyn TargetIsa, config: &Config) -> ModuleResult<Vec<u8>> {
    // The runtime does not use the pinned register, wherever the chain is.
    let isa = with_flags(isa, &[("enable_pinned_reg", "true")])?;
    let builder = ObjectBuilder::new(isa, "sjlj_runtime", default_libcall_names())?;
    let product = SjljModule::object(builder, config.clone())?.finish_with_runtime()?;
    Ok(product
        .emit()
        .map_err(|error| Error::Object(error.to_string()))?)
}

impl SjljModule<ObjectModule> {
    /// Use in place of `ObjectModule::new`.
    ///
    /// Objects get unwind tables that suit a PIE, unless the ISA's `unwind_info` flag is
    /// off; `ObjectBuilder::unwind_info` has no effect. In Mach-O the tables take one of an image's three
    /// personality routines, so turn the flag off if the linker finds too many.
    ///
    /// ```
    /// use cranelift_sjlj::codegen::settings::{self, Configurable};
    /// use cranelift_sjlj::module::default_libcall_names;
    /// use cranelift_sjlj::object::ObjectBuilder;
    /// use cranelift_sjlj::{Config, SjljModule};
    ///
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let mut flags = settings::builder();
    /// flags.enable("is_pic")?;
    /// let isa = cranelift_native::builder()?.finish(settings::Flags::new(flags))?;
    /// let builder = ObjectBuilder::new(isa, "program", default_libcall_names())?;
    /// let module = SjljModule::object(builder, Config::default())?;
    /// // Declare and define functions here.
    /// let bytes = module.finish_with_runtime()?.emit()?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn object(builder: ObjectBuilder, config: Config) -> Result<Self, Error> {
        let inner = ObjectModule::new(builder);
        let compiler = Compiler::placing(inner.isa(), config, Placement::Object)?;
        Ok(Self::wrap(Inner::Object(inner), compiler))
    }

    /// Finishes the object. Link it with one runtime: the runtime crate, [`runtime_object`], or another
    /// object made by [`finish_with_runtime`](Self::finish_with_runtime).
    pub fn finish(mut self) -> ModuleResult<ObjectProduct> {
        if let Some((_, error)) = self.settle_doubts().into_iter().next() {
            return Err(error.into());
        }
        let promises = self.promises_about_imports()?;
        let call_table = self.define_call_table()?;
        let uses_exceptions =
            self.uses_exceptions() || (self.compiler.plan.walks() && call_table.is_some());
        if uses_exceptions {
            self.require_runtime()?;
        }
        let declarations = self.declarations();
        let functions = declarations
            .get_functions()
            .map(|(id, _)| FuncOrDataId::Func(id));
        let all = functions.chain(
            declarations
                .get_data_objects()
                .map(|(id, _)| FuncOrDataId::Data(id)),
        );
        if let Some((name, _)) = all
            .map(|id| self.describe_symbol(id))
            .find(|&(_, is_missing)| is_missing)
        {
            return Err(Error::symbol(name, "it is declared, but was never defined").into());
        }
        let unused_intrinsics: Vec<_> = Intrinsic::REPLACED
            .into_iter()
            .filter_map(|intrinsic| match self.get_name(intrinsic.name())? {
                id @ FuncOrDataId::Func(function)
                    if !self.referenced.contains(&id) && !self.defined.contains(function) =>
                {
                    Some(function)
                }
                _ => None,
            })
            .collect();
        let relied_on = self.exports_inferred_not_to_throw();

        #[cfg_attr(
            not(feature = "jit"),
            expect(irrefutable_let_patterns, reason = "it has one variant")
        )]
        let Inner::Object(inner) = self.inner else {
            unreachable!("`object` made this module")
        };
        let plan = &self.compiler.plan;
        let isa = &*plan.isas.plain;
        let mut product = contain_panic(|| inner.finish())
            .map_err(|panic| Error::Object(relocation_is_lacking(isa, &panic)))?;
        let unused = Vec::from_iter(
            unused_intrinsics
                .into_iter()
                .map(|id| product.function_symbol(id)),
        );
        let unwind_info = self.unwinding.into_iter();
        let unwind_info =
            Vec::from_iter(unwind_info.map(|(id, info)| (product.function_symbol(id), info)));

        for access in self.tls_accesses {
            access.relocate(&mut product)?;
        }
        call_table.map_or(Ok(()), |table| table.finish(&mut product))?;
        for function in relied_on {
            let symbol = product.function_symbol(function);
            format::bind_locally(&mut product.object, symbol);
        }
        let object = &mut product.object;
        unused
            .into_iter()
            .for_each(|import| format::drop_import(object, import));
        unwind::add_to_object(object, isa, &unwind_info)?;
        format::use_gnu_extensions(object, isa.triple());
        format::confine_thread_locals(object);
        if uses_exceptions {
            format::record_chain(object, plan.chain);
            format::record_frames(object, plan);
        }
        for import in promises {
            format::record_promise(object, &import);
        }
        for (tag, name) in &self.tag_names {
            format::record_tag(object, tag.as_u32(), name);
        }
        Ok(product)
    }

    /// Finishes the object with the runtime of the direct or abort model inside it.
    pub fn finish_with_runtime(mut self) -> ModuleResult<ObjectProduct> {
        let uses_limits =
            ([symbol::POLL, symbol::ENTER_LIMIT].iter()).any(|name| self.get_name(name).is_some());
        let runtime = Runtime::build(self.isa(), &self.compiler.config, uses_limits)?;
        // What the program imports itself, it needs.
        let mut weak = runtime.weak_imports.clone();
        weak.retain(|name| self.get_name(name).is_none());
        let constructors = runtime.constructors.clone();
        let reason = "the runtime needs the C library's; rename yours, or use runtime_object";
        self.define_runtime(runtime, reason)?;
        let triple = self.isa().triple().clone();
        let mut product = self.finish()?;
        let object = &mut product.object;
        for name in constructors {
            let function = object.symbol_id(name.as_bytes());
            format::run_on_load(object, function.expect("it has just been defined"), None)?;
        }
        if let Some(meet) = object.symbol_id(MEET.as_bytes()) {
            format::add_runtime_note(object, meet)?;
        }
        format::share_state_between_libraries(object, &triple);
        format::import_weakly(object, &weak);
        Ok(product)
    }

    /// `reason` is the error for a name that it imports and the module defines.
    pub(super) fn define_runtime(&mut self, runtime: Runtime, reason: &str) -> ModuleResult<()> {
        let Runtime {
            variables,
            functions,
            ..
        } = runtime;
        let mut from_libc = functions
            .iter()
            .flat_map(|(.., compiled)| &compiled.imports);
        let is_shadowed = |name: &str| match self.get_name(name) {
            Some(FuncOrDataId::Func(id)) => {
                self.declarations().get_function_decl(id).linkage != Linkage::Import
            }
            other => other.is_some(),
        };
        if let Some(import) =
            from_libc.find(|import| !import.name.starts_with("sjlj_") && is_shadowed(&import.name))
        {
            return Err(Error::symbol(&import.name, reason).into());
        }
        let linkage = |name| match names::is_private(name) {
            true => Linkage::Local,
            false => Linkage::Export,
        };
        for Variable {
            name,
            bytes,
            writable,
            thread_local,
        } in variables
        {
            let id =
                (self.inner.get_mut()).declare_data(name, linkage(name), writable, thread_local)?;
            self.define_contents(id, &constant_data(bytes, []))?;
        }
        let mut ids = Vec::new();
        for (name, signature, _) in &functions {
            // The user may have imported it in another convention, which only IR ever saw.
            let declared = match self.get_name(name) {
                Some(FuncOrDataId::Func(id)) => {
                    self.declarations().get_function_decl(id).signature.clone()
                }
                _ => signature.clone(),
            };
            ids.push(
                self.inner
                    .get_mut()
                    .declare_function(name, linkage(name), &declared)?,
            );
        }
        for (id, (.., compiled)) in ids.into_iter().zip(functions) {
            self.definable(id)?;
            self.install(id, compiled)?;
        }
        Ok(())
    }

    /// The names of the imports that are used and promised not to throw, other than the runtime's.
    fn promises_about_imports(&self) -> Result<Vec<String>, Error> {
        let mut names = Vec::new();
        for function in self.promised.iter() {
            let id = FuncOrDataId::Func(function);
            let (name, _) = self.describe_symbol(id);
            if self.referenced.contains(&id)
                && !self.defined.contains(function)
                && !never_throws(&name)
            {
                if self.is_helper(function) {
                    return Err(Error::wrong_promise(name));
                }
                names.push(name);
            }
        }
        Ok(names)
    }

    /// Those that the object refers to. Their callers may have lost handlers that a replacement would need.
    fn exports_inferred_not_to_throw(&self) -> Vec<FuncId> {
        let is_wanted = |&function: &FuncId| {
            self.declarations().get_function_decl(function).linkage == Linkage::Export
                && self.referenced.contains(&FuncOrDataId::Func(function))
        };
        self.inferred.iter().filter(is_wanted).collect()
    }

    fn uses_exceptions(&self) -> bool {
        let is_referenced =
            |name| (self.get_name(name)).is_some_and(|id| self.referenced.contains(&id));
        self.stats.calls_replaced + self.stats.throws > 0
            || [symbol::THROW, symbol::RETHROW]
                .into_iter()
                .any(is_referenced)
    }

    /// Refers to symbols that only the right runtime has. An abort-model object needs nothing else
    /// from one, yet must not be jumped over.
    fn require_runtime(&mut self) -> ModuleResult<()> {
        let plan = &self.compiler.plan;
        let for_chain = format::runtime_for_chain(self.isa().triple(), plan.chain);
        let required = [plan.rules.runtime_marker].into_iter().chain(for_chain);
        let inner = self.inner.get_mut();
        let mut markers = Vec::new();
        for (offset, name) in (0..).step_by(8).zip(required) {
            markers.push((
                offset,
                inner
                    .declare_data(name, Linkage::Import, false, false)?
                    .into(),
            ));
        }
        let mut references = constant_data(vec![0; 8 * markers.len()], markers);
        references.set_used(true);
        let id = inner.declare_data("sjlj_own.required_runtime", Linkage::Local, false, false)?;
        self.define_contents(id, &references)
    }
}

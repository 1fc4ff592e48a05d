//! Object files, and the runtime as one.

use cranelift_codegen::isa::TargetIsa;
use cranelift_module::{FuncOrDataId, Linkage, Module, ModuleResult, default_libcall_names};
use cranelift_object::object::write::{Object, SymbolSection};
use cranelift_object::object::{
    BinaryFormat, FileFlags, SymbolFlags, SymbolKind, SymbolScope, elf,
};
use cranelift_object::{ObjectBuilder, ObjectModule, ObjectProduct};
use cranelift_sjlj_runtime::abi::symbol;
use target_lexicon::OperatingSystem;

use super::SjljModule;
use super::inner::Inner;
use super::install::{constant_data, relocation_is_lacking};
use super::once::{record_chain_location, record_tag};
use crate::emit::{Runtime, Variable, write_unwind_sections};
use crate::error::contain_panic;
use crate::target::with_flags;
use crate::{ChainLocation, Compiler, Config, Error, Intrinsic, Model, names};

/// The runtime of the direct or abort model as an object file, for programs that do not link the
/// runtime crate. It needs only `write` and `abort` from the C library.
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
    /// ELF and COFF objects get unwind tables that suit a PIE, unless the ISA's `unwind_info` flag is
    /// off; `ObjectBuilder::unwind_info` has no effect.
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
        let compiler = Compiler::new(inner.isa(), config)?;
        Ok(Self::wrap(Inner::Object(inner), compiler))
    }

    /// Finishes the object. Link it with one runtime: the runtime crate, [`runtime_object`], or another
    /// object made by [`finish_with_runtime`](Self::finish_with_runtime).
    pub fn finish(mut self) -> ModuleResult<ObjectProduct> {
        let uses_exceptions = self.uses_exceptions();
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
        let unused_intrinsics: Vec<_> = [Intrinsic::Throw, Intrinsic::CaughtTag]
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

        #[cfg_attr(
            not(feature = "jit"),
            expect(irrefutable_let_patterns, reason = "it has one variant")
        )]
        let Inner::Object(inner) = self.inner else {
            unreachable!("`object` made this module")
        };
        let mut product = contain_panic(|| inner.finish()).map_err(|panic| {
            Error::Object(relocation_is_lacking(&*self.compiler.target.isa, &panic))
        })?;
        // Some linkers insist on finding even an import that nothing uses.
        for function in unused_intrinsics {
            let symbol = product.object.symbol_mut(product.function_symbol(function));
            (symbol.section, symbol.scope, symbol.kind) = (
                SymbolSection::Absolute,
                SymbolScope::Compilation,
                SymbolKind::Data,
            );
        }
        let unwind_info: Vec<_> = self
            .unwind_info
            .into_iter()
            .map(|(id, info)| (product.function_symbol(id), info))
            .collect();
        write_unwind_sections(
            &mut product.object,
            &*self.compiler.target.isa,
            &unwind_info,
        )?;
        if self.compiler.target.isa.triple().operating_system == OperatingSystem::Linux {
            use_gnu_extensions(&mut product.object);
        }
        let Config { model, chain, .. } = self.compiler.config;
        if uses_exceptions && model != Model::Abort {
            record_chain_location(&mut product.object, chain);
        }
        if product.object.format() == BinaryFormat::Elf {
            self.tag_names
                .iter()
                .for_each(|(tag, name)| record_tag(&mut product.object, tag.as_u32(), name));
        }
        Ok(product)
    }

    /// Finishes the object with the runtime of the direct or abort model inside it.
    pub fn finish_with_runtime(mut self) -> ModuleResult<ObjectProduct> {
        let Runtime {
            variables,
            functions,
            ..
        } = Runtime::build(self.isa(), &self.compiler.config)?;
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
            let reason = "the runtime needs the C library's; rename yours, or use runtime_object";
            return Err(Error::symbol(&import.name, reason).into());
        }
        for Variable {
            name,
            linkage,
            bytes,
            writable,
            thread_local,
        } in variables
        {
            let id = self
                .inner
                .get_mut()
                .declare_data(name, linkage, writable, thread_local)?;
            self.define_contents(id, &constant_data(bytes, []))?;
        }
        let mut ids = Vec::new();
        for (name, linkage, signature, _) in &functions {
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
                    .declare_function(name, *linkage, &declared)?,
            );
        }
        for (id, (.., compiled)) in ids.into_iter().zip(functions) {
            self.definable(id)?;
            self.install(id, compiled)?;
        }

        let triple = self.isa().triple();
        let has_unique_symbols = triple.operating_system == OperatingSystem::Linux
            && triple.environment.to_string().starts_with("gnu");
        let mut product = self.finish()?;
        if has_unique_symbols {
            share_state_between_libraries(&mut product.object);
        }
        Ok(product)
    }

    fn uses_exceptions(&self) -> bool {
        let throw = self.get_name(symbol::THROW);
        self.stats.calls_replaced + self.stats.throws > 0
            || throw.is_some_and(|id| self.referenced.contains(&id))
    }

    /// Refers to symbols that only the right runtime has. An abort-model object needs nothing else
    /// from one, yet must not be jumped over.
    fn require_runtime(&mut self) -> ModuleResult<()> {
        let Config { model, chain, .. } = self.compiler.config;
        let mut required = vec![match model {
            Model::Direct => symbol::DIRECT_MODEL,
            Model::Personality => symbol::PERSONALITY_MODEL,
            Model::Abort => symbol::ABORT_MODEL,
        }];
        // Objects in that format cannot be made to clash with each other, only with the runtime.
        if self.isa().triple().binary_format == target_lexicon::BinaryFormat::Macho
            && model == Model::Direct
            && matches!(
                chain,
                ChainLocation::VmContext { .. } | ChainLocation::PinnedRegister { .. }
            )
        {
            required.push(symbol::PROGRAMS_OWN_CHAIN);
        }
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
        let id = inner.declare_data(
            names::object::REQUIRED_RUNTIME,
            Linkage::Local,
            false,
            false,
        )?;
        self.define_contents(id, &references)
    }
}

/// glibc gives a `STB_GNU_UNIQUE` symbol one address in the whole process, so libraries that each
/// carry the runtime share a chain and hooks even when loaded with `RTLD_LOCAL`.
fn share_state_between_libraries(object: &mut Object<'_>) {
    for (name, kind) in [
        (symbol::THREAD_HEAD, elf::STT_TLS),
        (symbol::GLOBAL_HEAD, elf::STT_OBJECT),
        (symbol::HOOKS, elf::STT_OBJECT),
    ] {
        if let Some(id) = object.symbol_id(name.as_bytes()) {
            object.symbol_mut(id).flags = SymbolFlags::Elf {
                st_info: elf::STB_GNU_UNIQUE << 4 | kind,
                st_other: elf::STV_DEFAULT,
            };
        }
    }
}

/// GNU ld honours unique symbols and retained sections only in objects of this ABI.
fn use_gnu_extensions(object: &mut Object<'_>) {
    let e_flags = match object.flags {
        FileFlags::Elf { e_flags, .. } => e_flags,
        _ => 0,
    };
    object.flags = FileFlags::Elf {
        os_abi: elf::ELFOSABI_GNU,
        abi_version: 0,
        e_flags,
    };
}

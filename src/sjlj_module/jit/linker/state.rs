//! The linker as a `Module`: what has been declared and defined.

use std::collections::BTreeMap;
use std::ops::Range;

use cranelift_codegen::binemit::Reloc;
use cranelift_codegen::control::ControlPlane;
use cranelift_codegen::ir::{LibCall, Signature};
use cranelift_codegen::isa::{OwnedTargetIsa, TargetIsa};
use cranelift_codegen::{Context, FxHashMap};
use cranelift_jit::{JITBuilder, JITModule};
use cranelift_module::{
    DataDescription, DataId, FuncId, FuncOrDataId, Linkage, Module, ModuleDeclarations,
    ModuleError, ModuleReloc, ModuleResult,
};
use cranelift_sjlj_runtime::jit::Code;

use super::definition::{Definition, Placement, Target};
use super::lookup::Lookup;
use super::obstacle::Obstacle;
use super::parked::Parked;
use super::shared::Shared;
use crate::cranelift::with_flags;
use crate::error::{Error, contain_panic};

pub(super) struct Unlinked {
    pub(super) definition: Definition,
    pub(super) placement: Option<Placement>,
    /// `None` until it has met its first link.
    pub(super) obstacle: Option<Obstacle>,
}

/// `M` is `JITModule`, but the wrapper's `Module` impl does not know that.
pub(crate) struct Linker<M> {
    pub(super) jit: Shared<M>,
    /// A copy of the JIT's.
    isa: OwnedTargetIsa,
    pub(super) lookup: Lookup,
    pub(super) declarations: ModuleDeclarations,
    /// What the next link is to try.
    pub(super) unlinked: BTreeMap<FuncOrDataId, Unlinked>,
    pub(super) parked: Parked,
    /// The definitions on whose account the last link failed, in order.
    pub(super) blamed: Vec<FuncOrDataId>,
    /// The JIT's id for each of ours.
    pub(super) linked: FxHashMap<FuncOrDataId, FuncOrDataId>,
    /// What has been linked and not yet taken, with its addresses. A function's include its veneers.
    pub(super) newly_linked: Vec<(FuncOrDataId, Range<usize>)>,
    pub(super) libcalls: FxHashMap<LibCall, Result<usize, String>>,
    /// [`Lookup::import`], for code that does not know `M`.
    import: fn(&Lookup, &mut M, &str) -> Option<usize>,
}

impl Linker<JITModule> {
    pub(crate) fn new(mut builder: JITBuilder, code: Code) -> Result<Self, Error> {
        let lookup = Lookup::install(&mut builder, code);
        // It panics on flags that it does not support.
        let jit = contain_panic(|| JITModule::new(builder)).map_err(Error::Config)?;
        Ok(Self {
            isa: with_flags(jit.isa(), &[])?,
            jit: Shared::new(jit),
            lookup,
            declarations: ModuleDeclarations::default(),
            unlinked: BTreeMap::new(),
            parked: Parked::default(),
            blamed: Vec::new(),
            linked: FxHashMap::default(),
            newly_linked: Vec::new(),
            libcalls: FxHashMap::default(),
            import: Lookup::import,
        })
    }

    pub(crate) fn take_newly_linked(&mut self) -> Vec<(FuncOrDataId, Range<usize>)> {
        std::mem::take(&mut self.newly_linked)
    }

    pub(crate) fn into_jit(self) -> JITModule {
        self.jit.into_inner()
    }
}

impl<M: Module> Linker<M> {
    /// The name, and the linkage.
    pub(super) fn describe(&self, id: FuncOrDataId) -> (String, Linkage) {
        crate::cranelift::describe(&self.declarations, id)
    }

    /// What the process or the builder has for it, if it is an import.
    pub(crate) fn import_address(&self, function: FuncId) -> Option<usize> {
        let (name, linkage) = self.describe(FuncOrDataId::Func(function));
        (linkage == Linkage::Import)
            .then(|| (self.import)(&self.lookup, &mut self.jit.lock(), &name))?
    }

    /// A JIT that takes `is_pic` makes GOT entries, and does without one where the target is near.
    /// But it panics if the address is null, as that of anything outside the module may be.
    fn jit_has_entry(&self, target: Target) -> bool {
        self.isa.flags().is_pic()
            && matches!(target, Target::Symbol(id, _) if self.describe(id).1.is_final())
    }

    fn define(
        &mut self,
        id: FuncOrDataId,
        definition: Result<Definition, String>,
    ) -> ModuleResult<()> {
        let (name, linkage) = self.describe(id);
        if !linkage.is_definable() {
            return Err(ModuleError::InvalidImportDefinition(name));
        } else if self.linked.contains_key(&id)
            || self.unlinked.contains_key(&id)
            || self.parked.obstacle(id).is_some()
        {
            return Err(ModuleError::DuplicateDefinition(name));
        }
        let definition = definition.map_err(|reason| Error::symbol(name, reason))?;
        // At once, as the JIT would: what is near it now may be far from later memory.
        let placement =
            definition.place(id, &self.declarations, &mut *self.jit.lock(), &self.lookup)?;
        let unlinked = Unlinked {
            definition,
            placement: Some(placement),
            obstacle: None,
        };
        self.unlinked.insert(id, unlinked);
        Ok(())
    }
}

fn refuse_tls(name: &str, tls: bool) -> Result<(), Error> {
    if tls {
        return Err(Error::symbol(
            name,
            "Cranelift's JIT has no thread-local data",
        ));
    }
    Ok(())
}

impl<M: Module> Module for Linker<M> {
    fn isa(&self) -> &dyn TargetIsa {
        &*self.isa
    }

    fn declarations(&self) -> &ModuleDeclarations {
        &self.declarations
    }

    fn declare_function(
        &mut self,
        name: &str,
        linkage: Linkage,
        signature: &Signature,
    ) -> ModuleResult<FuncId> {
        Ok(self
            .declarations
            .declare_function(name, linkage, signature)?
            .0)
    }

    fn declare_anonymous_function(&mut self, signature: &Signature) -> ModuleResult<FuncId> {
        self.declarations.declare_anonymous_function(signature)
    }

    fn declare_data(
        &mut self,
        name: &str,
        linkage: Linkage,
        writable: bool,
        tls: bool,
    ) -> ModuleResult<DataId> {
        refuse_tls(name, tls)?;
        Ok(self
            .declarations
            .declare_data(name, linkage, writable, tls)?
            .0)
    }

    fn declare_anonymous_data(&mut self, writable: bool, tls: bool) -> ModuleResult<DataId> {
        refuse_tls("(anonymous)", tls)?;
        self.declarations.declare_anonymous_data(writable, tls)
    }

    fn define_function_with_control_plane(
        &mut self,
        _: FuncId,
        _: &mut Context,
        _: &mut ControlPlane,
    ) -> ModuleResult<()> {
        unreachable!("the wrapper compiles each function itself")
    }

    fn define_function_bytes(
        &mut self,
        id: FuncId,
        alignment: u64,
        bytes: &[u8],
        relocs: &[ModuleReloc],
    ) -> ModuleResult<()> {
        let definition = Definition::code(alignment, bytes, relocs, |to| self.jit_has_entry(to));
        self.define(FuncOrDataId::Func(id), definition)
    }

    fn define_data(&mut self, id: DataId, data: &DataDescription) -> ModuleResult<()> {
        let pointer = match self.isa().pointer_bytes() {
            4 => Reloc::Abs4,
            _ => Reloc::Abs8,
        };
        self.define(FuncOrDataId::Data(id), Definition::data(data, pointer))
    }
}
